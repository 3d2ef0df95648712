"""From settings to running pools."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from seqserve.contract.annotation import annotator_kind
from seqserve.contract.generation import ModelFacts
from seqserve.contract.start_error import StartError
from seqserve.front import metrics
from seqserve.settings import Settings
from seqserve.workers.launcher import StageSpec
from seqserve.workers.pool import Limits, Pool
from seqserve.workers.supervisor import Supervisor

log = logging.getLogger(__name__)


class Stages:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        limits = Limits(
            settings.max_batch_size,
            settings.stall_timeout,
            settings.start_timeout,
            settings.max_worker_memory,
        )
        self.supervisor = Supervisor(limits, metrics.PoolMetrics())
        self.devices: list[str] = []
        self.threads = 0

    @property
    def generator(self) -> Pool:
        return self.supervisor.pools["generate"]

    @property
    def annotator(self) -> Pool | None:
        return self.supervisor.pools.get("annotate")

    async def load(self, specs: list[StageSpec]) -> ModelFacts:
        """The generator's spec is the last."""
        pools = [self.supervisor.add(spec) for spec in specs]
        facts: ModelFacts = (await _together([pool.load() for pool in pools]))[-1]
        return facts

    async def start(self, facts: ModelFacts) -> None:
        self.devices = _devices(self._settings.devices, facts.gpus)
        placement = {self.generator: self.devices}
        kind = annotator_kind(self._settings.annotator)
        if kind and self.annotator:
            placement[self.annotator] = ["cpu"] if kind.cpu_only else self.devices[:1]
        share = self.threads = self._threads(len(self.devices) + bool(kind and not kind.is_light))
        if facts.kernels and not self._settings.threads:
            # Their threads sleep when idle, and no step waits for one that has no core. So they
            # can have the annotator's cores too, and give way when it works.
            self.threads = self._threads(len(self.devices))
        threads, standby = {self.generator: self.threads}, self._settings.standby
        await _together(
            [pool.start(on, threads.get(pool, share), standby) for pool, on in placement.items()]
        )

    def _threads(self, workers: int) -> int:
        cpus = self.supervisor.cgroup.cpus()
        share = max(1, cpus // workers)
        threads = self._settings.threads or share
        if threads > share:
            log.warning(
                "threads is %d for each of %d worker(s), above the quota of %d CPU(s). "
                "That can be much slower than the default, %d.",
                *(threads, workers, cpus, share),
            )
        return threads


def _devices(asked: tuple[str, ...], gpus: int) -> list[str]:
    present = [f"cuda:{index}" for index in range(gpus)]
    if asked == ("auto",):
        return present or ["cpu"]
    for device in asked:
        if device not in ("cpu", *present):
            raise StartError(f"Bad setting: devices has {device}, and torch sees {gpus} GPU(s)")
    return list(asked)


async def _together(steps: list[Coroutine[Any, Any, Any]]) -> list[Any]:
    """The first failure stops the others, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(step) for step in steps]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
