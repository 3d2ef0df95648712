"""Runs the work whose cost a caller decides, such as parsing its file or matching its pattern.

A helper is a pool like a model's, under the same supervisor, so its jobs are replayed and a hang is
noticed. Its workers take one job at a time, under limits on that job's CPU time and memory, so a
bad input costs one request and never holds up the front. It starts when it is first needed.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.messages import NO_LANE, HelperCall, HelperResult, Lane
from seqserve.workers import shortage
from seqserve.workers.jobs import NoWorkerError, OverLimitError
from seqserve.workers.launcher import StageSpec
from seqserve.workers.observer import PoolObserver
from seqserve.workers.pool import Pool, PoolLimits
from seqserve.workers.supervisor import Supervisor

_HELPER_STAGE = "seqserve.workers.child.helper:HelperStage"


@dataclass(frozen=True, kw_only=True)
class HelperSpec:
    """Says what a helper runs, and within which limits."""

    name: str  # its stage, for logs, metrics and errors
    factory: str  # "module:name" of a class whose methods are the calls
    arguments: dict[str, Any] = field(default_factory=dict)  # of that class
    workers: int
    cpu_seconds: float  # of one call
    memory_bytes: int  # that one call may add to its worker


class Helper:
    """A pool for one kind of such work."""

    def __init__(
        self, supervisor: Supervisor, spec: HelperSpec, limits: PoolLimits, observer: PoolObserver
    ) -> None:
        self.spec = spec
        self._supervisor, self._limits, self._observer = supervisor, limits, observer
        self._starting: asyncio.Task[Pool] | None = None

    async def call(
        self, method: str, lane: Lane = NO_LANE, request_id: str = "", **arguments: Any
    ) -> Any:
        """Return what a method returns in a worker. Its arguments and its value travel as JSON.

        Raises a JobError, which is OverLimitError if the call passed one of the limits.
        """
        try:
            pool = await asyncio.shield(self.start())
        except StartError as error:
            raise NoWorkerError(f"the {self.spec.name} worker cannot start: {error}") from None
        job = HelperCall.of(method, arguments)
        result: HelperResult = await pool.jobs.submit(job, lane, request_id=request_id)
        if result.is_out_of_memory:
            raise OverLimitError
        return result.value

    def start(self) -> "asyncio.Task[Pool]":
        """Begin to start its workers, unless they have started. After a failure it tries again."""
        if self._starting is None:
            self._starting = asyncio.create_task(self._start())
            # This marks a failure as seen, in case nobody waits.
            self._starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._starting

    async def close(self) -> None:
        """End its workers, if it has any. A later call starts new ones."""
        starting, self._starting = self._starting, None
        if starting:
            starting.cancel()
            (pool,) = await asyncio.gather(starting, return_exceptions=True)
            if isinstance(pool, Pool):
                await self._supervisor.remove(pool)

    async def _start(self) -> Pool:
        spec = self.spec
        stage = StageSpec(spec.name, _HELPER_STAGE, vars(spec))
        pool = self._supervisor.add(stage, self._limits, self._observer, self._on_fatal)
        try:
            spare = shortage.spare_processes(self._supervisor.cgroup)
            workers = spec.workers if spare is None else min(spec.workers, spare - 1)
            if workers < 1:  # its template is one more process
                raise shortage.ShortageError(shortage.AT_PROCESS_LIMIT)
            await pool.load()
            await pool.start(["cpu"] * workers, threads=1)
        except BaseException:
            self._starting = None
            await self._supervisor.remove(pool)
            raise
        return pool

    def _on_fatal(self, _error: StartError) -> None:
        self._closing = asyncio.create_task(self.close())
