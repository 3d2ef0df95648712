"""KServe's V1 protocol, with two verbs that seqserve adds to it: `:stream` and `:count`."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import (
    EventStreamResponse,
    StreamingTask,
    json_response,
    server_sent_event,
)
from seqserve.api.http.route import (
    EVENT_STREAM,
    EXAMPLE_TEXT,
    JSON,
    MODEL_ERRORS,
    Routes,
    model_name,
)
from seqserve.api.kserve import cloud_events
from seqserve.api.kserve.predictor import Predictor
from seqserve.api.openai.routes import served_names
from seqserve.api.openai.shapes import ModelCard, ModelCards, model_card, model_cards
from seqserve.front.service import Service
from seqserve.request.errors import NotFoundError
from seqserve.request.replies import AnswerPart, Counts, Error, Predictions, Reply
from seqserve.request.schema import Body, Envelope, Instance, parse_json

MODEL_PATH = "/v1/models/{model_name}"
routes = Routes()


# This only documents the body. A request is parsed as a `Body`, which leaves its instances
# unchecked, so that a bad one can fail alone.
class PredictBody(Body):
    """A request with a list of instances, each of which is a text or an object."""

    instances: list[str | Instance] = Field(min_length=1)


class SingleInstanceBody(Instance, Envelope):
    """A request in genienlp's form, which has one instance's fields at its top level."""


class Alive(Reply):
    """The reply to a liveness probe."""

    status: Literal["alive"]


# OpenAI's client calls the same two paths as V1's for models, and reads different keys. So these
# replies have the keys of both.


class Models(ModelCards):
    """The models' names, for KServe's clients in `models` and for OpenAI's in `data`."""

    models: list[str]


class ModelReady(ModelCard):
    """A model's readiness for KServe's clients, and its card for OpenAI's."""

    name: str
    ready: bool


# What /openapi.json says of every route that takes instances.
_TAKES_INSTANCES: dict[str, Any] = {
    "body": PredictBody | SingleInstanceBody,
    "example": {"instances": [EXAMPLE_TEXT], "parameters": {"max_new_tokens": 32}},
    "errors": MODEL_ERRORS,
}


@routes.add(f"POST {MODEL_PATH}:predict", "Predict", reply={JSON: Predictions}, **_TAKES_INSTANCES)
async def predict(service: Service, request: Request) -> Response:
    """Reply with a prediction for each instance. A CloudEvent gets a CloudEvent back."""
    name = service.check_ready(model_name(request)).name
    predictor = Predictor.of(service, name)
    body = parse_json(await request.body())
    is_structured_event = cloud_events.is_structured(body)
    if is_structured_event:
        body = body["data"]
    reply, _ = await predictor(body, dict(request.headers))
    if is_structured_event:
        return cloud_events.structured_response(reply, name)
    if cloud_events.is_binary(request.headers):
        return cloud_events.binary_response(reply, name)
    return json_response(reply)


@routes.add(
    f"POST {MODEL_PATH}:stream",
    "Stream one answer",
    reply={EVENT_STREAM: AnswerPart | Predictions | Error},
    **_TAKES_INSTANCES,
)
async def stream(service: Service, request: Request) -> Response:
    """Send an event for each new part of one instance's answer, and then the whole prediction."""
    body = await request.body()
    parsed = service.parse(body, service.check_ready(model_name(request)).name)

    async def events() -> AsyncGenerator[bytes, None]:
        with StreamingTask[str, Predictions](partial(service.stream_text, parsed)) as task:
            async for text in task:
                yield server_sent_event(AnswerPart(text=text))
            yield server_sent_event(task.result())

    return EventStreamResponse(events())


@routes.add(
    f"POST {MODEL_PATH}:count", "The token budget", reply={JSON: Counts}, **_TAKES_INSTANCES
)
async def count(service: Service, request: Request) -> Response:
    """Count each instance's tokens against the model's limit, and generate nothing."""
    name = service.check_ready(model_name(request)).name
    parsed = service.parse(await request.body(), name)
    return json_response(await service.count(parsed))


@routes.add(f"POST {MODEL_PATH}:explain", "There is no explainer", reply=None, errors=(503,))
async def explain(service: Service, request: Request) -> Response:
    """Refuse V1's other verb, with a message that points to `:predict`."""
    service.check_ready()
    raise NotFoundError("This model has no explainer. Use :predict.")


@routes.add("GET /", "Liveness", reply={JSON: Alive})
async def alive(service: Service, request: Request) -> Response:
    """Answer a liveness probe, even while the models load."""
    return json_response(Alive(status="alive"))


@routes.add("GET /v1/models", "The models' names", reply={JSON: Models})
async def list_models(service: Service, request: Request) -> Response:
    """List the models. The list for OpenAI's client has their adapters too."""
    cards = model_cards(served_names(service))
    return json_response({"models": list(service.models.entries), **cards})


@routes.add(f"GET {MODEL_PATH}", "Readiness", reply={JSON: ModelReady}, errors=(503,))
async def model_ready(service: Service, request: Request) -> Response:
    """Answer a readiness probe for a model, or for the model that has the adapter of this name."""
    name = request.path_params["model_name"]
    service.check_model(served_names(service)[name])
    return json_response({"name": name, "ready": True, **model_card(name)})
