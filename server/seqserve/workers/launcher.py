"""Makes ready workers for one stage, by forking a template that holds the weights.

A template cannot be forked if loading the stage has started a thread or made a CUDA context. That
template becomes the worker itself, and the next worker needs another load.
"""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.messages import Load, Loaded, Ready, Start
from seqserve.contract.wire import encode
from seqserve.workers.process import Process, end_unconnected, spawn
from seqserve.workers.shortage import ShortageError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageSpec:
    """Says how a child process is to build a stage."""

    name: str  # for logs, metrics and errors
    factory: str  # the Stage's class, as "module:name"
    config: dict[str, Any]  # the factory's argument, which travels as JSON
    python: str = sys.executable  # the interpreter that runs it
    has_gpu_kernels: bool = False  # it can also run without them, if they end its first worker


def with_faults(spec: StageSpec, folder: Path) -> StageSpec:
    """Return the spec of the same stage, wrapped so that it fails on demand.

    This is for the drill and `make gpu-check`, which arm a fault by writing a file in `folder`.
    """
    config = {"factory": spec.factory, "config": spec.config, "armed_file": str(folder / spec.name)}
    return replace(spec, factory="seqserve.stages.faults:FaultyStage", config=config)


# The processes that began to load before there was an event loop, each with its socket and pid.
_early_loads: list[tuple[StageSpec, tuple[socket.socket, int]]] = []


def load_early(spec: StageSpec) -> None:
    """Begin to load a stage, for a later `spawn_and_load` of the same spec. Raises StartError."""
    our_end, pid = spawn(spec.python)
    _early_loads.append((spec, (our_end, pid)))
    our_end.sendall(encode(Load(spec.factory, spec.config)))


def end_early_loads() -> None:
    """End the processes of `load_early` that nobody has asked for."""
    while _early_loads:
        end_unconnected(*_early_loads.pop()[1])


def _take_early_load(spec: StageSpec) -> tuple[socket.socket, int] | None:
    """Return the process that is loading this spec. End one that loads the stage differently."""
    for entry in list(_early_loads):
        early_spec, child = entry
        if early_spec == spec:
            _early_loads.remove(entry)
            return child
        if early_spec.name == spec.name != "download":  # a model may have several downloads
            _early_loads.remove(entry)
            end_unconnected(*child)
    return None


async def spawn_and_load(spec: StageSpec, timeout: float | None) -> tuple[Process, Loaded]:
    """Return a new process that has loaded the stage, and its report.

    Raises StartError or TimeoutError, and then leaves no process behind.
    """
    early = _take_early_load(spec)
    process = await Process.connect(*early or spawn(spec.python))
    try:
        if not early:
            process.send(Load(spec.factory, spec.config))
        async with asyncio.timeout(timeout):
            return process, await process.expect(Loaded)
    except BaseException:
        await process.end()
        raise


class Launcher:
    """Owns a stage's template, and loads another when that one has gone."""

    def __init__(self, spec: StageSpec, start_timeout: float, stall_timeout: float) -> None:
        self.template: Process | None = None
        self._spec = spec
        self._start_timeout = start_timeout
        self._stall_timeout = stall_timeout
        self._template_lock = asyncio.Lock()
        self._loaded: Loaded | None = None  # the latest template's report

    async def load(self) -> Loaded:
        """Make sure that there is a live template, and return its report. Raises StartError."""
        async with self._template_lock:
            _, loaded = await self._live_template()
        return loaded

    async def launch(self, start: Start, on_process: Callable[[Process], None]) -> Ready:
        """Start a worker, and return its report once it has warmed up. Raises StartError.

        `on_process` gets the worker's process as soon as there is one.
        """
        async with self._template_lock:
            process = await self._new_worker_process(start)
        try:
            on_process(process)
            async with asyncio.timeout(self._start_timeout):
                ready = await process.expect(Ready)
        except BaseException as error:
            await process.end()
            if isinstance(error, TimeoutError):
                raise self._timeout_error() from None
            raise
        process.helpers = ready.helpers
        return ready

    async def close(self) -> None:
        """End the template. Its workers are not affected."""
        template, self.template = self.template, None
        if template:
            await template.end()

    async def _live_template(self) -> tuple[Process, Loaded]:
        if self.template and self.template.has_exited():
            cause = await self.template.end()
            log.warning("The %s template ended (%s). Loading another.", self._spec.name, cause)
            self.template = None
        if self.template and self._loaded:
            return self.template, self._loaded
        try:
            template, loaded = await spawn_and_load(self._spec, self._start_timeout)
        except TimeoutError:
            raise self._timeout_error() from None
        # The front's tokenizer and limits came from the first load, and answers must not change.
        if self._loaded and loaded.info != self._loaded.info:
            await template.end()
            raise StartError("the model's files or the devices have changed since start-up")
        self.template = template
        self._loaded = loaded
        return template, loaded

    async def _new_worker_process(self, start: Start) -> Process:
        template, loaded = await self._live_template()
        if not loaded.can_fork:  # the template itself becomes the worker
            self.template = None
            template.send(start)
            return template
        try:
            async with asyncio.timeout(self._stall_timeout):
                return await template.fork(start)
        except ShortageError:  # the template is sound, and another could not be loaded either
            raise
        except (OSError, StartError) as error:  # TimeoutError is an OSError
            await self.close()
            raise StartError("the template did not fork") from error

    def _timeout_error(self) -> StartError:
        return StartError(f"it was not ready within start_timeout, {self._start_timeout:g} s")
