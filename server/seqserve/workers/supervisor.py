"""Owns the pools, and watches their workers for hangs and for memory.

A pool replaces any worker that dies. The supervisor's part is to kill those that ought to: a worker
that is silent or stuck, one that has grown too much, and the largest when memory is nearly full.
"""

import asyncio
import os
from collections.abc import Callable

from seqserve.contract.devices import CUDA_CONTEXT_BYTES, is_cpu, ranks
from seqserve.contract.errors import StartError
from seqserve.contract.messages import Siblings
from seqserve.workers import linux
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
# Of the room that the server's own processes leave. The rest allows for the kernel's own use.
OWN_SHARE_FRACTION = 0.8
MIN_WORKER_GROWTH = 64 * MIB  # that is allowed by default, however little room there is


class Supervisor:
    """Holds every pool of a server. Run `watch` as a task for as long as they serve."""

    def __init__(self, cgroup: Cgroup | None = None) -> None:
        self.pools: list[Pool] = []
        self.cgroup = cgroup or Cgroup()
        # The bytes by which a worker may grow, if its pool has no max_worker_memory. None for any.
        self.default_max_worker_memory: int | None = None
        self._own_share = 0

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
        if pool in self.pools:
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
            # Ids keep no closed pool alive.
            layout = (limit, [id(pool) for pool in started_pools if not pool.limits.is_helper])
            if layout != previous_layout:
                previous_layout = layout
                self.default_max_worker_memory = self._growth_per_worker(limit) if limit else None
                self._own_share = self._room_with_no_neighbours(limit or linux.machine_memory())
            for pool in started_pools:
                for worker in pool.workers:
                    self._check(worker, pool.limits, is_busy=bool(pool.jobs.held_by(worker)))
                pool.jobs.tick(TICK_SECONDS)
            self._tell_of_siblings()
            if limit and self.cgroup.memory_used() > limit * KILL_AT_FRACTION:
                self._kill_largest_worker(limit)
            await asyncio.sleep(TICK_SECONDS)

    def _tell_of_siblings(self) -> None:
        """Tell each worker on a GPU what our others hold there, which is no intruder's memory."""
        on_cards = [worker for worker in self.workers if not is_cpu(worker.slot.device)]
        for worker in on_cards:
            card = ranks(worker.slot.device)[0]
            held = sum(
                sibling.device_bytes + CUDA_CONTEXT_BYTES
                for sibling in on_cards
                if sibling is not worker and card in ranks(sibling.slot.device)
            )
            if worker.process and worker.state != "starting" and held != worker.sibling_bytes:
                worker.sibling_bytes = held
                worker.process.send(Siblings(held))

    def _growth_per_worker(self, limit: int) -> int:
        """Share out half of the room left, so that workers retire well short of the limit."""
        room = int(limit * KILL_AT_FRACTION) - self.cgroup.memory_used()
        room += sum(worker.grown_bytes() for worker in self.workers)
        model_pools = (pool for pool in self.pools if not pool.limits.is_helper)
        ready_workers = sum(
            worker.state == "ready" for pool in model_pools for worker in pool.workers
        )
        return max(room // 2 // max(ready_workers, 1), MIN_WORKER_GROWTH)

    def _room_with_no_neighbours(self, limit: int) -> int:
        """Return how much one worker could grow, if nothing but this server took any memory."""
        templates = (pool.launcher.template for pool in self.pools)
        pids = [os.getpid(), *(template.pid for template in templates if template)]
        own_bytes = sum(linux.memory(pid).anonymous for pid in pids)
        if self.cgroup.memory_limit:
            grown_bytes = sum(worker.grown_bytes() for worker in self.workers)
            own_bytes = min(own_bytes, max(0, self.cgroup.memory_used() - grown_bytes))
        return int(OWN_SHARE_FRACTION * (limit * KILL_AT_FRACTION - own_bytes))

    def _check(self, worker: Worker, limits: PoolLimits, is_busy: bool) -> None:
        """Kill a serving worker that is hung or stuck, or that has grown too much and is idle."""
        if worker.process is None or worker.process.has_exited() or worker.state != "ready":
            return
        # It counts ticks and not clock time, so that a pause of the whole container is no hang.
        worker.silent_seconds = worker.silent_seconds + TICK_SECONDS if is_busy else 0
        if is_busy and limits.is_helper:  # its CPU time has a limit, so using any is progress
            ticks_before, worker.cpu_ticks = worker.cpu_ticks, linux.cpu_ticks(worker.process.pid)
            if worker.cpu_ticks > ticks_before:
                worker.silent_seconds = 0
        worker.memory_share = limits.max_worker_memory or self._own_share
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
            cause = f"the container neared its memory limit of {limit // MIB} MiB"
            largest.kill("out_of_memory", cause, blames=largest.has_passed_its_share())
