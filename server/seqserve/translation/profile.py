"""A model's profile: what probing it shows of its pairs, its placeholders and its attention.

The probes use fixed sentences, and nothing of any request's, so every replica arrives at the same
profile. It is kept in the user's cache, and is probed again for other weights, settings or code.
"""

import asyncio
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from seqserve.contract.wire import fingerprint
from seqserve.formats.user_cache import read_cached, write_cached
from seqserve.port.language_pairs import LanguagePair
from seqserve.text.languages import parse_tag
from seqserve.translation.align.attention import attention_of_probe
from seqserve.translation.align.heads import HeadExample, choose_heads
from seqserve.translation.languages.probe import PairProbe, Prober
from seqserve.translation.languages.probe_sentences import PROBE_LANGUAGES, probe_sentences
from seqserve.translation.languages.task import Task
from seqserve.translation.languages.traits import ModelTraits
from seqserve.translation.segment.placeholders import PLACEHOLDER_FORMATS

HEAD_PROBE_TOKENS = 48  # in an answer


@dataclass(frozen=True)
class Profile:
    """What running one model on the probe sentences has shown."""

    pairs: tuple[LanguagePair, ...]  # that work. It is empty if the model's files state its pairs.
    placeholder_formats: tuple[str, ...]  # the one that the model copies best comes first
    heads: tuple[int, ...]  # of cross-attention, that align words well


async def load_profile(prober: Prober, pair_probe: PairProbe, identity: Any) -> Profile:
    """Return the cached profile of the model with this `identity`, or probe it and cache that.

    Raises RequestError if the model fails, and then nothing is cached.
    """
    key = await asyncio.to_thread(profile_cache_key, identity)
    if cached := read_cached("profile", key):
        fields = json.loads(cached)
        return Profile(
            pairs=tuple((source, target) for source, target in fields["pairs"]),
            placeholder_formats=tuple(fields["placeholder_formats"]),
            heads=tuple(fields["heads"]),
        )
    pairs = await pair_probe.survey(None) if _needs_survey(prober.traits) else []
    task = typical_task(prober, pairs)
    profile = Profile(
        pairs=tuple(pairs),
        placeholder_formats=await _rank_placeholder_formats(prober, task),
        heads=await _find_heads(prober, task),
    )
    write_cached("profile", key, json.dumps(asdict(profile)))
    return profile


def profile_cache_key(identity: Any) -> bytes:
    """The key has this package's source, so a profile that other code made is never read."""
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return fingerprint([identity, sources]).encode()


def _needs_survey(traits: ModelTraits) -> bool:
    """A caller may type an instruction for any pair, even if the model's config hints at none."""
    if traits.stated_pairs or traits.forced_translator is False:
        return False
    return traits.prompts_for_target or _is_told_by_instruction(traits)


def _is_told_by_instruction(traits: ModelTraits) -> bool:
    has_other_means = traits.is_built_to_translate or traits.languages.has_effect
    return traits.reads_typed_instructions and not has_other_means


def typical_task(prober: Prober, working_pairs: list[LanguagePair]) -> Task:
    """Return a task like those that the model will get: its first pair, if it is a translator."""
    traits = prober.traits
    fixed_source = traits.languages.fixed_language("source")
    if traits.languages.tags:
        # It has a token for each language. Its own codes are used, since they are never ambiguous.
        codes = traits.languages.codes
        by_language = {tag.language: code for code in codes if (tag := parse_tag(code))}
        source = by_language.get("en", codes[0]) if traits.languages.has_source_token else None
        target = by_language.get("de") or codes[-1]
        return Task(translates=True, source=fixed_source, carried=(source, target))
    if pairs := traits.stated_pairs or working_pairs:
        # If the operator declares it a translator, and its config has no prefixes, it needs none.
        needs_none = traits.forced_translator and not traits.takes_instructions
        return prober.task_for(pairs[0], _is_told_by_instruction(traits) and not needs_none)
    if traits.languages.has_effect:  # its prompt names the languages
        return prober.task_for(("en", "de"), adds_instruction=False)
    return Task(source=fixed_source)


def probe_language(task: Task) -> str:
    """Return the language of the sentences to probe a task with."""
    return task.source_code if task.source_code in PROBE_LANGUAGES else "en"


async def _rank_placeholder_formats(prober: Prober, task: Task) -> tuple[str, ...]:
    """Return the formats, the best first. They are tried in order, until one is never lost."""
    port = prober.port_for(task)
    losses: dict[str, int] = {}
    for placeholder_format in PLACEHOLDER_FORMATS:
        names = (placeholder_format.format(1), placeholder_format.format(2))
        answers = await prober.run(port, task, probe_sentences(probe_language(task), names))
        lost = sum(answer.text.count(name) != 1 for answer in answers for name in names)
        losses[placeholder_format] = lost
        if not lost:
            break
    # A format that was not tried ranks with those that lost a single placeholder.
    return tuple(sorted(PLACEHOLDER_FORMATS, key=lambda candidate: losses.get(candidate, 1)))


async def _find_heads(prober: Prober, task: Task) -> tuple[int, ...]:
    port = prober.port_for(task, max_tokens=HEAD_PROBE_TOKENS)
    sentences = probe_sentences(probe_language(task))
    answers = await prober.run(port, task, sentences, heads=[])  # which asks for every head
    examples = []
    for sentence, answer in zip(sentences, answers, strict=True):
        attentions = attention_of_probe(port, task.instruction, sentence, answer)
        examples.append(HeadExample(sentence, answer.text, attentions))
    return tuple(choose_heads(examples))
