"""Which job runs on which worker, and who is to blame when one fails.

Plain policy: no processes, no clocks.

A failure names no input, so its jobs are replayed. The first replay is an ordinary batch, because
most failures come from outside. Jobs that share a second failure run alone, the latest first.

When a job fails alone, a known good input, the control, runs next in the same place. If that
passes, the job has a strike, and with two it is guilty. That makes at most four failures for a
guilty input. If the control fails too, the fault is the worker's, and the job is cleared.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from seqserve.contract.messages import NO_LANE, Lane
from seqserve.workers.turns import Turns

W = TypeVar("W", bound=Hashable)

SHARED_FAILURES_TO_ISOLATE = 2
STRIKES_TO_CONVICT = 2
KILLS_TO_ABANDON = 8
KEPT_FREE = 16  # one place in so many is kept for requests that have none on that worker


@dataclass(eq=False)
class Job:
    id: int  # rises in order of arrival. A control's is negative.
    key: str  # equal for equal inputs
    lane: Lane = NO_LANE
    shared_failures: int = 0
    strikes: int = 0
    kills: int = 0  # deaths from outside while it ran alone
    reason: str | None = None  # of its last failure alone
    suspect: "Job | None" = None  # if this is a control

    @property
    def has_failed(self) -> bool:
        return bool(self.shared_failures or self.reason)


@dataclass
class Ruling:
    guilty: list[Job] = field(default_factory=list)  # the first was tried; the rest are its copies
    abandoned: list[Job] = field(default_factory=list)  # given up on, and not blamed
    cleared: list[Job] = field(default_factory=list)  # their control failed: replace that worker


class Dispatcher(Generic[W]):
    def __init__(self, capacity: int, place: Callable[[W], Hashable]) -> None:
        """A worker and its replacements have the same `place`."""
        self._capacity = capacity  # jobs a worker
        self._place = place
        self._waiting = Turns[Job]()
        self._replays: list[Job] = []  # these have had their turn; last is next
        self._trials: list[list[Job]] = []  # groups that need a worker to themselves; last is next
        self._suspects: dict[Hashable, Job] = {}  # by the place where their control is to run
        self._running: dict[W, dict[int, Job]] = {}
        self._on_trial: set[W] = set()

    def submit(self, job: Job) -> None:
        self._waiting.add(job, job.lane)

    def withdraw(self, job: Job) -> bool:
        """Drop a job that is neither running nor under suspicion."""
        if job in self._waiting:
            self._waiting.discard(job)
        elif not job.has_failed and job in self._replays:
            self._replays.remove(job)
        else:
            return False
        return True

    def running(self, worker: W) -> list[int]:
        return list(self._running.get(worker, ()))

    def assign(self, workers: Iterable[W]) -> dict[W, list[Job]]:
        """Give jobs to those of `workers` that have room, least busy first."""
        load = {w: self._running.setdefault(w, {}) for w in workers if w not in self._on_trial}
        assigned = self._start_trials(load)
        while load:
            worker = min(load, key=lambda w: len(load[w]))
            if (job := self._next_for(load[worker])) is None:
                del load[worker]
                continue
            load[worker][job.id] = job
            assigned.setdefault(worker, []).append(job)
        return assigned

    def finish(self, worker: W, job_id: int) -> Ruling:
        if suspect := self._take_back(worker, job_id).suspect:
            suspect.strikes += 1
            if suspect.strikes == STRIKES_TO_CONVICT:
                return Ruling(guilty=self._convict(suspect))
            self._trials.append([suspect])
        return Ruling()

    def fail(self, worker: W, job_ids: list[int], reason: str, outside: bool = False) -> Ruling:
        """Queue these jobs again. `outside`: someone killed or stopped the worker."""
        alone = len(self.running(worker)) == 1
        ruling = Ruling()
        for job in [self._take_back(worker, job_id) for job_id in sorted(job_ids)]:
            if job.suspect:
                ruling.cleared.append(self._clear(job.suspect))
            elif alone and not outside:
                job.reason = reason
                self._suspects[self._place(worker)] = job
            else:
                job.kills += alone
                job.shared_failures += not alone
                if job.kills == KILLS_TO_ABANDON:
                    ruling.abandoned.append(job)
                elif job.strikes or job.shared_failures >= SHARED_FAILURES_TO_ISOLATE:
                    self._trials.append([job])
                else:
                    self._replays.append(job)
        self._replays.sort(key=lambda job: -job.id)
        return ruling

    def lose(self, worker: W, reason: str, outside: bool = False) -> Ruling:
        """The worker has gone: `fail` for all that it held."""
        ruling = self.fail(worker, self.running(worker), reason, outside)
        self._running.pop(worker, None)
        return ruling

    def cannot_start(self, place: Hashable) -> Ruling:
        """A worker that fails to start has failed a known good input too."""
        suspect = self._suspects.pop(place, None)
        return Ruling(cleared=[self._clear(suspect)] if suspect else [])

    def _start_trials(self, load: dict[W, dict[int, Job]]) -> dict[W, list[Job]]:
        """Takes the workers that trials need out of `load`."""
        started: dict[W, list[Job]] = {}
        for worker in [w for w in load if self._place(w) in self._suspects]:
            if not load.pop(worker):
                suspect = self._suspects.pop(self._place(worker))
                started[worker] = [Job(~suspect.id, "", suspect=suspect)]
        while load and self._trials:
            worker = min(load, key=lambda w: len(load[w]))
            if load.pop(worker):
                break  # this one drains for the trial, while the others carry on
            started[worker] = self._trials.pop()
        for worker, jobs in started.items():
            self._running[worker].update((job.id, job) for job in jobs)
            self._on_trial.add(worker)
        return started

    def _next_for(self, held: dict[int, Job]) -> Job | None:
        free = self._capacity - len(held)
        if free and self._replays:
            return self._replays.pop()
        barred = {job.lane for job in held.values()} if free <= self._capacity // KEPT_FREE else ()
        for job in self._waiting.heads() if free else ():
            if job.lane not in barred:
                self._waiting.take(job)
                return job
        return None

    def _take_back(self, worker: W, job_id: int) -> Job:
        job = self._running[worker].pop(job_id)
        if not self._running[worker]:
            self._on_trial.discard(worker)
        return job

    def _clear(self, suspect: Job) -> Job:
        suspect.shared_failures, suspect.strikes, suspect.reason = 0, 0, None
        self._replays.append(suspect)
        return suspect

    def _convict(self, guilty: Job) -> list[Job]:
        suspects = [job for trial in self._trials for job in trial]
        others = (*suspects, *self._replays, *self._waiting)
        copies = [job for job in others if job.key == guilty.key]
        for job in copies:
            self._waiting.discard(job)
        self._replays = [job for job in self._replays if job.key != guilty.key]
        suspects = [job for job in suspects if job.key != guilty.key]
        # The failure is explained, so the other suspects can share a batch again. It takes no
        # newcomers, or a stream of guilty inputs could keep them from ever finishing.
        cleared = sorted((job for job in suspects if not job.strikes), key=lambda job: job.id)
        size = self._capacity
        self._trials = [cleared[i : i + size] for i in range(0, len(cleared), size)]
        self._trials += [[job] for job in suspects if job.strikes]
        return [guilty, *copies]
