"""The REST listener."""

import asyncio
import contextlib
import socket
from collections.abc import Generator
from functools import partial
from typing import Any

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from seqserve.api.http import connections
from seqserve.api.http.app import application
from seqserve.api.http.buffers import Buffers
from seqserve.api.http.guard import Guard
from seqserve.api.uploads import Uploads
from seqserve.front.service import Service

LAST_REPLIES_SECONDS = 5  # the service has drained by the time that this server is stopped
KEEP_ALIVE_SECONDS = 65  # KServe's, which outlasts the usual load balancer's 60


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # our own handlers drain gRPC as well


class RestServer:
    def __init__(self, service: Service, buffers: Buffers) -> None:
        protocol: Any = partial(connections.Connection, service.settings)
        self._uploads = Uploads(service)
        app: ASGIApp = Guard(application(service, self._uploads), service, buffers)
        if origins := service.settings.cors_origins:
            told = ["X-Request-Id", "X-Model-Revision", "X-Seqserve-Warnings", "Retry-After"]
            methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
            app = CORSMiddleware(app, origins, methods, ["*"], expose_headers=told)
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=LAST_REPLIES_SECONDS,
        )
        self._server = _Server(config)

    async def serve(self, listener: socket.socket) -> None:
        watching = asyncio.create_task(connections.watch(self._server.server_state.connections))
        sweeping = asyncio.create_task(self._uploads.documents.sweep())
        try:
            await self._server.serve([listener])
        finally:
            watching.cancel()
            sweeping.cancel()
            await asyncio.wait([sweeping])

    def stop(self) -> None:
        self._server.should_exit = True
