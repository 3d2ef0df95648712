"""The document at /openapi.json."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from seqserve import __version__
from seqserve.api.http.forms import MULTIPART
from seqserve.api.http.route import EVENTS, JSON, Route
from seqserve.request.errors import RequestError

_OF_ANY_POST = (408, 413, 429)


def document(routes: Sequence[Route], names: Sequence[str]) -> dict[str, Any]:
    shapes = [
        shape
        for route in routes
        for shape in (route.protocol.error_shape, route.takes, *(route.gives or {}).values())
        if shape
    ]
    found, shared = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in dict.fromkeys(shapes)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {shape: schema for (shape, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas, names)
    return {
        "openapi": "3.1.0",
        "info": {"title": "seqserve", "version": __version__},
        "paths": paths,
        "components": {"schemas": shared["$defs"]},
    }


def _operation(route: Route, schemas: dict[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    in_path = {"model_name": {"enum": list(names)}, "model_version": {"examples": ["1"]}}
    in_path["name"] = in_path["model_name"]
    in_path["file"] = {"examples": ["main.js"]}
    parameters = [
        {
            "name": n,
            "in": "path",
            "required": True,
            "schema": {"type": "string"} | in_path.get(n, {}),
        }
        for n in re.findall(r"\{(\w+)\}", route.path)
    ]
    responses = {}
    if route.gives is not None:
        content = {kind: _content(kind, schemas[shape]) for kind, shape in route.gives.items()}
        responses[str(route.status)] = {"description": route.summary, "content": content}
    error, own = schemas[route.protocol.error_shape], route.protocol.statuses(True)
    usual = {*route.errors, 500, *(_OF_ANY_POST if route.method != "GET" else ())}
    usual |= {404} if parameters else set()
    for status in sorted({own.get(one, one) for one in usual}):
        kinds = RequestError.__subclasses__()
        codes = [
            kind.code for kind in kinds if own.get(kind.http_status, kind.http_status) == status
        ]
        schema = {"allOf": [error, {"properties": {"code": {"enum": codes}}}]}
        responses[str(status)] = {
            "description": ", ".join(codes),
            "content": {JSON: {"schema": schema}},
        }
    operation: dict[str, Any] = {"summary": route.summary, "parameters": parameters}
    if route.takes:
        body = {"schema": schemas[route.takes]}
        is_upload = route.example is None
        content = {MULTIPART: body} if is_upload else {JSON: body | {"example": route.example}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation | {"responses": responses}


def _content(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    if kind != EVENTS:
        return {"schema": schema}
    data = {"type": "string", "contentMediaType": JSON, "contentSchema": schema}
    return {"schema": {"type": "object", "required": ["data"], "properties": {"data": data}}}
