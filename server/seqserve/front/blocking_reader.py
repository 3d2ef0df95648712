"""Reads a source that can block, such as stdin, without blocking the event loop or the exit."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

READ_AHEAD = 64
_END = object()


async def read_on_a_thread(source: Iterable[T]) -> AsyncIterator[T]:
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[tuple[Any, Exception | None]] = asyncio.Queue()
    room = threading.Semaphore(READ_AHEAD)

    def send(item: object, error: Exception | None = None) -> None:
        room.acquire()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, (item, error))

    def read() -> None:
        try:
            for item in source:
                send(item)
            send(_END)
        except Exception as error:
            send(_END, error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        item, error = await queue.get()
        room.release()
        if error:
            raise error
        if item is _END:
            return
        yield item
