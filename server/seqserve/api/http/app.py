"""The REST application: every route, and the way to its handler."""

from functools import lru_cache
from typing import Any

from kserve.protocol.rest.server import metrics_handler
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route as Path
from starlette.routing import Router, compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from seqserve.api.deepl import glossaries as deepl_glossaries
from seqserve.api.deepl import routes as deepl
from seqserve.api.http import openapi
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import JSON, KSERVE, Protocol, Route, Routes, model_name
from seqserve.api.kserve import v1, v2
from seqserve.api.libretranslate import routes as libretranslate
from seqserve.api.openai import routes as openai
from seqserve.api.playground import routes as playground
from seqserve.api.tgi import routes as tgi
from seqserve.api.uploads import Uploads
from seqserve.front.service import Service
from seqserve.request.context import current_stats
from seqserve.request.errors import MethodNotAllowedError, NotFoundError
from seqserve.request.replies import Status

_own = Routes()


@_own.add("GET /status", "Limits, workers, crashes and callers", {JSON: Status})
async def status(service: Service, request: Request) -> Response:
    return json_response(service.status(model_name(request)))


@_own.add("GET /metrics", "Prometheus metrics", {"text/plain": str})
async def metrics(service: Service, request: Request) -> Response:
    response: Response = await metrics_handler(request)
    return response


@_own.add("GET /openapi.json", "This document", {JSON: dict[str, Any]})
async def description(service: Service, request: Request) -> Response:
    document = _document(tuple(service.models.entries), service.settings.root_path)
    return JSONResponse(document)  # a seed's bound is too large for orjson


BY_PAIR = [*deepl.routes, *deepl_glossaries.routes, *libretranslate.routes]
ROUTES = [*v1.routes, *v2.routes, *tgi.routes, *openai.routes, *BY_PAIR, *playground.routes, *_own]
_PROTOCOLS = {route.path: route.protocol for route in ROUTES if route.protocol is not KSERVE}
_PATTERNS = [(compile_path(path)[0], own) for path, own in _PROTOCOLS.items() if "{" in path]


def protocol_of(path: str) -> Protocol:
    matching = (protocol for pattern, protocol in _PATTERNS if pattern.match(path))
    return _PROTOCOLS.get(path) or next(matching, KSERVE)


@lru_cache(1)
def _document(names: tuple[str, ...], root: str) -> dict[str, Any]:
    return openapi.document(ROUTES, names) | ({"servers": [{"url": root}]} if root else {})


class _Endpoint:
    """The routes of one path."""

    def __init__(self, service: Service, uploads: Uploads, path: str) -> None:
        self._service, self._uploads = service, uploads
        self._is_by_pair = any(route.path == path for route in BY_PAIR)
        self._path = path
        self._routes: dict[str, Route] = {r.method: r for r in ROUTES if r.path == path}
        if "GET" in self._routes:
            self._routes["HEAD"] = self._routes["GET"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["pattern"], scope["uploads"] = self._path, self._uploads
        if (route := self._routes.get(scope["method"])) is None:
            refusal = MethodNotAllowedError("This route does not take that method. See Allow.")
            refusal.headers["Allow"] = ", ".join(self._routes)
            raise refusal
        request = Request(scope, receive)
        name = model_name(request)
        if name and self._is_by_pair:
            raise NotFoundError("This route finds its model by language pair. Leave out /models/.")
        # There, OpenAI's client may ask about an adapter.
        if name and not (self._path == v1.MODEL and name in openai.names(self._service)):
            current_stats().model = self._service.models.find(name).name
        elif not name and route.takes and not self._is_by_pair:
            current_stats().model = self._service.models.first.name
        response = await route.handler(self._service, request)
        await response(scope, receive, send)


def application(service: Service, uploads: Uploads) -> ASGIApp:
    """Every refusal is raised, for the Guard to answer and log."""

    async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
        raise NotFoundError(
            f"No such route. Predict with POST /v1/models/{service.models.first.name}:predict."
        )

    paths = dict.fromkeys(route.path for route in ROUTES)
    endpoints = [Path(path, _Endpoint(service, uploads, path)) for path in paths]
    return Router(endpoints, default=not_found)
