"""The stage of a helper, whose workers run one call at a time under limits on its cost.

A call that uses up its CPU time is ended by SIGPROF, which the pool takes as that call's own doing.
A call that asks for too much memory is refused it, by a limit on the worker's address space.
"""

from __future__ import annotations

import json
import os
import resource
import signal
from pathlib import Path
from typing import Any, Callable

from seqserve.contract.messages import Done, HelperCall, HelperResult, RunJob, WorkerMessage
from seqserve.workers import linux
from seqserve.workers.child.life import import_object

NICENESS = 5  # a helper gives way to the models' workers


class HelperStage:
    """Holds an object whose methods are the calls. Its config has the fields of a HelperSpec."""

    info = None
    known_good = HelperCall.of("", {})

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._target = import_object(config["factory"])(**config["arguments"])

    def start(self, device: str, progress: Callable[[], None]) -> _HelperEngine:
        os.nice(NICENESS)
        # A library's panic or warning would quote the caller's text.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        limit = mapped_bytes + self._config["memory_bytes"]
        if hard_limit == resource.RLIM_INFINITY or limit < hard_limit:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))
        return _HelperEngine(self._target, self._config["cpu_seconds"])


class _HelperEngine:
    def __init__(self, target: Any, cpu_seconds: float) -> None:
        self.headway = 0
        self.batch: dict[int, HelperCall] = {}  # its pool gives it one job at a time
        self._target, self._cpu_seconds = target, cpu_seconds

    def add(self, job: RunJob) -> None:
        self.batch[job.job] = job.payload

    def remove(self, job: int) -> None:
        del self.batch[job]

    def shrink(self) -> None:
        pass

    def step(self) -> list[WorkerMessage]:
        ((job, call),) = self.batch.items()
        self.headway += 1
        signal.setitimer(signal.ITIMER_PROF, self._cpu_seconds)
        try:
            value = None
            if call.method:  # the known good call has none
                value = getattr(self._target, call.method)(**json.loads(call.arguments_json))
            result = HelperResult(json.dumps(value))
        except MemoryError:
            result = HelperResult("null", is_out_of_memory=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        linux.return_free_memory()
        return [Done(job, result)]
