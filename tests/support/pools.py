"""Runs real pools with no server. It needs only the standard library, for `make gpu-check`."""

import asyncio
import contextlib
import functools

from seqserve.workers.observer import PoolObserver
from seqserve.workers.pool import PoolLimits
from seqserve.workers.supervisor import Supervisor

PATIENCE_SECONDS = 120


def in_a_loop(test):
    """Let pytest run an async test, in an event loop of its own."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


class RestartRecord(PoolObserver):
    """Keeps the reason for each of a pool's restarts."""

    def __init__(self):
        self.restarts = []

    def on_restart(self, stage, reason):
        self.restarts.append(reason)


@contextlib.asynccontextmanager
async def running(spec, devices=("cpu",), standby=None, cgroup=None, threads=1, **limits):
    """Yield a started pool, under a supervisor of its own, and the record of its restarts."""
    record = RestartRecord()
    supervisor = Supervisor(cgroup)
    pool = supervisor.add(spec, PoolLimits(**limits), record, on_fatal=lambda _: pool.jobs.close())
    try:
        await pool.load()
        await pool.start(list(devices), threads, standby)
        watching = asyncio.create_task(supervisor.watch())
        try:
            yield pool, record
        finally:
            watching.cancel()
    finally:
        await supervisor.close()


async def until(condition):
    """Wait until `condition()` is true. Raises TimeoutError."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.01)


def pids(pool, state="ready"):
    """Return the pids of the pool's workers that are in that state."""
    return [worker.pid for worker in pool.workers if worker.state == state]
