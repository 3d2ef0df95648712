"""Owns the pools, and watches their workers for hangs and for memory.

A pool replaces any worker that dies. The supervisor's part is to kill those that ought to: a worker
that is silent or stuck, one that has grown too much, and the largest when memory is nearly full.
"""

import asyncio
from collections.abc import Callable

from seqserve.contract.errors import StartError
from seqserve.workers.cgroup import Cgroup
from seqserve.workers.launcher import StageSpec
from seqserve.workers.observer import PoolObserver
from seqserve.workers.pool import Pool, PoolLimits
from seqserve.workers.worker import Worker

MIB = 1 << 20
TICK_SECONDS = 0.05
# Of the cgroup's limit. Past the limit itself, Kubernetes kills the whole container.
KILL_AT_FRACTION = 0.9
# Of the cgroup's limit. A worker that has gained less is not what fills the memory.
WORTH_KILLING_FRACTION = 0.02
MIN_WORKER_GROWTH = 64 * MIB  # that is allowed by default, however little room there is


class Supervisor:
    """Holds every pool of a server. Run `watch` as a task for as long as they serve."""

    def __init__(self, cgroup: Cgroup | None = None) -> None:
        self.pools: list[Pool] = []
        self.cgroup = cgroup or Cgroup()
        # The bytes by which a worker may grow, if its pool has no max_worker_memory. None for any.
        self.default_max_worker_memory: int | None = None

    @property
    def workers(self) -> list[Worker]:
        """The workers of all the pools."""
        return [worker for pool in self.pools for worker in pool.workers]

    def add(
        self,
        spec: StageSpec,
        limits: PoolLimits,
        observer: PoolObserver,
        on_fatal: Callable[[StartError], None],
    ) -> Pool:
        """Return a new pool, which has yet to be loaded and started.

        `on_fatal` is called if the pool, once started, can no longer get a worker.
        """
        pool = Pool(spec, limits, observer, self.cgroup, on_fatal)
        self.pools.append(pool)
        return pool

    async def remove(self, pool: Pool) -> None:
        """Close a pool, and stop watching it."""
        await pool.close()
        self.pools.remove(pool)

    async def close(self) -> None:
        """Close every pool."""
        await asyncio.gather(*(pool.close() for pool in self.pools))

    async def watch(self) -> None:
        """Check every worker and the container's memory at each tick, until cancelled."""
        previous_layout = None
        while True:
            self.cgroup.refresh()
            limit = self.cgroup.memory_limit
            started_pools = [pool for pool in self.pools if pool.has_started]
            layout = (limit, [id(pool) for pool in started_pools])  # ids keep no closed pool alive
            if layout != previous_layout:
                previous_layout = layout
                self.default_max_worker_memory = self._growth_per_worker(limit) if limit else None
            for pool in started_pools:
                for worker in pool.workers:
                    self._check(worker, pool.limits, is_busy=bool(pool.jobs.held_by(worker)))
                pool.jobs.tick(TICK_SECONDS)
            if limit and self.cgroup.memory_used() > limit * KILL_AT_FRACTION:
                self._kill_largest_worker(limit)
            await asyncio.sleep(TICK_SECONDS)

    def _growth_per_worker(self, limit: int) -> int:
        """Share out half of the room left, so that workers retire well short of the limit."""
        room = int(limit * KILL_AT_FRACTION) - self.cgroup.memory_used()
        room += sum(worker.grown_bytes() for worker in self.workers)
        ready_workers = sum(worker.state == "ready" for worker in self.workers)
        return max(room // 2 // max(ready_workers, 1), MIN_WORKER_GROWTH)

    def _check(self, worker: Worker, limits: PoolLimits, is_busy: bool) -> None:
        """Kill a serving worker that is hung or stuck, or that has grown too much and is idle."""
        if worker.process is None or worker.process.has_exited() or worker.state != "ready":
            return
        # It counts ticks and not clock time, so that a pause of the whole container is no hang.
        worker.silent_seconds = worker.silent_seconds + TICK_SECONDS if is_busy else 0
        if worker.silent_seconds > limits.stall_timeout:
            worker.kill("hang", f"no progress for {limits.stall_timeout:g} s")
        if is_busy and worker.stuck_seconds > limits.stall_timeout:
            worker.kill("stuck", f"its steps made no headway for {limits.stall_timeout:g} s")
        max_growth = limits.max_worker_memory or self.default_max_worker_memory
        if max_growth and worker.grown_bytes() > max_growth:
            worker.is_retiring = True
        if worker.is_retiring and not is_busy:
            worker.kill("retired", "it grew past max_worker_memory")

    def _kill_largest_worker(self, limit: int) -> None:
        if any(worker.death for worker in self.workers):
            return  # a dying worker's memory is about to come back
        largest = max(self.workers, key=Worker.grown_bytes, default=None)
        if largest and largest.grown_bytes() > limit * WORTH_KILLING_FRACTION:
            largest.kill("out_of_memory", f"the container neared its limit of {limit // MIB} MiB")
