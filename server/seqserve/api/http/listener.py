"""Runs the REST application on uvicorn, behind the Guard and, if it is set up, CORS."""

import asyncio
import contextlib
import socket
from collections.abc import Generator
from functools import partial
from typing import Any

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from seqserve.api.connection_limits import ConnectionLimit
from seqserve.api.http.app import create_app
from seqserve.api.http.buffers import BufferBudget
from seqserve.api.http.connections import HttpConnection, enforce_deadlines
from seqserve.api.http.guard import Guard
from seqserve.api.kserve.hooks import Hooks
from seqserve.api.tls import Certificate
from seqserve.api.uploads import Uploads

# The service has drained before a listener is stopped, so only the last replies remain to be sent.
SHUTDOWN_GRACE_SECONDS = 5
ACCEPT_RETRY_SECONDS = 0.05
MIN_HANDSHAKES = 16  # that may be under way at once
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

    def __init__(
        self,
        hooks: Hooks,
        budget: BufferBudget,
        limit: ConnectionLimit,
        certificate: Certificate | None,
    ) -> None:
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
        self._limit, self._certificate = limit, certificate
        self._accepting: asyncio.Task[None] | None = None
        self._timeout = service.settings.request_timeout
        self._handshakes: dict[asyncio.Task[None], None] = {}  # a set, with the oldest first
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
        )
        config.load()
        self._server = _UvicornServer(config)
        self._new_connection = partial(
            HttpConnection,
            service.settings,
            limit,
            config=config,
            server_state=self._server.server_state,
            app_state={},
        )

    async def serve(self, listener: socket.socket) -> None:
        """Answer the connections that come to `listener`, until `stop` is called."""
        watchdog = asyncio.create_task(enforce_deadlines(self._server.server_state.connections))
        sweeper = asyncio.create_task(self._uploads.sweep())
        self._accepting = asyncio.create_task(self._accept(listener))
        try:
            await self._server.serve([])  # which listens on nothing, and ends the connections
        finally:
            watchdog.cancel()
            sweeper.cancel()
            await asyncio.wait([sweeper])  # it saves the state of unfinished documents

    def stop(self) -> None:
        """Make `serve` return, once the replies in progress have been sent."""
        self._server.should_exit = True
        if self._accepting:
            self._accepting.cancel()

    async def _accept(self, listener: socket.socket) -> None:
        """Accept connections, no faster than those over the limit can be closed."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        with listener:
            while True:
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError:  # with no descriptor to spare, callers wait in the backlog
                    await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                    continue
                if not self._certificate:
                    await self._connect(connection)
                    continue
                # A peer may never finish its handshake, so the oldest of those give way too.
                if len(self._handshakes) >= max(MIN_HANDSHAKES, self._limit.count // 4):
                    oldest = next(iter(self._handshakes))
                    oldest.cancel()
                    await asyncio.wait([oldest])
                handshake = asyncio.create_task(self._connect(connection))
                handshake.add_done_callback(self._handshakes.pop)
                self._handshakes[handshake] = None
                await asyncio.sleep(0)

    async def _connect(self, connection: socket.socket) -> None:
        tls: dict[str, Any] = {}
        if self._certificate:
            tls = {"ssl": self._certificate.context, "ssl_handshake_timeout": self._timeout}
        try:
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(self._new_connection, connection, **tls)
        except OSError:  # its peer has left, or does not speak TLS
            connection.close()
