"""Runs a stream of calls side by side, and gives their results in order, in bounded memory."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from typing import TypeVar

T = TypeVar("T")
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
