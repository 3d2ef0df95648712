"""The admission queue, which bounds the work in hand and enforces each request's deadline.

The queue has `max_queue` places, and an admitted request holds one for each of its segments. Its
work is first guessed from its characters, and is known once it has been split and tokenized. The
queue only counts: the order in which jobs run is decided by their pool.
"""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from seqserve.front import metrics
from seqserve.front.admission.overload import Demand, Overload
from seqserve.request.errors import OverloadedError, RequestError, deadline_exceeded
from seqserve.request.replies import CallerStatus

Holder = TypeVar("Holder", bound=Hashable)  # of places in the queue: a model, or a Share

Share = tuple[str, str]  # a model's name and a caller

RESERVED_ONE_IN = 16  # of the queue's places, for light callers
LIGHT_PLACES = 4  # the most that a light caller holds
FIRST_WORK_PER_CHAR = 1 / 120  # until a model's requests have shown better
LEARNING_RATE = 0.05

_TOO_LATE = "The server has more work than it can finish before this request's deadline."
_DISPLACED = "The queue is full, and this caller or model had the most in it."


class Ticket(Demand):
    """An admitted request's hold on the queue."""

    # Counts this many more segments and this work, once the texts have been split. The first call
    # replaces the guess of its work. Raises OverloadedError.
    add_segments: Callable[[int, float], None]

    def __init__(
        self, share: Share, number: int, instances: int, chars: int, timeout: float
    ) -> None:
        model, caller = share
        deadline = asyncio.get_running_loop().time() + timeout
        super().__init__(caller, instances, 0.0, timeout, deadline)
        self.chars = chars
        self.is_work_known = False
        self.share = share
        self.model = model
        self.lane = (caller, number)
        self.places = instances  # that it holds in the queue
        self.timer = asyncio.timeout_at(deadline)
        self.error: Exception | None = None  # why it was ended before its deadline
        # Called at each review. It raises RequestError if the request could never end in time.
        self.check: Callable[[], None] = lambda: None

    def fail(self, error: Exception) -> None:
        """End the request with `error`, wherever it is waiting, by making its timer fire now."""
        if not self.timer.expired():
            self.error = error
            with suppress(RuntimeError):  # the request has already ended
                self.timer.reschedule(0)


