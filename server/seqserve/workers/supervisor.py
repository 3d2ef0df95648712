"""Owns the pools, and watches their workers for hangs and for memory."""

import asyncio
from collections.abc import Callable

from seqserve.contract.errors import StartError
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
    def __init__(self, cgroup: Cgroup | None = None) -> None:
        self.pools: list[Pool] = []
        self.cgroup = cgroup or Cgroup()
        self.share: int | None = None  # how much a worker may grow, where its pool does not say

    @property
    def workers(self) -> list[Worker]:
        return [worker for pool in self.pools for worker in pool.workers]

    def add(
        self,
        spec: StageSpec,
        limits: Limits,
        observer: Observer,
        on_fatal: Callable[[StartError], None],
    ) -> Pool:
        """`on_fatal` is called if the pool, once started, can no longer get a worker."""
        self.pools.append(Pool(spec, limits, observer, self.cgroup, on_fatal))
        return self.pools[-1]

    async def remove(self, pool: Pool) -> None:
        await pool.close()
        self.pools.remove(pool)

    async def watch(self) -> None:
        known = None
        while True:
            self.cgroup.refresh()
            limit, started = self.cgroup.memory_limit, [p for p in self.pools if p.has_started]
            if known != (limit, list(map(id, started))):
                known, self.share = (limit, list(map(id, started))), self._share_of(limit)
            for pool in started:
                for worker in pool.workers:
                    self._check(worker, pool.limits, busy=bool(pool.jobs.held_by(worker)))
                pool.jobs.tick(TICK_SECONDS)
            if limit and self.cgroup.memory_used() > limit * KILL_AT:
                self._free_memory(limit)
            await asyncio.sleep(TICK_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self.pools))

    def _share_of(self, limit: int | None) -> int | None:
        """Half of the room left, so that workers can finish their jobs well short of the limit."""
        if not limit:
            return None
        room = int(limit * KILL_AT) - self.cgroup.memory_used()
        room += sum(worker.grown_bytes() for worker in self.workers)
        serving = sum(worker.state == "ready" for worker in self.workers)
        return max(room // 2 // max(serving, 1), 64 * MIB)

    def _check(self, worker: Worker, limits: Limits, busy: bool) -> None:
        if worker.process is None or worker.process.has_exited() or worker.state != "ready":
            return
        # Ticks are counted, not clock time: a pause of the whole container is nobody's hang.
        worker.silent_seconds = worker.silent_seconds + TICK_SECONDS if busy else 0
        if worker.silent_seconds > limits.stall_timeout:
            worker.kill("hang", f"no progress for {limits.stall_timeout:g} s")
        if busy and worker.stuck_seconds > limits.stall_timeout:
            worker.kill("stuck", f"its steps made no headway for {limits.stall_timeout:g} s")
        if (most := limits.max_worker_memory or self.share) and worker.grown_bytes() > most:
            worker.retiring = True
        if worker.retiring and not busy:
            worker.kill("retired", "it grew past max_worker_memory")

    def _free_memory(self, limit: int) -> None:
        if any(worker.verdict for worker in self.workers):
            return  # memory is about to come back
        largest = max(self.workers, key=Worker.grown_bytes, default=None)
        if largest and largest.grown_bytes() > limit * WORTH_KILLING:
            largest.kill("out_of_memory", f"the container neared its limit of {limit // MIB} MiB")
