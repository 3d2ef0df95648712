"""Makes ready workers for one stage, by forking a template that holds the weights."""

import asyncio
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.messages import Load, Loaded, Ready, Start
from seqserve.workers.process import Process

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageSpec:
    name: str
    factory: str  # "module:name" of a Stage
    config: dict[str, Any]
    python: str = sys.executable


def with_faults(spec: StageSpec, folder: Path) -> StageSpec:
    """For the drill and `make gpu-check`, which arm a fault by writing to that folder."""
    config = {"factory": spec.factory, "config": spec.config, "armed": str(folder / spec.name)}
    return replace(spec, factory="seqserve.stages.faults:FaultyStage", config=config)


async def load(spec: StageSpec, timeout: float | None) -> tuple[Process, Loaded]:
    """A new process with the stage loaded."""
    process = await Process.spawn(spec.python)
    try:
        process.send(Load(spec.factory, spec.config))
        async with asyncio.timeout(timeout):
            return process, await process.expect(Loaded)
    except BaseException:
        await process.end()
        raise


class Launcher:
    def __init__(self, spec: StageSpec, start_timeout: float, stall_timeout: float) -> None:
        self._spec = spec
        self._start_timeout = start_timeout
        self._stall_timeout = stall_timeout
        self._lock = asyncio.Lock()
        self._loaded: Loaded | None = None
        self.template: Process | None = None

    async def load(self) -> Loaded:
        """Make sure that there is a live template."""
        async with self._lock:
            return (await self._template())[1]

    async def launch(self, start: Start, on_process: Callable[[Process], None]) -> Ready:
        """Returns when a worker has passed its warm-up. `on_process` gets it sooner."""
        async with self._lock:
            worker = await self._new_process(start)
        try:
            on_process(worker)
            async with asyncio.timeout(self._start_timeout):
                ready = await worker.expect(Ready)
        except BaseException as error:
            await worker.end()
            if isinstance(error, TimeoutError):
                raise self._too_slow() from None
            raise
        worker.helpers = ready.helpers
        return ready

    async def close(self) -> None:
        template, self.template = self.template, None
        if template:
            await template.end()

    async def _template(self) -> tuple[Process, Loaded]:
        if self.template and self.template.has_exited():
            cause = await self.template.end()
            log.warning("The %s template ended (%s). Loading another.", self._spec.name, cause)
            self.template = None
        if self.template and self._loaded:
            return self.template, self._loaded
        try:
            template, loaded = await load(self._spec, self._start_timeout)
        except TimeoutError:
            raise self._too_slow() from None
        # The front's tokenizer and limits came from the first load, and answers must not change.
        if self._loaded and loaded.info != self._loaded.info:
            await template.end()
            raise StartError("the model's files or the devices have changed since start-up")
        self.template, self._loaded = template, loaded
        return template, loaded

    async def _new_process(self, start: Start) -> Process:
        template, loaded = await self._template()
        if not loaded.can_fork:
            self.template = None
            template.send(start)
            return template
        try:
            async with asyncio.timeout(self._stall_timeout):
                return await template.fork(start)
        except (OSError, StartError) as error:  # TimeoutError is an OSError
            await self.close()
            raise StartError("the template did not fork") from error

    def _too_slow(self) -> StartError:
        return StartError(f"it was not ready within start_timeout, {self._start_timeout:g} s")
