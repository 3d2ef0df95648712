"""Bounds the work in hand: a count of instances, a deadline for each request, early refusals."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from seqserve.front import metrics
from seqserve.front.admission.overload import Demand, Overload
from seqserve.request.errors import DeadlineExceededError, OverloadedError, RequestError
from seqserve.request.replies import CallerStatus

_TOO_LATE = "The server has more work than it can finish before this request's deadline."
_PLACE_TAKEN = "The queue is full, and this caller or model had the most in it."


Share = tuple[str, str]  # a model's name, and a caller


class Ticket(Demand):
    """An admitted request. A document's pieces count as instances."""

    add_segments: Callable[[int], None]  # may raise OverloadedError

    def __init__(self, share: Share, number: int, instances: int, timeout: float) -> None:
        self.share, (self.model, caller) = share, share
        super().__init__(caller, instances, timeout, asyncio.get_running_loop().time() + timeout)
        self.lane = (caller, number)
        self.timer = asyncio.timeout_at(self.deadline)
        self.error: Exception | None = None
        self.places = instances  # in the queue
        self.check: Callable[[], None] = lambda: None  # raises if it could never end in time

    def fail(self, error: Exception) -> None:
        """Ends the request with this error, wherever it is waiting."""
        if not self.timer.expired():
            self.error = error
            with suppress(RuntimeError):  # it has ended
                self.timer.reschedule(0)


class Admission:
    """The queue is the server's. Each model has its own forecast, so a slow one refuses alone."""

    def __init__(self, max_queue: int) -> None:
        self._max_queue = max_queue
        self._overloads: dict[str, Overload] = {}
        self._numbers = itertools.count(1)
        self._tickets: dict[Ticket, None] = {}  # in order of arrival
        self._shares = Counter[Share]()  # of the queue's places
        self._depths = Counter[str]()  # by model
        self._ended = Counter[str]()  # instances of the requests that have left
        self.idle = asyncio.Event()
        self.idle.set()

    @asynccontextmanager
    async def admit(
        self, share: Share, instances: int, max_places: int, timeout: float, max_timeout: float
    ) -> AsyncIterator[Ticket]:
        """A request with more pieces than `max_places` runs that many at a time."""
        now = asyncio.get_running_loop().time
        ticket = Ticket(share, next(self._numbers), instances, timeout)
        ticket.add_segments = partial(self._add_segments, ticket, max_places)
        if (overload := self._overloads.get(ticket.model)) is None:
            overload = self._overloads[ticket.model] = Overload(max_timeout)
        displaced = self._displaced_by(share, instances)
        if not overload.admits(ticket, now()):
            raise OverloadedError(f"{_TOO_LATE} Try again shortly.")
        for other in displaced:
            self._refuse(other, _PLACE_TAKEN)
        self._tickets[ticket] = None
        self._change(share, instances)
        try:
            async with ticket.timer:
                yield ticket
            ticket.left = 0
        except TimeoutError:
            if isinstance(error := ticket.error, RequestError):
                raise error.copy() from None  # a copy has this request's id
            if error:
                raise error from None
            if self._depths[ticket.model] > ticket.places:
                overload.missed(ticket, now())
            raise DeadlineExceededError(
                f"No answer within request_timeout, {ticket.timeout:g} s. Ask for less, or retry."
            ) from None
        finally:
            self._release(ticket)

    def review(self, is_disturbed: Callable[[str], bool]) -> None:
        """A model is disturbed while it loads, or one of its workers has failed or hangs."""
        now = asyncio.get_running_loop().time()
        for model, overload in self._overloads.items():
            if is_disturbed(model):
                overload.forget()
            own = [ticket for ticket in self._tickets if ticket.model == model]
            ended = self._ended[model] + sum(one.instances - one.left for one in own)
            for late in overload.review(own, ended, sum(max(0, one.running) for one in own), now):
                assert isinstance(late, Ticket)
                self._refuse(late, _TOO_LATE)
        for ticket in list(self._tickets):
            try:
                ticket.check()
            except RequestError as error:
                ticket.fail(error)

    def callers(self) -> list[CallerStatus]:
        now = asyncio.get_running_loop().time()
        found: dict[str, CallerStatus] = {}
        for ticket in self._tickets:
            empty = CallerStatus(
                caller=ticket.caller, requests=0, instances=0, running=0, seconds=0
            )
            own = found.setdefault(ticket.caller, empty)
            own["requests"] += 1
            own["instances"] += ticket.places
            own["running"] += max(0, ticket.running)
            own["seconds"] = max(own["seconds"], round(now + ticket.timeout - ticket.deadline, 3))
        return sorted(found.values(), key=lambda one: -one["instances"])

    def _add_segments(self, ticket: Ticket, max_places: int, pieces: int) -> None:
        more = min(pieces, max_places - ticket.places)
        if pieces and ticket in self._tickets:
            for other in self._displaced_by(ticket.share, more):
                self._refuse(other, _PLACE_TAKEN)
            ticket.instances += pieces
            ticket.left += pieces
            ticket.places += more
            self._change(ticket.share, more)

    def _displaced_by(self, share: Share, places: int) -> list[Ticket]:
        """In a full queue, a model with little in it takes the place of the one with most.

        Failing that, a caller takes the place of the one with most for the same model.
        """
        depth, model = self._depths.total(), share[0]
        if (lacking := depth + places - self._max_queue) <= 0:
            return []
        callers = Counter({one: held for one, held in self._shares.items() if one[0] == model})
        levels: list[tuple[Counter[Any], Any, str]] = [
            (self._depths, model, "model"),
            (callers, share, "share"),
        ]
        for counts, own, key in levels:
            for largest, held in counts.most_common(1):
                fair, freed, displaced = counts[own] + places, 0, []
                for other in reversed(self._tickets) if held > fair else ():
                    is_spare = not other.has_started and held - freed - other.places >= fair
                    if is_spare and getattr(other, key) == largest:
                        displaced.append(other)
                        if (freed := freed + other.places) >= lacking:
                            return displaced
        raise OverloadedError(
            f"The queue holds {depth} of {self._max_queue} instances, and has no room "
            f"for {places} more. Try again shortly."
        )

    def _refuse(self, ticket: Ticket, reason: str) -> None:
        ticket.fail(OverloadedError(f"{reason} Try again shortly."))
        self._release(ticket)

    def _release(self, ticket: Ticket) -> None:
        if ticket in self._tickets:
            del self._tickets[ticket]
            self._ended[ticket.model] += ticket.instances - ticket.left
            self._change(ticket.share, -ticket.places)

    def _change(self, share: Share, places: int) -> None:
        self._shares[share] += places
        if not self._shares[share]:
            del self._shares[share]
        self._depths[share[0]] += places
        metrics.QUEUE_DEPTH.labels(share[0]).set(self._depths[share[0]])
        if self._shares:
            self.idle.clear()
        else:
            self.idle.set()
