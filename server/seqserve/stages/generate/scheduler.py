"""Which jobs hold the KV cache, and which share the next step. Plain policy: no tensors.

Callers share a worker in two ways. One that holds far more of the cache than a newcomer needs is
preempted. One that has just had a wide step sits out a few narrow ones. The same goes for the
requests of one caller.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from seqserve.contract.messages import NO_LANE, Lane
from seqserve.workers.turns import Turns

LONG_INPUT = 128  # tokens. Longer inputs are encoded a layer a step, so that they hold up nobody.
HEADROOM = 32  # tokens that every running sequence must have room for, before another job starts
STEPS_TO_GATHER = 3
STEPS_TO_BE_PASSED = 64
SPARE = 8  # however large a job is, one part in so many of the cache is there for others
MAX_STEPS_LEFT_OUT = 3  # in a row, to shorten the tail


class StepBudget(NamedTuple):
    rows: int  # of logits
    prefill: int  # tokens of short inputs, and of the past of preempted jobs
    long_prefill: int  # tokens of long inputs, which pass through one layer
    share: int  # rows and tokens that a caller may have in every step, whoever else is there


CPU_BUDGET = StepBudget(rows=128, prefill=256, long_prefill=1024, share=16)
GPU_BUDGET = StepBudget(rows=1024, prefill=4096, long_prefill=8192, share=256)


@dataclass(frozen=True)
class Size:
    sequences: int  # beams or samples
    input_tokens: int
    output_tokens: int  # the most it may produce
    kept_tokens: int = 0  # the most that it caches besides

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.sequences * self.output_tokens + self.kept_tokens


class Pacer:
    """For each share of work that it had in a step, a holder sits out one of the next."""

    def __init__(self, share: int) -> None:
        self._share = share
        self._steps_owed: dict[Hashable, int] = {}

    def charge(self, holder: Hashable, work: int) -> None:
        if work > self._share:
            self._steps_owed[holder] = (work - 1) // self._share

    def resting(self, present: Collection[Hashable]) -> set[Hashable]:
        """Call it once a step. Nobody rests unless another can use the step."""
        found = self._steps_owed.keys() & present
        self._steps_owed = {holder: n - 1 for holder, n in self._steps_owed.items() if n > 1}
        return found if len(found) < len(present) else set()


class Scheduler(ABC):
    is_lockstep = False  # the sequences that started together must all be in a step, or none

    def __init__(self, max_tokens: int, budget: StepBudget) -> None:
        self.budget = budget
        self.waiting: dict[int, Size] = {}
        self.running: dict[int, Size] = {}  # in the order of their starts
        self._turns = Turns[int]()
        self._lanes: dict[int, Lane] = {}
        self._max_tokens = self._capacity = max_tokens

    def add(self, job: int, size: Size, lane: Lane = NO_LANE) -> None:
        self.waiting[job] = size
        self._lanes[job] = lane
        self._turns.add(job, lane)

    def remove(self, job: int) -> None:
        self.waiting.pop(job, None)
        self._turns.discard(job)
        self.running.pop(job, None)
        self._lanes.pop(job, None)

    @abstractmethod
    def admit(self, encoding: Collection[int] = ()) -> list[list[int]]:
        """Begins a step. Starts jobs, in groups that are encoded together. A lone job always fits.

        `encoding` has the running jobs that the encoder has not finished with.
        """

    @abstractmethod
    def due(self) -> list[int]:
        """The running jobs that may be in this step, those with the best claim first."""

    @abstractmethod
    def charge(self, work: dict[int, int]) -> None:
        """Ends a step, in which each of these jobs had so many rows and tokens."""

    def shrink(self) -> None:
        self._capacity = self._cost(self.running) // 2

    def grow(self) -> None:
        """After a job has ended well. Memory may have been short only for a while."""
        self._capacity = min(self._max_tokens, self._capacity + max(1, self._capacity // 200))

    @abstractmethod
    def _cost(self, jobs: dict[int, Size]) -> int:
        """Tokens of cache."""

    def _start(self, job: int) -> None:
        self._turns.take(job)
        self.running[job] = self.waiting.pop(job)

    def _holdings(self, amounts: dict[int, int]) -> Counter[Hashable]:
        """Summed by caller, and by request."""
        found = Counter[Hashable]()
        for job, amount in amounts.items():
            lane = self._lanes[job]
            found[lane] += amount
            found[lane[0]] += amount
        return found

    def _dominant(self, job: int, cost: int, costs: dict[int, int]) -> list[int]:
        """Those of `costs` whose caller, or else request, has over twice what `job`'s would."""
        held, own = self._holdings(costs), self._lanes[job]

        def is_dominant(lane: Lane) -> bool:
            theirs, ours = (lane, own) if lane[0] == own[0] else (lane[0], own[0])
            return held[theirs] > 2 * (held[ours] + cost)

        return [other for other in costs if is_dominant(self._lanes[other])]


