"""All that belongs to one loaded model. Another can be loaded beside it, and take its place."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from seqserve.contract.generation import EngineName, ModelFacts
from seqserve.front.plan import Plan
from seqserve.front.planner import Planner
from seqserve.front.pools import Stages
from seqserve.front.stage_specs import annotator_spec, generator_spec
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.workers import linux
from seqserve.workers.launcher import StageSpec

log = logging.getLogger(__name__)


class LoadedModel:
    facts: ModelFacts
    planner: Planner

    def __init__(
        self, settings: Settings, wrap: Callable[[StageSpec], StageSpec] = lambda spec: spec
    ) -> None:
        self.settings = settings
        self.stages = Stages(settings)
        self.engine: EngineName | None = None  # until it serves
        self.kernels: str | None = None
        self._wrap = wrap

    async def load(self) -> None:
        """Returns when every stage has passed a real inference. Raises StartError."""
        specs = await annotator_spec(self.settings), await generator_spec(self.settings)
        facts = self.facts = await self.stages.load([self._wrap(spec) for spec in specs if spec])
        for warning in facts.warnings:
            log.warning(warning)
        self.planner = await asyncio.to_thread(Planner, self.settings, facts)
        await self.stages.start(facts)
        linux.return_free_memory()
        self.engine, self.kernels = facts.engine, facts.kernels

    async def watch(self) -> None:
        """Keeps its workers well. Raises StartError when a stage cannot get one."""
        await self.stages.supervisor.watch()

    async def close(self) -> None:
        await self.stages.supervisor.close()

    def plan(self, request: Request) -> Plan:
        return self.planner.plan(request)

    def limits(self) -> dict[str, Any]:
        """Those in force."""
        settings = self.settings
        limits = {n: v for n, v in settings if n.startswith("max_") or n.endswith("_timeout")}
        return (
            limits
            | (self.planner.limits() if self.engine else {})
            | {
                "max_instances": min(settings.max_instances, settings.max_queue),
                "max_buffered_bytes": max(settings.max_buffered_bytes, settings.max_request_bytes),
                "max_worker_memory": self.stages.supervisor.max_worker_memory,
                "threads": self.stages.threads or None,
            }
        )
