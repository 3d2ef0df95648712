"""Probes a model: runs it on fixed sentences, to learn what its files do not say.

A model that is told its languages by an instruction accepts any pair, and answers one that it never
learnt in some other language. So a pair works if the probe's answers are in the target language.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.lru import LruCache
from seqserve.port.language_pairs import LanguagePair
from seqserve.port.port import Port, TextStyle
from seqserve.port.segment import Answer, Segment
from seqserve.request.errors import ModelUnavailableError, RequestError
from seqserve.text.languages import tag_of
from seqserve.translation.languages.detection import are_confusable, can_detect, guess_language
from seqserve.translation.languages.probe_sentences import PROBE_LANGUAGES, probe_sentences
from seqserve.translation.languages.task import Task, carried_languages, instruction_for
from seqserve.translation.languages.traits import ModelTraits

PROBE_TOKENS = 32  # in an answer
_COMMON_LANGUAGES = ("de", "es", "fr")
_VERDICTS_BYTES = 1 << 20


class OpenPort(Protocol):
    """Opens a port for probes. It decodes greedily, and truncates an input that is too long."""

    def __call__(self, style: TextStyle, adapter: str | None, max_tokens: int) -> Port: ...


class Prober(NamedTuple):
    """Runs one model on sentences of the server's own."""

    traits: ModelTraits
    open_port: OpenPort

    def task_for(self, pair: LanguagePair, adds_instruction: bool) -> Task:
        """Return the task that asks the model for this pair."""
        source, target = tag_of(pair[0]), tag_of(pair[1])
        return Task(
            translates=True,
            source=source,
            target=target,
            carried=carried_languages(self.traits, *pair, is_instructed=True, is_source_used=True),
            added_instruction=instruction_for(source, target) if adds_instruction else "",
        )

    def port_for(
        self, task: Task, adapter: str | None = None, max_tokens: int = PROBE_TOKENS
    ) -> Port:
        """Return a port that carries the task's languages."""
        source, target = task.carried
        style = TextStyle(source_language=source, target_language=target)
        return self.open_port(style, adapter, max_tokens)

    async def run(
        self, port: Port, task: Task, sentences: list[str], heads: list[int] | None = None
    ) -> list[Answer]:
        """Return the model's answer to each sentence.

        Raises RequestError if the model fails, since that says nothing about what it can translate.
        """

        async def answer(sentence: str) -> Answer:
            model_input = port.admit({"text": task.instruction + sentence}, [])
            (first, *_) = await port.generate(Segment(input=model_input, heads=heads))
            return first._replace(text=port.gate.tokenizer.decode(first.output.tokens))

        try:
            return await gather_or_cancel(map(answer, sentences))
        except RequestError as error:
            if error.instance is None:
                raise
            # The error blames an input, and that input is not the caller's.
            problem = error.message_about("A sentence of the server's own")
            raise ModelUnavailableError(f"The model cannot be probed. {problem}") from None


class PairProbe:
    """Finds which pairs a model has with each of its adapters, and remembers what it has found."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._verdicts = LruCache[tuple[str | None, LanguagePair], bool](_VERDICTS_BYTES)
        self._lock = asyncio.Lock()  # so that many requests for a new pair probe it once
        # By adapter, once it is surveyed. A pair that is later found to work is added.
        self.working_pairs: dict[str | None, list[LanguagePair]] = {}

    async def survey(self, adapter: str | None) -> list[LanguagePair]:
        """Return those of the model's likeliest pairs that work."""
        traits = self._prober.traits
        prompted_source = traits.prompt_instruction.source
        source = prompted_source.code if prompted_source else "en"
        targets: Sequence[str] = PROBE_LANGUAGES if traits.prompts_for_target else _COMMON_LANGUAGES
        usual_pairs = [(source, target) for target in targets if target not in ("en", source)]
        pairs = list(dict.fromkeys([*traits.hinted_pairs, *usual_pairs]))
        verdicts = await gather_or_cancel(self._answers_in_target(pair, adapter) for pair in pairs)
        return sorted(pair for pair, works in zip(pairs, verdicts, strict=True) if works)

    async def works(self, pair: LanguagePair, adapter: str | None) -> bool:
        """Return whether the model has this pair, as far as a probe can tell."""
        if adapter in self.working_pairs:
            if pair in self.working_pairs[adapter]:
                return True
            if (verdict := self._verdicts.get((adapter, pair))) is not None:
                return verdict
        async with self._lock:
            if adapter not in self.working_pairs:
                self.working_pairs[adapter] = await self.survey(adapter)
            verdict = await self._probe(pair, adapter)
            self._verdicts.put((adapter, pair), verdict)
            return verdict

    async def _probe(self, pair: LanguagePair, adapter: str | None) -> bool:
        (source, target), working_pairs = pair, self.working_pairs[adapter]
        if source not in PROBE_LANGUAGES:
            # There are no sentences in the source. It must at least read more than English.
            for other_source in _COMMON_LANGUAGES:
                if await self._answers_in_target((other_source, target), adapter):
                    return True
            return False
        if not can_detect(target):
            # It must at least not answer in a language that it is known to prefer.
            preferred = (source, "en", *(known_target for _, known_target in working_pairs))
            return await self._language_of_answers(pair, adapter) not in (None, *preferred)
        works = await self._answers_in_target(pair, adapter)
        if works and pair not in working_pairs:
            working_pairs.append(pair)
        return works

    async def _answers_in_target(self, pair: LanguagePair, adapter: str | None) -> bool:
        source, target = pair
        if source == target or source not in PROBE_LANGUAGES:
            return False
        if (verdict := self._verdicts.get((adapter, pair))) is None:
            language = await self._language_of_answers(pair, adapter)
            verdict = language is not None and are_confusable(language, target)
            self._verdicts.put((adapter, pair), verdict)
        return verdict

    async def _language_of_answers(self, pair: LanguagePair, adapter: str | None) -> str | None:
        prober = self._prober
        task = prober.task_for(pair, adds_instruction=not prober.traits.prompts_for_target)
        answers = await prober.run(prober.port_for(task, adapter), task, probe_sentences(pair[0]))
        return guess_language(" ".join(answer.text for answer in answers)).language
