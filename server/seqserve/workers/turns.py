"""A queue in which callers take turns, and so do one caller's requests. Plain policy."""

from __future__ import annotations

from collections import deque
from typing import Any, Generic, Hashable, Iterable, Iterator, TypeVar

from seqserve.contract.messages import Lane

T = TypeVar("T", bound=Hashable)


class _Ring:
    """Members in order of turn. A newcomer goes before the one that was served last."""

    def __init__(self) -> None:
        self.members: dict[Hashable, Any] = {}
        self._last: Hashable = None

    def __iter__(self) -> Iterator[Any]:
        yield from (member for key, member in self.members.items() if key != self._last)
        if self._last in self.members:
            yield self.members[self._last]

    def served(self, key: Hashable) -> None:
        if self._last != key and self._last in self.members:
            self.members[self._last] = self.members.pop(self._last)
        self._last = key


class Turns(Generic[T]):
    def __init__(self) -> None:
        self._callers = _Ring()  # of rings of requests, each a dict of its items in order
        self._lanes: dict[T, Lane] = {}

    def __len__(self) -> int:
        return len(self._lanes)

    def __contains__(self, item: T) -> bool:
        return item in self._lanes

    def __iter__(self) -> Iterator[T]:
        """Every item, in the order of their turns."""
        return _interleave(map(_interleave, self._callers))

    def heads(self) -> Iterator[T]:
        """Each request's next item, in the order of their turns."""
        return _interleave((next(iter(items)) for items in ring) for ring in self._callers)

    def add(self, item: T, lane: Lane) -> None:
        caller, request = self._lanes[item] = lane
        self._callers.members.setdefault(caller, _Ring()).members.setdefault(request, {})[item] = 0

    def take(self, item: T) -> None:
        """Remove it, and count that as its caller's and its request's turn."""
        caller, request = self._lanes[item]
        self._callers.served(caller)
        self._callers.members[caller].served(request)
        self.discard(item)

    def discard(self, item: T) -> None:
        if item in self._lanes:
            caller, request = self._lanes.pop(item)
            requests = self._callers.members[caller].members
            del requests[request][item]
            if not requests[request]:
                del requests[request]
            if not requests:
                del self._callers.members[caller]


def _interleave(lanes: Iterable[Iterable[T]]) -> Iterator[T]:
    later: deque[Iterator[T]] = deque()
    fresh = map(iter, lanes)
    while True:
        lane = next(fresh, None) or (later.popleft() if later else None)
        if lane is None:
            return
        for item in lane:
            yield item
            later.append(lane)
            break
