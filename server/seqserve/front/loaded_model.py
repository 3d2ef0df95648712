"""All that belongs to one loaded model. Another can be loaded beside it, and take its place."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from seqserve.contract.generation import EngineName, ModelFacts
from seqserve.contract.start_error import StartError
from seqserve.formats.model_folder import files_of
from seqserve.formats.revision import weights_revision
from seqserve.front.answer_rules import Given
from seqserve.front.calibration import Calibration
from seqserve.front.constraint_trials import ConstraintTrials
from seqserve.front.no_generator import no_generator
from seqserve.front.plan import Plan
from seqserve.front.planner import Planner
from seqserve.front.pools import Stages
from seqserve.front.stage_specs import annotator_spec, generator_spec
from seqserve.request.errors import RequestError
from seqserve.request.replies import CatalogStatus
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.workers import linux
from seqserve.workers.launcher import StageSpec
from seqserve.workers.supervisor import KILL_AT, TICK_SECONDS

log = logging.getLogger(__name__)


class LoadedModel:
    facts: ModelFacts
    planner: Planner
    revision: str

    def __init__(
        self, settings: Settings, wrap: Callable[[StageSpec], StageSpec] = lambda spec: spec
    ) -> None:
        self.settings = settings
        self.stages = Stages(settings)
        self.engine: EngineName | None = None  # until it serves
        self.kernels: str | None = None
        self.catalog: CatalogStatus | None = None
        self._wrap = wrap
        self._trials: ConstraintTrials | None = None

    async def load(self) -> None:
        """Returns when every stage has passed a real inference. Raises StartError."""
        settings = self.settings
        generator = await generator_spec(settings) if settings.generates else None
        self._files = _files(generator, settings)
        specs = [self._wrap(spec) for spec in (await annotator_spec(settings), generator) if spec]
        found = await self.stages.load(specs)
        facts = self.facts = found or no_generator()
        for warning in facts.warnings:
            log.warning(warning)
        config, path = generator.config if generator else {}, settings.calibration
        folders = filter(None, (config.get("folder"), config.get("merged")))
        self.revision = await asyncio.to_thread(weights_revision, folders, config.get("checkpoint"))
        calibration = Calibration.load(path, self.revision, self.circumstances()) if path else None
        self.planner = await asyncio.to_thread(Planner, settings, facts, calibration)
        self._trials = ConstraintTrials(facts)
        try:
            await self.prepare(self.plan(Request([])))
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message.removeprefix('parameters.')}") from None
        await self.stages.start(found)
        linux.return_free_memory()
        if found:
            self.engine, self.kernels = facts.engine, facts.kernels
        self._note_catalog()

    async def has_changed(self) -> bool:
        generator = await generator_spec(self.settings) if self.settings.generates else None
        return _files(generator, self.settings) != self._files

    async def successor(self) -> "LoadedModel":
        """Loaded beside this one. Raises StartError."""
        supervisor = self.stages.supervisor
        templates = (pool.launcher.template for pool in supervisor.pools.values())
        self._check_room(sum(linux.memory(one.pid)[1] for one in templates if one))
        new = LoadedModel(self.settings, self._wrap)
        loading = asyncio.create_task(new.load())
        try:
            while not (await asyncio.wait([loading], timeout=TICK_SECONDS))[0]:
                self._check_room(0)  # it may be larger than this one
            loading.result()
        except BaseException:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)
            await new.close()
            raise
        for stage, pool in new.stages.supervisor.pools.items():
            pool.crashes = supervisor.pools[stage].crashes
        return new

    def _check_room(self, needed: int) -> None:
        cgroup = self.stages.supervisor.cgroup
        if (limit := cgroup.memory_limit) and cgroup.memory_used() + needed > KILL_AT * limit:
            raise StartError(f"The container's {limit >> 20} MiB have no room for both models")

    def defaults(self) -> dict[str, Any]:
        return asdict(self.plan(Request([])).answers.passes[0]) if self.engine else {}

    async def reload_catalog(self) -> None:
        """If it fails, the old one goes on serving."""
        if self.catalog is None:
            return log.info("The model has not changed, and there is no catalog to reload.")
        try:
            spec = await annotator_spec(self.settings)
            assert spec is not None
            await self.stages.replace_annotator(self._wrap(spec))
        except (StartError, OSError) as error:
            self.catalog["error"] = str(error)
            return log.error("The catalog was not reloaded, so the old one serves. %s", error)
        self._note_catalog()
        return log.info("Reloaded the catalog: %s entities.", self.catalog["entities"])

    def _note_catalog(self) -> None:
        if self.settings.catalog and self.stages.annotator:
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            entities = self.stages.annotator_facts.entities
            self.catalog = CatalogStatus(
                source=self.settings.catalog, entities=entities, loaded=now
            )

    async def watch(self) -> None:
        """Keeps its workers well. Raises StartError when a stage cannot get one."""
        await self.stages.supervisor.watch()

    async def close(self) -> None:
        await self.stages.supervisor.close()
        if self._trials:
            await self._trials.close()

    async def prepare(self, plan: Plan) -> Given | None:
        """The slow part of planning, once for each constraint. Returns any choices."""
        if plan.answers.constraint and self._trials:
            await self._trials.check(plan.answers.constraint)
        return await asyncio.to_thread(plan.choices) if plan.handling.choices else None

    def circumstances(self) -> dict[str, Any]:
        """The settings that a calibration depends on."""
        return self.settings.model_dump(include={"dtype", "entity_markup", "prompt"})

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


def _files(generator: StageSpec | None, settings: Settings) -> list[Any]:
    config = generator.config if generator else {}
    own = (config.get(name) for name in ("folder", "merged", "tokenizer"))
    others = (settings.annotator_model, settings.calibration, *config.get("adapters", {}).values())
    return files_of([*filter(None, (*own, *others))])
