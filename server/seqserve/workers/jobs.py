"""Follows a pool's jobs from submission to result, whatever happens to the workers in between.

The dispatcher decides where each job runs and which is to blame. This module carries that out: it
sends the messages, answers the callers and keeps the time. A job whose caller has left is called
ownerless until it has been dropped.
"""

import asyncio
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from seqserve.contract.errors import ExceptionReport
from seqserve.contract.messages import (
    NO_LANE,
    Cancel,
    Done,
    Failed,
    Lane,
    PartialResult,
    RunJob,
    WorkerMessage,
)
from seqserve.contract.wire import fingerprint
from seqserve.workers.blame import Job, Ruling
from seqserve.workers.dispatch import Dispatcher
from seqserve.workers.observer import PoolObserver
from seqserve.workers.quarantine import Quarantine
from seqserve.workers.submission import Submission
from seqserve.workers.worker import Death, Slot, Worker

log = logging.getLogger(__name__)

GIVE_WAY_SECONDS = 0.25  # how long a live caller waits for a worker that an orphan has hung
TRIALS_IN_A_ROW_SECONDS = 1.0  # how long trials may keep other jobs waiting
ORPHAN_SPARE_SECONDS = 5  # an orphan is kept for two tries that end in a hang, and this much more


class JobError(Exception):
    """A job has no result. Unless its input is at fault, the message is a clause that says why."""


class GuiltyInputError(JobError):
    """This input fails alone on a healthy worker."""

    def __init__(self, stage: str, reason: str) -> None:
        super().__init__(stage, reason)
        self.stage = stage
        self.reason = reason


class OverLimitError(JobError):
    """A helper's job has passed its limit on CPU time or memory."""


class AbandonedError(JobError):
    """Every worker that took this job was killed, through no fault of its input's."""


class NoWorkerError(JobError):
    """No worker can start for now."""


class PoolClosedError(JobError):
    """No worker will ever run this job."""

    def __init__(self) -> None:
        super().__init__("the model's workers have stopped")


def describe_requests(request_ids: list[str]) -> str:
    """Return the end of a log line about some jobs, which names their requests if they have ids."""
    return f", of request(s) {' '.join(request_ids)}" if request_ids else ""


