"""Static batching, for the transformers engine, whose batches cannot take in a newcomer.

Jobs that wait together start together, as a cohort. Later jobs wait until the cohort has ended,
unless it mostly belongs to one other caller or request. They then form a small cohort of their own,
and the cohorts take turns at the steps.
"""

from collections.abc import Callable, Collection

from seqserve.stages.generate.scheduler.base import Scheduler, StepThrottle
from seqserve.stages.generate.scheduler.budget import CPU_BUDGET, SPARE_DIVISOR, JobSize, StepBudget

MAX_COHORTS = 4

Cohort = tuple[int, ...]  # jobs that started together


class CohortScheduler(Scheduler):
    """Starts jobs in cohorts, and gives each step to one cohort."""

    is_lockstep = True

    def __init__(
        self,
        max_tokens: int,
        on_preempt: Callable[[int], None] = lambda job: None,
        budget: StepBudget = CPU_BUDGET,
    ) -> None:
        super().__init__(max_tokens, budget, on_preempt)
        self._cohorts: list[Cohort] = []  # in the order of their turns
        self._throttle = StepThrottle[Cohort](budget.quota)

    def admit(self, encoding: Collection[int] = ()) -> list[list[int]]:
        running = self.running.keys()
        self._cohorts = [cohort for cohort in self._cohorts if not running.isdisjoint(cohort)]
        if not self.waiting or len(self._cohorts) >= MAX_COHORTS:
            return []
        jobs = self._form_cohort()
        if not jobs:
            return []
        for job in jobs:
            self._start(job)
        self._cohorts.insert(0, tuple(jobs))
        return [jobs]

    def due(self) -> list[int]:
        throttled = self._throttle.begin_step(self._cohorts)
        for cohort in self._cohorts:
            if cohort not in throttled:
                self._cohorts.remove(cohort)
                self._cohorts.append(cohort)
                return [job for job in cohort if job in self.running]
        return []

    def charge(self, work: dict[int, int]) -> None:
        if work:
            cohort = self._cohorts[-1]  # where `due` put the cohort that had this step
            self._throttle.charge(cohort, sum(work.values()))

    def _form_cohort(self) -> list[int]:
        """Return the waiting jobs that may start now, as many as the cache and a step can take."""
        room = self._capacity // SPARE_DIVISOR if self.running else self._capacity
        rows_by_job = {job: size.sequences for job, size in self.running.items()}
        rows_by_request = self._totals(rows_by_job).by_request

        def may_run_alongside(job: int) -> bool:
            is_request_running = rows_by_request[self._lanes[job]] > 0
            return not is_request_running and bool(self._dominant_jobs(job, 1, rows_by_job))

        cohort: dict[int, JobSize] = {}
        for job in self._queue:
            if self.running and not may_run_alongside(job):
                continue
            enlarged = cohort | {job: self.waiting[job]}
            rows = sum(size.sequences for size in enlarged.values())
            if cohort and (self._cache_tokens(enlarged) > room or rows > self.budget.rows):
                break
            cohort = enlarged
        return list(cohort)

    def _cache_tokens(self, jobs: dict[int, JobSize]) -> int:
        """Count every sequence as padded to the longest input and the longest output."""
        sizes = jobs.values()
        longest_input = max(size.input_tokens for size in sizes)
        longest_output = max(size.output_tokens for size in sizes)
        return sum(size.sequences for size in sizes) * (longest_input + longest_output)
