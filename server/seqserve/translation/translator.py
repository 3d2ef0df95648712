"""All that translation keeps for one loaded model: its traits, glossaries, profile and pairs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from seqserve.contract.generation import ModelFacts
from seqserve.contract.lru import LruCache
from seqserve.formats.user_cache import read_cached, write_cached
from seqserve.port.language_pairs import LanguagePair, SupportedPairs
from seqserve.settings import Settings
from seqserve.text.languages import parse_language
from seqserve.text.model_languages import ModelLanguages
from seqserve.translation.check.baseline import typical_coverage
from seqserve.translation.glossary.loading import ServedGlossaries
from seqserve.translation.languages.probe import OpenPort, PairProbe, Prober
from seqserve.translation.languages.probe_sentences import PROBE_LANGUAGES
from seqserve.translation.languages.task import Task, instruction_for, unsupported_pair_error
from seqserve.translation.languages.traits import ModelTraits
from seqserve.translation.memory import load_memories
from seqserve.translation.profile import (
    Profile,
    load_profile,
    probe_language,
    profile_cache_key,
    typical_task,
)

_COVERAGES_BYTES = 1 << 20
_SETTINGS_THAT_SHAPE_A_PROFILE = {"devices", "language_pairs", "prompt", "translator"}


class Translator:
    """One model as a translator. It runs the model only once something needs the profile."""

    def __init__(
        self,
        settings: Settings,
        facts: ModelFacts,
        revision: str,
        languages: ModelLanguages,
        open_port: OpenPort,
    ) -> None:
        """Raises StartError if a glossary or a memory cannot be read."""
        self.traits = ModelTraits(settings, facts, languages)
        self.glossaries = ServedGlossaries(settings, self.traits.likely_pairs)
        self.memories = load_memories(settings.memories, settings.encoding)
        self._prober = Prober(self.traits, open_port)
        self._pair_probe = PairProbe(self._prober)
        own_settings = settings.model_dump(include=_SETTINGS_THAT_SHAPE_A_PROFILE)
        self._identity = [revision, facts, own_settings]
        self.max_beams = settings.max_beams
        self._coverages = LruCache[str, asyncio.Task[float]](_COVERAGES_BYTES)
        self._profile: Profile | None = None
        self._profiling: asyncio.Task[Profile] | None = None

    @property
    def known_pairs(self) -> list[LanguagePair]:
        """The pairs that it is known to have. A model with a token for each language lists none."""
        return self.traits.stated_pairs or self._pair_probe.working_pairs.get(None, [])

    def supported_pairs(self) -> SupportedPairs | None:
        """Return its pairs for routing, or None if they take a probe that has not run yet."""
        pairs = self.traits.supported_pairs()
        if pairs is None and self._profile:
            return SupportedPairs(self.known_pairs, is_stated=False)
        return pairs

    async def profile(self) -> Profile:
        """Return its profile, which the first call makes. Raises RequestError if that fails."""
        if self._profile:
            return self._profile
        if self._profiling is None or self._profiling.done():  # if it is done, it has failed
            self._profiling = asyncio.create_task(self._load_profile())
            # This marks a failure as seen, in case all who waited have left.
            self._profiling.add_done_callback(lambda task: task.cancelled() or task.exception())
        # It goes on if this caller leaves, or callers with short deadlines might never see it end.
        return await asyncio.shield(self._profiling)

    async def typical_coverage(self, task: Task, adapter: str | None) -> float:
        """Return what calibrates the check for a pair, which the first call measures."""
        heads = list((await self.profile()).heads)
        if task.source_code not in PROBE_LANGUAGES:
            task = typical_task(self._prober, self.known_pairs)
        # The caller's own wording is left out, so that what is measured is the same for all.
        instruction = ""
        if task.instruction and task.source and task.target:
            instruction = instruction_for(task.source, task.target)
        source, target = (name and parse_language(name) for name in task.carried)
        key = repr([source, target, instruction, adapter])
        measuring = self._coverages.get(key)
        has_failed = (
            measuring and measuring.done() and (measuring.cancelled() or measuring.exception())
        )
        if measuring is None or has_failed:
            task = replace(task, typed_instruction="", added_instruction=instruction)
            measure = partial(
                typical_coverage, self._prober, task, probe_language(task), adapter, heads
            )
            measuring = asyncio.create_task(self._cached_or_measured(key, measure))
            measuring.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._coverages.put(key, measuring)
        return measuring.result() if measuring.done() else await asyncio.shield(measuring)

    async def _cached_or_measured(self, key: str, measure: Callable[[], Awaitable[float]]) -> float:
        cache_key = await asyncio.to_thread(profile_cache_key, [self._identity, key])
        if cached := read_cached("coverage", cache_key):
            return float(cached)
        typical = await measure()
        write_cached("coverage", cache_key, repr(typical))
        return typical

    async def check_pair(self, task: Task, adapter: str | None) -> None:
        """Raise RequestError if the task's pair is one that the model fails when it is probed."""
        if not task.needs_pair_probe or not task.target:
            return
        if adapter is None:
            await self.profile()
        if await self._pair_probe.works((task.source_code or "en", task.target.code), adapter):
            return
        # A model that fails every pair is no ordinary translator, so the probes say nothing of it.
        if working_pairs := self._pair_probe.working_pairs[adapter]:
            raise unsupported_pair_error(task, working_pairs)

    async def _load_profile(self) -> Profile:
        self._profile = await load_profile(self._prober, self._pair_probe, self._identity)
        self._pair_probe.working_pairs[None] = list(self._profile.pairs)
        return self._profile
