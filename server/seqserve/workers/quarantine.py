"""Inputs known to break a worker, by hash. Bounded, and entries expire."""

from collections import OrderedDict


class Quarantine:
    def __init__(self, size: int = 10_000, seconds: float = 3600) -> None:
        self._size = size
        self._seconds = seconds
        self._entries: OrderedDict[str, tuple[float, str]] = OrderedDict()  # oldest first

    def add(self, key: str, reason: str, now: float) -> None:
        self._entries.pop(key, None)
        self._entries[key] = (now + self._seconds, reason)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)

    def reason(self, key: str, now: float) -> str | None:
        self._expire(now)
        return self._entries[key][1] if key in self._entries else None

    def count(self, now: float) -> int:
        self._expire(now)
        return len(self._entries)

    def _expire(self, now: float) -> None:
        while self._entries and next(iter(self._entries.values()))[0] <= now:
            self._entries.popitem(last=False)
