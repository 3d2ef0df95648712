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

from seqserve.api.exchange import Exchange
from seqserve.api.predictor import Predictor
from seqserve.api.server import address, listen
from seqserve.front.blocking_reader import read_on_a_thread
from seqserve.front.in_order import map_in_order
from seqserve.request.errors import RequestError, too_many_bytes
from seqserve.request.schema import parse_json

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 16
LAST_REPLIES_SECONDS = 1


def serve(predictor: Predictor, port: int | None) -> None:
    """With no port, until stdin ends. A signal drains the lines in hand."""
    uvloop.run(_serve(predictor, port))


async def _serve(predictor: Predictor, port: int | None) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, predictor.stop)
    if port is None:
        chunks = read_on_a_thread(iter(partial(os.read, 0, CHUNK_BYTES), b""))
        talks = {asyncio.create_task(_talk(predictor, chunks, _write_stdout))}
        next(iter(talks)).add_done_callback(lambda _: predictor.stop())
    else:
        listener = listen(predictor.settings.host, port, "port")
        listener.setblocking(False)
        server = _LineServer(predictor)
        server.add_socket(listener)
        talks = server.talks
        log.info("Listening for lines on %s.", address(*listener.getsockname()[:2]))
    await predictor.start_engine()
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
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self._predictor = predictor
        self.talks: set[asyncio.Task[None]] = set()

    def handle_stream(self, stream: IOStream, address: Any) -> None:
        # An IOStream closes at the end of its input, and the replies would be lost.
        task = asyncio.create_task(self._connected(stream.socket.dup()))
        stream.close()
        self.talks.add(task)
        task.add_done_callback(self.talks.discard)

    async def _connected(self, connection: Any) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await reader.read(CHUNK_BYTES):
                yield chunk

        async def write(line: bytes) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(line)
            await writer.drain()

        with contextlib.closing(writer):
            await _talk(self._predictor, chunks(), write)


async def _talk(
    predictor: Predictor, chunks: AsyncIterable[bytes], write: Callable[[bytes], Awaitable[None]]
) -> None:
    await predictor.loaded.wait()
    bodies = _bodies(chunks, predictor.settings.max_request_bytes)
    with contextlib.suppress(ConnectionError):  # nobody is reading any more
        await map_in_order(bodies, partial(_reply, predictor), write, predictor.capacity)


async def _bodies(chunks: AsyncIterable[bytes], limit: int) -> AsyncIterator[tuple[Any, int]]:
    """Each line's JSON or its error, with its count of instances."""
    async for line in _lines(chunks, limit):
        try:
            if len(line) > limit:
                raise too_many_bytes(limit)
            body = parse_json(line)
        except RequestError as error:
            body = error
        instances = body.get("instances") if isinstance(body, dict) else None
        yield body, len(instances) if isinstance(instances, list) else 1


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


async def _reply(predictor: Predictor, body: Any) -> bytes:
    id_ = body.get("id") if isinstance(body, dict) else None
    try:
        with Exchange("line", None) as exchange:
            if isinstance(body, RequestError):
                raise body
            predictions = await predictor.patiently(body)
        reply = {"instances": predictions} if "instances" in body else predictions[0]
    except RequestError as error:
        reply = error.body() | {"request_id": exchange.request_id}
    id_ = None if isinstance(id_, dict | list) else id_  # too deep a one could not be written
    return orjson.dumps({"id": id_} | reply, option=orjson.OPT_APPEND_NEWLINE)