class Jobs:
    """One pool's jobs. Callers use `submit`, and the pool and its supervisor use the rest."""

    def __init__(
        self,
        stage: str,
        jobs_per_worker: int,
        stall_timeout: float,
        workers: list[Worker],
        observer: PoolObserver,
        logs_exception_messages: bool = False,
    ) -> None:
        self._logs_exception_messages = logs_exception_messages
        self.known_good: Any = None  # the payload of a control, set when the stage has loaded
        self._stage = stage
        self._stall_timeout = stall_timeout
        self._orphan_lifetime = 2 * stall_timeout + ORPHAN_SPARE_SECONDS
        self._workers = workers  # the pool's own list, which it keeps up to date
        self._observer = observer
        self._dispatcher = Dispatcher[Worker](jobs_per_worker, slot_of=lambda worker: worker.slot)
        self._quarantine = Quarantine()
        self._submissions: dict[int, Submission] = {}  # by job id. A control has none.
        self._ownerless: set[int] = set()
        self._trial_seconds = 0.0  # for which trials have kept other jobs waiting
        self._ids = itertools.count()
        self._is_dispatch_scheduled = False
        self._is_closed = False
        self._start_failure = ""  # why no worker can start, while that lasts

    @property
    def jobs_per_worker(self) -> int:
        """The most jobs that one worker is given at a time."""
        return self._dispatcher.jobs_per_worker

    @jobs_per_worker.setter
    def jobs_per_worker(self, count: int) -> None:
        self._dispatcher.jobs_per_worker = count

    def submit(
        self,
        payload: Any,
        lane: Lane = NO_LANE,
        on_part: Callable[[Any], None] | None = None,
        on_start: Callable[[], None] | None = None,
        on_rows: Callable[[int], None] | None = None,
        request_id: str = "",
    ) -> asyncio.Future[Any]:
        """Queue a job, and return the future of its result. Cancel the future to give the job up.

        `on_start` is called when the job first goes to a worker, `on_part` with each part that it
        streams, and `on_rows` with the number of rows decoded for it since the last call. The
        future can fail with a JobError.
        """
        result = asyncio.get_running_loop().create_future()
        key = fingerprint(payload)
        if self._is_closed:
            result.set_exception(PoolClosedError())
        elif self._start_failure:
            result.set_exception(NoWorkerError(self._start_failure))
        elif reason := self._quarantine.reason_for(key):
            result.set_exception(GuiltyInputError(self._stage, reason))
        else:
            job = Job(next(self._ids), key, lane)
            self._quarantine.resume_search(job)
            self._submissions[job.id] = Submission(
                job, payload, result, on_part, on_start, on_rows, request_id
            )
            self._dispatcher.submit(job)
            result.add_done_callback(lambda _: self._on_result_done(job))
            self.schedule_dispatch()
        return result

    def close(self) -> None:
        """Fail every job with PoolClosedError, and any that is submitted later."""
        self._is_closed = True
        for submission in self._submissions.values():
            submission.fail(PoolClosedError())

    def refuse_for_now(self, start_failure: str) -> None:
        """Fail every job with NoWorkerError, and any that comes until this is called with ""."""
        self._start_failure = start_failure
        if start_failure:
            for submission in self._submissions.values():
                submission.fail(NoWorkerError(start_failure))

    def clear_quarantine(self) -> None:
        """Let every input that was found guilty be tried again."""
        self._quarantine = Quarantine()

    # For /status, metrics and logs

    def __len__(self) -> int:
        return len(self._submissions)

    def held_by(self, worker: Worker) -> list[int]:
        """Return the ids of the jobs that a worker is running."""
        return self._dispatcher.running(worker)

    def holdings(self, worker: Worker) -> Counter[tuple[str, str, bool]]:
        """Count a worker's jobs by caller, request id, and whether that request has ended."""
        return Counter(
            (submission.job.lane[0], submission.request_id, submission.result.done())
            for submission in self._submissions_of(self.held_by(worker))
        )

    def describe_raised(self, exception: ExceptionReport | None) -> str:
        """Return the sentence and stack that end a log record about a worker, if it raised."""
        if exception is None:
            return ""
        return f" It raised {exception.for_log(self._logs_exception_messages)}"

    def request_ids(self, job_ids: Sequence[int]) -> list[str]:
        """Return the ids of these jobs' requests, each once."""
        ids = dict.fromkeys(submission.request_id for submission in self._submissions_of(job_ids))
        return [request_id for request_id in ids if request_id]

    def quarantined_count(self) -> int:
        return len(self._quarantine)

    def ownerless_count(self) -> int:
        return len(self._ownerless)

    # Sending jobs to workers

    def schedule_dispatch(self) -> None:
        """Send queued jobs on the loop's next turn, so that those of this turn travel together."""
        if not self._is_dispatch_scheduled:
            self._is_dispatch_scheduled = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._is_dispatch_scheduled = False
        ready_workers = (worker for worker in self._workers if worker.takes_jobs)
        for worker, jobs in self._dispatcher.assign(ready_workers).items():
            assert worker.process is not None
            worker.process.send(*map(self._start, jobs))
        for job in self._dispatcher.orphans_in_the_way():
            self._cancel_on_worker(self._submissions[job.id])

    def _start(self, job: Job) -> RunJob:
        """Note that a job is going to a worker, and return the message that takes it there."""
        if job.control_of:
            return RunJob(job.id, self.known_good)
        submission = self._submissions[job.id]
        submitted_at = submission.submitted_at
        if submitted_at is not None:  # this is not a replay
            submission.submitted_at = None
            submission.notify(submission.on_start)
        return RunJob(job.id, submission.payload, submission.parts, job.lane, submitted_at)

    # What workers report

    def handle(self, worker: Worker, message: WorkerMessage) -> None:
        """Act on a worker's Part, Done or Failed."""
        if isinstance(message, PartialResult):
            submission = self._submissions[message.job]
            submission.parts.append(message.value)
            submission.notify(submission.on_part, message.value)
        elif isinstance(message, Done):
            self._on_done(worker, message)
        elif isinstance(message, Failed):
            self._on_failed(worker, message)

    def count_rows(self, rows_by_job: list[tuple[int, int]]) -> None:
        """Tell each job's caller how many more rows have been decoded for it."""
        for job_id, rows in rows_by_job:
            if submission := self._submissions.get(job_id):
                submission.notify(submission.on_rows, rows)

    def lose(self, worker: Worker, death: Death) -> None:
        """Replay the jobs of a worker that has gone, unless they have passed their own limit."""
        held = self.held_by(worker)
        if death.reason == "over_limit":
            for submission in self._submissions_of(held):
                submission.fail(OverLimitError())
        # The caller of a guilty input is told "hang" for a stuck worker too.
        reason = "hang" if death.reason == "stuck" else death.reason
        ruling = self._dispatcher.lose(worker, reason, outside=death.is_blameless)
        for job in ruling.abandoned:
            self._forget(job).fail(AbandonedError(f"its workers keep being killed ({death.cause})"))
        self._enforce(ruling, failed_ids=held)
        if death.reason == "over_limit":
            for submission in self._submissions_of(held):
                self._dispatcher.withdraw(submission.job)
                self._forget(submission.job)

    def cannot_start(self, slot: Slot) -> None:
        """Clear any suspect whose control was to run on a worker that did not start."""
        self._enforce(self._dispatcher.cannot_start(slot))

    def _on_done(self, worker: Worker, message: Done) -> None:
        ruling = self._dispatcher.finish(worker, message.job)
        if submission := self._submissions.get(message.job):
            job = submission.job
            was_cancelled = message.result is None
            if was_cancelled and job.is_orphan and self._has_time_left(submission):
                self._dispatcher.submit(job)  # it gave way to other jobs, and has yet to be tried
                submission.cancelled_seconds = None
            else:
                self._forget(job)
                if not was_cancelled:
                    self._quarantine.forget_search(job.key)
                if not submission.result.done():
                    submission.result.set_result(message.result)
        self._enforce(ruling)

    def _on_failed(self, worker: Worker, message: Failed) -> None:
        request_ids = self.request_ids(message.jobs)
        log.warning(
            "The %s worker %s dropped %d job(s)%s: %s (%s).%s",
            self._stage,
            worker.pid,
            len(message.jobs),
            describe_requests(request_ids),
            message.reason,
            message.cause,
            self.describe_raised(message.exception),
            extra={"facts": {"stage": self._stage, "request_ids": request_ids}},
        )
        ruling = self._dispatcher.fail(worker, message.jobs, message.reason)
        if ruling.cleared:
            worker.kill("broken", f"it failed a known good input: {message.cause}")
        self._enforce(ruling, failed_ids=message.jobs)

    def _enforce(self, ruling: Ruling, failed_ids: Sequence[int] = ()) -> None:
        """Carry out a ruling. Those of `failed_ids` that it does not refuse are to be replayed."""
        if ruling.guilty:
            self._refuse_guilty(ruling.guilty)
        for job in ruling.cleared:
            self._quarantine.forget_search(job.key)
        requeued = self._submissions_of(failed_ids)
        for submission in requeued:
            submission.cancelled_seconds = None
        if replay_count := sum(not submission.result.done() for submission in requeued):
            self._observer.on_replay(replay_count)
        if requeued or ruling.cleared:
            self._drop_ownerless()
        self.schedule_dispatch()

    def _refuse_guilty(self, jobs: list[Job]) -> None:
        """Quarantine the input that all these jobs have, and fail them."""
        tried = jobs[0]
        reason = str(tried.lone_failure_reason)
        request_id = self._submissions[tried.id].request_id
        log.warning(
            "An input fails alone in the %s stage (%s). It is quarantined. blamed=%s",
            self._stage,
            reason,
            request_id,
            extra={"facts": {"stage": self._stage, "reason": reason, "blamed": request_id}},
        )
        self._quarantine.add(tried.key, reason)
        for job in jobs:
            self._forget(job).fail(GuiltyInputError(self._stage, reason))

    # Jobs whose callers have left

    def tick(self, seconds: float) -> None:
        """Let time pass: end the work that nobody waits for, and let jobs in between trials."""
        if self._dispatcher.trials_delay_others:
            self._trial_seconds += seconds
        else:
            self._trial_seconds = 0
        if self._trial_seconds > TRIALS_IN_A_ROW_SECONDS:
            self._trial_seconds = 0
            self._dispatcher.let_others_in()
        for submission in self._submissions_of(self._ownerless):
            submission.ownerless_seconds += seconds
            if submission.cancelled_seconds is not None:
                submission.cancelled_seconds += seconds
                self._kill_worker_if_overdue(submission.job, submission.cancelled_seconds)
        self._drop_ownerless()

    def _on_result_done(self, job: Job) -> None:
        if job.id in self._submissions:  # its future has ended before it, so nobody waits for it
            self._ownerless.add(job.id)
            self._drop(self._submissions[job.id])

    def _drop_ownerless(self) -> None:
        for job_id in sorted(self._ownerless):
            self._drop(self._submissions[job_id])

    def _drop(self, submission: Submission) -> None:
        """Get rid of an ownerless job, unless it is kept as an orphan to finish its search."""
        job = submission.job
        self._quarantine.save_search(job)
        if self._has_time_left(submission) and self._dispatcher.keep_as_orphan(job):
            self.schedule_dispatch()
        elif self._dispatcher.withdraw(job):
            self._forget(job)
        else:
            self._cancel_on_worker(submission)

    def _has_time_left(self, submission: Submission) -> bool:
        return submission.ownerless_seconds < self._orphan_lifetime

    def _cancel_on_worker(self, submission: Submission) -> None:
        """Tell a job's worker to drop it, unless the worker has already been told.

        The job stays the worker's until the worker answers, since the job may be why it never does.
        """
        if submission.cancelled_seconds is None and (worker := self._worker_of(submission.job)):
            assert worker.process is not None
            submission.cancelled_seconds = 0.0
            worker.process.send(Cancel(submission.job.id))

    def _kill_worker_if_overdue(self, job: Job, cancelled_seconds: float) -> None:
        """Kill the worker that still holds a job which it was told to drop too long ago."""
        worker = self._worker_of(job)
        if worker is None:
            return
        # A silent worker is left for the supervisor to find hung, which does blame its inputs.
        is_reporting = worker.silent_seconds < self._stall_timeout / 2
        if job.is_orphan and cancelled_seconds > GIVE_WAY_SECONDS:
            worker.kill("stuck", "it hung on a suspect input, and callers wait", blames=False)
        elif is_reporting and cancelled_seconds > self._stall_timeout:
            worker.kill("stuck", "it went on with a job that had been given up", blames=False)

    def _worker_of(self, job: Job) -> Worker | None:
        return next((worker for worker in self._workers if job.id in self.held_by(worker)), None)

    def _submissions_of(self, job_ids: Iterable[int]) -> list[Submission]:
        """Look up these jobs, leaving out controls and those that have been forgotten."""
        return [self._submissions[job_id] for job_id in job_ids if job_id in self._submissions]

    def _forget(self, job: Job) -> Submission:
        self._ownerless.discard(job.id)
        return self._submissions.pop(job.id)
