"""Which job runs on which worker, and who is to blame when one fails.

Plain policy: no processes, no clocks.

A failure names no input, so its jobs are replayed. The first replay is an ordinary batch, because
most failures come from outside. Jobs that share a second failure run alone, the latest first, and
one that fails alone twice is guilty. That makes at most four failures for a guilty input.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

W = TypeVar("W", bound=Hashable)

SHARED_FAILURES_TO_ISOLATE = 2
STRIKES_TO_CONVICT = 2


@dataclass(eq=False)
class Job:
    id: int  # rises in order of arrival
    key: str  # equal for equal inputs
    shared_failures: int = 0
    strikes: int = 0  # failures alone; a success ends the job, and its count with it

    @property
    def has_failed(self) -> bool:
        return bool(self.shared_failures or self.strikes)


class Dispatcher(Generic[W]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity  # jobs a worker
        self._waiting: dict[int, Job] = {}
        self._trials: list[list[Job]] = []  # groups that need a worker to themselves; last is next
        self._running: dict[W, dict[int, Job]] = {}
        self._on_trial: set[W] = set()

    def submit(self, job: Job) -> None:
        self._waiting[job.id] = job

    def withdraw(self, job: Job) -> bool:
        """Drop a job that has not run yet."""
        return not job.has_failed and self._waiting.pop(job.id, None) is not None

    def running(self, worker: W) -> list[int]:
        return list(self._running.get(worker, ()))

    def assign(self, workers: Iterable[W]) -> dict[W, list[Job]]:
        """Give jobs to those of `workers` that have room, least busy first."""
        assigned: dict[W, list[Job]] = {}
        load = {w: self._running.setdefault(w, {}) for w in workers if w not in self._on_trial}
        while load and self._trials:
            worker = min(load, key=lambda w: len(load[w]))
            jobs = load.pop(worker)
            if jobs:
                break  # this one drains for the trial, while the others carry on
            assigned[worker] = self._trials.pop()
            jobs.update((job.id, job) for job in assigned[worker])
            self._on_trial.add(worker)
        while load and self._waiting:
            worker = min(load, key=lambda w: len(load[w]))
            if len(load[worker]) >= self._capacity:
                break
            job = self._waiting.pop(next(iter(self._waiting)))
            load[worker][job.id] = job
            assigned.setdefault(worker, []).append(job)
        return assigned

    def finish(self, worker: W, job_id: int) -> Job:
        job = self._running[worker].pop(job_id)
        if not self._running[worker]:
            self._on_trial.discard(worker)
        return job

    def fail(self, worker: W, job_ids: list[int]) -> list[Job]:
        """Queue these jobs again. Returns those that are guilty instead."""
        alone = len(self.running(worker)) == 1
        jobs = [self.finish(worker, job_id) for job_id in job_ids]
        for job in sorted(jobs, key=lambda job: job.id):
            if alone:
                job.strikes += 1
            else:
                job.shared_failures += 1
            if job.strikes == STRIKES_TO_CONVICT:
                return self._convict(job)
            if job.strikes or job.shared_failures >= SHARED_FAILURES_TO_ISOLATE:
                self._trials.append([job])
            else:
                self._waiting[job.id] = job
        self._waiting = dict(sorted(self._waiting.items()))
        return []

    def lose(self, worker: W) -> list[Job]:
        """The worker has gone: `fail` for all that it held."""
        guilty = self.fail(worker, self.running(worker))
        self._running.pop(worker, None)
        return guilty

    def _convict(self, guilty: Job) -> list[Job]:
        suspects = [job for trial in self._trials for job in trial]
        copies = [job for job in (*suspects, *self._waiting.values()) if job.key == guilty.key]
        self._waiting = {id_: job for id_, job in self._waiting.items() if job.key != guilty.key}
        suspects = [job for job in suspects if job.key != guilty.key]
        # The failure is explained, so the other suspects can share a batch again. It takes no
        # newcomers, or a stream of guilty inputs could keep them from ever finishing.
        cleared = sorted((job for job in suspects if not job.strikes), key=lambda job: job.id)
        size = self._capacity
        self._trials = [cleared[i : i + size] for i in range(0, len(cleared), size)]
        self._trials += [[job] for job in suspects if job.strikes]
        return [guilty, *copies]
