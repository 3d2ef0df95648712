"""Which jobs share the next step. Plain policy: no tensors."""

from collections.abc import Callable
from dataclasses import dataclass

from seqserve.contract.messages import NO_LANE, Lane
from seqserve.workers.turns import Turns

LONG_INPUT = 128  # tokens. Longer inputs are encoded a layer a step, so that they hold up nobody.
INPUT_TOKENS_A_PASS = 1024
HEADROOM = 32  # tokens that every running sequence must have room for, before another job starts
STEPS_TO_GATHER = 3
STEPS_TO_BE_PASSED = 64


@dataclass(frozen=True)
class Size:
    sequences: int  # beams or samples
    input_tokens: int
    output_tokens: int  # the most it may produce

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.sequences * self.output_tokens


class Scheduler:
    """Jobs that wait together start together, and the next ones wait until all have ended."""

    def __init__(self, max_tokens: int) -> None:
        self.waiting: dict[int, Size] = {}
        self.running: dict[int, Size] = {}
        self._turns = Turns[int]()
        self._lanes: dict[int, Lane] = {}
        self._max_tokens = self._budget = max_tokens

    def add(self, job: int, size: Size, lane: Lane = NO_LANE) -> None:
        self.waiting[job] = size
        self._lanes[job] = lane
        self._turns.add(job, lane)

    def remove(self, job: int) -> None:
        self.waiting.pop(job, None)
        self._turns.discard(job)
        self.running.pop(job, None)
        self._lanes.pop(job, None)

    def preempt(self) -> int:
        """The job that started last waits again."""
        job, size = self.running.popitem()
        self.add(job, size, self._lanes[job])
        return job

    def admit(self) -> list[list[int]]:
        """Move jobs to running, in groups that are encoded together. A lone job always fits."""
        if self.running or not self.waiting:
            return []
        for job, size in self._in_turn():
            if self.running and self._cost({**self.running, job: size}) > self._budget:
                break
            self._start(job)
        return [list(self.running)]

    def shrink(self) -> None:
        self._budget = self._cost(self.running) // 2

    def grow(self) -> None:
        """After a job has ended well. Memory may have been short only for a while."""
        self._budget = min(self._max_tokens, self._budget + max(1, self._budget // 200))

    def _in_turn(self) -> list[tuple[int, Size]]:
        return [(job, self.waiting[job]) for job in self._turns]

    def _start(self, job: int) -> None:
        self._turns.take(job)
        self.running[job] = self.waiting.pop(job)

    def _cost(self, jobs: dict[int, Size]) -> int:
        """Tokens of cache, when every sequence is padded to the longest."""
        sizes = jobs.values()
        longest = max(s.input_tokens for s in sizes) + max(s.output_tokens for s in sizes)
        return sum(s.sequences for s in sizes) * longest


class ContinuousScheduler(Scheduler):
    """Jobs join at any step. A small one may pass a large one that does not fit, for a while.

    Nothing is reserved for the longest output. If the cache runs out, a job is preempted.
    """

    def __init__(self, max_tokens: int, pages: Callable[[int], int]) -> None:
        """`pages` gives what a job holds now, or would take at its start."""
        super().__init__(max_tokens)
        self._pages = pages
        self._oldest: int | None = None
        self._waited = 0  # steps for which that job has been the oldest

    def admit(self) -> list[list[int]]:
        oldest = next(self._turns.heads(), None)
        self._waited = self._waited + 1 if oldest == self._oldest else 0
        self._oldest = oldest
        # An encoder pass reads all its weights, so under load a few arrivals share one.
        if oldest is None or (
            4 * len(self.waiting) < len(self.running) - 4 and self._waited < STEPS_TO_GATHER
        ):
            return []
        groups: tuple[list[int], list[int]] = ([], [])  # short inputs and long ones
        tokens, used = [0, 0], self._cost(self.running)
        for job, size in self._in_turn():
            cost, kind = self._cost({job: size}), size.input_tokens > LONG_INPUT
            if self.running and used + cost > self._budget:
                if job == oldest and self._waited >= STEPS_TO_BE_PASSED:
                    break
            elif not groups[kind] or tokens[kind] + size.input_tokens <= INPUT_TOKENS_A_PASS:
                tokens[kind] += size.input_tokens
                used += cost
                groups[kind].append(job)
                self._start(job)
        return [group for group in groups if group]

    def _cost(self, jobs: dict[int, Size]) -> int:
        return sum(
            min(size.tokens, self._pages(job) + size.sequences * HEADROOM)
            for job, size in jobs.items()
        )
