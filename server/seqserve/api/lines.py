"""genienlp's own protocol: a V1 body a line, on stdin or over TCP. Replies come in order."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import orjson
import uvloop
from tornado.iostream import IOStream
from tornado.tcpserver import TCPServer

from seqserve.api.http.buffers import SMALL_BYTES, Buffers, Claim
from seqserve.api.server import address, listen
from seqserve.api.telemetry.exchange import Exchange
from seqserve.contract.errors import StartError
from seqserve.front.concurrency import map_in_order, read_on_a_thread
from seqserve.front.service import Service
from seqserve.request.errors import (
    RequestError,
    too_many_bytes,
    too_many_connections,
    too_slow_to_arrive,
)
from seqserve.request.schema import parse_json

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 16
LAST_REPLIES_SECONDS = 1


def serve(service: Service, port: int | None) -> None:
    """With no port, until stdin ends. A signal drains the lines in hand."""
    if port is not None and service.settings.api_key:
        raise StartError("The line protocol cannot carry api_key. Use kfserver, or --stdin")
    uvloop.run(_serve(service, port))


async def _serve(service: Service, port: int | None) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, service.stop)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, service.reload)
    if port is None:
        chunks = read_on_a_thread(iter(partial(os.read, 0, CHUNK_BYTES), b""))
        talks = {asyncio.create_task(_talk(service, "stdin", chunks, _write_stdout))}
        next(iter(talks)).add_done_callback(lambda _: service.stop())
    else:
        listener = listen(service.settings.host, port, "port")
        listener.setblocking(False)
        server = _LineServer(service)
        server.add_socket(listener)
        talks = server.talks
        log.info("Listening for lines on %s.", address(*listener.getsockname()[:2]))
    await service.run()
    if talks:
        ended, _ = await asyncio.wait(talks, timeout=LAST_REPLIES_SECONDS)
        for talk in ended:
            talk.result()


async def _write_stdout(line: bytes) -> None:
    def write() -> None:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()

    await asyncio.to_thread(write)


class _LineServer(TCPServer):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service
        self._buffers = Buffers(service.settings.buffered_bytes)
        self.talks: set[asyncio.Task[None]] = set()

    def handle_stream(self, stream: IOStream, address: Any) -> None:
        # An IOStream closes at the end of its input, and the replies would be lost.
        task = asyncio.create_task(self._connected(stream.socket.dup(), address[0]))
        stream.close()
        self.talks.add(task)
        task.add_done_callback(self.talks.discard)

    async def _connected(self, connection: Any, peer: str) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)

        async def write(line: bytes) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(line)
            await writer.drain()

        most = self._service.settings.max_connections
        with contextlib.closing(writer), Claim(self._buffers) as claim:
            try:
                if len(self.talks) > most:
                    raise too_many_connections(most)
                await _talk(self._service, peer, self._chunks(reader, claim), write)
            except RequestError as error:  # no later line could be told from the broken one
                writer.write(_line(None, error.body()))

    async def _chunks(self, reader: asyncio.StreamReader, claim: Claim) -> AsyncIterator[bytes]:
        """A connection may idle between lines, but a line that has begun has a deadline."""
        settings, now = self._service.settings, asyncio.get_running_loop().time
        unended, left = 0, settings.request_timeout
        while True:
            began = now()
            try:
                async with asyncio.timeout(left if unended else None):
                    chunk = await reader.read(CHUNK_BYTES)
            except TimeoutError:
                raise too_slow_to_arrive(settings.request_timeout) from None
            if not chunk:
                return
            _, newline, rest = chunk.rpartition(b"\n")
            left = left - (now() - began) if unended and not newline else settings.request_timeout
            claim.resize(min(unended + len(chunk.partition(b"\n")[0]), settings.max_request_bytes))
            unended = len(rest) + (0 if newline else unended)
            yield chunk  # if it ends a large line, this returns once that is answered
            claim.resize(min(unended, settings.max_request_bytes))


async def _talk(
    service: Service,
    caller: str,
    chunks: AsyncIterable[bytes],
    write: Callable[[bytes], Awaitable[None]],
) -> None:
    await service.loaded.wait()
    bodies = _bodies(chunks, service.settings.max_request_bytes, service.capacity + 1)
    with contextlib.suppress(ConnectionError):  # nobody is reading any more
        await map_in_order(bodies, partial(_reply, service, caller), write, service.capacity)


async def _bodies(
    chunks: AsyncIterable[bytes], limit: int, heavy: int
) -> AsyncIterator[tuple[Any, int]]:
    """Each line's JSON or its error, with its count of instances, or `heavy` if it is large."""
    async for line in _lines(chunks, limit):
        try:
            if len(line) > limit:
                raise too_many_bytes(limit)
            body = parse_json(line)
        except RequestError as error:
            body = error
        instances = body.get("instances") if isinstance(body, dict) else None
        count = len(instances) if isinstance(instances, list) else 1
        yield body, heavy if len(line) > SMALL_BYTES else count


async def _lines(chunks: AsyncIterable[bytes], limit: int) -> AsyncIterator[bytes]:
    """Of a line over the limit, only enough is kept to show that it is."""
    line = bytearray()
    async for chunk in chunks:
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                if line.strip():
                    yield bytes(line)
                line.clear()
            line += piece[: limit + 1 - len(line)]
    if line.strip():
        yield bytes(line)


async def _reply(service: Service, caller: str, body: Any) -> bytes:
    id_ = body.get("id") if isinstance(body, dict) else None
    try:
        with Exchange("line", {}, caller) as exchange:
            if isinstance(body, RequestError):
                raise body
            predictions = (await service.retry_until_admitted(lambda: service.predict(body)))[
                "predictions"
            ]
        reply: Any = {"instances": predictions} if "instances" in body else predictions[0]
    except RequestError as error:
        reply = error.body() | {"request_id": exchange.request_id}
    return _line(id_, reply)


def _line(id_: Any, reply: Any) -> bytes:
    id_ = None if isinstance(id_, dict | list) else id_  # too deep a one could not be written
    return orjson.dumps({"id": id_} | reply, option=orjson.OPT_APPEND_NEWLINE)
