"""The document at /openapi.json."""

from dataclasses import dataclass
from typing import Any

from kserve.protocol.rest import v2_datamodels as v2
from pydantic import Field, TypeAdapter

from seqserve import __version__
from seqserve.api import reply_shapes as replies
from seqserve.api import tgi
from seqserve.api.tgi_shapes import TgiBody
from seqserve.api.v2_tensors import InferBody
from seqserve.request.errors import RequestError
from seqserve.request.schema import Body, Instance, Options, Parameters

TEXT = "find me a movie with chris pratt"
JSON, EVENTS = "application/json", "text/event-stream"
_OF_A_BODY = (400, 413, 422, 429, 503, 504)


class PredictBody(Body):
    instances: list[str | Instance] = Field(min_length=1)


class SingleInstanceBody(Instance):
    """genienlp's form."""

    parameters: Parameters | None = None
    task: str | None = None
    options: Options | None = None
    id: Any = None


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    summary: str
    gives: dict[str, Any] | None  # shapes by content type. None: it always refuses
    errors: tuple[int, ...] = ()
    takes: Any = None


_EXAMPLES: dict[Any, Any] = {
    PredictBody | SingleInstanceBody: {"instances": [TEXT], "parameters": {"max_new_tokens": 32}},
    InferBody: {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": [TEXT]}]},
    TgiBody: {"inputs": TEXT, "parameters": {"details": True, "max_new_tokens": 32}},
}
_V1, _V2 = "/v1/models/{model_name}", "/v2/models/{model_name}"
_VERSION, _REPOSITORY = f"{_V2}/versions/{{model_version}}", "/v2/repository/models/{model_name}"
_STREAM = {EVENTS: replies.StreamEvent | replies.TgiError}
_INFERRED = {JSON: v2.InferenceResponse, "application/octet-stream": bytes}

ROUTES = [
    Route(
        "post",
        f"{_V1}:predict",
        "Predict",
        {JSON: replies.Predictions},
        _OF_A_BODY,
        PredictBody | SingleInstanceBody,
    ),
    Route("post", f"{_V2}/infer", "Predict with tensors", _INFERRED, _OF_A_BODY, InferBody),
    Route(
        "post",
        "/",
        "Generate or stream",
        {JSON: list[replies.Generated]} | _STREAM,
        _OF_A_BODY,
        TgiBody,
    ),
    Route("post", "/generate", "Generate", {JSON: replies.Generated}, _OF_A_BODY, TgiBody),
    Route("post", "/generate_stream", "Stream an event a token", _STREAM, _OF_A_BODY, TgiBody),
    Route(
        "post",
        "/tokenize",
        "The model's input",
        {JSON: list[replies.InputToken]},
        _OF_A_BODY,
        TgiBody,
    ),
    Route("get", "/info", "Limits, in TGI's terms", {JSON: replies.Info}, (503,)),
    Route("get", "/health", "Readiness, with no body", {}, (503,)),
    Route("get", "/status", "Limits, workers and crashes", {JSON: replies.Status}),
    Route("get", "/metrics", "Prometheus metrics", {"text/plain": str}),
    Route("get", "/", "Liveness", {JSON: replies.Alive}),
    Route("get", "/v1/models", "The model's name", {JSON: v2.ListModelsResponse}),
    Route("get", _V1, "Readiness", {JSON: v2.ModelReadyResponse}, (503,)),
    Route("get", "/v2", "The server's version", {JSON: v2.ServerMetadataResponse}),
    Route("get", "/v2/health/live", "Liveness", {JSON: v2.ServerLiveResponse}),
    Route("get", "/v2/health/ready", "Readiness", {JSON: v2.ServerReadyResponse}, (503,)),
    Route("get", "/v2/models", "The model's name", {JSON: v2.ListModelsResponse}),
    Route("get", _V2, "The model's tensors", {JSON: v2.ModelMetadataResponse}),
    Route("get", f"{_V2}/ready", "Readiness", {JSON: v2.ModelReadyResponse}, (503,)),
    Route("post", f"{_V1}:explain", "There is no explainer", None, (413, 503)),
    Route("get", _VERSION, "There are no versions", None),
    Route("get", f"{_VERSION}/ready", "There are no versions", None),
    Route("post", f"{_VERSION}/infer", "There are no versions", None, (400, 413)),
    Route("post", f"{_REPOSITORY}/load", "Closed", None, (403, 413)),
    Route("post", f"{_REPOSITORY}/unload", "Closed", None, (403, 413)),
]


def document(model_name: str) -> dict[str, Any]:
    shapes = [replies.Error, replies.TgiError, *_EXAMPLES]
    shapes += [shape for route in ROUTES for shape in (route.gives or {}).values()]
    found, shared = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in dict.fromkeys(shapes)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {shape: schema for (shape, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method] = _operation(route, schemas, model_name)
    return {
        "openapi": "3.1.0",
        "info": {"title": "seqserve", "version": __version__},
        "paths": paths,
        "components": {"schemas": shared["$defs"]},
    }


def _operation(route: Route, schemas: dict[Any, Any], model_name: str) -> dict[str, Any]:
    in_path = {"model_name": {"enum": [model_name]}, "model_version": {"examples": ["1"]}}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"} | schema}
        for name, schema in in_path.items()
        if f"{{{name}}}" in route.path
    ]
    responses = {}
    if route.gives is not None:
        content = {kind: _content(kind, schemas[shape]) for kind, shape in route.gives.items()}
        responses["200"] = {"description": route.summary, "content": content}
    error = schemas[replies.TgiError if route.path in tgi.PATHS else replies.Error]
    for status in sorted({*route.errors, 500} | ({404} if parameters else set())):
        codes = [kind.code for kind in RequestError.__subclasses__() if kind.http_status == status]
        schema = {"allOf": [error, {"properties": {"code": {"enum": codes}}}]}
        responses[str(status)] = {
            "description": ", ".join(codes),
            "content": {JSON: {"schema": schema}},
        }
    operation: dict[str, Any] = {"summary": route.summary, "parameters": parameters}
    if route.takes:
        body = {"schema": schemas[route.takes], "example": _EXAMPLES[route.takes]}
        operation["requestBody"] = {"required": True, "content": {JSON: body}}
    return operation | {"responses": responses}


def _content(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    if kind != EVENTS:
        return {"schema": schema}
    data = {"type": "string", "contentMediaType": JSON, "contentSchema": schema}
    return {"schema": {"type": "object", "required": ["data"], "properties": {"data": data}}}
