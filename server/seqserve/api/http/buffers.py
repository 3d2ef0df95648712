"""Caps the bytes that all requests hold together, from their first byte until they are answered."""

import asyncio
from typing import Self

from seqserve.request.errors import OverloadedError
from seqserve.workers import linux

# A request of up to this size is not counted, so it always fits. max_connections bounds their sum.
SMALL_REQUEST_BYTES = 64 << 10
TRIM_DELAY_SECONDS = 1


class BufferBudget:
    """The number of bytes that large requests may hold together, and the number that they do."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._is_trim_scheduled = False

    def schedule_trim(self) -> None:
        """Return freed memory to the system soon, once the stack frames that held it have gone."""
        if not self._is_trim_scheduled:
            self._is_trim_scheduled = True
            asyncio.get_running_loop().call_later(TRIM_DELAY_SECONDS, self._trim)

    def _trim(self) -> None:
        self._is_trim_scheduled = False
        linux.return_free_memory()


class BufferReservation:
    """One request's share of a BufferBudget. It is released when its `with` block ends."""

    def __init__(self, budget: BufferBudget) -> None:
        self._budget = budget
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int) -> None:
        """Hold `size` bytes from now on. Raises OverloadedError if they do not fit."""
        budget = self._budget
        if size <= SMALL_REQUEST_BYTES:
            size = 0
        growth = size - self._size
        if budget.used + growth > budget.limit:
            raise OverloadedError(
                f"Other large requests fill max_buffered_bytes, {budget.limit}. Try again shortly."
            )
        if growth < 0:
            budget.schedule_trim()
        budget.used += growth
        self._size = size
