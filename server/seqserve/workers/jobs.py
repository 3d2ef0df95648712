"""A stage's jobs, from submission to result, whatever happens to the workers between."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqserve.contract.messages import NO_LANE, Cancel, Done, Failed, Lane, Message, Part, Run
from seqserve.contract.wire import fingerprint
from seqserve.workers.dispatch import Dispatcher, Job, Ruling
from seqserve.workers.observer import Observer
from seqserve.workers.quarantine import Quarantine
from seqserve.workers.worker import Slot, Worker

log = logging.getLogger(__name__)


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
class _Ticket:
    job: Job
    payload: Any
    result: asyncio.Future[Any]
    on_part: Callable[[Any], None] | None
    on_start: Callable[[], None] | None
    request_id: str
    parts: list[Any] = field(default_factory=list)
    submitted: float | None = field(default_factory=time.monotonic)  # until it has started


def of_requests(ids: list[str]) -> str:
    return f", of request(s) {' '.join(ids)}" if ids else ""


class Jobs:
    def __init__(
        self, stage: str, capacity: int, workers: list[Worker], observer: Observer
    ) -> None:
        self.known_good: Any = None  # the payload of a control
        self._stage = stage
        self._workers = workers  # the pool's own list
        self._observer = observer
        self._dispatcher = Dispatcher[Worker](capacity, lambda worker: worker.slot)
        self._quarantine = Quarantine()
        self._tickets: dict[int, _Ticket] = {}
        self._ids = itertools.count()
        self._dispatch_due = False
        self._closed = False

    def submit(
        self,
        payload: Any,
        lane: Lane = NO_LANE,
        on_part: Callable[[Any], None] | None = None,
        on_start: Callable[[], None] | None = None,
        request_id: str = "",
    ) -> asyncio.Future[Any]:
        """The job's result. Cancel the future to give the job up."""
        result = asyncio.get_running_loop().create_future()
        key = fingerprint(payload)
        if self._closed:
            result.set_exception(PoolClosedError())
        elif reason := self._quarantine.reason(key, time.monotonic()):
            result.set_exception(GuiltyInputError(self._stage, reason))
        else:
            job = Job(next(self._ids), key, lane)
            self._tickets[job.id] = _Ticket(job, payload, result, on_part, on_start, request_id)
            self._dispatcher.submit(job)
            result.add_done_callback(lambda _: self._give_up(job) if result.cancelled() else None)
            self.dispatch()
        return result

    def __len__(self) -> int:
        return len(self._tickets)

    def held_by(self, worker: Worker) -> list[int]:
        return self._dispatcher.running(worker)

    def request_ids(self, jobs: Sequence[int]) -> list[str]:
        found = (self._tickets[job].request_id for job in jobs if job in self._tickets)
        return list(dict.fromkeys(filter(None, found)))

    def quarantined(self) -> int:
        return self._quarantine.count(time.monotonic())

    def dispatch(self) -> None:
        """Send waiting jobs on the loop's next turn, so that those of this turn travel together."""
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def handle(self, worker: Worker, message: Message) -> None:
        if isinstance(message, Part):
            ticket = self._tickets[message.job]
            ticket.parts.append(message.value)
            if ticket.on_part and not ticket.result.done():
                ticket.on_part(message.value)
        elif isinstance(message, Done):
            ended = self._tickets.pop(message.job, None)  # a control has none
            if ended and not ended.result.done():
                ended.result.set_result(message.result)
            self._enforce(self._dispatcher.finish(worker, message.job))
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

    def lose(self, worker: Worker, reason: str, outside: bool) -> None:
        held = self.held_by(worker)
        self._enforce(self._dispatcher.lose(worker, reason, outside), held)

    def cannot_start(self, slot: Slot) -> None:
        self._enforce(self._dispatcher.cannot_start(slot))

    def close(self) -> None:
        self._closed = True
        for ticket in self._tickets.values():
            if not ticket.result.done():
                ticket.result.set_exception(PoolClosedError())

    def _dispatch(self) -> None:
        self._dispatch_due = False
        ready = (worker for worker in self._workers if worker.takes_jobs)
        for worker, jobs in self._dispatcher.assign(ready).items():
            assert worker.process is not None
            worker.process.send(*map(self._start, jobs))

    def _start(self, job: Job) -> Run:
        if job.suspect:
            return Run(job.id, self.known_good)
        ticket = self._tickets[job.id]
        submitted, ticket.submitted = ticket.submitted, None
        if ticket.on_start and submitted is not None:  # not again for a replay
            ticket.on_start()
        return Run(job.id, ticket.payload, ticket.parts, job.lane, submitted)

    def _give_up(self, job: Job) -> None:
        if self._dispatcher.withdraw(job):
            del self._tickets[job.id]
        elif not job.has_failed:  # else it runs on: the search for a guilty input needs it
            # The job stays the worker's until it answers: it may be the reason that it never does.
            for worker in self._workers:
                if worker.process and job.id in self.held_by(worker):
                    worker.process.send(Cancel(job.id))

    def _enforce(self, ruling: Ruling, failed: Sequence[int] = ()) -> None:
        if ruling.guilty:
            tried = ruling.guilty[0]
            reason = str(tried.reason)
            blamed = self._tickets[tried.id].request_id
            log.warning(
                "An input fails alone in the %s stage (%s). It is quarantined. blamed=%s",
                *(self._stage, reason, blamed),
                extra={"facts": {"stage": self._stage, "reason": reason, "blamed": blamed}},
            )
            self._quarantine.add(tried.key, reason, time.monotonic())
            for job in ruling.guilty:
                self._refuse(job, GuiltyInputError(self._stage, reason))
        for job in ruling.abandoned:
            self._refuse(job, AbandonedError())
        tickets = [self._tickets[job_id] for job_id in failed if job_id in self._tickets]
        if tickets:
            self._observer.replayed(len(tickets))
        for job in (*ruling.cleared, *(ticket.job for ticket in tickets)):
            if self._tickets[job.id].result.cancelled():  # and no longer needed as a suspect
                self._give_up(job)
        self.dispatch()

    def _refuse(self, job: Job, error: Exception) -> None:
        result = self._tickets.pop(job.id).result
        if not result.done():
            result.set_exception(error)
