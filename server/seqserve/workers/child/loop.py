"""A worker's loop: take new jobs, step the engine, and send what the step produced.

While it has jobs, a worker also sends Progress several times a second. The supervisor takes a busy
worker that sends nothing for hung.
"""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback

from seqserve.contract.errors import describe_exception, one_line
from seqserve.contract.messages import (
    Cancel,
    Done,
    Dying,
    Failed,
    Progress,
    RunJob,
    Siblings,
    WorkerMessage,
)
from seqserve.contract.stage import Engine
from seqserve.workers.child import device
from seqserve.workers.child.channel import Channel

PROGRESS_INTERVAL_SECONDS = 0.1
# One step with no headway counts for at most this long, since the process may have been paused.
MAX_STUCK_STEP_SECONDS = 0.25
# Other processes have squeezed a worker if they have taken this much more of its GPU's memory.
SQUEEZE_BYTES = 256 << 20
MAX_CAUSE_CHARS = 120


def log_stack(error: BaseException) -> None:
    """Print an exception's type and stack. Its message is left out, as it can quote a caller."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    print(f"Worker {os.getpid()} raised {type(error).__name__}:\n{frames}", end="", file=sys.stderr)


class WorkerLoop:
    """Drives one engine for the supervisor. It is made first, since the engine needs `progress`."""

    def __init__(self, channel: Channel, device_name: str) -> None:
        self._channel = channel
        self._device = device_name
        self._engine: Engine  # set by `serve`
        self._jobs: set[int] = set()
        self._last_progress_at = 0.0
        self._stuck_seconds = 0.0
        self._sibling_bytes = 0  # that the server's other workers hold on its GPU
        self._usual_strangers_bytes: int | None = None  # that other programs held there at first

    def progress(self) -> None:
        """Tell the supervisor that the worker is alive, unless it has been told very lately."""
        if self._jobs and time.monotonic() - self._last_progress_at > PROGRESS_INTERVAL_SECONDS:
            self._channel.send(self._progress_message())

    def serve(self, engine: Engine) -> None:
        """Run jobs until the device is broken. Raises EOFError once the supervisor has left."""
        self._engine = engine
        while True:
            for message in self._channel.receive(wait=not self._jobs):
                self._handle(message)
            if not self._jobs:
                continue

            began = time.monotonic()
            headway_before = engine.headway
            outputs = self._step()
            if outputs or engine.headway > headway_before:
                self._stuck_seconds = 0.0
            else:
                self._stuck_seconds += min(time.monotonic() - began, MAX_STUCK_STEP_SECONDS)

            ended_jobs = [job for output in outputs for job in _jobs_ended_by(output)]
            if ended_jobs:
                outputs.append(self._progress_message())
            for job in ended_jobs:
                self._remove(job)
            if failures := [output for output in outputs if isinstance(output, Failed)]:
                try:
                    device.check(self._device)
                except Exception as error:
                    cause = f"broken CUDA context ({one_line(error)[:MAX_CAUSE_CHARS]})"
                    self._channel.send(Dying(cause, failures[0].exception))
                    return
            if outputs:
                self._channel.send(*outputs)
            self.progress()

    def _handle(self, message: WorkerMessage) -> None:
        if isinstance(message, RunJob):
            self._jobs.add(message.job)
            self._engine.add(message)
        elif isinstance(message, Siblings):
            self._sibling_bytes = message.device_bytes
            if self._usual_strangers_bytes is None:
                self._usual_strangers_bytes = self._strangers_bytes()
        elif isinstance(message, Cancel) and message.job in self._jobs:
            self._remove(message.job)
            self._channel.send(Done(message.job, None))

    def _step(self) -> list[WorkerMessage]:
        """Return the messages of one step. If the step raises, its whole batch has failed."""
        try:
            return self._engine.step()
        except Exception as error:
            reason, report = _failure_reason(error), describe_exception(error)
        # This is outside the `except` block, so that the traceback no longer keeps tensors alive.
        jobs = list(self._engine.batch or self._jobs)
        if reason == "out_of_memory":
            if len(jobs) > 1:
                self._engine.shrink()
            elif self._is_squeezed():
                # SIGKILL looks like a death from outside, so no input is blamed. The next worker
                # fits itself into the memory that is left.
                print(f"Another process has taken memory on {self._device}.", file=sys.stderr)
                os.kill(os.getpid(), signal.SIGKILL)
        return [Failed(jobs, reason, report.type_name, report)]

    def _is_squeezed(self) -> bool:
        return self._strangers_bytes() > (self._usual_strangers_bytes or 0) + SQUEEZE_BYTES

    def _strangers_bytes(self) -> int:
        return max(0, device.others_bytes(self._device) - self._sibling_bytes)

    def _remove(self, job: int) -> None:
        self._jobs.remove(job)
        self._engine.remove(job)

    def _progress_message(self) -> Progress:
        self._last_progress_at = time.monotonic()
        take_stats = getattr(self._engine, "take_stats", None)
        return Progress(
            stats=take_stats() if take_stats else None,
            batch_size=len(self._engine.batch),
            device_bytes=device.reserved_bytes(),
            stuck_seconds=self._stuck_seconds,
        )


def _failure_reason(error: Exception) -> str:
    if device.is_out_of_memory(error):
        return "out_of_memory"
    if isinstance(error, FloatingPointError):
        return "not_a_number"
    return "exception"


def _jobs_ended_by(output: WorkerMessage) -> list[int]:
    if isinstance(output, Failed):
        return output.jobs
    if isinstance(output, Done):
        return [output.job]
    return []
