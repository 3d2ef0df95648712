"""One name's model while it is loaded: its pools of workers, and what plans its requests."""

import asyncio
import logging
import time
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import tokenizers

from seqserve.contract.devices import is_cpu
from seqserve.contract.errors import StartError
from seqserve.contract.generation import EngineName, ModelFacts
from seqserve.contract.parameters import TranslationOptions
from seqserve.formats.model_folder import fingerprint_files
from seqserve.formats.revision import WeightFiles
from seqserve.front import metrics
from seqserve.front.model_port import ModelPort
from seqserve.front.models.pools import Pools, PoolSpec
from seqserve.front.models.revision import data_digests, data_files, served_revision
from seqserve.front.models.stages import Stages
from seqserve.front.planning.answer_rules import ForcedAnswers
from seqserve.front.planning.calibration import Calibration
from seqserve.front.planning.constraint_trials import ConstraintTrials
from seqserve.front.planning.plan import Plan
from seqserve.front.planning.planner import Planner
from seqserve.port.handler import Wrapper
from seqserve.port.port import TextStyle
from seqserve.redaction.helper import SCANNER_HELPER, check_patterns
from seqserve.request.errors import RequestError
from seqserve.request.replies import CatalogStatus
from seqserve.request.schema import FIELD_NAMES, Request
from seqserve.settings import Settings
from seqserve.text.instructions import find_instruction
from seqserve.text.languages import LANGUAGE_FIELDS
from seqserve.translation.segment.patterns import PATTERN_HELPER
from seqserve.translation.translator import Translator
from seqserve.translation.wrapper import TranslationWrapper
from seqserve.workers import linux
from seqserve.workers.helpers import Helper

log = logging.getLogger(__name__)

_NO_TRANSLATION_OPTIONS = TranslationOptions()


class PlannedRequest(NamedTuple):
    """How a request will run."""

    plan: Plan
    wrapper: Wrapper | None  # None if every instance runs as it is


