"""Translation by language pair: on whichever model has the pair, or on two, through English."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from seqserve.contract.generation import Output
from seqserve.front import finish
from seqserve.front.annotate import annotate
from seqserve.front.concurrency import together
from seqserve.front.generate import generate
from seqserve.front.instance import Answer, Instance, Piece
from seqserve.front.models.abilities import PIVOT, Ability, find_route
from seqserve.front.planning.translator import AUTO
from seqserve.front.prepare import prepare
from seqserve.front.state import RequestState
from seqserve.request.context import current_notes
from seqserve.request.errors import InvalidRequestError, ModelUnavailableError, combine, invalid
from seqserve.request.replies import Prediction, Usage, Warning_
from seqserve.request.schema import Request, check_count, of_instance
from seqserve.text.languages import Tag, known
from seqserve.translation.identify import are_kin, identify

if TYPE_CHECKING:
    from seqserve.front.service import Service

# They are about one model's tokens, or about an answer that the second model never sees whole.
_NOT_THROUGH_ENGLISH = """adapter answer_prefix bad_words_ids choices details grammar json_schema
regex stop top_n_tokens""".split()


class Router:
    def __init__(self, service: "Service") -> None:
        self._service = service

    async def translate(
        self, texts: list[str], source: str | None, target: str, **parameters: Any
    ) -> list[Prediction]:
        """With no `source`, each text's own is detected. Raises RequestError."""
        self._service.check_ready()
        check_count(len(texts), self._service.settings.max_queue)
        to = known("target_language", target).language
        given = known("source_language", source) if source and source.lower() != AUTO else None
        likely = [] if given else sorted(await self.sources(to), key=lambda one: one != PIVOT)
        groups: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            own = given.language if given else _detect(text, likely)
            groups.setdefault(own, []).append(index)
        found: dict[int, Prediction] = {}

        async def translate_group(language: str, indices: list[int]) -> None:
            own = [texts[index] for index in indices]
            asked = {"source_language": source if given else language, "target_language": target}
            answers = await self._translate(Request(own, parameters | asked), language, to)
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
            targets = sorted(await self.targets(source))
            has = f"It can translate {Tag(source).name} to {', '.join(targets)}."
            raise InvalidRequestError(
                f"No model here translates from {Tag(source).name} to {Tag(target).name}. "
                + (
                    has
                    if targets
                    else f"Its sources are {', '.join(sorted(await self.sources())) or 'none'}."
                ),
                [{"field": "target_language" if targets else "source_language"}],
            )
        return found

    async def sources(self, target: str | None = None) -> set[str]:
        """Of the models that say so, if any of those has the `target`."""
        for abilities in (self._known(), None):
            abilities = await self.abilities() if abilities is None else abilities
            found = {one for own in abilities.values() for one in own.sources}
            if target and (found := {one for one in found if find_route(abilities, one, target)}):
                break
        return found

    async def targets(self, source: str) -> set[str]:
        abilities = await self.abilities()
        found = {one for own in abilities.values() for one in own.targets} - {source}
        return {one for one in found if find_route(abilities, source, one)}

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
        size = self._service.max_instances(first)
        for at in range(0, len(has_words), size):
            indices = has_words[at : at + size]
            part = Request([texts[index] for index in indices], asked, model=first)
            reply = await (self._pivot(part, *second) if second else self._service.answer(part))
            for index, one in zip(indices, reply["predictions"], strict=True):
                found[index] = cast(Prediction, one)
        return found

    async def _pivot(self, request: Request, second: str) -> Any:
        """Under one deadline. Each sentence goes on alone, so offsets stay those of the source."""
        asked, service = request.parameters, self._service
        for name in _NOT_THROUGH_ENGLISH:
            if asked.get(name):
                raise invalid(f"parameters.{name}", "cannot apply to a translation through English")
        if asked.get("num_return_sequences", 1) > 1:
            raise invalid("parameters.num_return_sequences", "should be 1, through English")
        current_notes().instances += len(request.instances)
        async with service.ticket(request) as ticket:
            inward = replace(request, parameters=asked | {"target_language": PIVOT})
            async with service.planned(inward, ticket) as state:
                await _run(state)
            pieces = [
                (one, piece)
                for one in state.instances
                for piece in one.pieces
                if piece.answers[0].text.strip()
            ]
            ticket.add_pieces(len(pieces))
            onward = asked | {"source_language": PIVOT, "on_error": "partial"}
            texts = [piece.answers[0].text for _, piece in pieces]
            async with service.planned(Request(texts, onward, model=second), ticket) as outward:
                await _run(outward)
        done = list(zip(pieces, outward.instances, strict=True))
        if errors := [of_instance(one.index, own.error) for (one, _), own in done if own.error]:
            raise combine(errors)
        for (_, piece), own in done:
            _take_answer(piece, own)
        return finish.predictions(state)


async def _run(state: RequestState) -> None:
    await prepare(state)
    await annotate(state)
    await generate(state)


def _take_answer(piece: Piece, second: Instance) -> None:
    """Its warnings are of both passes, and all point at the source's sentence."""
    answers = [own.answers[0] for own in second.pieces]
    parts = zip(second.gaps(), [*(one.text for one in answers), ""], strict=True)
    outputs = [one.output for one in answers]
    is_cut = any(one.finish_reason == "length" for one in (piece.answers[0].output, *outputs))
    output = Output(
        [token for one in outputs for token in one.tokens],
        [logprob for one in outputs for logprob in one.logprobs],
        "length" if is_cut else "stop",
    )
    piece.answers = [Answer("".join(gap + own for gap, own in parts), output)]
    span = {"start": piece.sentence.start, "end": piece.sentence.end} if piece.sentence else {}
    codes = {warning["code"] for warning in piece.warnings}
    later = {w["code"]: w for own in second.pieces for w in own.warnings if w["code"] not in codes}
    piece.warnings += [cast(Warning_, warning | span) for warning in later.values()]


def _detect(text: str, likely: list[str]) -> str:
    found = identify(text, likely).language or PIVOT
    return found if found in likely else next((o for o in likely if are_kin(found, o)), found)


def _unchanged(text: str) -> Prediction:
    usage = Usage(input_tokens=0, output_tokens=0)
    return Prediction(
        answer=text, finish_reason="stop", logprob=0.0, score={}, entities=[], usage=usage
    )
