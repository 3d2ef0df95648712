"""KServe's V1 protocol, with two verbs that seqserve adds to it: `:stream` and `:count`."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any, Literal

from kserve.model import InferenceVerb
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
from seqserve.api.kserve import cloud_events, v2
from seqserve.api.kserve.hooks import hooks_of, no_explainer
from seqserve.api.kserve.sdk import InferResponse
from seqserve.api.openai.routes import served_names
from seqserve.api.openai.shapes import ModelCard, ModelCards, model_card, model_cards
from seqserve.front.service import Service
from seqserve.request import schema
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
    return await _call_hooks(service, request, InferenceVerb.PREDICT)


async def _call_hooks(service: Service, request: Request, verb: InferenceVerb) -> Response:
    name = service.check_ready(model_name(request)).name
    body = parse_json(await request.body())
    is_structured_event = cloud_events.is_structured(body)
    if is_structured_event:
        body = body["data"]
    reply, headers = await hooks_of(request).call(name, body, dict(request.headers), verb)
    if isinstance(reply, bytes | str):  # as in KServe, a hook may make the body itself
        return Response(reply, headers=headers)
    if isinstance(reply, InferResponse):
        return v2.rest_response(reply, headers)
    if is_structured_event:
        response = cloud_events.structured_response(reply, name)
    elif cloud_events.is_binary(request.headers):
        response = cloud_events.binary_response(reply, name)
    else:
        response = json_response(reply)
    response.headers.update(headers)
    return response


async def _preprocess(service: Service, request: Request) -> schema.Request:
    """Return the request for a verb that runs only the first of the predictor's hooks."""
    name = service.check_ready(model_name(request)).name
    body = parse_json(await request.body())
    body = await hooks_of(request).preprocess(name, body, dict(request.headers))
    return service.parse(body, name)


@routes.add(
    f"POST {MODEL_PATH}:stream",
    "Stream one answer",
    reply={EVENT_STREAM: AnswerPart | Predictions | Error},
    **_TAKES_INSTANCES,
)
async def stream(service: Service, request: Request) -> Response:
    """Send an event for each new part of one instance's answer, and then the whole prediction."""
    hooks = hooks_of(request)
    if hooks.overrides("predict", "postprocess", "__call__"):
        # Such a hook may change or withhold the answer, so none of it is sent before the end.
        name = service.check_ready(model_name(request)).name
        reply, _ = await hooks.call(name, parse_json(await request.body()), dict(request.headers))
        return Response(server_sent_event(reply), media_type=EVENT_STREAM)
    parsed = await _preprocess(service, request)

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
    return json_response(await service.count(await _preprocess(service, request)))


@routes.add(f"POST {MODEL_PATH}:explain", "There is no explainer", reply=None, errors=(503,))
async def explain(service: Service, request: Request) -> Response:
    """Refuse V1's other verb, unless the predictor's class has its own `explain`."""
    service.check_ready()
    if not hooks_of(request).overrides("explain"):
        raise no_explainer()
    return await _call_hooks(service, request, InferenceVerb.EXPLAIN)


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
    await hooks_of(request).check_model(served_names(service)[name])
    return json_response({"name": name, "ready": True, **model_card(name)})
