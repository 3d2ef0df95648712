"""Which jobs share the next step. Plain policy: no tensors."""

from dataclasses import dataclass

from seqserve.contract.messages import NO_LANE, Lane
from seqserve.workers.turns import Turns

LONG_INPUT = 128  # tokens. A longer input is encoded by itself, a layer a step.
INPUT_TOKENS_A_STEP = 512
STEPS_TO_GATHER = 3
STEPS_TO_BE_PASSED = 64


@dataclass(frozen=True)
class Size:
    rows: int  # beams or samples
    input_tokens: int
    output_tokens: int  # the most it may produce

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.rows * self.output_tokens


class Scheduler:
    """Jobs that wait together start together, and the next ones wait until all have ended."""

    def __init__(self, max_tokens: int) -> None:
        self.waiting: dict[int, Size] = {}
        self.running: dict[int, Size] = {}
        self._turns = Turns[int]()
        self._max_tokens = self._budget = max_tokens

    def add(self, job: int, size: Size, lane: Lane = NO_LANE) -> None:
        self.waiting[job] = size
        self._turns.add(job, lane)

    def remove(self, job: int) -> None:
        self.waiting.pop(job, None)
        self._turns.discard(job)
        self.running.pop(job, None)

    def admit(self) -> list[list[int]]:
        """Move jobs to running, in groups that are encoded together. A lone job always fits."""
        if self.running:
            return []
        for job, size in self._in_turn():
            if not self._fits(size):
                break
            self._start(job)
        return [list(self.running)]

    def shrink(self) -> None:
        self._budget = self._cost(list(self.running.values())) // 2

    def grow(self) -> None:
        """After a job has ended well. Memory may have been short only for a while."""
        self._budget = min(self._max_tokens, self._budget + max(1, self._budget // 200))

    def _in_turn(self) -> list[tuple[int, Size]]:
        return [(job, self.waiting[job]) for job in self._turns]

    def _start(self, job: int) -> None:
        self._turns.take(job)
        self.running[job] = self.waiting.pop(job)

    def _fits(self, size: Size) -> bool:
        return not self.running or self._cost([*self.running.values(), size]) <= self._budget

    def _cost(self, sizes: list[Size]) -> int:
        """Cache entries, when every row is padded to the longest."""
        longest = max(s.input_tokens for s in sizes) + max(s.output_tokens for s in sizes)
        return sum(s.rows for s in sizes) * longest


class ContinuousScheduler(Scheduler):
    """Jobs join at any step. A small one may pass a large one that does not fit, for a while."""

    def __init__(self, max_tokens: int) -> None:
        super().__init__(max_tokens)
        self._oldest: int | None = None
        self._waited = 0  # steps for which that job has been the oldest

    def admit(self) -> list[list[int]]:
        oldest = next(self._turns.heads(), None)
        self._waited = self._waited + 1 if oldest == self._oldest else 0
        self._oldest = oldest
        # An encoder pass reads all its weights, so under load a few arrivals share one.
        if 4 * len(self.waiting) < len(self.running) - 4 and self._waited < STEPS_TO_GATHER:
            return []
        short: list[int] = []
        long: list[list[int]] = []
        tokens = 0
        for job, size in self._in_turn():
            if not self._fits(size):
                if job == oldest and self._waited >= STEPS_TO_BE_PASSED:
                    break
            elif size.input_tokens > LONG_INPUT:
                long.append([job])
                self._start(job)
            elif tokens + size.input_tokens <= INPUT_TOKENS_A_STEP:
                tokens += size.input_tokens
                short.append(job)
                self._start(job)
        return [short, *long] if short else long

    def _cost(self, sizes: list[Size]) -> int:
        return sum(size.tokens for size in sizes)
