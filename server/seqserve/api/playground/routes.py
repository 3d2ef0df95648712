"""Serves the page in `static/`. Its links are relative, so it works behind any prefix."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from seqserve.api.http.responses import json_response
from seqserve.api.http.route import EXAMPLE_TEXT, JSON, Routes, model_name
from seqserve.api.uploads import uploads_of
from seqserve.front.files import SUFFIXES
from seqserve.front.service import Service
from seqserve.request.errors import NotFoundError
from seqserve.settings import DEFAULT_MODEL

routes = Routes()
_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_TYPES |= {".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@routes.add("GET /playground", "A page to try the model in", {"text/html": str}, (404,))
async def page(service: Service, request: Request) -> Response:
    found = _file(service, "index.html")
    return RedirectResponse("../playground") if request["raw_path"].endswith(b"/") else found


@routes.add("GET /playground/start.json", "What the page needs first", {JSON: dict}, (404,))
async def start(service: Service, request: Request) -> Response:
    _file(service, "index.html")
    settings = (entry := service.models.find(model_name(request))).settings
    is_default = settings.model == DEFAULT_MODEL and settings.prompt == "{text}"
    return json_response(
        {
            "model": entry.name,
            "needs_key": service.settings.api_key is not None,
            "is_ready": service.is_ready(),
            "example": EXAMPLE_TEXT if is_default else "",
            "is_translator": bool(entry.model and entry.model.planner.translator.is_dedicated),
            "source_language": settings.source_language,
            "target_language": settings.target_language,
            "files": SUFFIXES if uploads_of(request).folder.is_on else [],
        }
    )


@routes.add("GET /playground/{file}", "The page's files", dict.fromkeys(_TYPES.values(), str))
async def file(service: Service, request: Request) -> Response:
    return _file(service, request.path_params["file"])


def _file(service: Service, name: str) -> Response:
    if not service.settings.playground:
        raise NotFoundError("The playground setting has turned this page off.")
    if name not in _FILES:
        raise NotFoundError("The playground has no such file.")
    path = _FILES[name]
    return Response(path.read_bytes(), headers=_HEADERS, media_type=_TYPES[path.suffix])
