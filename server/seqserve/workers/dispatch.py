"""Which job runs on which worker, and who is to blame when one fails.

Plain policy: no processes, no clocks.

A failure names no input, so its jobs are replayed. The first replay is an ordinary batch, because
most failures come from outside. Jobs that share a second failure run alone, the latest first.

When a job fails alone, a known good input, the control, runs next in the same place. If that
passes, the job has a strike, and with two it is guilty. That makes at most four failures for a
guilty input. If the control fails too, the fault is the worker's, and the job is cleared.

A job that has failed alone and whose caller has left is an orphan. A few are kept, and tried only
when there is nothing else to do.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from seqserve.contract.messages import NO_LANE, Lane
from seqserve.workers.turns import Turns

W = TypeVar("W", bound=Hashable)

SHARED_FAILURES_TO_ISOLATE = 2
STRIKES_TO_CONVICT = 2
KILLS_TO_ISOLATE = 4  # the kernel's OOM killer can look like one from outside
KILLS_TO_ABANDON = 8
MAX_ORPHANS = 4
# One place in so many is kept for requests that have none on that worker, and half of those for
# callers that have none.
KEPT_FREE = 16


@dataclass(eq=False)
class Job:
    id: int  # rises in order of arrival. A control's is negative.
    key: str  # equal for equal inputs
    lane: Lane = NO_LANE
    shared_failures: int = 0
    strikes: int = 0
    shared_kills: int = 0  # deaths from outside
    kills: int = 0  # the same, while it ran alone
    reason: str | None = None  # of its last failure alone
    suspect: "Job | None" = None  # if this is a control
    is_orphan: bool = False
    last_shared: int = 0  # the number of the last failure that it shared

    @property
    def is_isolated(self) -> bool:
        is_often_killed = self.shared_kills >= KILLS_TO_ISOLATE
        has_failed = self.shared_failures >= SHARED_FAILURES_TO_ISOLATE
        return bool(self.strikes) or has_failed or is_often_killed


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
        self._orphans: list[Job] = []  # wherever they are
        self._idle_trials: list[Job] = []  # of orphans
        self._others_are_due = False
        self._failures = 0

    @property
    def is_trying(self) -> bool:
        """Whether suspects wait for a worker to themselves, while other jobs wait too."""
        return bool(self._trials and self._waiting)

    def submit(self, job: Job) -> None:
        if job.is_orphan:
            self._orphans += [] if job in self._orphans else [job]
            self._idle_trials.append(job)
        elif job.is_isolated:
            self._trials.append([job])
        else:
            self._waiting.add(job, job.lane)

    def adopt(self, job: Job) -> bool:
        """Its caller has left. Returns whether it is kept, as an orphan."""
        if not job.is_orphan and job.reason and len(self._orphans) < MAX_ORPHANS:
            job.is_orphan = True
            self._orphans.append(job)
            if self._unqueue(job):
                self._idle_trials.append(job)
        return job.is_orphan

    def withdraw(self, job: Job) -> bool:
        """Drop a job, unless it or its control is running."""
        is_out = self._unqueue(job)
        for place in [place for place, suspect in self._suspects.items() if suspect is job]:
            del self._suspects[place]
            is_out = True
        if is_out:
            self._disown(job)
        return is_out

    def let_others_in(self) -> None:
        """Before the next trial, each request that waits gets a job onto a worker."""
        self._others_are_due = True

    def orphans_in_the_way(self) -> list[Job]:
        """Those that run while other jobs wait."""
        if not self._orphans or not self._has_work():
            return []
        return [job for held in self._running.values() for job in held.values() if job.is_orphan]

    def running(self, worker: W) -> list[int]:
        return list(self._running.get(worker, ()))

    def assign(self, workers: Iterable[W]) -> dict[W, list[Job]]:
        """Give jobs to those of `workers` that have room, least busy first."""
        load = {w: self._running.setdefault(w, {}) for w in workers if w not in self._on_trial}
        idle = [worker for worker, held in load.items() if not held]
        assigned = self._start_trials(load)
        while load:
            worker = min(load, key=lambda w: len(load[w]))
            if (job := self._next_for(load[worker])) is None:
                del load[worker]
                continue
            load[worker][job.id] = job
            assigned.setdefault(worker, []).append(job)
        for worker in idle if self._idle_trials else ():
            if self._idle_trials and not self._running[worker] and not self._has_work():
                assigned[worker] = self._try(worker, [self._idle_trials.pop()])
        return assigned

    def finish(self, worker: W, job_id: int) -> Ruling:
        job = self._take_back(worker, job_id)
        self._orphans = [orphan for orphan in self._orphans if orphan is not job]
        if suspect := job.suspect:
            suspect.strikes += 1
            if suspect.strikes >= STRIKES_TO_CONVICT:
                return Ruling(guilty=self._convict(suspect))
            self.submit(suspect)
        return Ruling()

    def fail(self, worker: W, job_ids: list[int], reason: str, outside: bool = False) -> Ruling:
        """Queue these jobs again. `outside`: someone killed or stopped the worker."""
        alone = len(self.running(worker)) == 1
        ruling = Ruling()
        self._failures += 1
        for job in [self._take_back(worker, job_id) for job_id in sorted(job_ids)]:
            if job.suspect:
                ruling.cleared.append(self._clear(job.suspect))
            elif alone and not outside:
                job.reason = reason
                self._suspects[self._place(worker)] = job
            else:
                job.kills += alone
                job.shared_kills += outside and not alone
                if not outside:
                    job.shared_failures += 1
                    job.last_shared = self._failures
                if job.kills == KILLS_TO_ABANDON:
                    ruling.abandoned.append(self._disown(job))
                elif job.is_isolated or job.is_orphan:
                    self.submit(job)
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
                started[worker] = self._try(worker, [Job(~suspect.id, "", suspect=suspect)])
        while load and self._trials:
            worker = min(load, key=lambda w: len(load[w]))
            if load.pop(worker):
                break  # this one drains for the trial, while the others carry on
            started[worker] = self._try(worker, self._due_others() or self._trials.pop())
        return started

    def _try(self, worker: W, jobs: list[Job]) -> list[Job]:
        self._running[worker].update((job.id, job) for job in jobs)
        self._on_trial.add(worker)
        return jobs

    def _due_others(self) -> list[Job]:
        is_due, self._others_are_due = self._others_are_due, False
        jobs = list(self._waiting.heads())[: self._capacity] if is_due else []
        for job in jobs:
            self._waiting.take(job)
        return jobs

    def _has_work(self) -> bool:
        return bool(self._waiting or self._replays or self._trials)

    def _unqueue(self, job: Job) -> bool:
        if job in self._waiting:
            self._waiting.discard(job)
            return True
        for queue in (self._replays, self._idle_trials, *self._trials):
            if job in queue:
                queue.remove(job)
                self._trials = [trial for trial in self._trials if trial]
                return True
        return False

    def _disown(self, job: Job) -> Job:
        self._orphans = [orphan for orphan in self._orphans if orphan is not job]
        job.is_orphan = False
        return job

    def _next_for(self, held: dict[int, Job]) -> Job | None:
        free = self._capacity - len(held)
        if free and self._replays:
            return self._replays.pop()
        kept = self._capacity // KEPT_FREE
        lanes = {job.lane for job in held.values()} if free <= kept else set()
        callers = {caller for caller, _ in lanes} if free <= kept // 2 else ()
        for job in self._waiting.heads() if free else ():
            if job.lane not in lanes and job.lane[0] not in callers:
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
        self._replays.append(self._disown(suspect))
        return suspect

    def _convict(self, guilty: Job) -> list[Job]:
        suspects = [job for trial in self._trials for job in trial]
        others = (*suspects, *self._replays, *self._idle_trials, *self._waiting)
        copies = [job for job in others if job.key == guilty.key]
        for job in copies:
            self._waiting.discard(job)
        self._replays = [job for job in self._replays if job.key != guilty.key]
        self._idle_trials = [job for job in self._idle_trials if job.key != guilty.key]
        suspects = [job for job in suspects if job.key != guilty.key]
        # Its failure is explained, so those that shared it can share a batch again. That takes no
        # newcomers, or a stream of guilty inputs could keep them from ever finishing.
        shared = (j for j in suspects if not j.strikes and j.last_shared == guilty.last_shared > 0)
        cleared, size = sorted(shared, key=lambda job: job.id), self._capacity
        others_left = (
            [job for job in trial if job in suspects and job not in cleared]
            for trial in self._trials
        )
        self._trials = [cleared[i : i + size] for i in range(0, len(cleared), size)] + [
            *filter(None, others_left)
        ]
        return [self._disown(job) for job in (guilty, *copies)]
