"""The REST application: every route, and the way to its handler."""

from functools import cache
from typing import Any

from kserve.protocol.rest.server import metrics_handler
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route as Path
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from seqserve.api import openai, openapi, playground, tgi, v1, v2
from seqserve.api.dataplane import check_name
from seqserve.api.predictor import Predictor
from seqserve.api.responses import json_response
from seqserve.api.route import JSON, Route, Routes
from seqserve.request.errors import MethodNotAllowedError, NotFoundError
from seqserve.request.replies import Status

_own = Routes()


@_own.add("GET /status", "Limits, workers, crashes and callers", {JSON: Status})
async def status(predictor: Predictor, request: Request) -> Response:
    return json_response(predictor.status())


@_own.add("GET /metrics", "Prometheus metrics", {"text/plain": str})
async def metrics(predictor: Predictor, request: Request) -> Response:
    response: Response = await metrics_handler(request)
    return response


@_own.add("GET /openapi.json", "This document", {JSON: dict[str, Any]})
async def description(predictor: Predictor, request: Request) -> Response:
    document = _document(predictor.name, predictor.settings.root_path)
    return JSONResponse(document)  # a seed's bound is too large for orjson


ROUTES = [*v1.routes, *v2.routes, *tgi.routes, *openai.routes, *playground.routes, *_own]


@cache
def _document(model_name: str, root: str) -> dict[str, Any]:
    return openapi.document(ROUTES, model_name) | ({"servers": [{"url": root}]} if root else {})


class _Endpoint:
    """The routes of one path."""

    def __init__(self, predictor: Predictor, path: str) -> None:
        self._predictor = predictor
        self._path = path
        self._routes: dict[str, Route] = {r.method: r for r in ROUTES if r.path == path}
        if "GET" in self._routes:
            self._routes["HEAD"] = self._routes["GET"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["pattern"] = self._path
        if (route := self._routes.get(scope["method"])) is None:
            refusal = MethodNotAllowedError("This route does not take that method. See Allow.")
            refusal.headers["Allow"] = ", ".join(self._routes)
            raise refusal
        request = Request(scope, receive)
        if "model_name" in request.path_params:
            check_name(self._predictor, request.path_params["model_name"])
        response = await route.handler(self._predictor, request)
        await response(scope, receive, send)


def application(predictor: Predictor) -> ASGIApp:
    """Every refusal is raised, for the Guard to answer and log."""

    async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
        raise NotFoundError(
            f"No such route. Predict with POST /v1/models/{predictor.name}:predict."
        )

    paths = dict.fromkeys(route.path for route in ROUTES)
    return Router([Path(path, _Endpoint(predictor, path)) for path in paths], default=not_found)
