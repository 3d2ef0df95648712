"""Helpers for running coroutines side by side, and for reading from a source that blocks."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

CPU_THREADS, DISK_THREADS = 6, 4
MAX_UNDELIVERED = 1024  # results that `map_in_order` holds behind a slow call
READ_AHEAD = 64  # values that `read_on_a_thread` reads before they are asked for

_END_OF_SOURCE = object()


# Disks and file locks can stall, so they have threads apart from those that tokenize.
_disk_threads = ThreadPoolExecutor(DISK_THREADS, "disk")


async def on_disk_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Do as `asyncio.to_thread` does, for a call that waits for a file or its lock."""
    call = partial(contextvars.copy_context().run, function, *arguments)
    return await asyncio.get_running_loop().run_in_executor(_disk_threads, call)


def start_all_threads() -> None:
    """Start every thread that the loop's executors can have, since later there may be no room."""
    cpu_threads = ThreadPoolExecutor(CPU_THREADS, "cpu")
    asyncio.get_running_loop().set_default_executor(cpu_threads)
    for executor, count in ((cpu_threads, CPU_THREADS), (_disk_threads, DISK_THREADS)):
        all_started = threading.Barrier(count + 1)
        for _ in range(count):
            executor.submit(all_started.wait)  # a thread that is busy makes it start another
        all_started.wait()


async def gather_or_cancel(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Run all at once, and return their results in order.

    The first failure cancels the others, and is raised as itself rather than in an ExceptionGroup.
    """
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def map_in_order(
    weighted_inputs: AsyncIterable[tuple[T, int]],
    call: Callable[[T], Awaitable[R]],
    deliver: Callable[[R], Awaitable[None]],
    capacity: int,
) -> None:
    """Run `call` on several inputs at a time, and `deliver` the results in the inputs' order.

    Each input comes with its weight, and those that are running weigh at most `capacity` together.
    An input that is heavier than that runs alone, and ends before the next is read. The first
    failure cancels the rest, and is raised as itself.
    """
    undelivered: asyncio.Queue[asyncio.Task[R] | None] = asyncio.Queue(MAX_UNDELIVERED)
    call_ended = asyncio.Event()
    running_weight = 0

    def release(weight: int, _task: object) -> None:
        nonlocal running_weight
        running_weight -= weight
        call_ended.set()

    async def wait_for_room(weight: int) -> None:
        while running_weight and running_weight + weight > capacity:
            call_ended.clear()
            await call_ended.wait()

    async def run(argument: T) -> R:  # a task needs a coroutine, and not just any awaitable
        return await call(argument)

    async def deliver_all() -> None:
        while task := await undelivered.get():
            await deliver(await task)

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(deliver_all())
            async for argument, weight in weighted_inputs:
                await wait_for_room(weight)
                running_weight += weight
                task = group.create_task(run(argument))
                task.add_done_callback(partial(release, weight))
                await undelivered.put(task)
                await wait_for_room(0)  # waits only for an input that is heavier than `capacity`
            await undelivered.put(None)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def read_on_a_thread(source: Iterable[T]) -> AsyncIterator[T]:
    """Yield the values of a blocking iterable, and raise any exception that it raises.

    A daemon thread does the reading, so a read that never returns does not keep the process alive.
    """
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[tuple[Any, Exception | None]] = asyncio.Queue()
    room = threading.Semaphore(READ_AHEAD)

    def send(value: object, error: Exception | None = None) -> None:
        room.acquire()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, (value, error))

    def read() -> None:
        try:
            for value in source:
                send(value)
            send(_END_OF_SOURCE)
        except Exception as error:
            send(_END_OF_SOURCE, error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        value, error = await queue.get()
        room.release()
        if error:
            raise error
        if value is _END_OF_SOURCE:
            return
        yield value
