"""From settings to running pools."""

import asyncio
import logging
import re
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from seqserve import metrics
from seqserve.decoding import ModelFacts
from seqserve.settings import Settings
from seqserve.startup import StartError
from seqserve.workers.launcher import StageSpec, load
from seqserve.workers.pool import Limits, Pool
from seqserve.workers.supervisor import Supervisor

log = logging.getLogger(__name__)

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_ANNOTATE_STAGES = {"ner": "seqserve.annotate.ner:NerStage"}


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

    async def specs(self) -> list[StageSpec]:
        """Downloads whatever is named by a hub id."""
        s = self._settings
        config: dict[str, Any] = {"dtype": s.dtype, "max_batch_tokens": s.max_batch_tokens}
        config["folder"] = await local_folder(s.generator or s.model)
        specs = [StageSpec("generate", "seqserve.generate.stage:GenerateStage", config)]
        if s.annotator != "none":
            factory = _ANNOTATE_STAGES.get(s.annotator, "seqserve.annotate.stage:CustomStage")
            config = {"annotator": s.annotator}
            if s.annotator in _ANNOTATE_STAGES and s.annotator_model:
                config["folder"] = await local_folder(s.annotator_model)
            specs.insert(0, StageSpec("annotate", factory, config))
        return specs

    async def load(self) -> ModelFacts:
        pools = [self.supervisor.add(spec) for spec in await self.specs()]
        metrics.watch(self.supervisor)
        *_, info = await _together([pool.load() for pool in pools])
        return ModelFacts(**info)

    async def start(self, gpus: int) -> None:
        self.devices = _devices(self._settings.devices, gpus)
        placement = {self.generator: self.devices}
        if self.annotator:
            placement[self.annotator] = self.devices[:1]
        self.threads = self._threads(sum(map(len, placement.values())))
        standby = self._settings.standby
        await _together([pool.start(on, self.threads, standby) for pool, on in placement.items()])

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


async def local_folder(name: str) -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or not _HUB_ID.fullmatch(name):
        raise StartError(f"{name} is not a folder")
    process, loaded = await load(
        StageSpec("download", "seqserve.hub:Download", {"name": name}), None
    )
    await process.end()
    return str(loaded.info["folder"])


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
