"""Bounds the work in hand: a count of instances, a deadline for each request, early refusals."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from seqserve.front import metrics
from seqserve.front.overload import Demand, Overload
from seqserve.request.errors import DeadlineExceededError, OverloadedError
from seqserve.request.replies import CallerStatus

_TOO_LATE = "The server has more work than it can finish before this request's deadline."
_PLACE_TAKEN = "The queue is full, and this caller had the most in it."


class Ticket(Demand):
    """An admitted request. A document's pieces count as instances."""

    add_pieces: Callable[[int], None]  # may raise OverloadedError

    def __init__(self, caller: str, number: int, instances: int, timeout: float) -> None:
        super().__init__(caller, instances, timeout, asyncio.get_running_loop().time() + timeout)
        self.lane = (caller, number)
        self.timer = asyncio.timeout_at(self.deadline)
        self.refusal: str | None = None
        self.places = instances  # in the queue


class Admission:
    def __init__(self, max_queue: int, timeout: float, most_places: int | None = None) -> None:
        """A request with more pieces than `most_places` runs that many at a time."""
        self._max_queue = max_queue
        self._most_places = most_places or max_queue
        self._timeout = timeout
        self._overload = Overload(timeout)
        self._numbers = itertools.count(1)
        self._tickets: dict[Ticket, None] = {}  # in order of arrival
        self._shares = Counter[str]()  # instances, by caller
        self._depth = 0
        self._ended = 0  # instances of the requests that have left
        self.idle = asyncio.Event()
        self.idle.set()

    @asynccontextmanager
    async def admit(self, caller: str, instances: int, timeout: float) -> AsyncIterator[Ticket]:
        now = asyncio.get_running_loop().time
        ticket = Ticket(caller, next(self._numbers), instances, min(timeout, self._timeout))
        ticket.add_pieces = partial(self._add_pieces, ticket)
        displaced = self._displaced_by(caller, instances)
        if not self._overload.admits(ticket, now()):
            raise OverloadedError(f"{_TOO_LATE} Try again shortly.")
        for other in displaced:
            self._refuse(other, _PLACE_TAKEN)
        self._tickets[ticket] = None
        self._change(caller, instances)
        try:
            async with ticket.timer:
                yield ticket
            ticket.left = 0
        except TimeoutError:
            if ticket.refusal:
                raise OverloadedError(f"{ticket.refusal} Try again shortly.") from None
            if len(self._tickets) > 1:
                self._overload.missed(ticket, now())
            raise DeadlineExceededError(
                f"No answer within request_timeout, {ticket.timeout:g} s. Ask for less, or retry."
            ) from None
        finally:
            self._release(ticket)

    def review(self, running: int, is_disturbed: bool) -> None:
        """`running` counts the generator's jobs. `is_disturbed`: a worker has failed or hangs."""
        if is_disturbed:
            self._overload.forget()
        ended = self._ended + sum(t.instances - t.left for t in self._tickets)
        now = asyncio.get_running_loop().time()
        for late in self._overload.review(self._tickets, ended, running, now):
            assert isinstance(late, Ticket)
            self._refuse(late, _TOO_LATE)

    def callers(self) -> list[CallerStatus]:
        now = asyncio.get_running_loop().time()
        found = {
            caller: CallerStatus(caller=caller, requests=0, instances=share, running=0, seconds=0)
            for caller, share in self._shares.most_common()
        }
        for ticket in self._tickets:
            own = found[ticket.caller]
            own["requests"] += 1
            own["running"] += max(0, ticket.running)
            own["seconds"] = max(own["seconds"], round(now + ticket.timeout - ticket.deadline, 3))
        return list(found.values())

    def _add_pieces(self, ticket: Ticket, pieces: int) -> None:
        more = min(pieces, self._most_places - ticket.places)
        if pieces and ticket in self._tickets:
            for other in self._displaced_by(ticket.caller, more):
                self._refuse(other, _PLACE_TAKEN)
            ticket.instances += pieces
            ticket.left += pieces
            ticket.places += more
            self._change(ticket.caller, more)

    def _displaced_by(self, caller: str, places: int) -> list[Ticket]:
        """In a full queue, a caller with little in it takes the place of the one with most."""
        lacking = self._depth + places - self._max_queue
        if lacking <= 0:
            return []
        ((largest, share),) = self._shares.most_common(1)
        fair = self._shares[caller] + places
        displaced = []
        for other in reversed(self._tickets) if share > fair else ():
            if other.caller == largest and not other.has_started and share - other.places >= fair:
                displaced.append(other)
                share -= other.places
                if (lacking := lacking - other.places) <= 0:
                    return displaced
        raise OverloadedError(
            f"The queue holds {self._depth} of {self._max_queue} instances, and has no room "
            f"for {places} more. Try again shortly."
        )

    def _refuse(self, ticket: Ticket, reason: str) -> None:
        if not ticket.timer.expired():
            ticket.refusal = reason
            ticket.timer.reschedule(0)
        self._release(ticket)

    def _release(self, ticket: Ticket) -> None:
        if ticket in self._tickets:
            del self._tickets[ticket]
            self._ended += ticket.instances - ticket.left
            self._change(ticket.caller, -ticket.places)

    def _change(self, caller: str, instances: int) -> None:
        self._shares[caller] += instances
        if not self._shares[caller]:
            del self._shares[caller]
        self._depth += instances
        metrics.QUEUE_DEPTH.set(self._depth)
        if self._depth:
            self.idle.clear()
        else:
            self.idle.set()
