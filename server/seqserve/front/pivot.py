"""A translation through English, on two models, under one deadline."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from seqserve.front import finish
from seqserve.front.annotate import annotate
from seqserve.front.generate import generate
from seqserve.front.instance import Answer, Instance, Piece
from seqserve.front.models.abilities import PIVOT
from seqserve.front.prepare import prepare
from seqserve.front.state import RequestState
from seqserve.request.context import current_stats
from seqserve.request.errors import combine, invalid
from seqserve.request.replies import Predictions, Warning_
from seqserve.request.schema import Request, of_instance
from seqserve.text.gate import ModelInput
from seqserve.text.languages import parse
from seqserve.translation.alignment import Link
from seqserve.translation.glossary import Terms
from seqserve.translation.sentence import Sentence

if TYPE_CHECKING:
    from seqserve.front.service import Service

# They are about one model's tokens, or about an answer that the second model never sees whole.
_NOT_THROUGH_ENGLISH = """adapter answer_prefix bad_words_ids choices details grammar json_schema
regex stop top_n_tokens""".split()


async def through_english(service: "Service", request: Request, second: str) -> Predictions:
    """Each sentence goes on alone, so offsets stay those of the source. Markup goes on whole.

    The first pass writes a glossary's terms in the last language, and the second leaves them alone.
    """
    asked = request.parameters
    for name in _NOT_THROUGH_ENGLISH:
        if asked.get(name):
            raise invalid(f"parameters.{name}", "cannot apply to a translation through English")
    current_stats().instances += len(request.instances)
    async with service.ticket(request) as ticket:
        first = {"target_language": PIVOT, "num_return_sequences": 1}
        inward = replace(request, parameters=asked | first)
        async with service.planned(inward, ticket) as state:
            await _hold_terms(state, asked["source_language"], asked["target_language"])
            await _run(state)
        for one in state.instances:
            _join_markup(one)
        pieces = [
            (one, piece)
            for one in state.instances
            for piece in one.pieces
            if piece.answers[0].text.strip()
        ]
        ticket.add_segments(len(pieces))
        onward = replace(
            request,
            instances=[piece.answers[0].text for _, piece in pieces],
            parameters=asked | {"source_language": PIVOT, "on_error": "partial"},
            model=second,
            glossary=Terms({term: term for term in _terms(state)}) if state.plan.glossary else None,
        )
        async with service.planned(onward, ticket) as outward:
            await _run(outward)
    done = list(zip(pieces, outward.instances, strict=True))
    if errors := [of_instance(one.index, own.error) for (one, _), own in done if own.error]:
        raise combine(errors)
    for piece in (piece for one in state.instances for piece in one.pieces):
        piece.answers *= asked.get("num_return_sequences", 1)
    for (_, piece), own in done:
        _take_answer(piece, own)
    return finish.predictions(state)


async def _run(state: RequestState) -> None:
    await prepare(state)
    await annotate(state)
    await generate(state)


async def _hold_terms(state: RequestState, source: str, target: str) -> None:
    if glossary := state.plan.glossary:
        terms = await asyncio.to_thread(glossary.between, parse(source), parse(target))
        if terms is None and "glossary" in state.plan.asked:
            problem = "has no column for the source language, or none for the target"
            raise invalid("parameters.glossary", problem)
        held = await asyncio.to_thread((terms or Terms({})).held)
        state.plan = replace(state.plan, glossary=held)


def _terms(state: RequestState) -> list[str]:
    documents = (own and own.document for one in state.instances for own in (one, one.attributes))
    return [term.text for document in documents if document for term in document.terms]


def _join_markup(one: Instance) -> None:
    """A sentence by itself may have half of a pair of tags."""
    if one.document and one.plan.handling.text_format != "plain":
        text, answer, pieces = one.document.text, one.joined(), [*one.pieces, *one.inner_pieces]
        read = ModelInput([token for piece in pieces for token in piece.input.ids], one.truncated())
        warnings = [warning for piece in pieces for warning in piece.warnings]
        one.pieces = [Piece(read, Sentence(text, 0, len(text), text), [answer], warnings)]
        one.attributes = None


def _take_answer(piece: Piece, second: Instance) -> None:
    """Its warnings are of both passes, and all point at the source's sentence."""
    for number, first in enumerate(piece.answers):
        text, output, links = second.joined(number)
        if first.output.finish_reason == "length":
            output = replace(output, finish_reason="length")
        piece.answers[number] = Answer(text, output, _chained(first.links, links))
    span = {"start": piece.sentence.start, "end": piece.sentence.end} if piece.sentence else {}
    codes = {warning["code"] for warning in piece.warnings}
    later = {w["code"]: w for own in second.pieces for w in own.warnings if w["code"] not in codes}
    piece.warnings += [cast(Warning_, warning | span) for warning in later.values()]


def _chained(first: Sequence[Link], second: Sequence[Link]) -> list[Link]:
    onward, found = sorted(second), []
    for link in first:
        start = bisect_right(onward, link.answer_start, key=lambda one: one.end)
        end = bisect_left(onward, link.answer_end, key=lambda one: one.start)
        found += [Link(*link[:2], *one[2:]) for one in onward[start:end]]
    return list(dict.fromkeys(found))
