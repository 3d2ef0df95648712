"""Declares REST routes. The server and /openapi.json are both built from these declarations."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.front.service import Service
from seqserve.request.errors import RequestError
from seqserve.request.replies import Error

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
BINARY = "application/octet-stream"

# Common values for a route's `reply`.
JSON_OBJECT = {JSON: dict[str, Any]}
JSON_OBJECTS = {JSON: list[dict[str, Any]]}
FILE = {BINARY: bytes}

MODEL_ERRORS = (400, 422, 503, 504)  # the error statuses of a route that runs the model
EXAMPLE_TEXT = "translate English to German: Nina Simone lived in Paris."

Handler = Callable[[Service, Request], Awaitable[Response]]


def model_name(request: Request) -> str | None:
    """Return the model that the route's path or the prefix /models/NAME names.

    None stands for the server's first model.
    """
    name: str | None = request.path_params.get("model_name") or request.scope.get("model")
    return name


@dataclass(frozen=True)
class ApiConventions:
    """How a family of routes reports errors and takes an API key. The defaults are KServe's."""

    error_shape: Any = Error
    error_body: Callable[[RequestError], Any] = RequestError.body
    # Maps some of seqserve's statuses to this API's, depending on whether the request had a key.
    status_overrides: Callable[[bool], dict[int, int]] = lambda has_key: {}
    key_field: str | None = None  # a field of the body or query that may hold the key

    def status_for(self, status: int, has_key: bool) -> int:
        """Return the HTTP status that this API sends where seqserve's own would be `status`."""
        return self.status_overrides(has_key).get(status, status)


KSERVE = ApiConventions()


@dataclass(frozen=True, kw_only=True)
class Route:
    """One method on one path, with its handler and all that /openapi.json says about it."""

    method: str
    path: str
    summary: str
    reply: dict[str, Any] | None  # the reply's type by content type, or None if it always refuses
    status: int  # the status of a success
    errors: tuple[int, ...]  # error statuses, besides those that any route can give
    body: Any  # the type of the request's body, or None if it takes none
    example: Any  # a JSON body. A route that has a `body` and no example takes a multipart upload.
    conventions: ApiConventions
    handler: Handler


class Routes(list[Route]):
    """A list of routes that follow the same conventions."""

    def __init__(self, conventions: ApiConventions = KSERVE) -> None:
        self._conventions = conventions

    def add(
        self,
        method_and_path: str,
        summary: str,
        *,
        reply: dict[str, Any] | None,
        errors: tuple[int, ...] = (),
        body: Any = None,
        example: Any = None,
        status: int = 200,
    ) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a handler for a route such as "GET /health"."""
        method, path = method_and_path.split()

        def register(handler: Handler) -> Handler:
            route = Route(
                method=method,
                path=path,
                summary=summary,
                reply=reply,
                status=status,
                errors=errors,
                body=body,
                example=example,
                conventions=self._conventions,
                handler=handler,
            )
            self.append(route)
            return handler

        return register
