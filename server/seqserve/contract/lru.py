"""A cache that is bounded in bytes.

Not cachetools', since the workers and their supervisor must run where there is only torch and
transformers, as `make gpu-check` does.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

ENTRY_BYTES = 400  # for its key and its bookkeeping


class Lru(Generic[K, V]):
    def __init__(self, max_bytes: int, seconds: float = math.inf) -> None:
        """An entry expires so many `seconds` after it was put."""
        self.bytes = 0
        self._max_bytes = max_bytes
        self._seconds = seconds
        self._entries = OrderedDict[K, tuple[V, int, float]]()  # the latest used is last
        self._lock = threading.RLock()

    def __len__(self) -> int:
        with self._lock:
            now = time.monotonic()
            return sum(end > now for _, _, end in self._entries.values())

    def get(self, key: K) -> V | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None or entry[2] <= time.monotonic():
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, size: int = 0) -> None:
        """One that is larger than the cache is not kept."""
        with self._lock:
            self.pop(key)
            if (size := size + ENTRY_BYTES) <= self._max_bytes:
                self._entries[key] = value, size, time.monotonic() + self._seconds
                self.bytes += size
            while self.bytes > self._max_bytes:
                self.pop(next(iter(self._entries)))

    def pop(self, key: K) -> V | None:
        with self._lock:
            value = self.get(key)
            if entry := self._entries.pop(key, None):
                self.bytes -= entry[1]
            return value
