"""The routes of text-generation-inference, for Hugging Face's clients."""

import asyncio
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from seqserve import __version__
from seqserve.api.predictor import Predictor
from seqserve.api.replies import json_response, server_sent_event
from seqserve.api.tgi_shapes import MAX_STOP_SEQUENCES, TgiBody
from seqserve.front.streaming import Streamed
from seqserve.request.schema import parse_json, validate

PATHS = ("/", "/generate", "/generate_stream", "/tokenize", "/info", "/health")
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would collect the whole answer first
]


def add_routes(app: FastAPI, predictor: Predictor) -> None:
    async def read(request: Request) -> TgiBody:
        return validate(TgiBody, parse_json(await request.body()))

    async def generated(body: TgiBody) -> dict[str, Any]:
        result = await predictor.stream(body.request(), body.asked.stop or ())
        return _ending(body, result, prefill=[], tokens=result.pieces)

    @app.post("/")
    async def either(request: Request) -> Response:
        body = await read(request)
        return _Events(predictor, body) if body.stream else json_response([await generated(body)])

    @app.post("/generate")
    async def generate(request: Request) -> Response:
        return json_response(await generated(await read(request)))

    @app.post("/generate_stream")
    async def generate_stream(request: Request) -> Response:
        return _Events(predictor, await read(request))

    @app.post("/tokenize")
    async def tokenize(request: Request) -> Response:
        return json_response(await predictor.tokenize((await read(request)).request()))

    @app.get("/info")
    async def info() -> Response:
        return json_response(_info(predictor))

    @app.get("/health")
    async def health() -> Response:
        predictor.check_ready()
        return Response()


class _Events(Response):
    """The status waits for the first token, so that a refusal is an ordinary error."""

    def __init__(self, predictor: Predictor, body: TgiBody) -> None:
        super().__init__()
        self._predictor = predictor
        self._body = body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        updates: asyncio.Queue[Streamed | None] = asyncio.Queue()
        request, stop = self._body.request(), self._body.asked.stop or ()
        running = asyncio.create_task(self._predictor.stream(request, stop, updates.put_nowait))
        running.add_done_callback(lambda _: updates.put_nowait(None))
        sent = 0
        try:
            while result := await updates.get():
                if events := [self._event(result, i) for i in range(sent, len(result.pieces))]:
                    if not sent:
                        start = {"type": "http.response.start", "status": 200}
                        await send(start | {"headers": _STREAM_HEADERS})
                    sent += len(events)
                    await send(
                        {"type": "http.response.body", "body": b"".join(events), "more_body": True}
                    )
            await running
            await send({"type": "http.response.body"})
        finally:
            running.cancel()

    def _event(self, result: Streamed, index: int) -> bytes:
        event = {"index": index + 1, "token": result.pieces[index]}
        event |= {"generated_text": None, "details": None}
        if result.finish_reason and index + 1 == len(result.pieces):
            return server_sent_event(event | _ending(self._body, result))
        return server_sent_event(event)


def _ending(body: TgiBody, result: Streamed, **more_details: Any) -> dict[str, Any]:
    prefix = body.inputs if body.asked.return_full_text else ""
    reply: dict[str, Any] = {"generated_text": prefix + result.answer}
    if body.asked.details:
        reply["details"] = {
            "finish_reason": "eos_token"
            if result.finish_reason == "stop"
            else result.finish_reason,
            "generated_tokens": len(result.pieces),
            "input_length": result.input_tokens,
            "seed": result.seed,
            "entities": result.entities,
        } | more_details
    return reply | {"truncated": result.truncated} if result.truncated else reply


def _info(predictor: Predictor) -> dict[str, Any]:
    limits, settings = predictor.check_ready().limits(), predictor.settings
    return {
        "model_id": settings.generator or settings.model,
        "model_pipeline_tag": "text2text-generation",
        "max_concurrent_requests": settings.max_queue,
        "max_best_of": 1,
        "max_stop_sequences": MAX_STOP_SEQUENCES,
        "max_input_tokens": limits["max_input_tokens"],
        "max_total_tokens": limits["max_input_tokens"] + limits["max_output_tokens"],
        "validation_workers": 1,
        "max_client_batch_size": 1,
        "router": "seqserve",
        "version": __version__,
    }
