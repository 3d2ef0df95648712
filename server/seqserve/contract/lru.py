"""A thread-safe cache that is bounded in bytes, and drops its least recently used entries.

cachetools is not used, because the workers and their supervisor must run where only torch and
transformers are installed, as they do in `make gpu-check`.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

ENTRY_BYTES = 400  # what an entry counts for its key and its bookkeeping


class LruCache(Generic[K, V]):
    """Maps keys to values. A missing or expired key reads as None."""

    def __init__(self, max_bytes: int, seconds: float = math.inf) -> None:
        """An entry expires `seconds` after it was put, however often it is read."""
        self._max_bytes = max_bytes
        self._lifetime = seconds
        self._used_bytes = 0
        # Each entry is a value, its size and when it expires. The most recently used is last.
        self._entries = OrderedDict[K, tuple[V, int, float]]()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        """Count the entries that have not expired."""
        with self._lock:
            now = time.monotonic()
            return sum(expires_at > now for _, _, expires_at in self._entries.values())

    def __iter__(self) -> Iterator[K]:
        """Iterate over the keys that it has now."""
        with self._lock:
            return iter(list(self._entries))

    def get(self, key: K) -> V | None:
        """Return a key's value, and mark it as the most recently used."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            value, _, expires_at = entry
            if expires_at <= time.monotonic():
                return None
            self._entries.move_to_end(key)
            return value

    def put(self, key: K, value: V, size: int = 0) -> None:
        """Store a value of `size` bytes, unless it is larger than the whole cache."""
        size += ENTRY_BYTES
        with self._lock:
            self.pop(key)
            if size <= self._max_bytes:
                self._entries[key] = value, size, time.monotonic() + self._lifetime
                self._used_bytes += size
            while self._used_bytes > self._max_bytes:
                least_recent_key = next(iter(self._entries))
                self.pop(least_recent_key)

    def pop(self, key: K) -> V | None:
        """Remove a key, and return the value that `get` would have."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None:
                return None
            value, size, expires_at = entry
            self._used_bytes -= size
            return value if expires_at > time.monotonic() else None
