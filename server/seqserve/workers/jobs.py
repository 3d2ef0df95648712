"""A stage's jobs, from submission to result, whatever happens to the workers between."""

import asyncio
import hashlib
import itertools
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqserve.contract.messages import Cancel, Done, Failed, Message, Part, Run
from seqserve.workers.dispatch import Dispatcher, Job
from seqserve.workers.observer import Observer
from seqserve.workers.quarantine import Quarantine
from seqserve.workers.worker import Worker

log = logging.getLogger(__name__)


class GuiltyInputError(Exception):
    """This input fails alone on a healthy worker."""

    def __init__(self, stage: str, reason: str) -> None:
        super().__init__(stage, reason)
        self.stage = stage
        self.reason = reason


class PoolClosedError(Exception):
    """No worker will ever run this job."""


@dataclass
class _Ticket:
    job: Job
    payload: Any
    result: asyncio.Future[Any]
    on_part: Callable[[Any], None] | None
    parts: list[Any] = field(default_factory=list)


class Jobs:
    def __init__(
        self, stage: str, capacity: int, workers: list[Worker], observer: Observer
    ) -> None:
        self._stage = stage
        self._workers = workers  # the pool's own list
        self._observer = observer
        self._dispatcher = Dispatcher[Worker](capacity)
        self._quarantine = Quarantine()
        self._tickets: dict[int, _Ticket] = {}
        self._ids = itertools.count()
        self._dispatch_due = False
        self._closed = False

    def submit(
        self, payload: Any, identity: Any = None, on_part: Callable[[Any], None] | None = None
    ) -> asyncio.Future[Any]:
        """The job's result. Cancel the future to give the job up.

        `identity` is what makes two inputs the same for quarantine; by default, the payload.
        """
        result = asyncio.get_running_loop().create_future()
        text = json.dumps(payload if identity is None else identity)
        key = hashlib.sha256(text.encode()).hexdigest()
        if self._closed:
            result.set_exception(PoolClosedError())
        elif reason := self._quarantine.reason(key, time.monotonic()):
            result.set_exception(GuiltyInputError(self._stage, reason))
        else:
            job = Job(next(self._ids), key)
            self._tickets[job.id] = _Ticket(job, payload, result, on_part)
            self._dispatcher.submit(job)
            result.add_done_callback(lambda _: self._give_up(job) if result.cancelled() else None)
            self.dispatch()
        return result

    def held_by(self, worker: Worker) -> list[int]:
        return self._dispatcher.running(worker)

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
            self._dispatcher.finish(worker, message.job)
            result = self._tickets.pop(message.job).result
            if not result.done():
                result.set_result(message.result)
            self.dispatch()
        elif isinstance(message, Failed):
            log.warning(
                "The %s worker %s dropped %d job(s): %s (%s).",
                *(self._stage, worker.pid, len(message.jobs), message.reason, message.cause),
            )
            self._settle(message.jobs, self._dispatcher.fail(worker, message.jobs), message.reason)

    def lose(self, worker: Worker, reason: str) -> None:
        self._settle(self.held_by(worker), self._dispatcher.lose(worker), reason)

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
            tickets = (self._tickets[job.id] for job in jobs)
            worker.process.send(*(Run(t.job.id, t.payload, t.parts) for t in tickets))

    def _give_up(self, job: Job) -> None:
        if self._dispatcher.withdraw(job):
            del self._tickets[job.id]
        elif not job.has_failed:  # else it runs on: the search for a guilty input needs it
            # The job stays the worker's until it answers: it may be the reason that it never does.
            for worker in self._workers:
                if worker.process and job.id in self.held_by(worker):
                    worker.process.send(Cancel(job.id))

    def _settle(self, failed: list[int], guilty: list[Job], reason: str) -> None:
        if guilty:
            log.warning(
                "An input fails alone in the %s stage (%s). It is quarantined.", self._stage, reason
            )
            self._quarantine.add(guilty[0].key, reason, time.monotonic())
        else:
            self._observer.replayed(len(failed))
        for job in guilty:
            result = self._tickets.pop(job.id).result
            if not result.done():
                result.set_exception(GuiltyInputError(self._stage, reason))
        self.dispatch()
