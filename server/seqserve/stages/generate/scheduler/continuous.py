"""Continuous batching: jobs join and leave the batch at any step.

A job starts when the cache has room for its input and for HEADROOM more tokens of each running
sequence. Nothing is reserved for the longest output. If the cache runs out later, the engine
preempts a job, whose tokens are recomputed once it starts again.

Six rules share the worker. What they say of callers also holds for the requests of one caller.

1. Round robin. Waiting jobs are tried in the order of their callers' turns.
2. Throttling. A caller that used N times its quota in a step skips the next N - 1 steps.
3. Fair preemption. A job that finds no room takes it from a caller that holds over twice as much.
4. Bounded overtaking. Small jobs may pass a large one that does not fit. Once it has waited for
   STARVATION_STEPS, they are confined to the spare part of the cache, so that the rest drains.
5. Least recently run first. If a step cannot take every job, those left out go first in the next.
6. Tail shortening. Of one caller's many small requests, the older and longer half gets most steps.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from seqserve.contract.messages import Lane
from seqserve.stages.generate.scheduler.base import LaneTotals, Scheduler, StepThrottle
from seqserve.stages.generate.scheduler.budget import (
    CPU_BUDGET,
    LONG_INPUT,
    SPARE_DIVISOR,
    JobSize,
    StepBudget,
)

HEADROOM = 32  # tokens that every running sequence must have room for before another job starts
GATHERING_STEPS = 3  # how long an arrival may wait for others to share its encoder pass
STARVATION_STEPS = 64  # how long a job may be overtaken freely, in rule 4
MAX_DEFERRED_STEPS = 3  # how many steps in a row rule 6 may leave a job out of


@dataclass(slots=True)
class _PrefillGroup:
    """Jobs that start in one step and are encoded together."""

    tokens_left: int  # of the step's budget. The group's first job may exceed it.
    jobs: list[int] = field(default_factory=list)


@dataclass(slots=True)
class _AdmissionRound:
    """The running totals of one call of `admit`."""

    short_inputs: _PrefillGroup
    long_inputs: _PrefillGroup
    encoding_callers: set[str]  # those with a prefill that an earlier step left unfinished
    costs: dict[int, int]  # the cache tokens of each running job
    rows: int  # of all running jobs
    rows_by_request: defaultdict[Lane, int]
    refused_requests: set[Lane] = field(default_factory=set)  # no room could be made for these
    is_head_starving: bool = False  # the job whose turn is next has waited too long for room


class ContinuousScheduler(Scheduler):
    """Schedules jobs over a paged KV cache, by the rules at the top of this file."""

    def __init__(
        self,
        max_tokens: int,
        blocks_needed: Callable[[int], int],
        on_preempt: Callable[[int], None] = lambda job: None,
        budget: StepBudget = CPU_BUDGET,
    ) -> None:
        """`blocks_needed` returns how many blocks a job will hold after its next step."""
        super().__init__(max_tokens, budget, on_preempt)
        self._blocks_needed = blocks_needed
        self._step = 0
        self._first_step: dict[int, int] = {}  # the step in which each job first started
        self._last_step: dict[int, int] = {}  # the latest step in which each job did work
        self._head: int | None = None  # the waiting job whose turn is next
        self._head_waited = 0  # for how many steps it has been the head
        self._overtakers: set[int] = set()  # the jobs that started while the head was starving
        self._caller_throttle = StepThrottle[str](budget.quota)
        self._request_throttle = StepThrottle[Lane](budget.quota)
        self._throttled: set[Lane] = set()  # the requests that skip this step

    def remove(self, job: int) -> None:
        super().remove(job)
        self._first_step.pop(job, None)
        self._last_step.pop(job, None)
        self._overtakers.discard(job)

    def admit(self, encoding: Collection[int] = ()) -> list[list[int]]:
        self._step += 1
        self._throttled = self._find_throttled()
        head = next(self._queue.heads(), None)
        self._head_waited = self._head_waited + 1 if head == self._head else 0
        self._head = head
        if head is None or self._is_gathering():
            return []

        rows_by_job = {job: size.sequences for job, size in self.running.items()}
        admission = _AdmissionRound(
            short_inputs=_PrefillGroup(self.budget.prefill_tokens),
            long_inputs=_PrefillGroup(self.budget.long_prefill_tokens),
            encoding_callers={self._lanes[job][0] for job in encoding},
            costs={job: self._cost(job, size) for job, size in self.running.items()},
            rows=sum(rows_by_job.values()),
            rows_by_request=self._totals(rows_by_job).by_request,
        )
        for job in list(self._queue):  # rule 1
            if self._fits_in_step(job, admission):
                self._start_if_room(job, admission)
        groups = (admission.short_inputs, admission.long_inputs)
        return [group.jobs for group in groups if group.jobs]

    def due(self) -> list[int]:
        jobs = [job for job in self.running if self._lanes[job] not in self._throttled]
        rows_by_job = {job: self.running[job].sequences for job in jobs}
        if sum(rows_by_job.values()) <= self.budget.quota:
            return jobs
        rows = self._totals(rows_by_job)

        def deadline(job: int) -> float:
            """Rule 5. The more rows its caller and its request have, the longer a job can wait."""
            lane = self._lanes[job]
            slack = (rows.by_request[lane] + rows.by_caller[lane[0]]) / self.budget.rows
            return self._last_step.get(job, 0) + slack

        deferred = self._find_deferred(rows_by_job, rows)
        return sorted([job for job in jobs if job not in deferred], key=deadline)

    def charge(self, work: dict[int, int]) -> None:
        self._last_step |= dict.fromkeys(work, self._step)
        if sum(work.values()) <= self.budget.quota:
            return
        # A lone job is not throttled. It cannot take narrower steps, so it would only be late.
        job_counts = self._totals(dict.fromkeys(self._lanes, 1))
        used = self._totals(work)
        for caller, amount in used.by_caller.items():
            if job_counts.by_caller[caller] > 1:
                self._caller_throttle.charge(caller, amount)
        for lane, amount in used.by_request.items():
            if job_counts.by_request[lane] > 1:
                self._request_throttle.charge(lane, amount)

    def _find_throttled(self) -> set[Lane]:
        """Rule 2. Return the requests that skip this step, for their callers' work or their own."""
        lanes = set(self._lanes.values())
        throttled_callers = self._caller_throttle.begin_step({caller for caller, _ in lanes})
        allowed = {lane for lane in lanes if lane[0] not in throttled_callers}
        return (lanes - allowed) | self._request_throttle.begin_step(allowed)

    def _is_gathering(self) -> bool:
        """Return whether to start nothing yet, so that a few arrivals can share an encoder pass.

        A pass reads all the encoder's weights, however few tokens it has. Waiting for company pays
        when many jobs are running and few are waiting.
        """
        is_busy = len(self.running) > 4 * (len(self.waiting) + 1)
        return is_busy and self._head_waited < GATHERING_STEPS and not self._throttled

    def _fits_in_step(self, job: int, admission: _AdmissionRound) -> bool:
        """Return whether the step's budget lets a waiting job start. The cache is not checked."""
        lane = self._lanes[job]
        if lane in self._throttled:
            return False
        is_step_full = admission.rows >= self.budget.rows
        if is_step_full and admission.rows_by_request[lane] >= self.budget.quota:
            return False
        input_tokens = self.waiting[job].input_tokens
        if input_tokens <= LONG_INPUT:
            group = admission.short_inputs
        elif lane[0] in admission.encoding_callers:
            return False  # a caller has one group of long inputs in the encoder at a time
        else:
            group = admission.long_inputs
        return not group.jobs or input_tokens <= group.tokens_left

    def _start_if_room(self, job: int, admission: _AdmissionRound) -> None:
        """Start a waiting job if the cache has room for it, or if rule 3 can make room."""
        size, lane = self.waiting[job], self._lanes[job]
        cost = self._cost(job, size)
        if admission.is_head_starving and not self._may_overtake(lane, cost, admission):
            return
        is_cache_full = admission.costs and sum(admission.costs.values()) + cost > self._capacity
        if is_cache_full and not self._make_room(job, cost, admission):
            admission.refused_requests.add(lane)
            if job == self._head and self._head_waited >= STARVATION_STEPS:
                admission.is_head_starving = True
            return

        self._start(job)
        self._first_step.setdefault(job, self._step)
        if admission.is_head_starving:
            self._overtakers.add(job)
        group = admission.long_inputs if size.input_tokens > LONG_INPUT else admission.short_inputs
        group.jobs.append(job)
        group.tokens_left -= size.input_tokens
        admission.costs[job] = cost
        admission.rows += size.sequences
        admission.rows_by_request[lane] += size.sequences

    def _may_overtake(self, lane: Lane, cost: int, admission: _AdmissionRound) -> bool:
        """Rule 4. Only a request with nothing running may pass, into the cache's spare part."""
        if admission.rows_by_request[lane]:
            return False
        taken = sum(admission.costs.get(job, 0) for job in self._overtakers)
        return taken + cost <= self._capacity // SPARE_DIVISOR

    def _make_room(self, job: int, cost: int, admission: _AdmissionRound) -> bool:
        """Rule 3. Preempt dominant jobs if that frees enough, and return whether it did.

        The oldest job is spared, and so are the jobs that started in this step.
        """
        if self._lanes[job] in admission.refused_requests:
            return False
        oldest = next(iter(self.running))
        spared = {oldest, *admission.short_inputs.jobs, *admission.long_inputs.jobs}
        survivors = dict(admission.costs)
        while sum(survivors.values()) + cost > self._capacity:
            dominant = self._dominant_jobs(job, cost, survivors)
            candidates = [candidate for candidate in dominant if candidate not in spared]
            if not candidates:
                return False
            del survivors[self._pick_victim(candidates, survivors)]
        for victim in admission.costs.keys() - survivors.keys():
            self.preempt(victim)
            del admission.costs[victim]
        return True

    def _find_deferred(self, rows_by_job: dict[int, int], rows: LaneTotals) -> set[int]:
        """Rule 6. Return the jobs to leave out of this step, so that slower ones end sooner.

        A step's time grows with its rows, so a narrower step costs little throughput.
        """
        quota = self.budget.quota
        small_requests = {  # each is a single job, with fewer rows than the quota
            job: job_rows
            for job, job_rows in rows_by_job.items()
            if job_rows < quota and job_rows == rows.by_request[self._lanes[job]]
        }
        small_rows = self._totals(small_requests).by_caller

        def older_and_longer_first(job: int) -> int:
            return self._first_step[job] - self.running[job].input_tokens

        deferred = set()
        rows_ahead: defaultdict[str, int] = defaultdict(int)  # by caller
        for job in sorted(small_requests, key=older_and_longer_first):
            caller = self._lanes[job][0]
            is_in_later_half = rows_ahead[caller] >= max(quota, small_rows[caller] // 2)
            last_step = self._last_step.get(job)
            if is_in_later_half and last_step and self._step - last_step <= MAX_DEFERRED_STEPS:
                deferred.add(job)
            rows_ahead[caller] += small_requests[job]
        return deferred

    def _cost(self, job: int, size: JobSize) -> int:
        """Return the cache tokens that a job counts for: its next step's, plus the headroom.

        No job counts for the spare part. For one that could need more, the cache is enlarged.
        """
        with_headroom = self._blocks_needed(job) + size.sequences * HEADROOM
        return min(size.tokens, with_headroom, self._capacity - self._capacity // SPARE_DIVISOR)

    def _cache_tokens(self, jobs: dict[int, JobSize]) -> int:
        return sum(self._cost(job, size) for job, size in jobs.items())
