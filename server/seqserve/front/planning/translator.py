"""Whether an instance is a translation, between which languages, and if the model can do it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from seqserve.contract.generation import ModelFacts
from seqserve.contract.lru import Lru
from seqserve.contract.parameters import Handling
from seqserve.request.errors import InvalidRequestError
from seqserve.settings import Settings
from seqserve.text.instructions import Instruction, find_instruction
from seqserve.text.languages import LanguageTag, ModelLanguages, known, parse, parse_tag
from seqserve.translation import probes
from seqserve.translation.identify import are_kin, can_identify, identify
from seqserve.translation.sentence import FORMS

Pair = tuple[str, str]
AUTO = "auto"
_BY_DESIGN = ("m2m_100", "marian", "nllb-moe")
_VERDICTS_BYTES = 1 << 20


@dataclass(frozen=True)
class Task:
    """One instance's. The languages are None where nothing says."""

    translates: bool = False
    source: LanguageTag | None = None
    target: LanguageTag | None = None
    carried: tuple[str | None, str | None] = (None, None)  # by tokens or placeholders, as asked
    typed: str = ""  # an instruction at the start of the text
    added: str = ""  # one that the server puts there
    detected: str | None = None
    is_unproved: bool = False  # only a try can tell whether the model has this pair


# Translates these sentences, with this adapter.
Try = Callable[[Task, list[str], str | None], Awaitable[list[str]]]


