"""From settings to running pools."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from seqserve.contract.annotation import AnnotatorFacts, annotator_kind
from seqserve.contract.devices import ranks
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
        self.annotator_facts = AnnotatorFacts()
        self._placement: tuple[list[str], int, bool | None]  # the annotator's

    @property
    def generator(self) -> Pool:
        return self.supervisor.pools["generate"]

    @property
    def annotator(self) -> Pool | None:
        return self.supervisor.pools.get("annotate")

    async def load(self, specs: list[StageSpec]) -> ModelFacts | None:
        """Returns the generator's facts, if there is one."""
        pools = [self.supervisor.add(spec) for spec in specs]
        loaded = await _together([pool.load() for pool in pools])
        facts = {pool.stage: own for pool, own in zip(pools, loaded, strict=True)}
        self.annotator_facts = facts.get("annotate", self.annotator_facts)
        return facts.get("generate")

    async def start(self, facts: ModelFacts | None) -> None:
        self.devices = _devices(self._settings.devices, (facts or self.annotator_facts).gpus)
        kind, starts = annotator_kind(self._settings.annotator), []
        processes = sum(len(ranks(device)) for device in self.devices)
        others = bool(facts and kind and not kind.is_light)
        share = whole = self._threads(processes + others)
        if not self._settings.threads:
            # The kernels' threads sleep when idle, and no step waits for one that has no core. So
            # they can have the other stage's cores too, and give way when it works.
            whole = self._threads(processes)
        if kind and self.annotator:
            devices = (
                ["cpu"] * len(self.devices)
                if kind.cpu_only
                else [ranks(d)[0] for d in self.devices]
            )
            self.threads = whole if self.annotator_facts.has_kernels else share
            self._placement = (
                devices[:1] if facts else devices,
                self.threads,
                self._settings.standby,
            )
            starts.append(self.annotator.start(*self._placement))
        if facts:
            self.threads = whole if facts.kernels else share
            starts.append(self.generator.start(self.devices, self.threads, self._settings.standby))
        await _together(starts)

    async def replace_annotator(self, spec: StageSpec) -> None:
        """The old one serves until the new one has passed an inference. Raises StartError."""

        async def prepare(pool: Pool) -> None:
            facts = await pool.load()
            await pool.start(*self._placement)
            self.annotator_facts = facts

        await self.supervisor.replace(spec, prepare)

    def running(self) -> int:
        """The generator's jobs that are on its workers."""
        pool = self.supervisor.pools.get("generate")
        return sum(len(pool.jobs.held_by(worker)) for worker in pool.workers) if pool else 0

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
    for device in (one for group in asked for one in ranks(group)):
        if device not in ("cpu", *present):
            raise StartError(
                f"Bad setting: devices has {device}, and torch sees {gpus} GPU(s). A GPU needs its "
                "driver, and the cuda image or a CUDA build of torch"
            )
    return list(asked)


async def _together(steps: list[Coroutine[Any, Any, Any]]) -> list[Any]:
    """The first failure stops the others, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(step) for step in steps]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
