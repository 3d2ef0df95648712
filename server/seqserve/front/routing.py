"""Translation by language pair: on whichever model has the pair, or on two, through English."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from seqserve.front.concurrency import together
from seqserve.front.models.abilities import ANY, PIVOT, Ability, find_route
from seqserve.front.pivot import through_english
from seqserve.front.planning.translator import AUTO
from seqserve.request.errors import InvalidRequestError, ModelUnavailableError
from seqserve.request.replies import Prediction, Usage
from seqserve.request.schema import Request, check_count
from seqserve.text.languages import LanguageTag, known
from seqserve.translation.glossary import Glossary, Terms
from seqserve.translation.identify import Guess, are_kin, identify

if TYPE_CHECKING:
    from seqserve.front.service import Service

_TAG = re.compile(r"<[^<>]{0,2000}>|&#?\w{1,30};")


class Router:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._pairs: tuple[dict[str, Ability], dict[str, list[str]]] = {}, {}  # and what gave them

    async def translate(
        self,
        texts: list[str],
        source: str | None,
        target: str,
        terms: Glossary | Terms | None = None,
        **parameters: Any,
    ) -> list[Prediction]:
        """With no `source`, each text's own is detected. Raises RequestError."""
        self._service.check_ready()
        check_count(len(texts), self._service.settings.max_queue)
        to = known("target_language", target).language
        given = known("source_language", source) if source and source.lower() != AUTO else None
        likely = [] if given else await self.likely_sources(to)
        groups: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            own = given.language if given else detect(text, likely)
            groups.setdefault(own, []).append(index)
        found: dict[int, Prediction] = {}

        async def translate_group(language: str, indices: list[int]) -> None:
            own = [texts[index] for index in indices]
            asked = {"source_language": source if given else language, "target_language": target}
            request = Request(own, parameters | asked, glossary=terms, is_text_only=True)
            answers = await self._translate(request, language, to)
            for index, one in zip(indices, answers, strict=True):
                found[index] = one if given else one | {"detected_language": language}

        await together(translate_group(*group) for group in groups.items())
        return [found[index] for index in range(len(texts))]

    async def route(self, source: str, target: str) -> list[str]:
        """Raises RequestError if there is none."""
        found = find_route(self._known(), source, target)
        if not found or not all(self._known()[name].is_stated for name in found):
            found = find_route(await self.abilities(), source, target)
        if not found:
            pairs = await self.pairs()
            own = f"It can translate {LanguageTag(source).name} to {', '.join(pairs.get(source, ()))}."
            raise InvalidRequestError(
                f"No model here translates from {LanguageTag(source).name} to {LanguageTag(target).name}. "
                + (own if source in pairs else f"Its sources are {', '.join(pairs)}."),
                [{"field": "target_language" if source in pairs else "source_language"}],
            )
        return found

    async def check(self, source: str | None, target: str) -> None:
        """Raises RequestError unless it has this pair, or with no `source` any to this target."""
        to = known("target_language", target).language
        if source or not await self.sources(to):
            await self.route(known("source_language", source or PIVOT).language, to)

    async def pairs(self) -> dict[str, list[str]]:
        """Each source's targets. Raises RequestError if there are none."""
        self._service.check_ready()
        if (abilities := await self.abilities()) != self._pairs[0]:
            self._pairs = abilities, await asyncio.to_thread(_pairs_of, abilities)
        if not self._pairs[1]:
            raise InvalidRequestError(
                "This server has no translator. Its operator can serve one, or set language_pairs."
            )
        return self._pairs[1]

    async def sources(self, target: str | None = None) -> set[str]:
        """Of the models that say so, if any of those has the `target`."""
        for abilities in (self._known(), None):
            abilities = await self.abilities() if abilities is None else abilities
            found = {one for own in abilities.values() for one in own.sources}
            if target and (found := {one for one in found if find_route(abilities, one, target)}):
                break
        return found

    async def likely_sources(self, target: str) -> list[str]:
        return sorted(await self.sources(target), key=lambda one: (one != PIVOT, one))

    async def abilities(self) -> dict[str, Ability]:
        """Of every model. One whose files do not say is loaded and tried, once."""
        known_now = self._known()
        for entry in list(self._service.models.entries.values()):
            if entry.name not in known_now and entry.is_ready:
                with contextlib.suppress(ModelUnavailableError):
                    ticket = self._service.ticket(Request([], model=entry.name))
                    async with ticket, self._service.models.use(entry) as model:
                        await model.planner.translator.survey(model.try_sentences)
                        entry.ability = Ability.of(model) or Ability()
        return self._known()

    def _known(self) -> dict[str, Ability]:
        """Those that work come first."""
        entries = sorted(self._service.models.entries.values(), key=lambda one: not one.is_ready)
        for entry in entries:
            if not entry.ability and not entry.listed.error:
                entry.ability = Ability.without_loading(entry.settings)
        return {entry.name: entry.ability for entry in entries if entry.ability}

    async def _translate(self, request: Request, source: str, target: str) -> list[Prediction]:
        texts, asked = request.instances, request.parameters | {"on_error": "fail"}
        has_words = [index for index, text in enumerate(texts) if text.strip()]
        found = [_unchanged(text) for text in texts]
        if source == target or not has_words:
            return found
        first, *second = await self.route(source, target)
        service, size = self._service, self._service.max_instances(first)
        for at in range(0, len(has_words), size):
            indices = has_words[at : at + size]
            own = [texts[index] for index in indices]
            part = replace(request, instances=own, parameters=asked, model=first)
            running = through_english(service, part, *second) if second else service.answer(part)
            for index, one in zip(indices, (await running)["predictions"], strict=True):
                found[index] = cast(Prediction, one)
        return found


def _pairs_of(abilities: dict[str, Ability]) -> dict[str, list[str]]:
    targets = sorted({one for own in abilities.values() for one in own.targets})
    sources = {one for own in abilities.values() for one in own.sources}
    if any(source == ANY for own in abilities.values() for source, _ in own.pairs):
        sources |= {PIVOT, *targets}
    pairs = {
        source: [one for one in targets if one != source and find_route(abilities, source, one)]
        for source in sorted(sources)
    }
    return {source: own for source, own in pairs.items() if own}


def guess(text: str, likely: Sequence[str] = ()) -> Guess:
    return identify(_TAG.sub(" ", text[:20_000]), likely)


def detect(text: str, likely: list[str]) -> str:
    found = guess(text, likely).language or PIVOT
    return found if found in likely else next((o for o in likely if are_kin(found, o)), found)


def _unchanged(text: str) -> Prediction:
    usage = Usage(input_tokens=0, output_tokens=0)
    return Prediction(
        answer=text, finish_reason="stop", logprob=0.0, score={}, entities=[], usage=usage
    )
