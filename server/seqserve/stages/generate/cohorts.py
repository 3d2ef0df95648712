"""The scheduler of the transformers engine, whose batches cannot take a newcomer."""

from collections.abc import Collection

from seqserve.stages.generate.scheduler import CPU_BUDGET, SPARE, Pacer, Scheduler, Size, StepBudget

MAX_COHORTS = 4


class CohortScheduler(Scheduler):
    """Static batching: jobs that wait together start together, as a cohort.

    The next ones wait until all have ended, unless the cohort is mostly one caller's or request's.
    """

    is_lockstep = True

    def __init__(self, max_tokens: int, budget: StepBudget = CPU_BUDGET) -> None:
        super().__init__(max_tokens, budget)
        self._cohorts: list[tuple[int, ...]] = []  # the one that had the last step is last
        self._pacer = Pacer(budget.share)

    def admit(self, encoding: Collection[int] = ()) -> list[list[int]]:
        self._cohorts = [one for one in self._cohorts if not self.running.keys().isdisjoint(one)]
        if not self.waiting or len(self._cohorts) >= MAX_COHORTS:
            return []
        room = self._capacity // SPARE if self.running else self._capacity
        sequences = {job: size.sequences for job, size in self.running.items()}
        held = self._holdings(sequences)
        cohort: dict[int, Size] = {}
        for job in list(self._turns):
            size = self.waiting[job]
            if sequences and (held[self._lanes[job]] or not self._dominant(job, 1, sequences)):
                continue
            joined = cohort | {job: size}
            rows = sum(one.sequences for one in joined.values())
            if cohort and (self._cost(joined) > room or rows > self.budget.rows):
                break
            cohort = joined
        for job in cohort:
            self._start(job)
        self._cohorts[:0] = [tuple(cohort)] if cohort else []
        return [list(cohort)] if cohort else []

    def due(self) -> list[int]:
        resting = self._pacer.resting(self._cohorts)
        for cohort in self._cohorts:
            if cohort not in resting:
                self._cohorts.remove(cohort)
                self._cohorts.append(cohort)
                return [job for job in cohort if job in self.running]
        return []

    def charge(self, work: dict[int, int]) -> None:
        if work:
            self._pacer.charge(self._cohorts[-1], sum(work.values()))

    def _cost(self, jobs: dict[int, Size]) -> int:
        """Every sequence is padded to the longest."""
        sizes = jobs.values()
        longest = max(s.input_tokens for s in sizes) + max(s.output_tokens for s in sizes)
        return sum(s.sequences for s in sizes) * longest
