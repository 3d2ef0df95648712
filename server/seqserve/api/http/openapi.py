"""Builds the document at /openapi.json from the routes' declarations."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from seqserve.api.http.forms import MULTIPART
from seqserve.api.http.route import EVENT_STREAM, JSON, Route
from seqserve.contract.version import __version__
from seqserve.request.errors import RequestError

JsonObject = dict[str, Any]
Schemas = dict[Any, JsonObject]  # the JSON Schema of each Python type

_UPLOAD_ERRORS = (408, 413, 429)  # the Guard can give these to any request that has a body


def build_document(routes: Sequence[Route], model_names: Sequence[str]) -> JsonObject:
    """Return the OpenAPI document of a server that has these routes and models."""
    schemas, definitions = _json_schemas(routes)
    paths: dict[str, JsonObject] = {}
    for route in routes:
        operations = paths.setdefault(route.path, {})
        operations[route.method.lower()] = _operation(route, schemas, model_names)
    return {
        "openapi": "3.1.0",
        "info": {"title": "seqserve", "version": __version__},
        "paths": paths,
        "components": {"schemas": definitions},
    }


def _json_schemas(routes: Sequence[Route]) -> tuple[Schemas, JsonObject]:
    """Return the schema of each type that the routes use, and the definitions that they cite."""
    shapes = []
    for route in routes:
        shapes += [route.conventions.error_shape, route.body, *(route.reply or {}).values()]
    schemas, shared = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in dict.fromkeys(shapes) if shape],
        ref_template="#/components/schemas/{model}",
    )
    return {shape: schema for (shape, _), schema in schemas.items()}, shared["$defs"]


def _operation(route: Route, schemas: Schemas, model_names: Sequence[str]) -> JsonObject:
    parameters = _path_parameters(route.path, model_names)
    operation: JsonObject = {"summary": route.summary, "parameters": parameters}
    if route.body:
        operation["requestBody"] = _request_body(schemas[route.body], route.example)
    responses = {}
    if route.reply is not None:
        content = {
            content_type: _media_type(content_type, schemas[shape])
            for content_type, shape in route.reply.items()
        }
        responses[str(route.status)] = {"description": route.summary, "content": content}
    for status in _error_statuses(route, has_path_parameters=bool(parameters)):
        responses[str(status)] = _error_response(route, status, schemas)
    operation["responses"] = responses
    return operation


def _path_parameters(path: str, model_names: Sequence[str]) -> list[JsonObject]:
    known_values = {
        "model_name": {"enum": list(model_names)},
        "name": {"enum": list(model_names)},
        "model_version": {"examples": ["1"]},
        "file": {"examples": ["main.js"]},
    }
    return [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "string", **known_values.get(name, {})},
        }
        for name in re.findall(r"\{(\w+)\}", path)
    ]


def _request_body(schema: JsonObject, example: Any) -> JsonObject:
    if example is None:
        content = {MULTIPART: {"schema": schema}}
    else:
        content = {JSON: {"schema": schema, "example": example}}
    return {"required": True, "content": content}


def _media_type(content_type: str, schema: JsonObject) -> JsonObject:
    """Describe a reply's body. For a stream, describe one event, whose data fits `schema`."""
    if content_type != EVENT_STREAM:
        return {"schema": schema}
    data = {"type": "string", "contentMediaType": JSON, "contentSchema": schema}
    return {"schema": {"type": "object", "required": ["data"], "properties": {"data": data}}}


def _error_statuses(route: Route, has_path_parameters: bool) -> list[int]:
    statuses = {*route.errors, 500}
    if route.method != "GET":
        statuses.update(_UPLOAD_ERRORS)
    if has_path_parameters:
        statuses.add(404)
    return sorted({route.conventions.status_for(status, has_key=True) for status in statuses})


def _error_response(route: Route, status: int, schemas: Schemas) -> JsonObject:
    """Describe the route's error reply with this status, and the codes that it can have."""
    codes = [
        error_type.code
        for error_type in RequestError.__subclasses__()
        if route.conventions.status_for(error_type.http_status, has_key=True) == status
    ]
    error_schema = schemas[route.conventions.error_shape]
    schema = {"allOf": [error_schema, {"properties": {"code": {"enum": codes}}}]}
    return {"description": ", ".join(codes), "content": {JSON: {"schema": schema}}}
