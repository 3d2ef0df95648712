"""What both schedulers share: the queue, preemption, and the measures of fairness.

Each job has a lane, which is the pair of its caller and its request. Every rule of fairness applies
between callers, and then again between the requests of one caller.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from typing import Generic, NamedTuple, TypeVar

from seqserve.contract.messages import NO_LANE, Lane
from seqserve.stages.generate.scheduler.budget import JobSize, StepBudget
from seqserve.workers.turns import FairQueue

# After memory ran out, each job that finishes raises the capacity by 1 / REGROWTH_DIVISOR.
REGROWTH_DIVISOR = 200

User = TypeVar("User", bound=Hashable)


class StepThrottle(Generic[User]):
    """A rate limiter: a user that used N times its quota in a step skips the next N - 1 steps."""

    def __init__(self, quota: int) -> None:
        self._quota = quota
        self._steps_to_skip: dict[User, int] = {}

    def charge(self, user: User, work: int) -> None:
        """Record the rows and tokens that `user` had in this step."""
        if work > self._quota:
            self._steps_to_skip[user] = (work - 1) // self._quota

    def begin_step(self, users: Collection[User]) -> set[User]:
        """Count one step, and return those of `users` that must skip it.

        If all of them would skip it, none does, since the step would be wasted.
        """
        throttled = self._steps_to_skip.keys() & users
        self._steps_to_skip = {
            user: steps - 1 for user, steps in self._steps_to_skip.items() if steps > 1
        }
        return throttled if len(throttled) < len(users) else set()


class LaneTotals(NamedTuple):
    """A quantity that jobs have, such as rows, summed for each caller and for each request."""

    by_caller: defaultdict[str, int]
    by_request: defaultdict[Lane, int]


class Scheduler(ABC):
    """Moves jobs from `waiting` to `running`, within a cache of `max_tokens`.

    In each step the engine calls `admit`, then `due`, and then `charge`.
    """

    is_lockstep = False  # if true, a step must decode all the jobs that are due, or none

    def __init__(
        self, max_tokens: int, budget: StepBudget, on_preempt: Callable[[int], None]
    ) -> None:
        """`on_preempt` is called with each job that is preempted, to free its cache."""
        self.budget = budget
        self.waiting: dict[int, JobSize] = {}
        self.running: dict[int, JobSize] = {}  # oldest first
        self._queue = FairQueue[int]()  # the waiting jobs, with callers and requests in round robin
        self._lanes: dict[int, Lane] = {}
        self._on_preempt = on_preempt
        self._max_tokens = max_tokens
        self._capacity = max_tokens  # lower for a while after memory has run out

    def add(self, job: int, size: JobSize, lane: Lane = NO_LANE) -> None:
        """Queue a job behind the others of its request."""
        self.waiting[job] = size
        self._lanes[job] = lane
        self._queue.add(job, lane)

    def remove(self, job: int) -> None:
        """Forget a job, whether it is waiting, running or unknown."""
        self.waiting.pop(job, None)
        self._queue.discard(job)
        self.running.pop(job, None)
        self._lanes.pop(job, None)

    @abstractmethod
    def admit(self, encoding: Collection[int] = ()) -> list[list[int]]:
        """Begin a step, start the jobs that fit, and return them in groups to encode together.

        `encoding` has the running jobs whose prefill is unfinished. A lone job always fits.
        """

    @abstractmethod
    def due(self) -> list[int]:
        """Return the running jobs that may take part in this step, the most urgent first."""

    @abstractmethod
    def charge(self, work: dict[int, int]) -> None:
        """End a step. `work` has the rows and tokens that each job used in it."""

    def preempt(self, job: int) -> None:
        """Take a running job's cache away, and put the job back in the queue."""
        self._on_preempt(job)
        self.add(job, self.running.pop(job), self._lanes[job])

    def preempt_any(self) -> int:
        """Preempt the youngest job of whoever holds most of the cache, and return that job.

        The oldest job is never chosen, so that at least one job always runs to its end.
        """
        costs = {job: self._cache_tokens({job: size}) for job, size in self.running.items()}
        victim = self._pick_victim(list(costs)[1:], costs)
        self.preempt(victim)
        return victim

    def shrink(self) -> None:
        """Lower the capacity to half of what is running, after a step has run out of memory."""
        self._capacity = self._cache_tokens(self.running) // 2

    def grow(self) -> None:
        """Restore a little capacity after a job has finished, since a shortage can pass."""
        increase = max(1, self._capacity // REGROWTH_DIVISOR)
        self._capacity = min(self._max_tokens, self._capacity + increase)

    @abstractmethod
    def _cache_tokens(self, jobs: dict[int, JobSize]) -> int:
        """Return how much of the capacity these jobs take when they run together."""

    def _start(self, job: int) -> None:
        self._queue.take(job)
        self.running[job] = self.waiting.pop(job)

    def _totals(self, amount_by_job: dict[int, int]) -> LaneTotals:
        by_caller: defaultdict[str, int] = defaultdict(int)
        by_request: defaultdict[Lane, int] = defaultdict(int)
        for job, amount in amount_by_job.items():
            lane = self._lanes[job]
            by_caller[lane[0]] += amount
            by_request[lane] += amount
        return LaneTotals(by_caller, by_request)

    def _dominant_jobs(self, newcomer: int, cost: int, costs: dict[int, int]) -> list[int]:
        """Return the jobs in `costs` whose caller holds over twice what the newcomer's would.

        For the jobs of the newcomer's own caller, requests are compared instead.
        """
        held = self._totals(costs)
        newcomer_lane = self._lanes[newcomer]
        newcomer_caller = newcomer_lane[0]

        def is_dominant(lane: Lane) -> bool:
            caller = lane[0]
            if caller == newcomer_caller:
                return held.by_request[lane] > 2 * (held.by_request[newcomer_lane] + cost)
            return held.by_caller[caller] > 2 * (held.by_caller[newcomer_caller] + cost)

        return [job for job in costs if is_dominant(self._lanes[job])]

    def _pick_victim(self, candidates: list[int], costs: dict[int, int]) -> int:
        """Return the youngest candidate in the largest request of the caller that holds most."""
        held = self._totals(costs)

        def holding(job: int) -> tuple[int, int]:
            lane = self._lanes[job]
            return held.by_caller[lane[0]], held.by_request[lane]

        return max(reversed(candidates), key=holding)
