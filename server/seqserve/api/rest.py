"""KServe's REST server, with our errors, our middleware and our own routes."""

import contextlib
import socket
from functools import cache
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from kserve.errors import ModelNotReady, ServerNotReady
from kserve.protocol.rest.server import RESTServer
from starlette.exceptions import HTTPException

from seqserve.api import openapi, tgi
from seqserve.api.middleware import Guard
from seqserve.api.predictor import Predictor
from seqserve.request.errors import (
    MalformedRequestError,
    MethodNotAllowedError,
    NotFoundError,
    NotReadyError,
    RequestError,
)

LAST_REPLIES_SECONDS = 5  # the predictor has drained by the time that this server is stopped


class RestServer(RESTServer):  # type: ignore[misc]
    def __init__(self, predictor: Predictor, dataplane: Any, repository: Any) -> None:
        super().__init__(
            "kserve.model_server:app", dataplane, repository, 0, grace_period=LAST_REPLIES_SECONDS
        )
        self._predictor = predictor
        self.config.access_log = False
        self._server.capture_signals = contextlib.nullcontext  # ours drain gRPC as well

    async def serve(self, listener: socket.socket) -> None:
        self.create_application()
        await self._server.serve([listener])

    def stop(self) -> None:
        self._server.should_exit = True

    def _add_middlewares(self, app: FastAPI) -> None:
        app.add_middleware(Guard, max_bytes=self._predictor.settings.max_request_bytes)

    def _register_endpoints(self, app: FastAPI) -> None:
        super()._register_endpoints(app)
        tgi.add_routes(app, self._predictor)
        # FastAPI cannot see bodies that we parse ourselves.
        app.openapi = cache(lambda: openapi.document(self._predictor.name))  # type: ignore[method-assign]

        @app.get("/status")
        async def status() -> dict[str, Any]:
            return self._predictor.status()

    def _add_exception_handlers(self, app: FastAPI) -> None:
        """Everything is raised on to the Guard, which answers and logs it."""
        app.exception_handlers.pop(RequestError, None)
        for kind in (
            HTTPException,
            RequestValidationError,
            NotImplementedError,
            ModelNotReady,
            ServerNotReady,
        ):
            app.add_exception_handler(kind, self._translate)

    async def _translate(self, request: Request, error: Exception) -> NoReturn:
        if isinstance(error, ModelNotReady | ServerNotReady):
            self._predictor.check_ready()
            raise NotReadyError("The model is not ready. Try again shortly.")
        if isinstance(error, RequestValidationError):  # with raw bodies, it has one cause
            raise MalformedRequestError("The body is empty. Send JSON.")
        if (
            isinstance(error, HTTPException)
            and error.status_code == MethodNotAllowedError.http_status
        ):
            refusal = MethodNotAllowedError("This route does not take that method. See Allow.")
            refusal.headers.update(error.headers or {})
            raise refusal
        raise NotFoundError(
            f"No such route. Predict with POST /v1/models/{self._predictor.name}:predict."
        )
