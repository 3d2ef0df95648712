"""Bounds the work in hand: a count of instances, and a deadline for each request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seqserve.front import metrics
from seqserve.request.errors import DeadlineExceededError, OverloadedError


class Admission:
    def __init__(self, max_queue: int, timeout: float) -> None:
        self._max_queue = max_queue
        self._timeout = timeout
        self._depth = 0
        self.idle = asyncio.Event()
        self.idle.set()

    @asynccontextmanager
    async def admit(self, instances: int) -> AsyncIterator[None]:
        if self._depth + instances > self._max_queue:
            raise OverloadedError(
                f"The queue holds {self._depth} of {self._max_queue} instances, and has no room "
                f"for {instances} more. Try again shortly."
            )
        self._change(instances)
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            raise DeadlineExceededError(
                f"No answer within request_timeout, {self._timeout:g} s. Ask for less, or retry."
            ) from None
        finally:
            self._change(-instances)

    def _change(self, instances: int) -> None:
        self._depth += instances
        metrics.QUEUE_DEPTH.set(self._depth)
        if self._depth:
            self.idle.clear()
        else:
            self.idle.set()
