"""Real pools with no server. Needs only the standard library."""

import asyncio
import contextlib
import functools

from seqserve.workers.observer import Observer
from seqserve.workers.pool import Limits
from seqserve.workers.supervisor import Supervisor


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


class Record(Observer):
    def __init__(self):
        self.restarts = []
        self.recoveries = []

    def restarted(self, stage, reason):
        self.restarts.append(reason)

    def recovered(self, stage, seconds):
        self.recoveries.append(seconds)


@contextlib.asynccontextmanager
async def running(spec, devices=("cpu",), standby=None, cgroup=None, threads=1, **limits):
    record = Record()
    supervisor = Supervisor(cgroup)
    pool = supervisor.add(spec, Limits(**limits), record, lambda _: pool.jobs.close())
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
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


def pids(pool, state="ready"):
    return [worker.pid for worker in pool.workers if worker.state == state]
