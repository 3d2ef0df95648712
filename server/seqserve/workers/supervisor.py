"""Owns the pools, and watches their workers for hangs and for memory."""

import asyncio
from collections.abc import Awaitable, Callable

from seqserve.contract.start_error import StartError
from seqserve.workers.cgroup import Cgroup
from seqserve.workers.launcher import StageSpec
from seqserve.workers.observer import Observer
from seqserve.workers.pool import Limits, Pool
from seqserve.workers.worker import Worker

TICK_SECONDS = 0.05
KILL_AT = 0.9  # of the cgroup's limit. Past the limit, Kubernetes kills the whole container.
WORTH_KILLING = 0.02  # of the limit: a worker that has gained less is not what fills the memory
MIB = 1 << 20


class Supervisor:
    def __init__(
        self, limits: Limits, observer: Observer | None = None, cgroup: Cgroup | None = None
    ) -> None:
        self.pools: dict[str, Pool] = {}
        self.cgroup = cgroup or Cgroup()
        self.max_worker_memory = limits.max_worker_memory
        self._limits = limits
        self._observer = observer or Observer()
        self._fatal: StartError | None = None
        self._passing: list[Pool] = []  # on their way in or out

    @property
    def workers(self) -> list[Worker]:
        return [worker for pool in self.pools.values() for worker in pool.workers]

    @property
    def healthy(self) -> bool:
        return self._fatal is None and all(pool.healthy for pool in self.pools.values())

    def is_disturbed(self, silence: float) -> bool:
        """Whether a stage has no worker, or a busy one has said nothing for so many seconds."""
        is_silent = any(worker.silent_seconds > silence for worker in self.workers)
        return is_silent or not all(pool.has_worker for pool in self.pools.values())

    def add(self, spec: StageSpec) -> Pool:
        pool = Pool(spec, self._limits, self._observer, self.cgroup, self._give_up)
        self.pools[spec.name] = pool
        return pool

    async def replace(self, spec: StageSpec, prepare: Callable[[Pool], Awaitable[None]]) -> None:
        """A new pool takes the stage's place once `prepare` returns. The old one ends its jobs."""
        pool = Pool(spec, self._limits, self._observer, self.cgroup, self._give_up)
        self._passing.append(pool)
        try:
            await prepare(pool)
            pool.crashes = self.pools[spec.name].crashes
            self._passing.remove(pool)
            pool, self.pools[spec.name] = self.pools[spec.name], pool
            self._passing.append(pool)
            while len(pool.jobs):
                await asyncio.sleep(TICK_SECONDS)
        finally:
            self._passing.remove(pool)
            await pool.close()

    async def watch(self) -> None:
        """Run once the pools have started. Raises StartError when a stage cannot get a worker."""
        limit = None
        while self._fatal is None:
            self.cgroup.refresh()
            if limit != self.cgroup.memory_limit:
                limit = self.cgroup.memory_limit
                self.max_worker_memory = self._limits.max_worker_memory or self._share_of(limit)
            await asyncio.sleep(TICK_SECONDS)
            for pool in (*self.pools.values(), *self._passing):
                for worker in pool.workers:
                    self._check(worker, busy=bool(pool.jobs.held_by(worker)))
            if limit and self.cgroup.memory_used() > limit * KILL_AT:
                self._free_memory(limit)
        raise self._fatal

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self.pools.values()))

    def _share_of(self, limit: int | None) -> int | None:
        """Half of the room left, so that workers can finish their jobs well short of the limit."""
        if not limit:
            return None
        room = int(limit * KILL_AT) - self.cgroup.memory_used()
        room += sum(worker.grown_bytes() for worker in self.workers)
        serving = sum(worker.state == "ready" for worker in self.workers)
        return max(room // 2 // max(serving, 1), 64 * MIB)

    def _give_up(self, error: StartError) -> None:
        self._fatal = self._fatal or error

    def _check(self, worker: Worker, busy: bool) -> None:
        if worker.process is None or worker.process.has_exited() or worker.state != "ready":
            return
        # Ticks are counted, not clock time: a pause of the whole container is nobody's hang.
        worker.silent_seconds = worker.silent_seconds + TICK_SECONDS if busy else 0
        if worker.silent_seconds > self._limits.stall_timeout:
            worker.kill("hang", f"no progress for {self._limits.stall_timeout:g} s")
        if self.max_worker_memory and worker.grown_bytes() > self.max_worker_memory:
            worker.retiring = True
        if worker.retiring and not busy:
            worker.kill("retired", "it grew past max_worker_memory")

    def _free_memory(self, limit: int) -> None:
        if any(worker.verdict for worker in self.workers):
            return  # memory is about to come back
        largest = max(self.workers, key=Worker.grown_bytes, default=None)
        if largest and largest.grown_bytes() > limit * WORTH_KILLING:
            largest.kill("out_of_memory", f"the container neared its limit of {limit // MIB} MiB")
