"""The REST application. It gathers every protocol's routes and passes each request to its handler.

It also has the three routes that belong to no protocol: /status, /metrics and /openapi.json.
"""

from functools import lru_cache
from typing import Any

from kserve.protocol.rest.server import metrics_handler
from starlette import routing
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from seqserve.api.deepl import glossaries as deepl_glossaries
from seqserve.api.deepl import routes as deepl
from seqserve.api.http import openapi
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import (
    JSON,
    JSON_OBJECT,
    KSERVE,
    ApiConventions,
    Route,
    Routes,
    model_name,
)
from seqserve.api.kserve import v1, v2
from seqserve.api.kserve.hooks import Hooks
from seqserve.api.libretranslate import routes as libretranslate
from seqserve.api.openai import routes as openai
from seqserve.api.playground import routes as playground
from seqserve.api.tgi import routes as tgi
from seqserve.api.uploads import Uploads
from seqserve.front.service import Service
from seqserve.request.context import current_stats
from seqserve.request.errors import MethodNotAllowedError, NotFoundError
from seqserve.request.replies import Status

_server_routes = Routes()


@_server_routes.add("GET /status", "Limits, workers, crashes and callers", reply={JSON: Status})
async def status(service: Service, request: Request) -> Response:
    """Report on the model that the path names, or the first, and list every model and caller."""
    return json_response(service.status(model_name(request)))


@_server_routes.add("GET /metrics", "Prometheus metrics", reply={"text/plain": str})
async def metrics(service: Service, request: Request) -> Response:
    """Serve seqserve's and KServe's metrics, which share one registry."""
    response: Response = await metrics_handler(request)
    return response


@_server_routes.add("GET /openapi.json", "This document", reply=JSON_OBJECT)
async def openapi_json(service: Service, request: Request) -> Response:
    """Describe every route, with the names of the models that the server has now."""
    document = _openapi_document(tuple(service.models.entries), service.settings.root_path)
    return JSONResponse(document)  # orjson cannot write an integer as large as a seed's bound


@lru_cache(1)
def _openapi_document(model_names: tuple[str, ...], root_path: str) -> dict[str, Any]:
    document = openapi.build_document(ROUTES, model_names)
    if root_path:
        document["servers"] = [{"url": root_path}]
    return document


# These routes find their model by language pair, and not by name.
TRANSLATION_ROUTES: list[Route] = [*deepl.routes, *deepl_glossaries.routes, *libretranslate.routes]
ROUTES: list[Route] = [
    *v1.routes,
    *v2.routes,
    *tgi.routes,
    *openai.routes,
    *TRANSLATION_ROUTES,
    *playground.routes,
    *_server_routes,
]

_CONVENTIONS_BY_PATH: dict[str, ApiConventions] = {
    route.path: route.conventions for route in ROUTES if route.conventions is not KSERVE
}
_CONVENTIONS_BY_PATTERN = [
    (routing.compile_path(path)[0], conventions)
    for path, conventions in _CONVENTIONS_BY_PATH.items()
    if "{" in path
]


def conventions_of(path: str) -> ApiConventions:
    """Return the conventions of the API that has this path, or KServe's if none has it."""
    if path in _CONVENTIONS_BY_PATH:
        return _CONVENTIONS_BY_PATH[path]
    for pattern, conventions in _CONVENTIONS_BY_PATTERN:
        if pattern.match(path):
            return conventions
    return KSERVE


def create_app(hooks: Hooks, uploads: Uploads | None) -> ASGIApp:
    """Return the ASGI application. It raises every refusal, for the Guard to answer and log.

    `uploads` is None where no request will come to the translation APIs.
    """
    service = hooks.service

    async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
        raise NotFoundError(
            f"No such route. Predict with POST /v1/models/{service.models.first.name}:predict."
        )

    paths = dict.fromkeys(route.path for route in ROUTES)
    endpoints = [routing.Route(path, _Endpoint(hooks, uploads, path)) for path in paths]
    return routing.Router(endpoints, default=not_found)


class _Endpoint:
    """The ASGI application of one path. It picks the route by the request's method."""

    def __init__(self, hooks: Hooks, uploads: Uploads | None, path: str) -> None:
        self._hooks = hooks
        self._service = hooks.service
        self._uploads = uploads
        self._path = path
        self._finds_model_by_pair = any(route.path == path for route in TRANSLATION_ROUTES)
        self._routes_by_method = {route.method: route for route in ROUTES if route.path == path}
        if "GET" in self._routes_by_method:
            self._routes_by_method["HEAD"] = self._routes_by_method["GET"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["pattern"] = self._path  # for the Guard's log line
        scope["uploads"] = self._uploads  # for `uploads_of`
        scope["hooks"] = self._hooks  # for `hooks_of`
        route = self._routes_by_method.get(scope["method"])
        if route is None:
            error = MethodNotAllowedError("This route does not take that method. See Allow.")
            error.headers["Allow"] = ", ".join(self._routes_by_method)
            raise error
        request = Request(scope, receive)
        self._resolve_model(route, model_name(request))
        response = await route.handler(self._service, request)
        await response(scope, receive, send)

    def _resolve_model(self, route: Route, name: str | None) -> None:
        """Note the request's model for its log line and metrics. Raises NotFoundError."""
        models = self._service.models
        if self._finds_model_by_pair:
            if name:
                raise NotFoundError(
                    "This route finds its model by language pair. Leave out /models/."
                )
        elif name:
            # OpenAI's client uses V1's readiness route, and may name an adapter in it.
            if self._path == v1.MODEL_PATH and name in openai.served_names(self._service):
                return
            current_stats().model = models.find(name).name
        elif route.body:
            current_stats().model = models.first.name
