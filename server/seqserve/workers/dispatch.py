"""Decides which job runs on which worker, and what becomes of the jobs of a worker that fails.

Controls and trials go first, then replays, then new jobs in the order of their callers' turns, and
last the trials of orphans. `blame` explains those terms. This module has no processes and no
clocks, so that it can be property-tested.
"""

from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from typing import Generic, TypeVar

from seqserve.workers.blame import (
    LONE_KILLS_TO_ABANDON,
    MAX_ORPHANS,
    STRIKES_TO_CONVICT,
    Job,
    Ruling,
)
from seqserve.workers.turns import FairQueue

W = TypeVar("W", bound=Hashable)  # a worker

# One in this many of a worker's places is reserved for requests that have no job on that worker,
# and half of those for callers that have none.
RESERVED_ONE_IN = 16


class Dispatcher(Generic[W]):
    """Holds every job of a pool, in one of its queues or on a worker."""

    def __init__(self, jobs_per_worker: int, slot_of: Callable[[W], Hashable]) -> None:
        """`slot_of` must give the same value for a worker and for its replacements."""
        self.jobs_per_worker = jobs_per_worker
        self._slot_of = slot_of

        # The queues. In each list, the last is the next to run.
        self._suspects: dict[Hashable, Job] = {}  # by the slot where their control is to run
        self._trials: list[list[Job]] = []  # groups that each need a worker to themselves
        self._replays: list[Job] = []  # these have already had their turn
        self._waiting = FairQueue[Job]()
        self._orphan_trials: list[Job] = []

        self._running: dict[W, dict[int, Job]] = {}  # each worker's jobs, by id
        self._exclusive_workers: set[W] = set()  # they take no more until their jobs have ended
        self._orphans: set[Job] = set()  # queued or running
        self._waiting_jobs_go_next = False
        self._failure_count = 0

    @property
    def trials_delay_others(self) -> bool:
        """Whether trials are queued, while jobs that have not yet run wait behind them."""
        return bool(self._trials and self._waiting)

    def submit(self, job: Job) -> None:
        """Put a job in the queue that its record calls for."""
        if job.is_orphan:
            self._orphans.add(job)
            self._orphan_trials.append(job)
        elif job.is_isolated:
            self._trials.append([job])
        else:
            self._waiting.add(job, job.lane)

    def keep_as_orphan(self, job: Job) -> bool:
        """Keep a job whose caller has left, if it has failed alone and there is room for it.

        Returns whether the job is now an orphan.
        """
        if not job.is_orphan and job.lone_failure_reason and len(self._orphans) < MAX_ORPHANS:
            job.is_orphan = True
            self._orphans.add(job)
            if self._unqueue(job):
                self._orphan_trials.append(job)
        return job.is_orphan

    def withdraw(self, job: Job) -> bool:
        """Drop a job and return True, unless it or its control is running."""
        was_queued = self._unqueue(job)
        control_slots = [slot for slot, suspect in self._suspects.items() if suspect is job]
        for slot in control_slots:
            del self._suspects[slot]
        if not was_queued and not control_slots:
            return False
        self._end_orphanhood(job)
        return True

    def let_others_in(self) -> None:
        """Give each waiting request one job on a worker, before the next trial."""
        self._waiting_jobs_go_next = True

    def orphans_in_the_way(self) -> list[Job]:
        """Return the orphans that are running while other jobs wait."""
        if not self._orphans or not self._has_work_for_callers():
            return []
        return [job for held in self._running.values() for job in held.values() if job.is_orphan]

    def running(self, worker: W) -> list[int]:
        """Return the ids of the jobs that a worker holds."""
        return list(self._running.get(worker, ()))

    def assign(self, workers: Iterable[W]) -> dict[W, list[Job]]:
        """Give queued jobs to `workers`, the least busy first, and return each one's new jobs."""
        available = {
            worker: self._running.setdefault(worker, {})
            for worker in workers
            if worker not in self._exclusive_workers
        }
        idle_workers = [worker for worker, held in available.items() if not held]
        assigned = self._start_trials(available)
        while available:
            worker = _least_busy(available)
            job = self._take_next_job(available[worker])
            if job is None:
                del available[worker]
            else:
                available[worker][job.id] = job
                assigned.setdefault(worker, []).append(job)
        if self._orphan_trials and not self._has_work_for_callers():
            for worker in idle_workers:
                if self._orphan_trials and not self._running[worker]:
                    assigned[worker] = self._run_exclusively(worker, [self._orphan_trials.pop()])
        return assigned

    def finish(self, worker: W, job_id: int) -> Ruling:
        """Note that a job has ended with no failure. If it is a control, that is a strike."""
        job = self._take_back(worker, job_id)
        self._orphans.discard(job)
        if suspect := job.control_of:
            suspect.strikes += 1
            if suspect.strikes >= STRIKES_TO_CONVICT:
                return Ruling(guilty=self._convict(suspect))
            self.submit(suspect)
        return Ruling()

    def fail(self, worker: W, job_ids: list[int], reason: str, outside: bool = False) -> Ruling:
        """Note that these jobs have failed, and queue them again.

        `outside` means that someone killed or stopped the worker, so its inputs are not the cause.
        """
        ran_alone = len(self.running(worker)) == 1
        ruling = Ruling()
        self._failure_count += 1
        for job_id in sorted(job_ids):
            job = self._take_back(worker, job_id)
            if job.control_of:
                self._clear(job.control_of)
                ruling.cleared.append(job.control_of)
                continue
            if ran_alone and not outside:
                job.lone_failure_reason = reason
                self._suspects[self._slot_of(worker)] = job
                continue

            if ran_alone:
                job.lone_kills += 1
            elif outside:
                job.shared_kills += 1
            else:
                job.shared_failures += 1
                job.last_shared_failure = self._failure_count

            if job.lone_kills == LONE_KILLS_TO_ABANDON:
                self._end_orphanhood(job)
                ruling.abandoned.append(job)
            elif job.is_isolated or job.is_orphan:
                self.submit(job)
            else:
                self._replays.append(job)
        self._replays.sort(key=lambda job: job.id, reverse=True)  # the earliest runs next
        return ruling

    def lose(self, worker: W, reason: str, outside: bool = False) -> Ruling:
        """Note that a worker has gone, and `fail` all the jobs that it held."""
        ruling = self.fail(worker, self.running(worker), reason, outside)
        self._running.pop(worker, None)
        return ruling

    def cannot_start(self, slot: Hashable) -> Ruling:
        """Note that a slot's new worker did not start, which counts as a failed control."""
        suspect = self._suspects.pop(slot, None)
        if suspect is None:
            return Ruling()
        self._clear(suspect)
        return Ruling(cleared=[suspect])

    # Choosing jobs

    def _start_trials(self, available: dict[W, dict[int, Job]]) -> dict[W, list[Job]]:
        """Start the controls and trials that can start, and return them by worker.

        Each worker that one of them needs is removed from `available`. If that worker is busy, it
        thus gets no new job until it has drained.
        """
        started: dict[W, list[Job]] = {}
        for worker in list(available):
            slot = self._slot_of(worker)
            if slot in self._suspects:
                held = available.pop(worker)
                if not held:
                    control = self._suspects.pop(slot).new_control()
                    started[worker] = self._run_exclusively(worker, [control])
        while available and self._trials:
            worker = _least_busy(available)
            held = available.pop(worker)
            if held:
                break  # only this worker drains, while the others carry on
            jobs = self._take_jobs_let_in() or self._trials.pop()
            started[worker] = self._run_exclusively(worker, jobs)
        return started

    def _run_exclusively(self, worker: W, jobs: list[Job]) -> list[Job]:
        """Give an idle worker these jobs and no others, and return them."""
        self._running[worker].update((job.id, job) for job in jobs)
        self._exclusive_workers.add(worker)
        return jobs

    def _take_jobs_let_in(self) -> list[Job]:
        """Take each waiting request's next job, if `let_others_in` has been called."""
        if not self._waiting_jobs_go_next:
            return []
        self._waiting_jobs_go_next = False
        jobs = list(self._waiting.heads())[: self.jobs_per_worker]
        for job in jobs:
            self._waiting.take(job)
        return jobs

    def _take_next_job(self, held: dict[int, Job]) -> Job | None:
        """Take the job that a worker which has `held` should get next, if there is one."""
        free_places = self.jobs_per_worker - len(held)
        if not free_places:
            return None
        if self._replays:
            return self._replays.pop()
        reserved_places = self.jobs_per_worker // RESERVED_ONE_IN
        barred_lanes = set()
        barred_callers = set()
        if free_places <= reserved_places:
            barred_lanes = {job.lane for job in held.values()}
        if free_places <= reserved_places // 2:
            barred_callers = {caller for caller, _ in barred_lanes}
        for job in self._waiting.heads():
            caller, _ = job.lane
            if job.lane not in barred_lanes and caller not in barred_callers:
                self._waiting.take(job)
                return job
        return None

    def _has_work_for_callers(self) -> bool:
        return bool(self._waiting or self._replays or self._trials)

    # Taking jobs out

    def _take_back(self, worker: W, job_id: int) -> Job:
        job = self._running[worker].pop(job_id)
        if not self._running[worker]:
            self._exclusive_workers.discard(worker)
        return job

    def _unqueue(self, job: Job) -> bool:
        """Remove a job from the queue where it waits to run, and return whether it was in one."""
        if job in self._waiting:
            self._waiting.discard(job)
            return True
        for queue in (self._replays, self._orphan_trials, *self._trials):
            if job in queue:
                queue.remove(job)
                self._trials = [trial for trial in self._trials if trial]
                return True
        return False

    def _end_orphanhood(self, job: Job) -> None:
        self._orphans.discard(job)
        job.is_orphan = False

    def _clear(self, suspect: Job) -> None:
        """Wipe a suspect's failures, and queue it as an ordinary replay."""
        suspect.shared_failures = 0
        suspect.strikes = 0
        suspect.lone_failure_reason = None
        self._end_orphanhood(suspect)
        self._replays.append(suspect)

    def _convict(self, guilty: Job) -> list[Job]:
        """Take out the queued jobs that have a guilty job's input, and return them after it."""
        queued = chain(*self._trials, self._replays, self._orphan_trials, self._waiting)
        copies = [job for job in queued if job.key == guilty.key]
        for job in copies:
            self._unqueue(job)
        self._regroup_bystanders_of(guilty)
        for job in (guilty, *copies):
            self._end_orphanhood(job)
        return [guilty, *copies]

    def _regroup_bystanders_of(self, guilty: Job) -> None:
        """Let the jobs that were isolated for sharing a guilty job's failure share a batch again.

        Those batches are still trials, and so take no newcomers. Otherwise a stream of guilty
        inputs could keep them from ever finishing.
        """
        if not guilty.last_shared_failure:
            return

        def is_bystander(job: Job) -> bool:
            return not job.strikes and job.last_shared_failure == guilty.last_shared_failure

        bystanders = sorted(filter(is_bystander, chain(*self._trials)), key=lambda job: job.id)
        size = self.jobs_per_worker
        batches = [bystanders[start : start + size] for start in range(0, len(bystanders), size)]
        remaining = [[job for job in trial if not is_bystander(job)] for trial in self._trials]
        self._trials = batches + [trial for trial in remaining if trial]


def _least_busy(jobs_by_worker: dict[W, dict[int, Job]]) -> W:
    return min(jobs_by_worker, key=lambda worker: len(jobs_by_worker[worker]))
