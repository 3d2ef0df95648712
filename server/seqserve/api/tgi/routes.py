"""The routes of text-generation-inference, which Hugging Face's clients call."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import EventStreamResponse, json_response
from seqserve.api.http.route import (
    EVENT_STREAM,
    EXAMPLE_TEXT,
    JSON,
    MODEL_ERRORS,
    ApiConventions,
    Routes,
    model_name,
)
from seqserve.api.tgi import tasks
from seqserve.api.tgi.generation import TgiGeneration
from seqserve.api.tgi.shapes import Generated, Info, StreamEvent, TgiBody, TgiError, error_body
from seqserve.contract.parameters import MAX_STOPS
from seqserve.contract.version import __version__
from seqserve.front.models.status import limits_of
from seqserve.front.service import Service
from seqserve.request.replies import InputToken
from seqserve.request.schema import parse_json
from seqserve.request.shape import validate

routes = Routes(ApiConventions(error_shape=TgiError, error_body=error_body))

_EXAMPLE = {"inputs": EXAMPLE_TEXT, "parameters": {"details": True, "max_new_tokens": 32}}
_TAKES_TGI_BODY: dict[str, Any] = {"body": TgiBody, "example": _EXAMPLE, "errors": MODEL_ERRORS}
_STREAM_REPLY = {EVENT_STREAM: StreamEvent | TgiError}


@routes.add(
    "POST /",
    "Generate, stream, or do a task",
    reply={JSON: list[Generated | tasks.TaskResult | list[tasks.TaskResult]], **_STREAM_REPLY},
    errors=MODEL_ERRORS,
    body=TgiBody | tasks.TaskBody,
    example=_EXAMPLE,
)
async def generate_or_run_task(service: Service, request: Request) -> Response:
    """Answer at the server's bare URL, where clients post every kind of request."""
    json_body = parse_json(await request.body())
    model = model_name(request)
    if tasks.is_task(json_body, request.headers.get("user-agent", "")):
        task_body = validate(tasks.TaskBody, json_body)
        return json_response(await tasks.run_task(service, task_body, model))
    body = validate(TgiBody, json_body)
    generation = TgiGeneration(service, body, model)
    if body.stream:
        return EventStreamResponse(generation.events())
    return json_response([await generation.reply()])


@routes.add("POST /generate", "Generate", reply={JSON: Generated}, **_TAKES_TGI_BODY)
async def generate(service: Service, request: Request) -> Response:
    """Reply with the whole answer to one text."""
    generation = TgiGeneration(service, await _read_body(request), model_name(request))
    return json_response(await generation.reply())


@routes.add(
    "POST /generate_stream", "Stream an event a token", reply=_STREAM_REPLY, **_TAKES_TGI_BODY
)
async def generate_stream(service: Service, request: Request) -> Response:
    """Stream the answer to one text. The last event has the whole of it."""
    generation = TgiGeneration(service, await _read_body(request), model_name(request))
    return EventStreamResponse(generation.events())


@routes.add(
    "POST /tokenize", "The model's input", reply={JSON: list[InputToken]}, **_TAKES_TGI_BODY
)
async def tokenize(service: Service, request: Request) -> Response:
    """List the tokens that the model would get for this body."""
    body = await _read_body(request)
    return json_response(await service.tokenize(body.to_request(model_name(request))))


@routes.add("GET /info", "Limits, in TGI's terms", reply={JSON: Info}, errors=(429, 503, 504))
async def info(service: Service, request: Request) -> Response:
    """Describe the model and its limits. The model is loaded first, if it must be."""
    model = await service.loaded_model(model_name(request))
    limits = limits_of(service.models.find(model.name), service.models)
    # A server with no generator has no limits on tokens.
    max_input_tokens = limits["max_input_tokens"] or 0
    max_output_tokens = limits["max_output_tokens"] or 0
    return json_response(
        Info(
            model_id=model.settings.generator or model.settings.model,
            model_pipeline_tag="text2text-generation",
            max_concurrent_requests=limits["max_queue"],
            max_best_of=model.settings.max_return_sequences,
            max_stop_sequences=MAX_STOPS,
            max_input_tokens=max_input_tokens,
            max_total_tokens=max_input_tokens + max_output_tokens,
            validation_workers=1,
            max_client_batch_size=1,
            router="seqserve",
            version=__version__,
        )
    )


@routes.add("GET /health", "Readiness, with no body", reply={}, errors=(503,))
async def health(service: Service, request: Request) -> Response:
    """Answer a readiness probe for the model that the path names, or else for the server."""
    if name := model_name(request):
        service.check_model(name)
    else:
        service.check_ready()
    return Response()


async def _read_body(request: Request) -> TgiBody:
    return validate(TgiBody, parse_json(await request.body()))
