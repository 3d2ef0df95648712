"""KServe's V2 protocol, the Open Inference Protocol, over REST.

`v2_tensors.py` converts its tensors to and from V1's bodies.
"""

from typing import Any, Literal

from kserve.constants.constants import INFERENCE_CONTENT_LENGTH_HEADER
from kserve.protocol.rest import v2_datamodels as shapes
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import json_response
from seqserve.api.http.route import BINARY, EXAMPLE_TEXT, JSON, MODEL_ERRORS, Routes, model_name
from seqserve.api.kserve import v2_tensors
from seqserve.api.kserve.dataplane import SERVER_METADATA, RepositoryExtension, SeqserveDataPlane
from seqserve.api.kserve.hooks import hooks_of
from seqserve.api.kserve.sdk import InferResponse
from seqserve.front.models.entry import Entry
from seqserve.front.service import Service
from seqserve.request.errors import NotFoundError
from seqserve.request.replies import Reply
from seqserve.request.schema import parse_json
from seqserve.request.shape import Shape, validate

MODEL_PATH = "/v2/models/{model_name}"
VERSION_PATH = MODEL_PATH + "/versions/{model_version}"
REPOSITORY_PATH = "/v2/repository/models/{model_name}"
routes = Routes()


@routes.add(
    f"POST {MODEL_PATH}/infer",
    "Predict with tensors",
    reply={JSON: shapes.InferenceResponse, BINARY: bytes},
    errors=MODEL_ERRORS,
    body=v2_tensors.InferBody,
    example={
        "inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": [EXAMPLE_TEXT]}]
    },
)
async def infer(service: Service, request: Request) -> Response:
    """Reply with the output tensors, as JSON or, if the caller asks, as binary data after it."""
    name = service.check_ready(model_name(request)).name
    json_length = request.headers.get(INFERENCE_CONTENT_LENGTH_HEADER)
    infer_request = v2_tensors.parse_rest(await request.body(), json_length, name)
    infer_response, headers = await hooks_of(request).call(
        name, infer_request, dict(request.headers)
    )
    return rest_response(infer_response, headers)


def rest_response(infer_response: InferResponse, headers: dict[str, str]) -> Response:
    """Return the reply that has these tensors, with the binary ones after the JSON."""
    reply, reply_json_length = infer_response.to_rest()
    if reply_json_length is None:  # no output is binary
        return json_response(shapes.InferenceResponse.model_validate(reply), headers=headers)
    headers = headers | {INFERENCE_CONTENT_LENGTH_HEADER: str(reply_json_length)}
    return Response(reply, headers=headers, media_type=BINARY)


# Health and metadata


@routes.add("GET /v2", "The server's version", reply={JSON: shapes.ServerMetadataResponse})
async def server_metadata(service: Service, request: Request) -> Response:
    """Reply with the server's name, its version, and the extensions of V2 that it has."""
    return json_response(shapes.ServerMetadataResponse(**SERVER_METADATA))


@routes.add("GET /v2/health/live", "Liveness", reply={JSON: shapes.ServerLiveResponse})
async def live(service: Service, request: Request) -> Response:
    """Answer a liveness probe, even while the models load."""
    return json_response(shapes.ServerLiveResponse(live=True))


@routes.add(
    "GET /v2/health/ready", "Readiness", reply={JSON: shapes.ServerReadyResponse}, errors=(503,)
)
async def ready(service: Service, request: Request) -> Response:
    """Answer a readiness probe for the server, with a 503 unless it takes requests."""
    service.check_ready()
    return json_response(shapes.ServerReadyResponse(ready=True))


@routes.add(f"GET {MODEL_PATH}", "The model's tensors", reply={JSON: shapes.ModelMetadataResponse})
async def model_metadata(service: Service, request: Request) -> Response:
    """Describe the model's input and output tensors."""
    dataplane = SeqserveDataPlane(None, hooks_of(request))
    metadata = await dataplane.model_metadata(request.path_params["model_name"])
    return json_response(shapes.ModelMetadataResponse(**metadata))


@routes.add("GET /v2/models", "The models' names", reply={JSON: shapes.ListModelsResponse})
async def list_models(service: Service, request: Request) -> Response:
    """List every model, whether or not it is loaded."""
    return json_response(shapes.ListModelsResponse(models=list(service.models.entries)))


@routes.add(
    f"GET {MODEL_PATH}/ready", "Readiness", reply={JSON: shapes.ModelReadyResponse}, errors=(503,)
)
async def model_ready(service: Service, request: Request) -> Response:
    """Answer a readiness probe for one model, with a 503 unless it would answer a request."""
    name = request.path_params["model_name"]
    await hooks_of(request).check_model(name)
    return json_response(shapes.ModelReadyResponse(name=name, ready=True))


@routes.add(f"GET {VERSION_PATH}", "There are no versions", reply=None)
@routes.add(f"GET {VERSION_PATH}/ready", "There are no versions", reply=None)
@routes.add(f"POST {VERSION_PATH}/infer", "There are no versions", reply=None, errors=(400,))
async def refuse_version(service: Service, request: Request) -> Response:
    """Refuse a path that names a version, with a message that gives the path without it."""
    raise NotFoundError(f"This model has no versions. Use /v2/models/{model_name(request)}.")


# The model repository


class IndexBody(Shape):
    """A request for the repository's index. With `ready`, only loaded models are listed."""

    ready: bool = False


class Indexed(Reply):
    """A model in the repository's index. `reason` says why it is unavailable, if it is."""

    name: str
    state: Literal["READY", "LOADING", "UNAVAILABLE"]
    reason: str


_INDEX_REPLY = {JSON: list[Indexed]}
_MODEL_CONTROL: dict[str, Any] = {"reply": {JSON: dict[str, str | bool]}, "errors": (403, 503, 504)}


@routes.add(
    "POST /v2/repository/index", "Each model's state", reply=_INDEX_REPLY, errors=(400, 422)
)
@routes.add("GET /v2/repository/index", "Each model's state", reply=_INDEX_REPLY)
async def index(service: Service, request: Request) -> Response:
    """List the models with their states. A POST may have an IndexBody."""
    body = await request.body() if request.method == "POST" else b""
    only_loaded = validate(IndexBody, parse_json(body or b"{}")).ready
    entries = service.models.entries.values()
    return json_response([_index_row(entry) for entry in entries if entry.model or not only_loaded])


def _index_row(entry: Entry) -> Indexed:
    if entry.state == "ready":
        return Indexed(name=entry.name, state="READY", reason="")
    if entry.state == "loading":
        return Indexed(name=entry.name, state="LOADING", reason="")
    return Indexed(name=entry.name, state="UNAVAILABLE", reason=entry.error or entry.state)


@routes.add(f"POST {REPOSITORY_PATH}/load", "Load, under model_control", **_MODEL_CONTROL)
async def load(service: Service, request: Request) -> Response:
    """Load a model, and reply once it is loaded."""
    name = request.path_params["model_name"]
    return json_response(await RepositoryExtension(service).load(name))


@routes.add(f"POST {REPOSITORY_PATH}/unload", "Unload, under model_control", **_MODEL_CONTROL)
async def unload(service: Service, request: Request) -> Response:
    """Unload a model. Requests that have already begun on it are still answered."""
    name = request.path_params["model_name"]
    return json_response(await RepositoryExtension(service).unload(name))
