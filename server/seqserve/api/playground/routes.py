"""Serves the playground's files. The page's links are relative, so it works behind any prefix."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from seqserve.api.http.responses import json_response
from seqserve.api.http.route import JSON, Routes, model_name
from seqserve.api.uploads import uploads_of
from seqserve.front.service import Service
from seqserve.request.errors import NotFoundError
from seqserve.translation.files.source_file import SUFFIXES

routes = Routes()

_STATIC_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@routes.add(
    "GET /playground", "A page to try the model in", reply={"text/html": str}, errors=(404,)
)
async def page(service: Service, request: Request) -> Response:
    """Serve the page. A trailing slash would break its relative links, so that is redirected."""
    _check_enabled(service)
    if request["raw_path"].endswith(b"/"):
        return RedirectResponse("../playground")
    return _file_response("index.html")


@routes.add(
    "GET /playground/start.json", "What the page needs first", reply={JSON: dict}, errors=(404,)
)
async def start_json(service: Service, request: Request) -> Response:
    """Tell the page what it must know about the server before its user has entered a key."""
    _check_enabled(service)
    entry = service.models.find(model_name(request))
    settings = entry.settings
    traits = entry.model.translator.traits if entry.model else None
    return json_response(
        {
            "model": entry.name,
            "needs_key": service.settings.api_key is not None,
            "is_ready": service.is_ready(),
            "takes_instructions": bool(traits and traits.takes_instructions),
            "source_language": settings.source_language,
            "target_language": settings.target_language,
            "files": SUFFIXES if uploads_of(request).folder.is_enabled else [],
        }
    )


@routes.add(
    "GET /playground/{file}", "The page's files", reply=dict.fromkeys(_CONTENT_TYPES.values(), str)
)
async def static_file(service: Service, request: Request) -> Response:
    """Serve one of the files in `static/`."""
    _check_enabled(service)
    return _file_response(request.path_params["file"])


def _check_enabled(service: Service) -> None:
    if not service.settings.playground:
        raise NotFoundError("The playground setting has turned this page off.")


def _file_response(name: str) -> Response:
    if name not in _STATIC_FILES:
        raise NotFoundError("The playground has no such file.")
    path = _STATIC_FILES[name]
    return Response(path.read_bytes(), headers=_HEADERS, media_type=_CONTENT_TYPES[path.suffix])
