"""KServe's V1 protocol."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Literal

from kserve.protocol.rest.v2_datamodels import ListModelsResponse, ModelReadyResponse
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api import cloud_events
from seqserve.api.predictor import Predictor
from seqserve.api.responses import Events, json_response, server_sent_event
from seqserve.api.route import EVENTS, EXAMPLE_TEXT, JSON, OF_A_BODY, Routes
from seqserve.request.errors import NotFoundError
from seqserve.request.replies import AnswerPart, Counts, Error, Predictions, Reply
from seqserve.request.schema import Body, Envelope, Instance, parse_json

MODEL = "/v1/models/{model_name}"
routes = Routes()


class PredictBody(Body):
    """`Body` leaves each instance to be checked by itself."""

    instances: list[str | Instance] = Field(min_length=1)


class SingleInstanceBody(Instance, Envelope):
    """genienlp's form."""


class Alive(Reply):
    status: Literal["alive"]


_BODY: Any = PredictBody | SingleInstanceBody
_STREAM = {EVENTS: AnswerPart | Predictions | Error}
_EXAMPLE = {"instances": [EXAMPLE_TEXT], "parameters": {"max_new_tokens": 32}}


@routes.add(f"POST {MODEL}:predict", "Predict", {JSON: Predictions}, OF_A_BODY, _BODY, _EXAMPLE)
async def predict(predictor: Predictor, request: Request) -> Response:
    predictor.check_ready()
    body, is_structured = cloud_events.unwrap(parse_json(await request.body()))
    reply, _ = await predictor(body, dict(request.headers))
    return cloud_events.respond(reply, predictor.name, is_structured, request.headers)


@routes.add(f"POST {MODEL}:stream", "Stream one answer", _STREAM, OF_A_BODY, _BODY, _EXAMPLE)
async def stream(predictor: Predictor, request: Request) -> Response:
    predictor.check_ready()
    parsed = predictor.service.parse(await request.body())

    async def events() -> AsyncIterator[bytes]:
        parts: asyncio.Queue[str] = asyncio.Queue()
        running = asyncio.create_task(predictor.service.follow(parsed, parts.put_nowait))
        running.add_done_callback(lambda _: parts.put_nowait(""))
        try:
            while text := await parts.get():
                yield server_sent_event(AnswerPart(text=text))
            yield server_sent_event(await running)
        finally:
            running.cancel()

    return Events(events())


@routes.add(f"POST {MODEL}:count", "The token budget", {JSON: Counts}, OF_A_BODY, _BODY, _EXAMPLE)
async def count(predictor: Predictor, request: Request) -> Response:
    service = predictor.service
    service.check_ready()
    return json_response(await service.count(service.parse(await request.body())))


@routes.add(f"POST {MODEL}:explain", "There is no explainer", None, (503,))
async def explain(predictor: Predictor, request: Request) -> Response:
    predictor.check_ready()
    raise NotFoundError("This model has no explainer. Use :predict.")


@routes.add("GET /", "Liveness", {JSON: Alive})
async def alive(predictor: Predictor, request: Request) -> Response:
    return json_response(Alive(status="alive"))


@routes.add("GET /v1/models", "The model's name", {JSON: ListModelsResponse})
async def models(predictor: Predictor, request: Request) -> Response:
    return json_response(ListModelsResponse(models=[predictor.name]))


@routes.add(f"GET {MODEL}", "Readiness", {JSON: ModelReadyResponse}, (503,))
async def model_ready(predictor: Predictor, request: Request) -> Response:
    predictor.check_ready()
    return json_response(ModelReadyResponse(name=predictor.name, ready=True))
