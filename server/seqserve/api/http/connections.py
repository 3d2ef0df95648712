"""Adds deadlines and caps to uvicorn's HTTP connections, which would wait for a request for ever.

A request's "head" is its request line and headers. The limits on its body are the Guard's.
"""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from seqserve.api.connection_limits import ConnectionLimit
from seqserve.request.errors import (
    RequestError,
    RequestTooLargeError,
    too_slow_to_arrive,
)
from seqserve.settings import Settings

MAX_HEAD_BYTES = 64 << 10
# The parser does not say where in its input a head begins or ends, so a head is measured by
# feeding it in slices of this size.
HEAD_SLICE_BYTES = 4 << 10
ABORT_GRACE_SECONDS = 1  # lets the Guard answer a stalled body before its connection is aborted
CHECK_INTERVAL_SECONDS = 0.5


class HttpConnection(HttpToolsProtocol):
    """One connection. It overrides uvicorn's callbacks to track how long its peer has stalled."""

    def __init__(
        self, settings: Settings, limit: ConnectionLimit, **uvicorn_arguments: Any
    ) -> None:
        super().__init__(**uvicorn_arguments)
        self._settings, self._limit = settings, limit
        self._head_bytes: int | None = None  # None unless a request's head is arriving
        self._is_reading = False  # whether a request's head or body is arriving
        self._waiting_since = time.monotonic()  # when it last began to wait for its peer
        self._write_paused_at: float | None = None

    @property
    def is_answering(self) -> bool:
        """True if a whole request has arrived, and the server owes it a reply."""
        if self.pipeline:
            return True
        return bool(self.cycle and not self.cycle.response_complete and not self.cycle.more_body)

    def check_deadlines(self, now: float) -> None:
        """End the connection if its peer has been too slow to send or to read."""
        timeout = self._settings.request_timeout
        waited = now - self._waiting_since
        allowed_wait = timeout if self._is_reading else self.timeout_keep_alive
        if self._write_paused_at and now - self._write_paused_at > timeout:
            self.transport.abort()
        elif self.is_answering:
            self._waiting_since = now
        elif self._head_bytes is not None and waited > timeout:
            self._refuse(too_slow_to_arrive(timeout))
        elif waited > allowed_wait + ABORT_GRACE_SECONDS:
            self.transport.abort()

    # uvicorn's callbacks

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > self._limit.count:
            self._evict_longest_waiting()

    def data_received(self, data: bytes) -> None:
        start = 0
        while start < len(data) and not self.transport.is_closing():
            is_head = self._head_bytes is not None or not self._is_reading
            end = start + HEAD_SLICE_BYTES if is_head else len(data)
            chunk = data[start:end]
            start = end
            super().data_received(chunk)
            if is_head and self._head_bytes is not None:
                self._head_bytes += len(chunk)
                if self._head_bytes > MAX_HEAD_BYTES:
                    message = f"The headers are over {MAX_HEAD_BYTES} bytes."
                    self._refuse(RequestTooLargeError(message))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self._is_reading = True
        self._waiting_since = time.monotonic()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._waiting_since = time.monotonic()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_reading = False

    def on_response_complete(self) -> None:
        self._waiting_since = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_paused_at = time.monotonic()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._write_paused_at = None

    # Ending a connection

    def _evict_longest_waiting(self) -> None:
        """Close the connection that has waited longest for its peer, which may be this new one.

        Idle and stalled peers therefore cannot keep out other callers, or the probes.
        """
        waiting = (
            connection
            for connection in self.connections
            if isinstance(connection, HttpConnection) and not connection.is_answering
        )
        evicted = min(waiting, key=lambda connection: connection._waiting_since)
        if evicted is self or evicted._is_reading:
            evicted._refuse(self._limit.error())
        else:
            evicted._close()

    def _refuse(self, error: RequestError) -> None:
        """Write an error reply straight to the socket, and close it."""
        body = orjson.dumps(error.body())
        headers = error.headers | {
            "Connection": "close",
            "Content-Length": str(len(body)),
            "Content-Type": "application/json",
            "X-Request-Id": error.request_id,
        }
        status_line = f"HTTP/1.1 {error.http_status} {HTTPStatus(error.http_status).phrase}\r\n"
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        if not self.transport.is_closing():
            self.transport.write(f"{status_line}{header_lines}\r\n".encode() + body)
        self._close()

    def _close(self) -> None:
        self.connections.discard(self)
        if self.transport.get_write_buffer_size():
            self.transport.abort()  # `close` would wait for a peer that does not read
        else:
            self.transport.close()


async def enforce_deadlines(connections: set[Any]) -> None:
    """Check the deadlines of uvicorn's open connections at intervals, until cancelled."""
    while True:
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)
        for connection in list(connections):
            connection.check_deadlines(time.monotonic())
