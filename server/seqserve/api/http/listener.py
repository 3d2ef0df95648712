"""Runs the REST application on uvicorn, behind the Guard and, if it is set up, CORS."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Generator
from functools import partial
from typing import Any

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from seqserve.api.http.app import create_app
from seqserve.api.http.buffers import BufferBudget
from seqserve.api.http.connections import HttpConnection, enforce_deadlines
from seqserve.api.http.guard import Guard
from seqserve.api.kserve.hooks import Hooks
from seqserve.api.uploads import Uploads

# The service has drained before a listener is stopped, so only the last replies remain to be sent.
SHUTDOWN_GRACE_SECONDS = 5
KEEP_ALIVE_SECONDS = 65  # KServe's value, which outlasts the usual load balancer's 60

_CORS_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
_CORS_EXPOSED_HEADERS = ["X-Request-Id", "X-Model-Revision", "X-Seqserve-Warnings", "Retry-After"]


class _UvicornServer(uvicorn.Server):
    """A uvicorn server that leaves signals to seqserve's handlers, which drain gRPC as well."""

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield


class RestServer:
    """The REST listener, with the background tasks that its routes need."""

    def __init__(self, hooks: Hooks, budget: BufferBudget, tls: ssl.SSLContext | None) -> None:
        service = hooks.service
        self._uploads = Uploads(service)
        app: ASGIApp = Guard(create_app(hooks, self._uploads), service, budget)
        if service.settings.cors_origins:
            app = CORSMiddleware(
                app,
                allow_origins=service.settings.cors_origins,
                allow_methods=_CORS_METHODS,
                allow_headers=["*"],
                expose_headers=_CORS_EXPOSED_HEADERS,
            )
        connection_factory: Any = partial(HttpConnection, service.settings)
        config = uvicorn.Config(
            app,
            http=connection_factory,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
        )
        config.load()
        config.ssl = tls
        self._server = _UvicornServer(config)

    async def serve(self, listener: socket.socket) -> None:
        """Answer the connections that come to `listener`, until `stop` is called."""
        watchdog = asyncio.create_task(enforce_deadlines(self._server.server_state.connections))
        sweeper = asyncio.create_task(self._uploads.documents.sweep())
        try:
            await self._server.serve([listener])
        finally:
            watchdog.cancel()
            sweeper.cancel()
            await asyncio.wait([sweeper])  # it saves the state of unfinished documents

    def stop(self) -> None:
        """Make `serve` return, once the replies in progress have been sent."""
        self._server.should_exit = True