class Translator:
    def __init__(self, settings: Settings, facts: ModelFacts, languages: ModelLanguages) -> None:
        self.forms: tuple[str, ...] = FORMS  # of stand-in, the best first
        self._languages = languages
        self._forced = (
            False
            if settings.genie
            else {"auto": None}.get(settings.translator, settings.translator == "true")
        )
        self._is_by_design = (
            facts.architecture.get("model_type") in _BY_DESIGN or languages.has_leading_tokens
        )
        self._may_be_typed = settings.prompt.lstrip().startswith("{text}") and not settings.genie
        self._prompted = find_instruction(settings.prompt.partition("{text}")[0])
        tasks = facts.architecture.get("task_specific_params") or {}
        self._prefixes = [
            own["prefix"] for own in tasks.values() if isinstance(own, dict) and own.get("prefix")
        ]
        own = (find_instruction(prefix) for prefix in self._prefixes)
        # A fine-tuned model's config still has its base's, so these are only the first to try.
        self._hinted = [
            (one.source.language, one.target.language) for one in own if one.source and one.target
        ]
        self.stated = [parse_pair(one) for one in settings.language_pairs] or self._from_files()
        self._passed: dict[str | None, list[Pair]] = {}  # by adapter, once it has been tried
        self._verdicts = Lru[tuple[str | None, Pair], bool](_VERDICTS_BYTES)
        self._has_forms = False
        self.is_surveyed = False
        self._lock = asyncio.Lock()

    @property
    def pairs(self) -> list[Pair]:
        """Those that it is known to do. A model with a token for each language lists none."""
        return self.stated or self._passed.get(None, [])

    @property
    def likely_pairs(self) -> list[Pair]:
        """By its settings and files alone."""
        return self.stated or self._hinted

    @property
    def is_dedicated(self) -> bool:
        """Whether it is there to translate, and not only able to."""
        is_said = self.stated or self._prompted.translates or self._is_by_design
        is_asked = self._languages.prompts_for("target_language") or self._languages.is_framed
        return bool(is_said or is_asked) if self._forced is None else self._forced

    @property
    def takes_instructions(self) -> bool:
        """Whether a `target_language` becomes an instruction that the model was trained on."""
        return self._may_be_typed and bool(self._hinted) and not self._languages.has_effect

    def task(self, handling: Handling, text: str | None, is_text_only: bool = False) -> Task:
        """With no `text`, it checks a request's own languages. Raises RequestError."""
        may_be_typed = text and self._may_be_typed and not is_text_only
        typed = find_instruction(text or "", self._prefixes) if may_be_typed else Instruction()
        if text and not text[len(typed.text) :].strip():
            typed = Instruction()
        stated = typed if typed.translates or typed.target else self._prompted
        source, target, detected = handling.source_language, handling.target_language, None
        if source and source.lower() == AUTO:
            source = detected = self._detect(text[len(typed.text) :], stated) if text else None
        adds = bool(target and self.takes_instructions and not stated.translates)
        is_natural = bool(self._is_by_design or stated.translates or target)
        translates = is_natural if self._forced is None else self._forced
        is_spoken = adds or stated.translates or bool(self._forced)  # in the model's input
        carried = self._carried(
            source, target, is_spoken, translates or handling.split != "off" or bool(detected)
        )
        source_tag = self._agreed(
            "source_language", source, stated.source, stated
        ) or self._languages.only("source")
        target_tag = self._agreed(
            "target_language", target, stated.target, stated
        ) or self._languages.only("target")
        added = ""
        if adds and target_tag:
            source_tag = source_tag or LanguageTag(self._hinted[0][0])
            added = f"translate {source_tag.name} to {target_tag.name}: "
        is_open = adds or typed.translates or self._languages.prompts_for("target_language")
        task = Task(
            translates,
            source_tag,
            target_tag,
            carried,
            typed.text,
            added,
            detected,
            translates and is_open and not self.stated,
        )
        if self.stated and translates and not any(_fits(task, pair) for pair in self.stated):
            raise _refusal(task, self.stated)
        return task

    async def survey(self, try_: Try) -> None:
        """At load, for a model that may be asked for any pair and whose files do not say."""
        is_open = self._languages.prompts_for("target_language") or self.takes_instructions
        if is_open and not self.stated and self._forced is not False:
            await self._survey(try_, None)
        self.is_surveyed = True

    async def approve(self, task: Task, adapter: str | None, try_: Try) -> None:
        """Raises RequestError for a pair that the model fails when it is tried."""
        if not task.is_unproved or not task.target:
            return
        pair = (task.source.language if task.source else "en", task.target.language)
        is_able = self._verdicts.get((adapter, pair))
        if is_able is None or not (is_able or adapter in self._passed):
            async with self._lock:
                if adapter not in self._passed:
                    if pair[0] in probes.LANGUAGES and await self._passes(pair, try_, adapter):
                        return
                    await self._survey(try_, adapter)
                is_able = await self._is_able(pair, try_, adapter)
        # If it fails every pair, it is no ordinary translator, and the tries say nothing.
        if not is_able and (passed := self._passed[adapter]):
            raise _refusal(task, passed)

    async def choose_forms(self, task: Task, try_: Try) -> None:
        """Once for a model. The first form that it keeps in every sentence will do."""
        language = task.source.language if task.source else "en"
        if self._has_forms or language not in probes.LANGUAGES:
            return
        async with self._lock:
            lost: dict[str, int] = {}
            for form in () if self._has_forms else FORMS:
                names = (form.format(1), form.format(2))
                answers = await try_(task, probes.sentences(language, names), None)
                lost[form] = sum(answer.count(name) != 1 for answer in answers for name in names)
                if not lost[form]:
                    break
            self.forms = tuple(sorted(self.forms, key=lambda form: lost.get(form, 1)))
            self._has_forms = True

    def _from_files(self) -> list[Pair]:
        source, target = (self._languages.only(side) for side in ("source", "target"))
        source, target = source or self._prompted.source, target or self._prompted.target
        if source and target:
            return [(source.language, target.language)]
        targets = self._languages.tags if source and self._languages.has_leading_tokens else []
        return list(dict.fromkeys((source.language, tag.language) for tag in targets if source))

    def _detect(self, text: str, stated: Instruction) -> str:
        likely = [stated.source.language] if stated.source else [source for source, _ in self.pairs]
        found = identify(text, likely).language or "en"
        return next((own for own in likely if are_kin(found, own)), found)

    def _carried(
        self, source: str | None, target: str | None, is_spoken: bool, is_used: bool
    ) -> tuple[str | None, str | None]:
        """What the model's tokens or the prompt must take, or else refuse."""
        languages = self._languages
        if source and (is_spoken or is_used) and "source_language" not in languages.sides:
            source = None if parse(source) and not languages.only("source") else source
        return source, None if is_spoken and "target_language" not in languages.sides else target

    def _agreed(
        self, field: str, asked: str | None, own: LanguageTag | None, stated: Instruction
    ) -> LanguageTag | None:
        if not asked:
            return own
        tag = known(field, asked) if own else parse(asked)
        if own and tag and own.language != tag.language:
            pairs = (
                [(stated.source.language if stated.source else AUTO, stated.target.language)]
                if stated.target
                else []
            )
            listed = [f"{source}-{target}" for source, target in pairs]
            message = f"{field} should be {own.name}, as the model's instruction says."
            raise InvalidRequestError(
                f"{message} It does {', '.join(listed)}." if listed else message,
                [{"field": field, "pairs": listed}],
            )
        return tag

    async def _survey(self, try_: Try, adapter: str | None) -> None:
        others = [language for language in probes.LANGUAGES if language != "en"]
        source = self._prompted.source.language if self._prompted.source else "en"
        is_asked = self._languages.prompts_for("target_language")
        usual = [
            (source, other)
            for other in (others if is_asked else ("de", "es", "fr"))
            if other != source
        ]
        pairs = list(dict.fromkeys([*self._hinted, *usual]))
        found = await asyncio.gather(*(self._passes(pair, try_, adapter) for pair in pairs))
        self._passed[adapter] = sorted(
            pair for pair, passes in zip(pairs, found, strict=True) if passes
        )

    async def _is_able(self, pair: Pair, try_: Try, adapter: str | None) -> bool:
        (source, target), passed = pair, self._passed[adapter]
        if source not in probes.LANGUAGES:  # it must at least read some language but English
            tried = [(other, target) for other in ("de", "es", "fr") if other != target]
            is_able = any([await self._passes(one, try_, adapter) for one in tried])
        elif can_identify(target):
            is_able = await self._passes(pair, try_, adapter)
            passed += [pair] * (is_able and pair not in passed)
        else:  # it must at least not answer in a language that it is known to prefer
            found = await self._language_of_answers(pair, try_, adapter)
            is_able = found not in (None, source, "en", *(other for _, other in passed))
        self._verdicts.put((adapter, pair), is_able)
        return is_able

    async def _passes(self, pair: Pair, try_: Try, adapter: str | None) -> bool:
        if (passes := self._verdicts.get((adapter, pair))) is None:
            found = pair[0] in probes.LANGUAGES and await self._language_of_answers(
                pair, try_, adapter
            )
            passes = bool(found) and are_kin(str(found), pair[1]) and pair[0] != pair[1]
            self._verdicts.put((adapter, pair), passes)
        return passes

    async def _language_of_answers(self, pair: Pair, try_: Try, adapter: str | None) -> str | None:
        source, target = map(LanguageTag, pair)
        is_asked = self._languages.prompts_for("target_language")
        added = "" if is_asked else f"translate {source.name} to {target.name}: "
        carried = self._carried(*pair, is_spoken=True, is_used=True)
        answers = await try_(
            Task(True, source, target, carried, added=added), probes.sentences(pair[0]), adapter
        )
        return identify(" ".join(answers)).language


def parse_pair(text: str) -> Pair:
    source, _, target = text.partition("-")
    tags = parse_tag(source), parse_tag(target)
    return tags[0].language if tags[0] else source, tags[1].language if tags[1] else target


def _fits(task: Task, pair: Pair) -> bool:
    sides = zip((task.source, task.target), pair, strict=True)
    return all(not tag or are_kin(tag.language, own) for tag, own in sides)


def _refusal(task: Task, pairs: list[Pair]) -> InvalidRequestError:
    listed = [f"{source}-{target}" for source, target in pairs]
    has_target = any(task.target and task.target.language == target for _, target in pairs)
    sides = (("from", task.source), ("to", task.target))
    asked = " ".join(f"{word} {tag.name}" for word, tag in sides if tag)
    named = (
        f"{one}-{other} ({LanguageTag(one).name} to {LanguageTag(other).name})"
        for one, other in pairs[:20]
    )
    return InvalidRequestError(
        f"This model cannot translate {asked}. It can do {', '.join(named)}.",
        [{"field": "source_language" if has_target else "target_language", "pairs": listed}],
    )
