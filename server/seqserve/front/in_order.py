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
    """Each item comes with its weight. Those running weigh at most `capacity`, or are just one."""
    pending: asyncio.Queue[asyncio.Task[R] | None] = asyncio.Queue(RESULTS_HELD)
    lighter = asyncio.Event()
    running = 0

    def release(weight: int, _: object) -> None:
        nonlocal running
        running -= weight
        lighter.set()

    async def run(item: T) -> R:
        return await call(item)

    async def deliver_all() -> None:
        while task := await pending.get():
            await deliver(await task)

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(deliver_all())
            async for item, weight in items:
                while running and running + weight > capacity:
                    lighter.clear()
                    await lighter.wait()
                running += weight
                task = group.create_task(run(item))
                task.add_done_callback(partial(release, weight))
                await pending.put(task)
            await pending.put(None)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
