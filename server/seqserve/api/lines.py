"""genienlp's line protocol, on stdin or over TCP.

Each line is a V1 body, and gets one line of JSON in reply. The lines of one input run at the same
time, and their replies come in order. Over TCP, tornado serves each connection from accept to
close.
"""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import orjson
import uvloop
from tornado.iostream import IOStream, StreamClosedError
from tornado.tcpserver import TCPServer

from seqserve.api.connection_limits import fit_connections
from seqserve.api.http.buffers import SMALL_REQUEST_BYTES, BufferBudget, BufferReservation
from seqserve.api.server import format_address, listen
from seqserve.api.telemetry.exchange import Exchange
from seqserve.api.telemetry.setup import telemetry
from seqserve.concurrency import map_in_order, read_on_a_thread, start_all_threads
from seqserve.contract.errors import StartError
from seqserve.front.service import Service
from seqserve.request.errors import (
    RequestError,
    too_many_bytes,
    too_slow_to_arrive,
)
from seqserve.request.schema import parse_json

log = logging.getLogger(__name__)

CHUNK_BYTES = 64 << 10
SHUTDOWN_GRACE_SECONDS = 1  # for the last replies to be written, after the service has drained

Sessions = set[asyncio.Task[None]]  # a task for each input that is being answered


def serve(service: Service, port: int | None) -> None:
    """Answer lines on a TCP port, or with no port on stdin until it ends. Raises StartError.

    SIGTERM and SIGINT stop it once the lines in progress are answered. SIGHUP reloads the model.
    """
    if port is not None and service.settings.api_key:
        raise StartError("The line protocol cannot carry api_key. Use kfserver, or --stdin")
    with telemetry(service.settings):
        uvloop.run(_serve(service, port))


async def _serve(service: Service, port: int | None) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, service.stop)
    loop.add_signal_handler(signal.SIGINT, service.stop)
    loop.add_signal_handler(signal.SIGHUP, service.reload)
    start_all_threads()
    sessions = _start_stdin(service) if port is None else _start_tcp(service, port)
    await service.run()
    if sessions:
        ended, _ = await asyncio.wait(sessions, timeout=SHUTDOWN_GRACE_SECONDS)
        for session in ended:
            session.result()  # raises the session's error, if it had one


# Standard input


def _start_stdin(service: Service) -> Sessions:
    """Begin to answer standard input. The service stops when that session ends."""
    read_stdin = partial(os.read, 0, CHUNK_BYTES)
    chunks = read_on_a_thread(iter(read_stdin, b""))
    session = asyncio.create_task(_answer_lines(service, "stdin", chunks, _write_stdout))
    session.add_done_callback(lambda _: service.stop())
    return {session}


async def _write_stdout(line: bytes) -> None:
    def write() -> None:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()

    await asyncio.to_thread(write)


# TCP


def _start_tcp(service: Service, port: int) -> Sessions:
    """Begin to accept connections. The set that is returned changes as they come and go."""
    listener = listen(service.settings.host, port, "port")
    listener.setblocking(False)
    server = _LineServer(service)
    server.add_socket(listener)
    log.info("Listening for lines on %s.", format_address(*listener.getsockname()[:2]))
    return server.sessions


class _HalfClosableStream(IOStream):
    """An IOStream that can still be written to after its peer has finished sending.

    A client may send all its lines, shut down its sending side, and then read the replies. A plain
    IOStream closes as soon as a read finds the end of the input, and those replies would be lost.
    This one shows IOStream a byte of padding in place of the end, and `read_chunk` drops it. While
    that byte is in its buffer, IOStream does not poll the socket for more.
    """

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection, read_chunk_size=CHUNK_BYTES)
        self.set_nodelay(True)
        self._unread_input_bytes = 0  # the bytes in the read buffer that are not padding

    def read_from_fd(self, buf: bytearray | memoryview) -> int | None:
        size = super().read_from_fd(buf)
        if size == 0:  # the end of the input
            return 1
        if size is not None:
            self._unread_input_bytes += size
        return size

    async def read_chunk(self) -> bytes:
        """Return the next bytes that arrive, or b"" at the end. Raises StreamClosedError."""
        padded = await self.read_bytes(CHUNK_BYTES, partial=True)
        chunk = padded[: self._unread_input_bytes]
        self._unread_input_bytes -= len(chunk)
        return chunk

    async def write_line(self, line: bytes) -> None:
        """Write a line, and wait until the socket has taken it. Raises StreamClosedError."""
        await asyncio.shield(self.write(line))  # tornado logs an error if its future is cancelled

    def close_fd(self) -> None:
        # Closing a socket that has unread input resets the connection. A refused client has usually
        # sent a line, so discard that, and it will see its error and then an ordinary end.
        with contextlib.suppress(OSError):
            self.socket.recv(CHUNK_BYTES)
        super().close_fd()


