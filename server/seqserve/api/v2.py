"""The Open Inference Protocol, over REST."""

from kserve.constants.constants import INFERENCE_CONTENT_LENGTH_HEADER
from kserve.protocol.rest import v2_datamodels as shapes
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api import v1, v2_tensors
from seqserve.api.dataplane import SERVER_METADATA, ClosedRepository
from seqserve.api.predictor import Predictor
from seqserve.api.responses import json_response
from seqserve.api.route import EXAMPLE_TEXT, JSON, OF_A_BODY, Routes
from seqserve.request.errors import NotFoundError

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
async def infer(predictor: Predictor, request: Request) -> Response:
    predictor.check_ready()
    json_length = request.headers.get(INFERENCE_CONTENT_LENGTH_HEADER)
    tensors = v2_tensors.parse_rest(await request.body(), json_length, predictor.name)
    response, headers = await predictor(tensors, dict(request.headers))
    reply, size = response.to_rest()
    if size is None:
        return json_response(shapes.InferenceResponse.model_validate(reply), headers=headers)
    return Response(reply, 200, headers | {INFERENCE_CONTENT_LENGTH_HEADER: str(size)}, BINARY)


@routes.add("GET /v2", "The server's version", {JSON: shapes.ServerMetadataResponse})
async def server_metadata(predictor: Predictor, request: Request) -> Response:
    return json_response(shapes.ServerMetadataResponse(**SERVER_METADATA))


@routes.add("GET /v2/health/live", "Liveness", {JSON: shapes.ServerLiveResponse})
async def live(predictor: Predictor, request: Request) -> Response:
    return json_response(shapes.ServerLiveResponse(live=True))


@routes.add("GET /v2/health/ready", "Readiness", {JSON: shapes.ServerReadyResponse}, (503,))
async def ready(predictor: Predictor, request: Request) -> Response:
    predictor.check_ready()
    return json_response(shapes.ServerReadyResponse(ready=True))


@routes.add(f"GET {MODEL}", "The model's tensors", {JSON: shapes.ModelMetadataResponse})
async def model_metadata(predictor: Predictor, request: Request) -> Response:
    tensors = {"inputs": predictor.get_input_types(), "outputs": predictor.get_output_types()}
    return json_response(shapes.ModelMetadataResponse(name=predictor.name, platform="", **tensors))


routes.add("GET /v2/models", "The model's name", {JSON: shapes.ListModelsResponse})(v1.models)
routes.add(f"GET {MODEL}/ready", "Readiness", {JSON: shapes.ModelReadyResponse}, (503,))(
    v1.model_ready
)


@routes.add(f"GET {VERSION}", "There are no versions", None)
@routes.add(f"GET {VERSION}/ready", "There are no versions", None)
@routes.add(f"POST {VERSION}/infer", "There are no versions", None, (400,))
async def version(predictor: Predictor, request: Request) -> Response:
    raise NotFoundError(f"This model has no versions. Use /v2/models/{predictor.name}.")


@routes.add(f"POST {REPOSITORY}/load", "Closed", None, (403,))
@routes.add(f"POST {REPOSITORY}/unload", "Closed", None, (403,))
async def repository(predictor: Predictor, request: Request) -> Response:
    await ClosedRepository().load(predictor.name)
