"""A REST route, written once: the server and /openapi.json are both made from it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.front.service import Service
from seqserve.request.errors import RequestError
from seqserve.request.replies import Error

JSON, EVENTS = "application/json", "text/event-stream"
FILE = {"application/octet-stream": bytes}
OF_A_BODY = (400, 422, 503, 504)  # the errors of a route that runs the model
EXAMPLE_TEXT = "translate English to German: Nina Simone lived in Paris."

Handler = Callable[[Service, Request], Awaitable[Response]]


def model_name(request: Request) -> str | None:
    """The one in its path, or in its /models/NAME prefix. None stands for the first."""
    name: str | None = request.path_params.get("model_name") or request.scope.get("model")
    return name


@dataclass(frozen=True)
class Protocol:
    """How a family of routes tells of errors, and takes a key."""

    error_shape: Any = Error
    error_body: Callable[[RequestError], Any] = RequestError.body
    # Its own statuses for some of the usual ones, by whether the request had a key.
    statuses: Callable[[bool], dict[int, int]] = lambda has_key: {}
    key_field: str | None = None  # of the body or the query, in place of a header


KSERVE = Protocol()


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    summary: str
    gives: dict[str, Any] | None  # shapes by content type. None: it always refuses
    errors: tuple[int, ...]
    takes: Any
    example: Any
    status: int
    protocol: Protocol
    handler: Handler


class Routes(list[Route]):
    def __init__(self, protocol: Protocol = KSERVE) -> None:
        self._protocol = protocol

    def add(
        self,
        method_and_path: str,
        summary: str,
        gives: dict[str, Any] | None,
        errors: tuple[int, ...] = (),
        takes: Any = None,
        example: Any = None,
        status: int = 200,
    ) -> Callable[[Handler], Handler]:
        method, path = method_and_path.split()

        def register(handler: Handler) -> Handler:
            shapes = (gives, errors, takes, example, status, self._protocol)
            self.append(Route(method, path, summary, *shapes, handler))
            return handler

        return register
