"""Ways to run things side by side: all at once, in order, or from a source that blocks."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


async def together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """The first failure stops the others, and is raised as itself."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


R = TypeVar("R")

RESULTS_HELD = 1024  # behind one that is slow


async def map_in_order(
    items: AsyncIterable[tuple[T, int]],
    call: Callable[[T], Awaitable[R]],
    deliver: Callable[[R], Awaitable[None]],
    capacity: int,
) -> None:
    """Each item comes with its weight, and those running weigh at most `capacity`.

    A heavier one runs alone, and ends before the next is read.
    """
    pending: asyncio.Queue[asyncio.Task[R] | None] = asyncio.Queue(RESULTS_HELD)
    lighter = asyncio.Event()
    running = 0

    def release(weight: int, _: object) -> None:
        nonlocal running
        running -= weight
        lighter.set()

    async def wait_for_room(weight: int) -> None:
        while running and running + weight > capacity:
            lighter.clear()
            await lighter.wait()

    async def run(item: T) -> R:
        return await call(item)

    async def deliver_all() -> None:
        while task := await pending.get():
            await deliver(await task)

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(deliver_all())
            async for item, weight in items:
                await wait_for_room(weight)
                running += weight
                task = group.create_task(run(item))
                task.add_done_callback(partial(release, weight))
                await pending.put(task)
                await wait_for_room(0)
            await pending.put(None)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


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
