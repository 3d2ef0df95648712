"""Prepare: from a request's instances to pieces that have passed the length gate."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from seqserve.contract.parameters import CONSTRAINTS
from seqserve.front import splitting
from seqserve.front.aligning import find_heads
from seqserve.front.documents import lay_out
from seqserve.front.instance import Instance
from seqserve.front.state import RequestState
from seqserve.request.errors import RequestError, RequestTooLargeError, invalid
from seqserve.request.schema import of_instance, own_parameters, parse_instance, target_of
from seqserve.translation.protect import Kind

INLINE_CHARS = 2000  # a request with more is tokenized on a thread, to keep the event loop free
EXACT_CHARS = 200_000  # in a request with more, a text that is far too long is not counted in full
MAX_PIECES = 50_000  # in a request


async def prepare(state: RequestState) -> None:
    read(state)
    plan = state.plan
    await _compile_constraint(state)
    if plan.calibration:
        plan.calibration.check(plan.answers.passes, plan.handling)
    with state.stats.timing("tokenize"):
        await _each(state, state.good, lay_out)
        await _ask_the_model(state)
        await gate(state, state.good)  # text that is already too long is never annotated
    counts = (len(one.pieces) + len(one.inner_pieces) for one in state.good)
    state.ticket.add_segments(sum(max(0, count - 1) for count in counts))
    for one in state.good:
        for own in (one, one.attributes) if one.attributes else (one,):
            if any(own.needs_alignment(piece.sentence) for piece in own.pieces):
                own.heads = await find_heads(state, own)


def read(state: RequestState) -> None:
    """Gives it its instances, each with its fields and its plan, or its error."""
    state.stats.beams = max(one.num_beams for one in state.plan.answers.passes)
    for index, sent in enumerate(state.request.instances):
        state.instances.append(one := Instance(index, state.plan))
        try:
            _read_instance(state, one, sent)
        except RequestError as error:
            one.error = error.copy()
        state.chars += sum(len(text or "") for text in (one.target, *one.fields.values()))


async def gate(state: RequestState, instances: list[Instance]) -> None:
    if state.chars > MAX_PIECES:  # sentences are found far sooner than they are tokenized
        await _each(state, instances, splitting.count_sentences)
    split = partial(splitting.split, may_stop_counting=state.chars > EXACT_CHARS)
    await _each(state, instances, split)
    state.fail_early()


def _read_instance(state: RequestState, one: Instance, sent: Any) -> None:
    if isinstance(sent, dict) and isinstance(sent.get("id"), str | int | float):
        one.id = sent["id"]
    planner, max_chars = state.model.planner, state.model.settings.max_input_chars
    one.fields = parse_instance(one.index, sent, max_chars, planner.placeholders)
    planner.warn_of_unfilled(one.fields)
    one.target = target_of(sent)
    try:
        one.plan = state.plan.for_instance(own_parameters(sent), one.fields, one.target is not None)
    except RequestError as error:
        raise of_instance(one.index, error) from None


async def _compile_constraint(state: RequestState) -> None:
    asked = state.request.parameters
    if not asked.keys().isdisjoint((*CONSTRAINTS, "banned")):
        state.owner = state.ticket.caller
    choices, state.constraint_bytes = await state.model.prepare(state.plan, state.owner)
    max_tokens = asked.get("max_new_tokens") or asked.get("max_length", 1) - 1
    if choices and 0 < max_tokens < choices.longest:
        problem = f"has one of {choices.longest} tokens, and max_new_tokens is {max_tokens}"
        raise invalid("parameters.choices", problem)
    for one in state.instances:
        one.given = choices


async def _ask_the_model(state: RequestState) -> None:
    """Whether it has an instance's pair, and which stand-ins it keeps. Each is asked once."""
    translator, try_ = state.model.planner.translator, state.model.try_sentences
    for one in state.good:
        try:
            await translator.approve(one.plan.task, one.plan.handling.adapter, try_)
        except RequestError as error:
            one.error = of_instance(one.index, error)
        spans = one.document.protected if one.document and not one.error else []
        if one.attributes or any(span.kind not in (Kind.BLOCK, Kind.MARK) for span in spans):
            await translator.choose_forms(one.plan.task, try_)


async def _each(
    state: RequestState, instances: list[Instance], step: Callable[[Instance], int | None]
) -> None:
    """One at a time, so that a huge request takes one thread and can stop.

    A `step` may return a count of pieces.
    """
    is_slow, pieces = state.chars > INLINE_CHARS or state.plan.patterns or state.plan.glossary, 0
    for one in instances:
        try:
            found = await asyncio.to_thread(step, one) if is_slow else step(one)
            pieces += found or 0
        except RequestError as error:
            one.error = error.copy()
        if pieces > MAX_PIECES:
            raise RequestTooLargeError(
                f"The request splits into over {MAX_PIECES} pieces. Send it in parts.",
                [{"limit": MAX_PIECES}],
            )
