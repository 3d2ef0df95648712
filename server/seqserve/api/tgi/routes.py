"""The routes of text-generation-inference, for Hugging Face's clients."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import cast

from starlette.requests import Request
from starlette.responses import Response

from seqserve import __version__
from seqserve.api.http.responses import Events, json_response, server_sent_event
from seqserve.api.http.route import (
    EVENTS,
    EXAMPLE_TEXT,
    JSON,
    OF_A_BODY,
    Protocol,
    Routes,
    model_name,
)
from seqserve.api.tgi import shapes, tasks
from seqserve.api.tgi.shapes import TgiBody
from seqserve.contract.parameters import MAX_STOPS
from seqserve.front.concurrency import together
from seqserve.front.models.status import limits_of
from seqserve.front.service import Service
from seqserve.front.streaming import Streamed
from seqserve.request.errors import invalid
from seqserve.request.replies import InputToken, TopToken
from seqserve.request.schema import parse_json
from seqserve.request.shape import validate
from seqserve.text.stream_text import Token

routes = Routes(Protocol(shapes.TgiError, lambda e: {**e.body(), "error_type": e.tgi_type}))
_EXAMPLE = {"inputs": EXAMPLE_TEXT, "parameters": {"details": True, "max_new_tokens": 32}}
_BODY = (OF_A_BODY, TgiBody, _EXAMPLE)
_STREAM = {EVENTS: shapes.StreamEvent | shapes.TgiError}
_EITHER = {JSON: list[shapes.Generated | tasks.TaskResult | list[tasks.TaskResult]]} | _STREAM
_ANY_BODY = TgiBody | tasks.TaskBody


@routes.add("POST /", "Generate, stream, or do a task", _EITHER, OF_A_BODY, _ANY_BODY, _EXAMPLE)
async def either(service: Service, request: Request) -> Response:
    sent, name = parse_json(await request.body()), model_name(request)
    if tasks.is_task(sent, request.headers.get("user-agent", "")):
        return json_response(await tasks.answer(service, validate(tasks.TaskBody, sent), name))
    if (body := validate(TgiBody, sent)).stream:
        return Events(_Stream(service, body, name).events())
    return json_response([await _generated(service, body, name)])


@routes.add("POST /generate", "Generate", {JSON: shapes.Generated}, *_BODY)
async def generate(service: Service, request: Request) -> Response:
    return json_response(await _generated(service, await _read(request), model_name(request)))


@routes.add("POST /generate_stream", "Stream an event a token", _STREAM, *_BODY)
async def generate_stream(service: Service, request: Request) -> Response:
    return Events(_Stream(service, await _read(request), model_name(request)).events())


@routes.add("POST /tokenize", "The model's input", {JSON: list[InputToken]}, *_BODY)
async def tokenize(service: Service, request: Request) -> Response:
    asked = replace((await _read(request)).request(), model=model_name(request))
    return json_response(await service.tokenize(asked))


@routes.add("GET /info", "Limits, in TGI's terms", {JSON: shapes.Info}, (429, 503, 504))
async def info(service: Service, request: Request) -> Response:
    model = await service.loaded_model(model_name(request))
    limits, settings = limits_of(service.models.find(model.name), service.models), model.settings
    limits |= {name: limits[name] or 0 for name in ("max_input_tokens", "max_output_tokens")}
    return json_response(
        shapes.Info(
            model_id=settings.generator or settings.model,
            model_pipeline_tag="text2text-generation",
            max_concurrent_requests=limits["max_queue"],
            max_best_of=settings.max_return_sequences,
            max_stop_sequences=MAX_STOPS,
            max_input_tokens=limits["max_input_tokens"],
            max_total_tokens=limits["max_input_tokens"] + limits["max_output_tokens"],
            validation_workers=1,
            max_client_batch_size=1,
            router="seqserve",
            version=__version__,
        )
    )


@routes.add("GET /health", "Readiness, with no body", {}, (503,))
async def health(service: Service, request: Request) -> Response:
    service.check_model(name) if (name := model_name(request)) else service.check_ready()
    return Response()


async def _read(request: Request) -> TgiBody:
    return validate(TgiBody, parse_json(await request.body()))


async def _generated(service: Service, body: TgiBody, name: str | None) -> shapes.Generated:
    result, *others = await _samples(service, body, name)
    reply = shapes.Generated(generated_text=_text(body, result))
    if body.asked.details:
        details = cast(shapes.Details, {**_details(result), "prefill": [], "tokens": result.tokens})
        reply["details"] = details
        if body.asked.top_n_tokens:
            details["top_tokens"] = [_top(top) for top in result.tops]
        if others:
            details["best_of_sequences"] = [_sample(body, other) for other in others]
    reply.update(shapes.remarks(vars(result)))
    return reply


async def _samples(service: Service, body: TgiBody, name: str | None) -> list[Streamed]:
    """Best first, by mean log probability. Each has a seed of its own, which would repeat it."""
    request, count = replace(body.request(), model=name), body.asked.best_of or 1
    if count == 1:
        return [await service.stream(request)]
    if count > (limit := service.models.find(name).settings.max_return_sequences):
        raise invalid("parameters.best_of", f"is {count}; the limit is {limit}")
    if not request.parameters.get("do_sample"):
        raise invalid("parameters.best_of", "cannot be over 1 without do_sample")
    seed = request.parameters.get("seed", secrets.randbits(62))
    seeded = (request.parameters | {"seed": (seed + n) % 2**64} for n in range(count))
    found = await together(service.stream(replace(request, parameters=own)) for own in seeded)
    return sorted(found, key=lambda one: -sum(t.logprob for t in one.tokens) / len(one.tokens))


class _Stream:
    def __init__(self, service: Service, body: TgiBody, name: str | None) -> None:
        self._name = name
        self._service = service
        self._body = body

    async def events(self) -> AsyncIterator[bytes]:
        updates: asyncio.Queue[Streamed | None] = asyncio.Queue()
        request = replace(self._body.request(), model=self._name)
        if (self._body.asked.best_of or 1) > 1:
            raise invalid("parameters.best_of", "cannot be over 1 in a stream")
        running = asyncio.create_task(self._service.stream(request, updates.put_nowait))
        running.add_done_callback(lambda _: updates.put_nowait(None))
        sent = 0
        try:
            while result := await updates.get():
                if events := [self._event(result, i) for i in range(sent, len(result.tokens))]:
                    sent += len(events)
                    yield b"".join(events)
            await running
        finally:
            running.cancel()

    def _event(self, result: Streamed, index: int) -> bytes:
        event = shapes.StreamEvent(
            index=index + 1, token=result.tokens[index], generated_text=None, details=None
        )
        if self._body.asked.top_n_tokens:
            event["top_tokens"] = _top(result.tops[index])
        if result.finish_reason and index + 1 == len(result.tokens):
            event["generated_text"] = _text(self._body, result)
            event["details"] = _details(result) if self._body.asked.details else None
            event.update(shapes.remarks(vars(result)))
        return server_sent_event(event)


def _text(body: TgiBody, result: Streamed) -> str:
    return (body.inputs if body.asked.return_full_text else "") + result.answer


def _details(result: Streamed) -> shapes.StreamDetails:
    assert result.finish_reason is not None
    found = shapes.StreamDetails(
        finish_reason="eos_token" if result.finish_reason == "stop" else result.finish_reason,
        generated_tokens=result.output_tokens,
        input_length=result.input_tokens,
        seed=result.seed,
        entities=result.entities,
    )
    if result.probability is not None:
        found["probability"] = result.probability
    return found


def _sample(body: TgiBody, result: Streamed) -> shapes.Sample:
    found = shapes.Sample(
        finish_reason=_details(result)["finish_reason"],
        generated_tokens=result.output_tokens,
        seed=result.seed,
        prefill=[],
        tokens=result.tokens,
        generated_text=_text(body, result),
    )
    if body.asked.top_n_tokens:
        found["top_tokens"] = [_top(top) for top in result.tops]
    return found


def _top(tokens: list[TopToken]) -> list[Token]:
    return [Token(one["id"], one["logprob"], False, one["text"]) for one in tokens]
