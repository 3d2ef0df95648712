"""A stage's jobs, from submission to result, whatever happens to the workers between."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqserve.contract.lru import Lru
from seqserve.contract.messages import NO_LANE, Cancel, Done, Failed, Lane, Message, Part, Run
from seqserve.contract.wire import fingerprint
from seqserve.workers.dispatch import Dispatcher, Job, Ruling
from seqserve.workers.observer import Observer
from seqserve.workers.worker import Slot, Worker

log = logging.getLogger(__name__)

QUARANTINE_BYTES = 4 << 20  # some 10,000 hashes
QUARANTINE_SECONDS = 3600
GIVE_WAY_SECONDS = 0.25  # that a live caller waits for a worker which an orphan has hung
TRIALS_IN_A_ROW_SECONDS = 1.0


class GuiltyInputError(Exception):
    """This input fails alone on a healthy worker."""

    def __init__(self, stage: str, reason: str) -> None:
        super().__init__(stage, reason)
        self.stage = stage
        self.reason = reason


class AbandonedError(Exception):
    """Every worker that took this job was killed from outside."""


class PoolClosedError(Exception):
    """No worker will ever run this job."""


@dataclass
class _Submission:
    job: Job
    payload: Any
    result: asyncio.Future[Any]
    on_part: Callable[[Any], None] | None
    on_start: Callable[[], None] | None
    on_rows: Callable[[int], None] | None
    request_id: str
    parts: list[Any] = field(default_factory=list)
    submitted: float | None = field(default_factory=time.monotonic)  # until it has started
    # These two count the supervisor's ticks, and so leave out a pause of the whole container.
    ownerless_seconds: float = 0.0
    cancelled_seconds: float | None = None  # since its worker was told to drop it


def of_requests(ids: list[str]) -> str:
    return f", of request(s) {' '.join(ids)}" if ids else ""


class Jobs:
    def __init__(
        self,
        stage: str,
        capacity: int,
        stall_timeout: float,
        workers: list[Worker],
        observer: Observer,
    ) -> None:
        self.known_good: Any = None  # the payload of a control
        self._stage = stage
        self._stall_timeout = stall_timeout
        self._workers = workers  # the pool's own list
        self._observer = observer
        self._dispatcher = Dispatcher[Worker](capacity, lambda worker: worker.slot)
        # By an input's hash: why it is guilty, or how far the search got before its caller left.
        self._quarantine = Lru[str, str](QUARANTINE_BYTES, QUARANTINE_SECONDS)
        self._suspected = Lru[str, tuple[int, int]](QUARANTINE_BYTES, QUARANTINE_SECONDS)
        self._submissions: dict[int, _Submission] = {}
        self._ownerless: set[int] = set()  # those that nobody waits for
        self._trial_seconds = 0.0
        self._ids = itertools.count()
        self._dispatch_due = False
        self._closed = False

    def submit(
        self,
        payload: Any,
        lane: Lane = NO_LANE,
        on_part: Callable[[Any], None] | None = None,
        on_start: Callable[[], None] | None = None,
        on_rows: Callable[[int], None] | None = None,
        request_id: str = "",
    ) -> asyncio.Future[Any]:
        """The job's result. Cancel the future to give the job up."""
        result = asyncio.get_running_loop().create_future()
        key = fingerprint(payload)
        if self._closed:
            result.set_exception(PoolClosedError())
        elif reason := self._quarantine.get(key):
            result.set_exception(GuiltyInputError(self._stage, reason))
        else:
            job = Job(next(self._ids), key, lane, *self._suspected.pop(key) or ())
            callbacks = (on_part, on_start, on_rows)
            self._submissions[job.id] = _Submission(job, payload, result, *callbacks, request_id)
            self._dispatcher.submit(job)
            result.add_done_callback(lambda _: self._give_up(job))
            self.dispatch()
        return result

    def __len__(self) -> int:
        return len(self._submissions)

    def held_by(self, worker: Worker) -> list[int]:
        return self._dispatcher.running(worker)

    def holdings(self, worker: Worker) -> Counter[tuple[str, str, bool]]:
        """Its jobs, by caller, request id, and whether that request has ended."""
        held = (self._submissions[job] for job in self.held_by(worker) if job in self._submissions)
        return Counter((one.job.lane[0], one.request_id, one.result.done()) for one in held)

    def request_ids(self, jobs: Sequence[int]) -> list[str]:
        found = (self._submissions[job].request_id for job in jobs if job in self._submissions)
        return list(dict.fromkeys(filter(None, found)))

    def quarantined(self) -> int:
        return len(self._quarantine)

    def ownerless(self) -> int:
        return len(self._ownerless)

    def dispatch(self) -> None:
        """Send waiting jobs on the loop's next turn, so that those of this turn travel together."""
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def handle(self, worker: Worker, message: Message) -> None:
        if isinstance(message, Part):
            own = self._submissions[message.job]
            own.parts.append(message.value)
            self._call(own, own.on_part, message.value)
        elif isinstance(message, Done):
            ended = self._submissions.get(message.job)  # a control has none
            ruling = self._dispatcher.finish(worker, message.job)
            if ended and message.result is None and ended.job.is_orphan and self._has_time(ended):
                self._dispatcher.submit(ended.job)  # it gave way, and has yet to be tried
                ended.cancelled_seconds = None
            elif ended:
                self._forget(ended.job)
                if message.result is not None:
                    self._suspected.pop(ended.job.key)
                if not ended.result.done():
                    ended.result.set_result(message.result)
            self._enforce(ruling)
        elif isinstance(message, Failed):
            requests = self.request_ids(message.jobs)
            log.warning(
                "The %s worker %s dropped %d job(s)%s: %s (%s).",
                *(self._stage, worker.pid, len(message.jobs), of_requests(requests)),
                *(message.reason, message.cause),
                extra={"facts": {"stage": self._stage, "request_ids": requests}},
            )
            ruling = self._dispatcher.fail(worker, message.jobs, message.reason)
            if ruling.cleared:
                worker.kill("broken", f"it failed a known good input: {message.cause}")
            self._enforce(ruling, message.jobs)

    def count_rows(self, rows: list[tuple[int, int]]) -> None:
        for job, count in rows:
            if own := self._submissions.get(job):
                self._call(own, own.on_rows, count)

    def lose(self, worker: Worker, reason: str, outside: bool) -> None:
        held = self.held_by(worker)
        self._enforce(self._dispatcher.lose(worker, reason, outside), held)

    def cannot_start(self, slot: Slot) -> None:
        self._enforce(self._dispatcher.cannot_start(slot))

    def tick(self, seconds: float) -> None:
        """Ends the work that nobody waits for, and keeps a search from shutting callers out."""
        self._trial_seconds = self._trial_seconds + seconds if self._dispatcher.is_trying else 0
        if self._trial_seconds > TRIALS_IN_A_ROW_SECONDS:
            self._trial_seconds = 0
            self._dispatcher.let_others_in()
        for own in [self._submissions[job] for job in self._ownerless]:
            own.ownerless_seconds += seconds
            if own.cancelled_seconds is not None:
                own.cancelled_seconds += seconds
                self._insist(own, own.cancelled_seconds)
        if self._ownerless:
            self._drop_ownerless()

    def close(self) -> None:
        self._closed = True
        for own in self._submissions.values():
            if not own.result.done():
                own.result.set_exception(PoolClosedError())

    def _dispatch(self) -> None:
        self._dispatch_due = False
        ready = (worker for worker in self._workers if worker.takes_jobs)
        for worker, jobs in self._dispatcher.assign(ready).items():
            assert worker.process is not None
            worker.process.send(*map(self._start, jobs))
        for job in self._dispatcher.orphans_in_the_way():
            self._cancel(self._submissions[job.id])

    def _start(self, job: Job) -> Run:
        if job.suspect:
            return Run(job.id, self.known_good)
        own = self._submissions[job.id]
        submitted, own.submitted = own.submitted, None
        if submitted is not None:  # not again for a replay
            self._call(own, own.on_start)
        return Run(job.id, own.payload, own.parts, job.lane, submitted)

    def _call(self, own: _Submission, callback: Callable[..., None] | None, *values: Any) -> None:
        """A fault in a request's code ends that request, and not the loop that serves a worker."""
        if callback and not own.result.done():
            try:
                callback(*values)
            except Exception as error:
                own.result.set_exception(error)

    def _give_up(self, job: Job) -> None:
        if job.id in self._submissions:
            self._ownerless.add(job.id)
            self._drop(self._submissions[job.id])

    def _drop_ownerless(self) -> None:
        for job in sorted(self._ownerless):
            self._drop(self._submissions[job])

    def _drop(self, own: _Submission) -> None:
        """One that has failed alone is kept for a while as an orphan, to finish the search."""
        job = own.job
        if job.shared_failures or job.strikes:
            self._suspected.put(job.key, (job.shared_failures, job.strikes))
        if self._has_time(own) and self._dispatcher.adopt(job):
            self.dispatch()
        elif self._dispatcher.withdraw(job):
            self._forget(job)
        else:
            self._cancel(own)

    def _has_time(self, orphan: _Submission) -> bool:
        """Enough for two tries that each end in a hang."""
        return orphan.ownerless_seconds < 2 * self._stall_timeout + 5

    def _cancel(self, own: _Submission) -> None:
        """The job stays the worker's until it answers: it may be the reason that it never does."""
        if own.cancelled_seconds is None and (worker := self._worker_of(own.job)):
            assert worker.process is not None
            own.cancelled_seconds = 0.0
            worker.process.send(Cancel(own.job.id))

    def _insist(self, own: _Submission, seconds: float) -> None:
        """Its worker was told to drop it so long ago. A silent one is left to be found hung."""
        if worker := self._worker_of(own.job):
            if own.job.is_orphan and seconds > GIVE_WAY_SECONDS:
                worker.kill("stuck", "it hung on a suspect input, and callers wait", blames=False)
            elif seconds > self._stall_timeout > 2 * worker.silent_seconds:
                worker.kill("stuck", "it went on with a job that had been given up", blames=False)

    def _worker_of(self, job: Job) -> Worker | None:
        return next((worker for worker in self._workers if job.id in self.held_by(worker)), None)

    def _enforce(self, ruling: Ruling, failed: Sequence[int] = ()) -> None:
        if ruling.guilty:
            tried = ruling.guilty[0]
            reason = str(tried.reason)
            blamed = self._submissions[tried.id].request_id
            log.warning(
                "An input fails alone in the %s stage (%s). It is quarantined. blamed=%s",
                *(self._stage, reason, blamed),
                extra={"facts": {"stage": self._stage, "reason": reason, "blamed": blamed}},
            )
            self._quarantine.put(tried.key, reason)
            self._suspected.pop(tried.key)
            for job in ruling.guilty:
                self._refuse(job, GuiltyInputError(self._stage, reason))
        for job in ruling.abandoned:
            self._refuse(job, AbandonedError())
        for job in ruling.cleared:
            self._suspected.pop(job.key)
        back = [self._submissions[job] for job in failed if job in self._submissions]
        for own in back:
            own.cancelled_seconds = None
        if replayed := sum(not own.result.done() for own in back):
            self._observer.replayed(replayed)
        if back or ruling.cleared:
            self._drop_ownerless()
        self.dispatch()

    def _refuse(self, job: Job, error: Exception) -> None:
        result = self._forget(job).result
        if not result.done():
            result.set_exception(error)

    def _forget(self, job: Job) -> _Submission:
        self._ownerless.discard(job.id)
        return self._submissions.pop(job.id)
