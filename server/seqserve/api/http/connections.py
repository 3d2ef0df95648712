"""uvicorn's HTTP connection, with deadlines and a cap. Its own waits for ever for a request."""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from seqserve.request.errors import (
    RequestError,
    RequestTooLargeError,
    too_many_connections,
    too_slow_to_arrive,
)
from seqserve.settings import Settings

HEAD_BYTES = 64 << 10
SLICE_BYTES = 4 << 10  # the parser does not say where in its input a head begins or ends
GUARD_SECONDS = 1  # the Guard answers a stalled body first


class Connection(HttpToolsProtocol):
    def __init__(self, settings: Settings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        self._head_bytes: int | None = None  # while a request's head is arriving
        self._is_reading = False
        self._since = time.monotonic()  # when it last began to wait for its peer
        self._write_paused_at: float | None = None

    @property
    def is_answering(self) -> bool:
        in_hand = self.cycle and not self.cycle.response_complete and not self.cycle.more_body
        return bool(in_hand or self.pipeline)

    def check(self, now: float) -> None:
        """Ends the connection if its peer has kept it waiting for too long."""
        timeout = self._settings.request_timeout
        if self._write_paused_at and now - self._write_paused_at > timeout:
            self.transport.abort()
        elif self.is_answering:
            self._since = now
        elif self._head_bytes is not None and now - self._since > timeout:
            self._refuse(too_slow_to_arrive(timeout))
        elif now - self._since > GUARD_SECONDS + (
            timeout if self._is_reading else self.timeout_keep_alive
        ):
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > self._settings.max_connections:
            # So that idle and stalled peers cannot keep out the rest, or the probes.
            waiting = (
                c for c in self.connections if isinstance(c, Connection) and not c.is_answering
            )
            longest = min(waiting, key=lambda connection: connection._since)
            if longest is self or longest._is_reading:
                longest._refuse(too_many_connections(self._settings.max_connections))
            else:
                longest._close()

    def data_received(self, data: bytes) -> None:
        start = 0
        while start < len(data) and not self.transport.is_closing():
            is_head = self._head_bytes is not None or not self._is_reading
            piece = data[start : start + SLICE_BYTES if is_head else None]
            start += len(piece)
            super().data_received(piece)
            if is_head and self._head_bytes is not None:
                self._head_bytes += len(piece)
                if self._head_bytes > HEAD_BYTES:
                    self._refuse(RequestTooLargeError(f"The headers are over {HEAD_BYTES} bytes."))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes, self._is_reading, self._since = 0, True, time.monotonic()

    def on_headers_complete(self) -> None:
        self._head_bytes, self._since = None, time.monotonic()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_reading = False

    def on_response_complete(self) -> None:
        self._since = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_paused_at = time.monotonic()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._write_paused_at = None

    def _refuse(self, error: RequestError) -> None:
        body = orjson.dumps(error.body())
        headers = error.headers | {
            "Connection": "close",
            "Content-Length": str(len(body)),
            "Content-Type": "application/json",
            "X-Request-Id": error.request_id,
        }
        lines = [f"HTTP/1.1 {error.http_status} {HTTPStatus(error.http_status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        if not self.transport.is_closing():
            self.transport.write("\r\n".join([*lines, "", ""]).encode() + body)
        self._close()

    def _close(self) -> None:
        self.connections.discard(self)
        if self.transport.get_write_buffer_size():
            self.transport.abort()  # `close` would wait for a peer that does not read
        else:
            self.transport.close()


async def watch(connections: set[Any]) -> None:
    while True:
        await asyncio.sleep(0.5)
        for connection in list(connections):
            connection.check(time.monotonic())