class ContinuousScheduler(Scheduler):
    """Continuous batching. A small job may pass a large one that does not fit, for a while.

    Nothing is reserved for the longest output. If the cache runs out, a job is preempted, but never
    the oldest, so that one always ends.
    """

    def __init__(
        self,
        max_tokens: int,
        pages: Callable[[int], int],
        release: Callable[[int], None] = lambda job: None,
        budget: StepBudget = CPU_BUDGET,
    ) -> None:
        """`pages` gives what a job needs for its next step. `release` takes a preempted job's."""
        super().__init__(max_tokens, budget)
        self._pages = pages
        self._release = release
        self._head: int | None = None  # the job whose turn it is to start
        self._waited = 0  # steps for which it has been
        self._passers: set[int] = set()  # that started when it had waited too long
        self._by_caller, self._by_request = Pacer(budget.share), Pacer(budget.share)
        self._resting: set[Lane] = set()
        self._step = 0
        self._first_steps: dict[int, int] = {}
        self._last_steps: dict[int, int] = {}

    def remove(self, job: int) -> None:
        super().remove(job)
        self._first_steps.pop(job, None)
        self._last_steps.pop(job, None)
        self._passers.discard(job)

    def admit(self, encoding: Collection[int] = ()) -> list[list[int]]:
        self._step += 1
        self._resting = self._find_resting()
        head = next(self._turns.heads(), None)
        self._waited = self._waited + 1 if head == self._head else 0
        self._head = head
        if head is None or self._is_gathering():
            return []
        groups: tuple[list[int], list[int]] = ([], [])  # short inputs and long ones
        room = [self.budget.prefill, self.budget.long_prefill]
        is_encoding = {self._lanes[job][0] for job in encoding}
        costs = {job: self._cost({job: size}) for job, size in self.running.items()}
        rows = self._holdings({job: size.sequences for job, size in self.running.items()})
        all_rows = sum(size.sequences for size in self.running.values())
        refused: set[Lane] = set()
        is_blocked = False
        for job in list(self._turns):
            size, lane = self.waiting[job], self._lanes[job]
            is_long = size.input_tokens > LONG_INPUT
            if (
                lane in self._resting
                or (is_long and lane[0] in is_encoding)
                or (groups[is_long] and size.input_tokens > room[is_long])
                or (all_rows >= self.budget.rows and rows[lane] >= self.budget.share)
            ):
                continue
            cost = self._cost({job: size})
            if is_blocked and (rows[lane] or not self._may_pass(cost, costs)):
                continue
            if costs and sum(costs.values()) + cost > self._capacity:
                started = {*groups[0], *groups[1]}
                if lane in refused or not self._make_room(job, cost, costs, started):
                    refused.add(lane)
                    is_blocked |= job == head and self._waited >= STEPS_TO_BE_PASSED
                    continue
            self._start(job)
            self._first_steps.setdefault(job, self._step)
            self._passers |= {job} if is_blocked else set()
            groups[is_long].append(job)
            room[is_long] -= size.input_tokens
            costs[job] = cost
            rows[lane] += size.sequences
            all_rows += size.sequences
        return [group for group in groups if group]

    def due(self) -> list[int]:
        jobs = [job for job in self.running if self._lanes[job] not in self._resting]
        sequences = {job: self.running[job].sequences for job in jobs}
        if sum(sequences.values()) <= self.budget.share:
            return jobs
        rows = self._holdings(sequences)

        def deadline(job: int) -> float:
            """The more rows its caller and its request have, the longer a job can be left."""
            lane = self._lanes[job]
            return self._last_steps.get(job, 0) + (rows[lane] + rows[lane[0]]) / self.budget.rows

        return sorted(self._longest_first(jobs, rows), key=deadline)

    def charge(self, work: dict[int, int]) -> None:
        self._last_steps |= dict.fromkeys(work, self._step)
        if sum(work.values()) > self.budget.share:
            # A lone job cannot take narrower steps, so resting would only make it late.
            jobs = self._holdings(dict.fromkeys(self._lanes, 1))
            for holder, amount in self._holdings(work).items():
                if jobs[holder] > 1:
                    pacer = self._by_caller if isinstance(holder, str) else self._by_request
                    pacer.charge(holder, amount)

    def preempt(self, job: int | None = None) -> int:
        """It waits again. By default, the youngest job of whoever holds most."""
        if job is None:
            costs = {job: self._cost({job: size}) for job, size in self.running.items()}
            job = self._victim(list(costs)[1:], costs)
        self._release(job)
        self.add(job, self.running.pop(job), self._lanes[job])
        return job

    def _longest_first(self, jobs: list[int], rows: Counter[Hashable]) -> list[int]:
        """Of one caller's many small requests, the older and longer half has most steps.

        A step's time grows with its rows. So this costs little throughput, and shortens the tail.
        """
        sizes = {job: self.running[job].sequences for job in jobs}
        small = {j: n for j, n in sizes.items() if n == rows[self._lanes[j]] < self.budget.share}
        crowds, taken, left_out = self._holdings(small), Counter[str](), set()
        for job in sorted(small, key=lambda j: self._first_steps[j] - self.running[j].input_tokens):
            caller, last = self._lanes[job][0], self._last_steps.get(job)
            is_wide = taken[caller] >= max(self.budget.share, crowds[caller] // 2)
            if is_wide and last and self._step - last <= MAX_STEPS_LEFT_OUT:
                left_out.add(job)
            taken[caller] += small[job]
        return [job for job in jobs if job not in left_out]

    def _find_resting(self) -> set[Lane]:
        lanes = set(self._lanes.values())
        callers = self._by_caller.resting({caller for caller, _ in lanes})
        awake = {lane for lane in lanes if lane[0] not in callers}
        requests = self._by_request.resting(awake)
        return {lane for lane in lanes if lane not in awake or lane in requests}

    def _is_gathering(self) -> bool:
        """An encoder pass reads all its weights, so under load a few arrivals share one."""
        is_loaded = 4 * len(self.waiting) < len(self.running) - 4
        return is_loaded and self._waited < STEPS_TO_GATHER and not self._resting

    def _may_pass(self, cost: int, costs: dict[int, int]) -> bool:
        passed = sum(costs[job] for job in self._passers if job in costs)
        return passed + cost <= self._capacity // SPARE

    def _make_room(self, job: int, cost: int, costs: dict[int, int], started: set[int]) -> bool:
        """Preempts for it, if that is fair and enough. Those jobs leave `costs`."""
        left, spared = dict(costs), {next(iter(self.running)), *started}
        while sum(left.values()) + cost > self._capacity:
            if not (others := [j for j in self._dominant(job, cost, left) if j not in spared]):
                return False
            del left[self._victim(others, left)]
        for victim in costs.keys() - left.keys():
            self.preempt(victim)
            del costs[victim]
        return True

    def _victim(self, among: Iterable[int], costs: dict[int, int]) -> int:
        held, lanes = self._holdings(costs), self._lanes
        return max(reversed(list(among)), key=lambda job: (held[lanes[job][0]], held[lanes[job]]))

    def _cost(self, jobs: dict[int, Size]) -> int:
        """The cache is enlarged for a job that could need more than it is counted for here."""
        most = self._capacity - self._capacity // SPARE
        return sum(
            min(size.tokens, self._pages(job) + size.sequences * HEADROOM, most)
            for job, size in jobs.items()
        )