class _LineServer(TCPServer):
    """Serves lines over TCP, within the limits on connections, buffered bytes and upload time."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self.sessions: Sessions = set()
        self._service = service
        self._limit = fit_connections(service.settings, ports=1)
        self._budget = BufferBudget(service.settings.buffered_bytes)

    async def handle_stream(self, stream: IOStream, address: Any) -> None:
        """Serve one connection, until its input ends, its peer leaves, or it breaks a limit."""
        connection = _HalfClosableStream(stream.socket)  # TCPServer makes only plain IOStreams
        with contextlib.closing(connection), contextlib.suppress(StreamClosedError):
            try:
                await self._run_session(connection, caller=address[0])
            except RequestError as error:
                # This ends the connection, since later lines could not be told from a broken one.
                await connection.write_line(_encode_reply(None, error.body()))

    async def _run_session(self, connection: _HalfClosableStream, caller: str) -> None:
        if len(self.sessions) >= self._limit.count:
            raise self._limit.error()
        session = asyncio.current_task()
        assert session is not None
        self.sessions.add(session)
        try:
            with BufferReservation(self._budget) as reservation:
                chunks = self._read_chunks(connection, reservation)
                await _answer_lines(self._service, caller, chunks, connection.write_line)
        finally:
            self.sessions.discard(session)

    async def _read_chunks(
        self, connection: _HalfClosableStream, reservation: BufferReservation
    ) -> AsyncIterator[bytes]:
        """Yield the connection's input, and reserve room for the line that is arriving.

        A connection may be idle between lines, but a line that has begun has `request_timeout` to
        arrive. Raises RequestError if a line is too slow, or does not fit in the budget.
        """
        timeout = self._service.settings.request_timeout
        max_bytes = self._service.settings.max_request_bytes
        loop = asyncio.get_running_loop()
        partial_line_bytes = 0  # what has arrived of a line that has not ended
        seconds_left = timeout  # only time spent waiting for the peer counts against it
        while True:
            began = loop.time()
            try:
                async with asyncio.timeout(seconds_left if partial_line_bytes else None):
                    chunk = await connection.read_chunk()
            except TimeoutError:
                raise too_slow_to_arrive(timeout) from None
            if not chunk:
                return

            if b"\n" in chunk:
                line_bytes = partial_line_bytes + chunk.index(b"\n")
                partial_line_bytes = len(chunk.rpartition(b"\n")[2])
                seconds_left = timeout
            else:
                if partial_line_bytes:
                    seconds_left -= loop.time() - began
                partial_line_bytes += len(chunk)
                line_bytes = partial_line_bytes

            reservation.resize(min(line_bytes, max_bytes))
            yield chunk  # if the chunk ends a large line, this resumes once that line is answered
            reservation.resize(min(partial_line_bytes, max_bytes))


# The protocol itself, on either transport


async def _answer_lines(
    service: Service,
    caller: str,
    chunks: AsyncIterable[bytes],
    write: Callable[[bytes], Awaitable[None]],
) -> None:
    """Write a reply to each line of the input, in order, with enough running to fill the model."""
    await service.loaded.wait()
    bodies = _weighted_bodies(chunks, service.settings.max_request_bytes, service.capacity)
    with contextlib.suppress(ConnectionError):  # nobody is reading the replies any more
        await map_in_order(bodies, partial(_answer_body, service, caller), write, service.capacity)


async def _weighted_bodies(
    chunks: AsyncIterable[bytes], max_bytes: int, capacity: int
) -> AsyncIterator[tuple[Any, int]]:
    """Yield each line's JSON, or its RequestError, with its weight for `map_in_order`.

    The weight is the line's number of instances. A large line weighs more than `capacity`, so that
    it runs alone and is answered before the next line is read.
    """
    async for line in _split_lines(chunks, max_bytes):
        try:
            if len(line) > max_bytes:
                raise too_many_bytes(max_bytes)
            body = parse_json(line)
        except RequestError as error:
            body = error
        if len(line) > SMALL_REQUEST_BYTES:
            yield body, capacity + 1
        elif isinstance(body, dict) and isinstance(body.get("instances"), list):
            yield body, len(body["instances"])
        else:
            yield body, 1


async def _split_lines(chunks: AsyncIterable[bytes], max_bytes: int) -> AsyncIterator[bytes]:
    """Yield the lines that are not blank. A line over `max_bytes` is cut to one byte more."""
    line = bytearray()
    async for chunk in chunks:
        *line_ends, unfinished = chunk.split(b"\n")
        for line_end in line_ends:
            line += line_end[: max_bytes + 1 - len(line)]
            if line.strip():
                yield bytes(line)
            line.clear()
        line += unfinished[: max_bytes + 1 - len(line)]
    if line.strip():
        yield bytes(line)


async def _answer_body(service: Service, caller: str, body: Any) -> bytes:
    """Return the line that answers one body. `body` may be the error that its parsing raised."""
    line_id = body.get("id") if isinstance(body, dict) else None
    exchange = Exchange(service.settings, route="line", headers={}, caller=caller)
    try:
        with exchange:
            if isinstance(body, RequestError):
                raise body
            reply = await service.retry_until_admitted(lambda: service.predict(body))
    except RequestError as error:
        return _encode_reply(line_id, error.body() | {"request_id": exchange.request_id})
    if "instances" in body:
        return _encode_reply(line_id, {"instances": reply["predictions"]})
    return _encode_reply(line_id, reply["predictions"][0])


def _encode_reply(line_id: Any, reply: Any) -> bytes:
    if isinstance(line_id, dict | list):  # it might be nested too deeply for orjson to write
        line_id = None
    return orjson.dumps({"id": line_id} | reply, option=orjson.OPT_APPEND_NEWLINE)
