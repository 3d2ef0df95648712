"""The pipeline's first step: from a request's instances to segments that have passed the gate."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from seqserve.contract.parameters import CONSTRAINTS
from seqserve.front.state import InstanceState, RequestState
from seqserve.front.work import plan_work
from seqserve.port.handler import Handler
from seqserve.port.port import Port
from seqserve.request.errors import InvalidRequestError, RequestError, RequestTooLargeError, invalid
from seqserve.request.schema import instance_error, instance_parameters, parse_instance, target_of
from seqserve.text import unreadable

INLINE_CHARS = 2000  # a request with more is tokenized on a thread, to keep the event loop free
EXACT_CHARS = 200_000  # in a request with more, a text that is far too long is not counted in full
MAX_SEGMENTS = 50_000  # in a request

# Works on one instance, and returns how many segments it has, as far as it knows.
Step = Callable[[InstanceState, Port], int]


async def prepare(state: RequestState) -> None:
    """Give each instance its segments, or its error. Raises RequestError if the request fails."""
    choose_handlers(state)
    await _compile_constraint(state)
    plan = state.plan
    if plan.calibration:
        plan.calibration.warn_if_parameters_differ(plan.answers.passes, plan.parameters)
    with state.stats.timing("tokenize"):
        if state.wrapper:
            await state.wrapper.check()
            if state.chars > MAX_SEGMENTS:  # then it may have too many, which is cheap to see
                await _for_each(state, state.live_instances, _count_evident)
            await _for_each(
                state,
                state.live_instances,
                _parse if state.chars <= MAX_SEGMENTS else _parse_and_count,
            )
            await _probe(state)
        # This comes before annotation, so that a text which is already too long costs no worker.
        await split_and_gate(state, state.live_instances)
    # Each instance was admitted as one segment.
    counts = (_count_segments(instance.handler) for instance in state.live_instances)
    state.ticket.add_segments(sum(max(0, count - 1) for count in counts), plan_work(state))


def read_instances(state: RequestState) -> None:
    """Check each instance as it was sent, and give it its fields or its error."""
    state.stats.beams = max(decoding.num_beams for decoding in state.plan.answers.passes)
    for index, sent in enumerate(state.request.instances):
        instance = InstanceState(index, state.plan)
        state.instances.append(instance)
        try:
            _read_instance(state, instance, sent)
        except RequestError as error:
            _fail(instance, error)


def choose_handlers(state: RequestState) -> None:
    """Give each instance that has been read its handler and its plan, or its error."""
    for instance in state.live_instances:
        state.chars += len(instance.target or "") + sum(map(len, instance.handler.fields.values()))
        try:
            _choose_handler(state, instance)
        except RequestError as error:
            _fail(instance, error)
    if state.chars > EXACT_CHARS:
        for instance in state.live_instances:
            gate = replace(instance.plan.gate, may_stop_counting=True)
            instance.plan = replace(instance.plan, gate=gate)


async def split_and_gate(state: RequestState, instances: list[InstanceState]) -> None:
    """Make the segments of these instances. Raises RequestError if the request fails."""
    await _for_each(state, instances, _split)
    state.raise_instance_errors()


def _read_instance(state: RequestState, instance: InstanceState, sent: Any) -> None:
    if isinstance(sent, dict) and isinstance(sent.get("id"), str | int | float):
        instance.id = sent["id"]
    planner, max_chars = state.model.planner, state.model.settings.max_input_chars
    fields = parse_instance(instance.index, sent, max_chars, planner.placeholders)
    planner.warn_of_unfilled(fields)
    instance.handler, instance.target = Handler(fields), target_of(sent)


def _choose_handler(state: RequestState, instance: InstanceState) -> None:
    handler, fields = instance.handler, instance.handler.fields
    parameters = instance_parameters(state.request.instances[instance.index])
    plan = state.plan.with_adapter(parameters.get("adapter", state.plan.options.adapter))
    if state.wrapper:
        handler = state.wrapper.handler_for(fields, parameters, instance.target is not None)
    if not plan.options.entities_only:
        instance.plan, instance.handler = plan.for_instance(fields, handler.style), handler


async def _compile_constraint(state: RequestState) -> None:
    parameters = state.request.parameters
    if not parameters.keys().isdisjoint((*CONSTRAINTS, "banned")):
        state.constraint_owner = state.ticket.caller
    choices, state.constraint_bytes = await state.model.compile_constraint(
        state.plan, state.constraint_owner
    )
    max_tokens = parameters.get("max_new_tokens") or parameters.get("max_length", 1) - 1
    if choices and 0 < max_tokens < choices.longest:
        problem = f"has one of {choices.longest} tokens, and max_new_tokens is {max_tokens}"
        raise invalid("parameters.choices", problem)
    for instance in state.instances:
        instance.forced_answers = choices


def _parse(instance: InstanceState, port: Port) -> int:
    instance.handler.parse(port)
    return 0


def _count_evident(instance: InstanceState, _: Port) -> int:
    return instance.handler.evident_segments()


def _parse_and_count(instance: InstanceState, port: Port) -> int:
    """Counting is far cheaper than splitting, so a request with too many is refused sooner."""
    instance.handler.parse(port)
    return instance.handler.min_segments(port)


async def _probe(state: RequestState) -> None:
    for instance in state.live_instances:
        try:
            await instance.handler.probe(state.model.port(instance.plan, instance.index))
        except InvalidRequestError as error:  # any other is no fault of this instance's
            _fail(instance, error)


def _split(instance: InstanceState, port: Port) -> int:
    handler, options = instance.handler, instance.plan.options
    if options.entities_only:
        if instance.target is not None:
            raise invalid("target", "cannot go with entities_only")
        return 0
    handler.split(port, instance.mentions)
    instance.unreadable = handler.find_unreadable(port)
    if instance.target is not None:
        _admit_target(instance, instance.target)
    if instance.unreadable and options.unreadable == "reject":
        raise unreadable.unreadable_error(instance.index, instance.unreadable)
    return _count_segments(handler)


def _admit_target(instance: InstanceState, target: str) -> None:
    plan = instance.plan
    tokenizer, special_tokens = plan.gate.tokenizer, plan.gate.special_tokens
    instance.forced_answers = plan.answer_planner.target(target, special_tokens)
    has_unknown = tokenizer.unknown_id in tokenizer.encode_answer(target, special_tokens)
    instance.unreadable += plan.alphabet.find_unreadable(
        "target", target, special_tokens, has_unknown
    )


def _count_segments(handler: Handler) -> int:
    return len(handler.segments) + len(handler.inner_segments)


async def _for_each(state: RequestState, instances: list[InstanceState], step: Step) -> None:
    """Run a step on one instance at a time, so a huge request takes one thread and can stop."""
    segments = 0
    for instance in instances:
        port = state.model.port(instance.plan, instance.index)
        try:
            if state.chars > INLINE_CHARS or instance.handler.is_slow:
                segments += await asyncio.to_thread(step, instance, port)
            else:
                segments += step(instance, port)
        except RequestError as error:
            _fail(instance, error)
        if segments > MAX_SEGMENTS:
            raise RequestTooLargeError(
                f"The request splits into over {MAX_SEGMENTS} pieces. Send it in parts.",
                [{"limit": MAX_SEGMENTS}],
            )


def _fail(instance: InstanceState, error: RequestError) -> None:
    """Keep the error as the instance's, in words that name the instance."""
    is_named = error.instance is not None
    instance.error = error.copy() if is_named else instance_error(instance.index, error)
