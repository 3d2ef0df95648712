"""A fair queue, in which callers take turns, and so do each caller's requests.

It is a round robin of round robins. If caller A has queued a1, a2 and a3, and caller B has queued
b1, they come out as a1, b1, a2, a3. The supervisor and the engines all order their jobs with it.
"""

from __future__ import annotations

from collections import deque
from typing import Any, Generic, Hashable, Iterable, Iterator, TypeVar

from seqserve.contract.messages import Lane

T = TypeVar("T", bound=Hashable)


class _RoundRobin:
    """Iterates over its members in the order of their turns.

    The member that was served last comes last, even after members that have joined since.
    """

    def __init__(self) -> None:
        self.members: dict[Hashable, Any] = {}
        self._last_served: Hashable = None

    def __iter__(self) -> Iterator[Any]:
        yield from (member for key, member in self.members.items() if key != self._last_served)
        if self._last_served in self.members:
            yield self.members[self._last_served]

    def mark_served(self, key: Hashable) -> None:
        """Note that a member has had a turn, and move the one before it to the back."""
        if self._last_served != key and self._last_served in self.members:
            self.members[self._last_served] = self.members.pop(self._last_served)
        self._last_served = key


class FairQueue(Generic[T]):
    """A queue of jobs, each in the lane of its caller and request."""

    def __init__(self) -> None:
        # Each caller is a round robin of requests. Each request is a dict, whose keys are its jobs.
        self._callers = _RoundRobin()
        self._lanes: dict[T, Lane] = {}

    def __len__(self) -> int:
        return len(self._lanes)

    def __contains__(self, job: T) -> bool:
        return job in self._lanes

    def __iter__(self) -> Iterator[T]:
        """Yield every job, in the order of their turns."""
        return _interleave(_interleave(requests) for requests in self._callers)

    def heads(self) -> Iterator[T]:
        """Yield each request's next job, in the order of their turns."""
        return _interleave(_first_jobs(requests) for requests in self._callers)

    def add(self, job: T, lane: Lane) -> None:
        """Queue a job behind the others of its request."""
        self._lanes[job] = lane
        caller, request = lane
        requests = self._callers.members.setdefault(caller, _RoundRobin())
        requests.members.setdefault(request, {})[job] = None

    def take(self, job: T) -> None:
        """Remove a job, and count that as its caller's and its request's turn."""
        caller, request = self._lanes[job]
        self._callers.mark_served(caller)
        self._callers.members[caller].mark_served(request)
        self.discard(job)

    def discard(self, job: T) -> None:
        """Remove a job if it is queued, and count no turn."""
        if job in self._lanes:
            caller, request = self._lanes.pop(job)
            requests = self._callers.members[caller].members
            del requests[request][job]
            if not requests[request]:
                del requests[request]
            if not requests:
                del self._callers.members[caller]


def _first_jobs(requests: Iterable[Iterable[T]]) -> Iterator[T]:
    for jobs in requests:
        yield next(iter(jobs))


def _interleave(queues: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first job of each queue, then the second of each, and so on.

    A queue is opened only when its first job is due, since most uses need only the first few jobs.
    """
    unopened = map(iter, queues)
    opened: deque[Iterator[T]] = deque()
    while True:
        queue = next(unopened, None)
        if queue is None:
            if not opened:
                return
            queue = opened.popleft()
        for job in queue:  # takes one job, or none from a queue that has run out
            yield job
            opened.append(queue)
            break
