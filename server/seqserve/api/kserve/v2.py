"""The Open Inference Protocol, over REST."""

from typing import Literal

from kserve.constants.constants import INFERENCE_CONTENT_LENGTH_HEADER
from kserve.protocol.rest import v2_datamodels as shapes
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import json_response
from seqserve.api.http.route import EXAMPLE_TEXT, JSON, OF_A_BODY, Routes, model_name
from seqserve.api.kserve import v2_tensors
from seqserve.api.kserve.dataplane import SERVER_METADATA, Repository
from seqserve.api.kserve.predictor import Predictor
from seqserve.front.service import Service
from seqserve.request.errors import NotFoundError
from seqserve.request.replies import Reply
from seqserve.request.schema import parse_json
from seqserve.request.shape import Shape, validate

MODEL = "/v2/models/{model_name}"
VERSION = MODEL + "/versions/{model_version}"
REPOSITORY = "/v2/repository/models/{model_name}"
BINARY = "application/octet-stream"
routes = Routes()


@routes.add(
    f"POST {MODEL}/infer",
    "Predict with tensors",
    {JSON: shapes.InferenceResponse, BINARY: bytes},
    OF_A_BODY,
    v2_tensors.InferBody,
    {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": [EXAMPLE_TEXT]}]},
)
async def infer(service: Service, request: Request) -> Response:
    predictor = Predictor.of(service, service.check_ready(model_name(request)).name)
    json_length = request.headers.get(INFERENCE_CONTENT_LENGTH_HEADER)
    tensors = v2_tensors.parse_rest(await request.body(), json_length, predictor.name)
    response, headers = await predictor(tensors, dict(request.headers))
    reply, size = response.to_rest()
    if size is None:
        return json_response(shapes.InferenceResponse.model_validate(reply), headers=headers)
    return Response(reply, 200, headers | {INFERENCE_CONTENT_LENGTH_HEADER: str(size)}, BINARY)


@routes.add("GET /v2", "The server's version", {JSON: shapes.ServerMetadataResponse})
async def server_metadata(service: Service, request: Request) -> Response:
    return json_response(shapes.ServerMetadataResponse(**SERVER_METADATA))


@routes.add("GET /v2/health/live", "Liveness", {JSON: shapes.ServerLiveResponse})
async def live(service: Service, request: Request) -> Response:
    return json_response(shapes.ServerLiveResponse(live=True))


@routes.add("GET /v2/health/ready", "Readiness", {JSON: shapes.ServerReadyResponse}, (503,))
async def ready(service: Service, request: Request) -> Response:
    service.check_ready()
    return json_response(shapes.ServerReadyResponse(ready=True))


@routes.add(f"GET {MODEL}", "The model's tensors", {JSON: shapes.ModelMetadataResponse})
async def model_metadata(service: Service, request: Request) -> Response:
    predictor = Predictor.of(service, request.path_params["model_name"])
    tensors = {"inputs": predictor.get_input_types(), "outputs": predictor.get_output_types()}
    return json_response(shapes.ModelMetadataResponse(name=predictor.name, platform="", **tensors))


@routes.add("GET /v2/models", "The models' names", {JSON: shapes.ListModelsResponse})
async def models(service: Service, request: Request) -> Response:
    return json_response(shapes.ListModelsResponse(models=list(service.models.entries)))


@routes.add(f"GET {MODEL}/ready", "Readiness", {JSON: shapes.ModelReadyResponse}, (503,))
async def model_ready(service: Service, request: Request) -> Response:
    service.check_model(name := request.path_params["model_name"])
    return json_response(shapes.ModelReadyResponse(name=name, ready=True))


@routes.add(f"GET {VERSION}", "There are no versions", None)
@routes.add(f"GET {VERSION}/ready", "There are no versions", None)
@routes.add(f"POST {VERSION}/infer", "There are no versions", None, (400,))
async def version(service: Service, request: Request) -> Response:
    raise NotFoundError(f"This model has no versions. Use /v2/models/{model_name(request)}.")


class Indexed(Reply):
    name: str
    state: Literal["READY", "LOADING", "UNAVAILABLE"]
    reason: str


class IndexBody(Shape):
    ready: bool = False


_STATES = {"ready": "READY", "loading": "LOADING"}


@routes.add("POST /v2/repository/index", "Each model's state", {JSON: list[Indexed]}, (400, 422))
@routes.add("GET /v2/repository/index", "Each model's state", {JSON: list[Indexed]})
async def index(service: Service, request: Request) -> Response:
    body = await request.body() if request.method == "POST" else b""
    only_ready = validate(IndexBody, parse_json(body or b"{}")).ready
    return json_response(
        [
            {
                "name": entry.name,
                "state": _STATES.get(entry.state, "UNAVAILABLE"),
                "reason": "" if entry.state in _STATES else entry.error or entry.state,
            }
            for entry in service.models.entries.values()
            if entry.model or not only_ready
        ]
    )


_CONTROL = ({JSON: dict[str, str | bool]}, (403, 503, 504))


@routes.add(f"POST {REPOSITORY}/load", "Load, under model_control", *_CONTROL)
async def load(service: Service, request: Request) -> Response:
    return json_response(await Repository(service).load(request.path_params["model_name"]))


@routes.add(f"POST {REPOSITORY}/unload", "Unload, under model_control", *_CONTROL)
async def unload(service: Service, request: Request) -> Response:
    return json_response(await Repository(service).unload(request.path_params["model_name"]))
