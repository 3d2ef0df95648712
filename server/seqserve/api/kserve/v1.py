"""KServe's V1 protocol."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import Events, json_response, server_sent_event
from seqserve.api.http.route import EVENTS, EXAMPLE_TEXT, JSON, OF_A_BODY, Routes, model_name
from seqserve.api.kserve import cloud_events
from seqserve.api.kserve.predictor import Predictor
from seqserve.api.openai.routes import names
from seqserve.api.openai.shapes import ModelCard, ModelCards, card, cards
from seqserve.front.service import Service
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
async def predict(service: Service, request: Request) -> Response:
    predictor = Predictor.of(service, service.check_ready(model_name(request)).name)
    body, is_structured = cloud_events.unwrap(parse_json(await request.body()))
    reply, _ = await predictor(body, dict(request.headers))
    return cloud_events.respond(reply, predictor.name, is_structured, request.headers)


@routes.add(f"POST {MODEL}:stream", "Stream one answer", _STREAM, OF_A_BODY, _BODY, _EXAMPLE)
async def stream(service: Service, request: Request) -> Response:
    parsed = service.parse(await request.body(), service.check_ready(model_name(request)).name)

    async def events() -> AsyncIterator[bytes]:
        parts: asyncio.Queue[str] = asyncio.Queue()
        running = asyncio.create_task(service.follow(parsed, parts.put_nowait))
        running.add_done_callback(lambda _: parts.put_nowait(""))
        try:
            while text := await parts.get():
                yield server_sent_event(AnswerPart(text=text))
            yield server_sent_event(await running)
        finally:
            running.cancel()

    return Events(events())


@routes.add(f"POST {MODEL}:count", "The token budget", {JSON: Counts}, OF_A_BODY, _BODY, _EXAMPLE)
async def count(service: Service, request: Request) -> Response:
    name = service.check_ready(model_name(request)).name
    return json_response(await service.count(service.parse(await request.body(), name)))


@routes.add(f"POST {MODEL}:explain", "There is no explainer", None, (503,))
async def explain(service: Service, request: Request) -> Response:
    service.check_ready()
    raise NotFoundError("This model has no explainer. Use :predict.")


@routes.add("GET /", "Liveness", {JSON: Alive})
async def alive(service: Service, request: Request) -> Response:
    return json_response(Alive(status="alive"))


# OpenAI's client asks at these two paths too, and reads other keys.


class Models(ModelCards):
    models: list[str]


class ModelReady(ModelCard):
    name: str
    ready: bool


@routes.add("GET /v1/models", "The models' names", {JSON: Models})
async def models(service: Service, request: Request) -> Response:
    return json_response({"models": list(service.models.entries), **cards(list(names(service)))})


@routes.add(f"GET {MODEL}", "Readiness", {JSON: ModelReady}, (503,))
async def model_ready(service: Service, request: Request) -> Response:
    service.check_model(names(service)[name := request.path_params["model_name"]])
    return json_response({"name": name, "ready": True, **card(name)})
