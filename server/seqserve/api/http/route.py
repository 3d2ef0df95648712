"""A REST route, written once: the server and /openapi.json are both made from it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.front.service import Service
from seqserve.request.replies import Error

JSON, EVENTS = "application/json", "text/event-stream"
OF_A_BODY = (400, 422, 503, 504)  # the errors of a route that runs the model
EXAMPLE_TEXT = "translate English to German: Nina Simone lived in Paris."

Handler = Callable[[Service, Request], Awaitable[Response]]


def model_name(request: Request) -> str | None:
    """The one in its path, or in its /models/NAME prefix. None stands for the first."""
    name: str | None = request.path_params.get("model_name") or request.scope.get("model")
    return name


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    summary: str
    gives: dict[str, Any] | None  # shapes by content type. None: it always refuses
    errors: tuple[int, ...]
    takes: Any
    example: Any
    error_shape: Any
    handler: Handler


class Routes(list[Route]):
    def __init__(self, error_shape: Any = Error) -> None:
        self._error_shape = error_shape

    def add(
        self,
        method_and_path: str,
        summary: str,
        gives: dict[str, Any] | None,
        errors: tuple[int, ...] = (),
        takes: Any = None,
        example: Any = None,
    ) -> Callable[[Handler], Handler]:
        method, path = method_and_path.split()

        def register(handler: Handler) -> Handler:
            shapes = (gives, errors, takes, example, self._error_shape)
            self.append(Route(method, path, summary, *shapes, handler))
            return handler

        return register
