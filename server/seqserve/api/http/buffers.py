"""Caps the bytes that all requests hold together, from their first byte to their answer."""

import asyncio
from typing import Self

from seqserve.request.errors import OverloadedError
from seqserve.workers import linux

SMALL_BYTES = 64 << 10  # so small a request always fits. max_connections bounds their sum.
TRIM_SECONDS = 1


class Buffers:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._trim_due = False

    def trim_soon(self) -> None:
        """Once the frames that held the bytes have gone too."""

        def trim() -> None:
            self._trim_due = False
            linux.return_free_memory()

        if not self._trim_due:
            self._trim_due = True
            asyncio.get_running_loop().call_later(TRIM_SECONDS, trim)


class Claim:
    """One request's share of the buffers, until its `with` block ends."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int) -> None:
        buffers = self._buffers
        size = size if size > SMALL_BYTES else 0
        if buffers.used - self._size + size > buffers.limit:
            raise OverloadedError(
                f"Other large requests fill max_buffered_bytes, {buffers.limit}. Try again shortly."
            )
        if size < self._size:
            buffers.trim_soon()
        buffers.used += size - self._size
        self._size = size
