"""Forecasts whether a request could end within its deadline if it had the workers to itself.

The forecast errs towards yes: it counts the least work that the request can need, at the best
speed that has lately been seen. This module has no clock, and is given the time.

Work is counted in tokens for the encoder, and in rows for the decoder. A row is one sequence's
logits in one step.
"""

from collections import deque
from dataclasses import dataclass

from seqserve.contract.messages import GeneratorStats
from seqserve.request.errors import RequestTooLargeError

MARGIN = 1.5  # a request is refused only if it needs this many times its timeout
ALWAYS_TRIED_SECONDS = 1.0  # less work than this is tried, whatever the timeout
ALWAYS_TRIED_WORK = 1000  # tokens and rows. Most requests have fewer, and need no forecast.
MIN_SAMPLES = 4
MAX_SAMPLES = 256
# Samples expire, or a speed that was measured at a bad moment would refuse requests for good.
SAMPLE_LIFETIME_SECONDS = 600


class _RecentMinimum:
    """Tracks the least of the samples that have not expired."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=MAX_SAMPLES)  # time and value

    def add(self, values: list[float], now: float) -> None:
        """Record `values` as measured at `now`."""
        self._samples.extend((now, value) for value in values)

    def get(self, now: float) -> float:
        """Return the minimum, or 0 if there are too few samples to tell."""
        recent = [value for time, value in self._samples if now - time < SAMPLE_LIFETIME_SECONDS]
        return min(recent) if len(recent) >= MIN_SAMPLES else 0.0


class Speed:
    """The best recent speed of one generator's workers."""

    def __init__(self) -> None:
        self._token_seconds = _RecentMinimum()
        self._row_seconds = _RecentMinimum()

    def record(self, stats: GeneratorStats, now: float) -> None:
        """Take in the timings that a worker has reported."""
        self._token_seconds.add(stats.token_seconds, now)
        self._row_seconds.add(stats.row_seconds, now)

    def seconds_for(self, tokens: float, rows: float, now: float) -> float:
        """Return the least time that one worker needs for this work. An unknown speed counts 0."""
        return tokens * self._token_seconds.get(now) + rows * self._row_seconds.get(now)


@dataclass
class Workload:
    """The work of one request: what is known before it runs, and what its jobs have done so far."""

    jobs: int = 0
    tokens: int = 0
    fewest_rows: int = 0  # that its parameters allow
    begun_jobs: int = 0
    begun_tokens: int = 0  # the inputs of the jobs that have begun
    rows: int = 0  # decoded so far

    @property
    def likely_rows(self) -> float:
        """The rows of the whole request, extrapolated from the jobs that have begun.

        A waiting job is taken to need as many rows as they have, or fewer if its input is shorter.
        """
        if not self.begun_jobs:
            return self.fewest_rows
        scale = min(self.jobs / self.begun_jobs, self.tokens / self.begun_tokens)
        return max(self.fewest_rows, self.rows * scale)

    def check(self, speed: Speed, workers: int, timeout: float, now: float) -> None:
        """Raise RequestTooLargeError if `workers` could not do this work in about `timeout`."""
        rows = self.likely_rows
        if self.tokens + rows < ALWAYS_TRIED_WORK:
            return
        seconds = speed.seconds_for(self.tokens, rows, now) / min(workers, self.jobs)
        if seconds > max(ALWAYS_TRIED_SECONDS, MARGIN * timeout):
            raise RequestTooLargeError(
                f"The request needs at least {seconds:.0f} s of the model's time, and "
                f"request_timeout is {timeout:g} s. Send it in parts, or ask for fewer choices, "
                "beams, samples or tokens, or raise request_timeout.",
                [{"seconds": round(seconds, 1), "limit": timeout}],
            )