class Admission:
    """Admits requests to the one queue that all models share.

    Overload is judged for each model by itself, so that a slow model refuses only its own requests.
    """

    def __init__(self, max_queue: int) -> None:
        self.idle = asyncio.Event()  # set while no request is admitted
        self.idle.set()
        self._max_queue = max_queue
        self._overloads: dict[str, Overload] = {}  # by model
        self._request_numbers = itertools.count(1)
        self._tickets: dict[Ticket, None] = {}  # a set, in order of arrival
        self._places_by_share = Counter[Share]()
        self._places_by_model = Counter[str]()
        self._work_by_model = defaultdict[str, float](float)  # done, by requests that have left
        self._work_per_char: dict[str, float] = defaultdict(lambda: FIRST_WORK_PER_CHAR)

    @asynccontextmanager
    async def admit(
        self,
        share: Share,
        instances: int,
        max_places: int,
        timeout: float,
        max_timeout: float,
        chars: int = 0,
    ) -> AsyncIterator[Ticket]:
        """Hold a request's places while the block runs, and cancel the block after `timeout`.

        A request with more segments than `max_places` runs that many at a time. `max_timeout` is
        the longest timeout that the model allows.

        Raises OverloadedError if there is no room, or the request is refused later. Raises
        DeadlineExceededError at the deadline, and any error that is passed to `Ticket.fail`.
        """
        loop = asyncio.get_running_loop()
        ticket = Ticket(share, next(self._request_numbers), instances, chars, timeout)
        ticket.work = chars * self._work_per_char[ticket.model]
        ticket.add_segments = partial(self._add_segments, ticket, max_places)
        overload = self._overload_of(ticket.model, max_timeout)

        displaced = self._tickets_to_displace(share, instances)
        if not overload.admits(ticket, loop.time()):
            raise _overloaded(_TOO_LATE)
        self._refuse(displaced, _DISPLACED)
        self._tickets[ticket] = None
        self._add_places(share, instances)
        try:
            async with ticket.timer:
                yield ticket
            ticket.work_done = max(ticket.work_done, ticket.work)
        except TimeoutError:
            if isinstance(ticket.error, RequestError):
                raise ticket.error.copy() from None  # a copy has this request's id
            if ticket.error:
                raise ticket.error from None
            has_other_requests = self._places_by_model[ticket.model] > ticket.places
            if has_other_requests:
                self._overloads[ticket.model].note_missed_deadline(ticket, loop.time())
            raise deadline_exceeded(ticket.timeout) from None
        finally:
            self._release(ticket)

    def hand_over(self, ticket: Ticket, model: str) -> None:
        """Count a request's places, and its work from now on, against another model."""
        if ticket not in self._tickets:
            return
        self._overload_of(model, ticket.timeout)
        self._overloads[ticket.model].forget(ticket)
        self._work_by_model[ticket.model] += ticket.work_done
        ticket.work = ticket.work_done = 0.0
        old_share = ticket.share
        ticket.model, ticket.share = model, (model, ticket.caller)
        self._add_places(ticket.share, ticket.places)
        self._add_places(old_share, -ticket.places)

    def review(self, is_disturbed: Callable[[str], bool]) -> None:
        """Refuse the admitted requests that will be late. Call this several times a second.

        `is_disturbed` tells whether a model is loading, or has a worker that failed or hangs. Its
        delays are then not taken for overload.
        """
        now = asyncio.get_running_loop().time()
        for model, overload in self._overloads.items():
            if is_disturbed(model):
                overload.reset()
            tickets = [ticket for ticket in self._tickets if ticket.model == model]
            work_done = self._work_by_model[model] + sum(ticket.work_done for ticket in tickets)
            self._refuse(overload.review(tickets, work_done, now), _TOO_LATE)
        for ticket in list(self._tickets):
            try:
                ticket.check()
            except RequestError as error:
                ticket.fail(error)

    def callers(self) -> list[CallerStatus]:
        """Return what each caller has in the queue, for /status, with the largest first."""
        now = asyncio.get_running_loop().time()
        statuses: dict[str, CallerStatus] = {}
        for ticket in self._tickets:
            if ticket.caller not in statuses:
                statuses[ticket.caller] = CallerStatus(
                    caller=ticket.caller, requests=0, instances=0, running=0, seconds=0
                )
            status = statuses[ticket.caller]
            status["requests"] += 1
            status["instances"] += ticket.places
            status["running"] += max(0, ticket.running)
            age = now + ticket.timeout - ticket.deadline
            status["seconds"] = max(status["seconds"], round(age, 3))
        return sorted(statuses.values(), key=lambda status: -status["instances"])

    def _overload_of(self, model: str, max_timeout: float) -> Overload:
        if model not in self._overloads:
            self._overloads[model] = Overload(max_timeout)
        return self._overloads[model]

    def _add_segments(self, ticket: Ticket, max_places: int, segments: int, work: float) -> None:
        if ticket not in self._tickets:
            return
        new_places = min(segments, max_places - ticket.places)
        displaced = []
        if ticket.is_work_known:  # its first model has run, so it is left to finish
            ticket.work += work
        else:
            self._learn_work(ticket, work)
            if new_places:
                displaced = self._tickets_to_displace(ticket.share, new_places, is_growing=True)
            if not self._overloads[ticket.model].admits(ticket, asyncio.get_running_loop().time()):
                raise _overloaded(_TOO_LATE)
        self._refuse(displaced, _DISPLACED)
        ticket.remaining += segments
        ticket.places += new_places
        self._add_places(ticket.share, new_places)

    def _learn_work(self, ticket: Ticket, work: float) -> None:
        """Replace the guess of a request's work, and improve the next guess."""
        ticket.work, ticket.is_work_known = work, True
        if ticket.chars:
            guess = self._work_per_char[ticket.model]
            # One odd request, such as a letter with 16 beams, moves the guess only a little.
            seen = min(work / ticket.chars, 2 * guess)
            self._work_per_char[ticket.model] += LEARNING_RATE * (seen - guess)

    def _tickets_to_displace(
        self, share: Share, places: int, is_growing: bool = False
    ) -> list[Ticket]:
        """Return the requests to refuse so that `share` gets `places`. Raises OverloadedError.

        In a full queue, a model with little in it takes places from the model with most. Failing
        that, a caller takes them from the caller with most for the same model. The last places
        are kept for light callers.
        """
        depth = self._places_by_model.total()
        held = self._places_by_share[share]
        # A caller who has the queue to itself may fill it with the instances that it sends.
        leaves_reserve = depth > held or (is_growing and len(self._tickets) > 1)
        is_light = held + places <= LIGHT_PLACES
        reserve = self._max_queue // RESERVED_ONE_IN if leaves_reserve and not is_light else 0
        shortfall = depth + places - (self._max_queue - reserve)
        if shortfall <= 0:
            return []
        model, _ = share
        displaced = self._spare_tickets_of_largest(
            self._places_by_model,
            holder_of=lambda ticket: ticket.model,
            must_keep=self._places_by_model[model] + places,
            shortfall=shortfall,
        )
        if not displaced:
            model_shares = {
                rival: count for rival, count in self._places_by_share.items() if rival[0] == model
            }
            displaced = self._spare_tickets_of_largest(
                Counter(model_shares),
                holder_of=lambda ticket: ticket.share,
                must_keep=held + places,
                shortfall=shortfall,
            )
        if not displaced:
            raise _overloaded(
                f"The queue holds {depth} of {self._max_queue} segments, and has no room "
                f"for {places} more."
            )
        return displaced

    def _spare_tickets_of_largest(
        self,
        places_by_holder: Counter[Holder],
        holder_of: Callable[[Ticket], Holder],
        must_keep: int,
        shortfall: int,
    ) -> list[Ticket]:
        """Return the largest holder's newest unstarted requests that free `shortfall` places.

        The holder keeps at least `must_keep` places, which is what the newcomer will have. The list
        is empty if it cannot spare enough.
        """
        if not places_by_holder:
            return []
        ((largest, held),) = places_by_holder.most_common(1)
        if held <= must_keep:
            return []
        spare_tickets = []
        freed = 0
        for ticket in reversed(self._tickets):
            is_spare = not ticket.has_started and held - freed - ticket.places >= must_keep
            if is_spare and holder_of(ticket) == largest:
                spare_tickets.append(ticket)
                freed += ticket.places
                if freed >= shortfall:
                    return spare_tickets
        return []

    def _refuse(self, tickets: list[Ticket], reason: str) -> None:
        for ticket in tickets:
            ticket.fail(_overloaded(reason))
            self._release(ticket)

    def _release(self, ticket: Ticket) -> None:
        if ticket in self._tickets:
            del self._tickets[ticket]
            self._overloads[ticket.model].forget(ticket)
            self._work_by_model[ticket.model] += ticket.work_done
            self._add_places(ticket.share, -ticket.places)

    def _add_places(self, share: Share, places: int) -> None:
        """Count `places` more for a share, or fewer if it is negative."""
        model, _ = share
        self._places_by_share[share] += places
        if not self._places_by_share[share]:
            del self._places_by_share[share]
        self._places_by_model[model] += places
        metrics.QUEUE_DEPTH.labels(model).set(self._places_by_model[model])
        if self._places_by_share:
            self.idle.clear()
        else:
            self.idle.set()


def _overloaded(reason: str) -> OverloadedError:
    return OverloadedError(f"{reason} Try again shortly.")
