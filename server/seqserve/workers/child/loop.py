"""A worker's loop: take jobs, step the engine, report."""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback

from seqserve.contract.devices import CUDA_CONTEXT_BYTES
from seqserve.contract.errors import one_line
from seqserve.contract.messages import Cancel, Done, Dying, Failed, Message, Progress, Run
from seqserve.contract.stage import Engine
from seqserve.workers.child import device
from seqserve.workers.child.channel import Channel

PROGRESS_INTERVAL = 0.1
LONGEST_STUCK_STEP = 0.25  # seconds that one step can count for: the process may have been paused
PRESSURE_BYTES = 256 << 20


def log_stack(error: BaseException) -> None:
    """The exception's message is left out, because it can quote a caller's text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    print(f"Worker {os.getpid()} raised {type(error).__name__}:\n{frames}", end="", file=sys.stderr)


class WorkerLoop:
    def __init__(self, channel: Channel, device_name: str) -> None:
        self._channel = channel
        self._device = device_name
        self._jobs: set[int] = set()
        self._engine: Engine
        self._reported = 0.0
        self._others_bytes = 0
        self._stuck_seconds = 0.0

    def progress(self) -> None:
        if self._jobs and time.monotonic() - self._reported > PROGRESS_INTERVAL:
            self._channel.send(self._progress())

    def serve(self, engine: Engine) -> None:
        """Returns only when the device is broken."""
        self._engine = engine
        # Its standby starts later, and is no intruder.
        siblings = device.placement.to_come * (device.reserved_bytes() + CUDA_CONTEXT_BYTES)
        self._others_bytes = device.others_bytes(self._device) + siblings
        while True:
            for message in self._channel.receive(wait=not self._jobs):
                self._accept(message)
            if not self._jobs:
                continue
            began, headway = time.monotonic(), engine.headway
            outputs = self._step()
            self._stuck_seconds += min(time.monotonic() - began, LONGEST_STUCK_STEP)
            if outputs or engine.headway > headway:
                self._stuck_seconds = 0.0
            ended = [job for output in outputs for job in _ended(output)]
            if ended:
                outputs.append(self._progress())
            for job in ended:
                self._remove(job)
            if any(isinstance(output, Failed) for output in outputs):
                try:
                    device.check(self._device)
                except Exception as error:
                    self._channel.send(Dying(f"broken CUDA context ({one_line(error)[:120]})"))
                    return
            if outputs:
                self._channel.send(*outputs)
            self.progress()

    def _accept(self, message: Message) -> None:
        if isinstance(message, Run):
            self._jobs.add(message.job)
            self._engine.add(message)
        elif isinstance(message, Cancel) and message.job in self._jobs:
            self._remove(message.job)
            self._channel.send(Done(message.job, None))

    def _step(self) -> list[Message]:
        try:
            return self._engine.step()
        except Exception as error:
            log_stack(error)
            reason, cause = _reason(error), type(error).__name__
        # Outside the `except` block, where the traceback no longer keeps the tensors alive.
        jobs = list(self._engine.batch or self._jobs)
        if reason == "out_of_memory" and len(jobs) > 1:
            self._engine.shrink()
        elif reason == "out_of_memory" and self._is_squeezed():
            # As if from outside, so that no input is blamed. The next worker fits what is left.
            print(f"Another process has taken memory on {self._device}.", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGKILL)
        return [Failed(jobs, reason, cause)]

    def _is_squeezed(self) -> bool:
        return device.others_bytes(self._device) > self._others_bytes + PRESSURE_BYTES

    def _remove(self, job: int) -> None:
        self._jobs.remove(job)
        self._engine.remove(job)

    def _progress(self) -> Progress:
        self._reported = time.monotonic()
        tally = getattr(self._engine, "take_tally", lambda: None)()
        return Progress(
            len(self._engine.batch), device.reserved_bytes(), tally, self._stuck_seconds
        )


def _reason(error: Exception) -> str:
    if device.is_out_of_memory(error):
        return "out_of_memory"
    return "not_a_number" if isinstance(error, FloatingPointError) else "exception"


def _ended(output: Message) -> list[int]:
    if isinstance(output, Failed):
        return output.jobs
    return [output.job] if isinstance(output, Done) else []
