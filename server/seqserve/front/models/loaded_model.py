"""One name's model, while it is loaded: its hold on pools, and what plans its requests."""

import asyncio
import contextlib
import logging
import time
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import tokenizers

from seqserve.contract.errors import StartError
from seqserve.contract.generation import EngineName, ModelFacts
from seqserve.contract.parameters import Decoding
from seqserve.formats.model_folder import files_of
from seqserve.formats.revision import WeightFiles
from seqserve.front import metrics
from seqserve.front.models.pools import Pools, PoolSpec
from seqserve.front.models.stages import Stages
from seqserve.front.planning.answer_rules import Given
from seqserve.front.planning.calibration import Calibration
from seqserve.front.planning.constraint_trials import ConstraintTrials
from seqserve.front.planning.plan import Plan
from seqserve.front.planning.planner import Planner
from seqserve.front.planning.translator import Task
from seqserve.request.errors import RequestError
from seqserve.request.replies import CatalogStatus
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.workers import linux
from seqserve.workers.jobs import AbandonedError, GuiltyInputError, PoolClosedError

log = logging.getLogger(__name__)

TRY_TOKENS = 32


class LoadedModel:
    facts: ModelFacts
    planner: Planner
    revision: str

    def __init__(
        self, settings: Settings, pools: Pools, own: list[PoolSpec], specs: list[PoolSpec]
    ) -> None:
        """`specs` are its `own`, with any adapters that other names need of the same weights."""
        self.settings, self.name = settings, settings.model_name
        self.stages = Stages(settings, pools, specs)
        self.engine: EngineName | None = None  # until it serves
        self.catalog: CatalogStatus | None = None
        self.weights = own[-1].weights if settings.generates else WeightFiles(())
        self.adapter_weights = WeightFiles.of(path for path, _ in own[-1].adapters.values())
        self.heads: list[int] | None = None  # that align words well, once a request needs them
        self.finding_heads = asyncio.Lock()
        self.requests = 0  # in hand
        self.loaded_at = self.last_used = time.monotonic()
        self.load_seconds = 0.0
        self._files = _files(settings, own)

    async def load(self, surveys: bool) -> None:
        """Returns when every stage has passed a real inference. Raises StartError.

        `surveys`: also try which languages it has, which a waiting caller should not pay for.
        """
        settings, path = self.settings, self.settings.calibration
        hashing = asyncio.ensure_future(asyncio.to_thread(lambda: self.weights.revision))
        try:
            found = await self.stages.load()
            self.revision = await hashing
        finally:
            hashing.cancel()
        facts = self.facts = found or no_generator()
        for warning in facts.warnings:
            log.warning(warning)
        calibration = Calibration.load(path, self.weights, self.circumstances()) if path else None
        self.planner = await asyncio.to_thread(Planner, settings, facts, calibration)
        try:
            # As a request's own, the defaults are checked against the limits and each other.
            await self.prepare(self.plan(Request([], settings.parameter_defaults)), "")
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message.removeprefix('parameters.')}") from None
        await self.stages.start(found)
        if found and surveys:
            await self.planner.translator.survey(self.try_sentences)
        linux.return_free_memory()
        self.engine = facts.engine if found else None
        if settings.catalog and self.stages.annotator:
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            entities = self.stages.annotator_facts.entities
            source = ", ".join(settings.catalogs)
            self.catalog = CatalogStatus(source=source, entities=entities, loaded=now)
        metrics.expect_stages(self.name, list(self.stages.shared))
        self.load_seconds = time.monotonic() - self.loaded_at
        self.loaded_at = self.last_used = time.monotonic()

    def is_same(self, settings: Settings, specs: list[PoolSpec]) -> bool:
        """But for its catalog."""
        has_same_files = _files(settings, specs) == self._files
        return has_same_files and settings.model_dump() == self.settings.model_dump()

    def defaults(self) -> dict[str, Any]:
        return asdict(self.plan(Request([])).answers.passes[0])

    async def prepare(self, plan: Plan, owner: str) -> tuple[Given | None, int]:
        """The slow part of planning, once for each owner's constraint.

        Returns any choices, and the bytes that any other constraint takes when it is compiled.
        """
        if plan.answers.constraint and (shared := self.stages.shared.get("generate")):
            shared.trials = shared.trials or ConstraintTrials(self.facts)
            return None, await shared.trials.check(plan.answers.constraint, owner)
        return await asyncio.to_thread(plan.choices, owner) if plan.handling.choices else None, 0

    async def try_sentences(
        self, task: Task, sentences: list[str], adapter: str | None
    ) -> list[str]:
        """The model's plain answers. One that fails is empty."""
        base = self.plan(Request([]))
        plan = base.for_task(task, replace(base.handling, adapter=adapter))
        decoding = Decoding(min(TRY_TOKENS, self.planner.limits()["max_output_tokens"]))

        async def answer(sentence: str) -> str:
            with contextlib.suppress(
                RequestError, GuiltyInputError, AbandonedError, PoolClosedError
            ):
                read = plan.gate.admit(0, {"text": task.typed + task.added + sentence}, [])
                job = replace(
                    plan.jobs(read, None)[0], decoding=decoding, prefix=(), constraint=None
                )
                if isinstance(result := await self.stages.generator.jobs.submit(job), list):
                    return self.planner.tokenizer.decode(result[0].tokens)
            return ""

        return await asyncio.gather(*map(answer, sentences))

    def circumstances(self) -> dict[str, Any]:
        """The settings that a calibration depends on."""
        return self.settings.model_dump(include={"dtype", "entity_markup", "prompt"})

    def plan(self, request: Request) -> Plan:
        return self.planner.plan(request)


def _files(settings: Settings, specs: list[PoolSpec]) -> list[Any]:
    own = files_of(list(filter(None, (settings.calibration, *settings.glossaries.values()))))
    return [own, *((spec.files, spec.adapters) for spec in specs)]


def no_generator() -> ModelFacts:
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?")).to_str()
    return ModelFacts(
        tokenizer={"backend": backend, "cleans": False, "languages": {}},
        vocabulary=1,
        output_vocabulary=1,
        written=None,
        forced_first=None,
        encoder_positions=None,
        decoder_positions=None,
        input_tokens=1,
        defaults={},
        saved_length=None,
        architecture={},
        engine="native",
        kernels=None,
        dtype="float32",
        gpus=0,
        checksum=0,
        warnings=[],
    )
