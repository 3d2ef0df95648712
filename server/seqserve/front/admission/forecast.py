"""Whether a request could end within its deadline, with the workers to itself. Plain policy.

It errs towards yes: work is counted at its least, and at the best speed that has been seen.
"""

from collections import deque
from dataclasses import dataclass

from seqserve.contract.messages import Tally
from seqserve.request.errors import RequestTooLargeError

MARGIN = 1.5
MIN_SAMPLES = 4
MEMORY_SECONDS = 600  # a speed that was measured at a bad moment must not refuse requests for good
SHORTEST_SECONDS = 1.0  # less work than this is simply tried


class _Best:
    """The least of the recent samples."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=256)

    def add(self, values: list[float], now: float) -> None:
        self._samples += ((now, value) for value in values)

    def at(self, now: float) -> float:
        """0 if it is not known."""
        recent = [value for then, value in self._samples if now - then < MEMORY_SECONDS]
        return min(recent) if len(recent) >= MIN_SAMPLES else 0.0


class Speed:
    """Of one generator."""

    def __init__(self) -> None:
        self._token, self._row = _Best(), _Best()

    def note(self, tally: Tally, now: float) -> None:
        self._token.add(tally.token_seconds, now)
        self._row.add(tally.row_seconds, now)

    def seconds(self, tokens: float, rows: float, now: float) -> float:
        return tokens * self._token.at(now) + rows * self._row.at(now)


@dataclass
class Workload:
    """A request's. A row is one sequence's logits in one step."""

    jobs: int = 0
    tokens: int = 0  # for the encoder
    fewest_rows: int = 0  # by its parameters
    begun_jobs: int = 0
    begun_tokens: int = 0
    rows: int = 0  # so far

    @property
    def likely_rows(self) -> float:
        """The jobs that wait need as many as those that have begun, or fewer if they are short."""
        if not self.begun_jobs:
            return self.fewest_rows
        scale = min(self.jobs / self.begun_jobs, self.tokens / self.begun_tokens)
        return max(self.fewest_rows, self.rows * scale)

    def check(self, speed: Speed, workers: int, timeout: float, now: float) -> None:
        if self.tokens + self.likely_rows < 1000:  # most are, and need no look at the samples
            return
        seconds = speed.seconds(self.tokens, self.likely_rows, now) / min(workers, self.jobs)
        if seconds > max(SHORTEST_SECONDS, MARGIN * timeout):
            raise RequestTooLargeError(
                f"The request needs at least {seconds:.0f} s of the model's time, and "
                f"request_timeout is {timeout:g} s. Send it in parts, or ask for fewer choices, "
                "beams, samples or tokens, or raise request_timeout.",
                [{"seconds": round(seconds, 1), "limit": timeout}],
            )