class LoadedModel:
    """A request keeps the one that it began with, so a reload only has to swap this object."""

    # `load` sets these.
    facts: ModelFacts
    revision: str  # of all that decides its answers; `weights` has that of the weights alone
    digests: dict[str, str]  # of its `data_files`, and its dtype and its kind of device
    planner: Planner
    translator: Translator

    def __init__(
        self, settings: Settings, pools: Pools, own_specs: list[PoolSpec], specs: list[PoolSpec]
    ) -> None:
        """`specs` are its `own_specs`, with any adapters that other names need of the weights."""
        self.settings, self.name = settings, settings.model_name
        self.stages = Stages(settings, pools, specs)
        self.engine: EngineName | None = None  # is set once it serves, if it has a generator
        self.catalog: CatalogStatus | None = None
        last_stage = own_specs[-1]
        self.weights = last_stage.weights if settings.generates else WeightFiles(())
        self.adapter_weights = WeightFiles.of(path for path, _ in last_stage.adapters.values())
        self.requests = 0  # that are using it
        self.loaded_at = self.last_used = time.monotonic()
        self.load_seconds = 0.0
        self._pools, self._own_specs = pools, own_specs
        self.data_files = data_files(settings, own_specs)
        self._files = _file_states(settings, own_specs)

    async def load(self, probes_pairs: bool) -> None:
        """Return once every stage has passed a real inference. Raises StartError.

        If `probes_pairs`, it also probes its language pairs. That is left out if a caller waits.
        """
        settings = self.settings
        hashing = asyncio.create_task(asyncio.to_thread(self._hash_files))
        try:
            generator_facts = await self.stages.load()
            await hashing
        finally:
            hashing.cancel()
        self.facts = generator_facts or facts_without_generator()
        for warning in self.facts.warnings:
            log.warning(warning)
        await asyncio.to_thread(self._prepare_to_plan)
        try:
            # The defaults are checked against the limits and each other, as a request's own are.
            # A default threshold needs no fallback, since a request may bring one.
            defaults = settings.parameter_defaults
            if "min_confidence" in defaults:
                defaults = {"fallback": ""} | defaults
            await self.check_parameters(defaults, owner="")
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message.removeprefix('parameters.')}") from None
        await self.stages.start(generator_facts)
        self.digests["dtype"] = self.facts.dtype
        self.digests["kind of device"] = "cpu" if all(map(is_cpu, self.stages.devices)) else "gpu"
        if generator_facts and probes_pairs:
            try:
                await self.probe_pairs()
            except RequestError as error:
                log.warning(
                    "The language pairs of %s are not known yet. %s", self.name, error.message
                )
        linux.return_free_memory()
        self.engine = generator_facts.engine if generator_facts else None
        if settings.catalog and settings.built_in_annotator:
            self.catalog = CatalogStatus(
                source=", ".join(settings.catalogs),
                entities=self.stages.annotator_facts.entities,
                loaded=datetime.now(UTC).isoformat(timespec="milliseconds"),
            )
        metrics.expect_stages(self.name, list(self.stages.shared))
        self.load_seconds = time.monotonic() - self.loaded_at
        self.loaded_at = self.last_used = time.monotonic()

    def plan(self, request: Request) -> PlannedRequest:
        """Return how a request will run. Raises RequestError if its parameters cannot apply."""
        plan = self.planner.plan(request)
        is_plain = (
            plan.translation_options == _NO_TRANSLATION_OPTIONS
            and not self.translator.traits.always_needs_languages
            and not any(map(_asks_for_translation, request.instances))
        )
        if is_plain:
            return PlannedRequest(plan, None)
        wrapper = TranslationWrapper(
            self.translator,
            request,
            plan.translation_options,
            plan.options,
            self._pools.helper(PATTERN_HELPER),
            needs_whole_answers=plan.needs_whole_answers,
            can_align=plan.dialect.improves_answers,
        )
        return PlannedRequest(plan, wrapper)

    async def check_parameters(self, parameters: dict[str, Any], owner: str) -> None:
        """Raise RequestError if these parameters would be refused, whatever the instances."""
        plan, wrapper = self.plan(Request([], parameters))
        if wrapper:
            await wrapper.check()
        await self.compile_constraint(plan, owner)
        if plan.redaction:
            await check_patterns(self.scanner, plan.redaction)

    async def compile_constraint(self, plan: Plan, owner: str) -> tuple[ForcedAnswers | None, int]:
        """Do the slow part of planning, once for each owner's constraint. Raises RequestError.

        Returns any choices as tokens, and the bytes that any other constraint takes once compiled.
        """
        if plan.answers.constraint and (generator := self.stages.shared.get("generate")):
            generator.trials = generator.trials or ConstraintTrials(
                self.facts, self._pools.new_helper
            )
            return None, await generator.trials.check(plan.answers.constraint, owner)
        if plan.answer_options.choices:
            return await asyncio.to_thread(plan.tokenize_choices, owner), 0
        return None, 0

    @property
    def scanner(self) -> Helper:
        """The helper that scans texts for redaction."""
        return self._pools.helper(SCANNER_HELPER)

    def port(self, plan: Plan, instance: int) -> ModelPort:
        """Return a port to this model whose jobs belong to no request."""
        return _open_port(self.stages, plan, instance)

    async def probe_pairs(self) -> None:
        """Find its language pairs, if only running it can tell them. Raises RequestError."""
        if self.settings.generates and self.translator.traits.has_unknown_pairs:
            await self.translator.profile()

    def is_unchanged(self, settings: Settings, specs: list[PoolSpec]) -> bool:
        """Return whether its settings and files are still these. The catalog is not compared."""
        has_same_files = _file_states(settings, specs) == self._files
        return has_same_files and settings.model_dump() == self.settings.model_dump()

    def decoding_defaults(self) -> dict[str, Any]:
        """Return how a request with no parameters is decoded."""
        return asdict(self.planner.plan(Request([])).answers.passes[0])

    def calibrated_settings(self) -> dict[str, Any]:
        """Return the settings that a calibration depends on."""
        return self.settings.model_dump(include={"dtype", "entity_markup", "prompt"})

    def _hash_files(self) -> None:
        self.revision = served_revision(self.settings, self._own_specs)
        self.digests = data_digests(self.data_files)

    def _prepare_to_plan(self) -> None:
        """Load the calibration, the tokenizer and the glossaries. Raises StartError."""
        settings, calibration = self.settings, None
        if settings.calibration:
            calibration = Calibration.load(
                settings.calibration, self.weights, self.calibrated_settings()
            )
        tagger_types = self.stages.annotator_facts.types
        self.planner = Planner(settings, self.facts, calibration, tagger_types)
        # It is not given a method of this model, which would then be freed only by a collection.
        open_port = partial(_open_probe_port, self.planner, self.stages)
        self.translator = Translator(
            settings, self.facts, self.weights.revision, self.planner.languages, open_port
        )


def _open_port(stages: Stages, plan: Plan, instance: int) -> ModelPort:
    return ModelPort(plan, instance, lambda job: stages.generator.jobs.submit(job))


def _open_probe_port(
    planner: Planner, stages: Stages, style: TextStyle, adapter: str | None, max_tokens: int
) -> ModelPort:
    return _open_port(stages, planner.probe_plan(style, adapter, max_tokens), instance=0)


def _asks_for_translation(sent: Any) -> bool:
    """Return whether an instance, as it was sent, names a language or begins with `translate`."""
    if not isinstance(sent, dict):
        return isinstance(sent, str) and find_instruction(sent).translates
    if any(sent.get(side) for side in LANGUAGE_FIELDS):
        return True
    texts = (sent.get(name) for name in FIELD_NAMES)
    return any(isinstance(text, str) and find_instruction(text).translates for text in texts)


def _file_states(settings: Settings, specs: list[PoolSpec]) -> list[Any]:
    """Return a value that changes when any file of the model does, but for its catalog."""
    front_paths = [
        path
        for path in (settings.calibration, *settings.glossaries.values(), *settings.memories)
        if path
    ]
    return [fingerprint_files(front_paths), *((spec.files, spec.adapters) for spec in specs)]


def facts_without_generator() -> ModelFacts:
    """Return facts for a model that only annotates, so that its requests are planned as usual."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?")).to_str()
    return ModelFacts(
        tokenizer={"backend": backend, "cleans": False, "languages": {}},
        vocabulary=1,
        output_vocabulary=1,
        token_bytes=None,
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
