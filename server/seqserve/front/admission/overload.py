"""Load shedding: refuses at once the requests that could not meet their deadlines behind others.

Requests are measured in work, whose unit is a typical sentence. The server is known to be full only
while its queue stands, which means that work has been waiting for a worker. The rate at which it
then does work says how long a new request will take. That rate is remembered for a minute, so the
next burst is judged from its start.

What was admitted is left to finish. It is refused later only if the forecast turns out to be far
off, as when a burst meets a server that has never been full.

This module has no tasks and no clock, and is given the time.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeVar

D = TypeVar("D", bound="Demand")

MIN_WAITING = 8  # segments that have waited since the last review, in a queue that stands
RATE_WINDOW_SECONDS = 5.0  # at least. It is a tenth of a request's timeout, if that is more.
RATE_MEMORY_SECONDS = 60.0
# For how long the rate must have been measured, in seconds and as a part of a request's timeout,
# for that request to be refused when it comes, and for it to be refused after it was admitted.
MEASURED_TO_REFUSE = (0.5, 0.05)
MEASURED_TO_SHED = (1.0, 0.2)
# The part of its remaining time that a request's forecast may fill. It is least while the queue
# stands, since the requests that follow will take turns with this one.
FILL_TO_ENTER_BURST, FILL_TO_ENTER, FILL_TO_STAY = 0.72, 0.5, 1.2
# Another request counts as at most so many times a new one's size. They take turns, so exactly once
# would be true, but small requests would then crowd out the larger ones that were admitted.
PEER_RATIO = 4
# A request with this many times the work that is ahead of it is never late. The rate at which so
# little work ends says nothing of what the server can do.
DOMINANT_RATIO = 8
LITTLE_WORK = 4  # gets a place at once, however slowly other callers' work ends
LIGHT_CALLERS_WORK = 10  # at most. Such a caller is let in while the others are much heavier.


@dataclass(eq=False)
class Demand:
    """A request's size, deadline and progress, which is all that this policy knows about it."""

    caller: str
    remaining: int  # segments that have not ended. An instance counts as one until it is split.
    work: float
    timeout: float
    deadline: float
    work_done: float = 0.0
    running: int = 0  # remaining segments that are on a worker
    has_started: bool = False
    was_reviewed: bool = field(default=False, init=False)

    def start(self) -> None:
        """Note that one of its segments has reached a worker."""
        self.has_started = True
        self.running += 1

    def advance(self) -> None:
        """Note that one of its segments has ended."""
        self.remaining -= 1
        self.running -= 1

    @property
    def waiting(self) -> int:
        """The number of its segments that have yet to reach a worker."""
        return max(0, self.remaining - self.running)

    def at_least(self, period: tuple[float, float]) -> float:
        """Return the longer of some seconds and a part of its timeout."""
        seconds, part_of_timeout = period
        return max(seconds, part_of_timeout * self.timeout)


class _Backlog:
    """The work of the admitted requests, arranged to tell how much ends before a new one does."""

    def __init__(self) -> None:
        self.total = 0.0
        self._sizes: dict[str, dict[Demand, float]] = defaultdict(dict)  # by caller
        self._total_by_caller: dict[str, float] = defaultdict(float)

    def set(self, demand: Demand, size: float) -> None:
        """Count a request as having this much work, in place of whatever it had."""
        growth = size - self._sizes[demand.caller].get(demand, 0)
        self._sizes[demand.caller][demand] = size
        self._total_by_caller[demand.caller] += growth
        self.total += growth

    def is_light(self, caller: str, size: float) -> bool:
        """Return whether a caller, with `size` more, has little, and under half of the mean.

        A crowd of light callers brings the mean down, so they cannot overfill the server.
        """
        in_hand = self._total_by_caller.get(caller, 0.0) + size
        callers = sum(total > 0 for total in self._total_by_caller.values())
        return in_hand <= LIGHT_CALLERS_WORK and 2 * in_hand * callers < self.total

    def ahead_of(self, demand: Demand, size: float, peer_ratio: float) -> float:
        """Return the work of others that ends before a request of this size has ended.

        Callers take turns, and so do one caller's requests. So each of the caller's other requests
        does about as much as this one meanwhile, and each other caller as much as this caller.
        """
        siblings = self._sizes.get(demand.caller, {}).items()
        of_this_caller = sum(
            min(work, peer_ratio * size) for sibling, work in siblings if sibling is not demand
        )
        most = peer_ratio * (size + of_this_caller)
        totals = self._total_by_caller.items()
        return of_this_caller + sum(
            min(total, most) for caller, total in totals if caller != demand.caller
        )


class Overload:
    """Measures one model's rate while its queue stands, and decides which requests to refuse."""

    def __init__(self, max_timeout: float) -> None:
        self._window_seconds = max(RATE_WINDOW_SECONDS, max_timeout / 10)
        # The time and the work done so far, at each review since the queue began to stand.
        self._samples: deque[tuple[float, float]] = deque()
        self._standing_seconds = 0.0  # for how long it has stood
        self._waiting_seconds = 0.0  # the last part of that in which work has really waited
        # Refusals empty the queue. It counts as standing until this time, even if nobody waits.
        self._standing_until = 0.0
        self._rate = 0.0  # work a second, while the queue stands
        self._best_rate = 0.0
        self._best_rate_until = 0.0
        self._backlog = _Backlog()

    def admits(self, demand: Demand, now: float) -> bool:
        """Return whether a request can meet its deadline, and if so count it as admitted.

        Ask again once its work is known better, if it has yet to start.
        """
        needed = demand.at_least(MEASURED_TO_REFUSE)
        rate = self._best_rate if now < self._best_rate_until else 0.0
        fill = FILL_TO_ENTER_BURST
        if self._standing_seconds >= needed:
            is_full = self._waiting_seconds >= needed
            rate, fill = self._rate if is_full else max(self._rate, rate), FILL_TO_ENTER
        self._backlog.set(demand, 0)
        room = fill * rate * (demand.deadline - now)
        if rate and self._is_late(demand, demand.work, PEER_RATIO, room):
            self._prolong(now + demand.at_least(MEASURED_TO_SHED))
            return False
        self._backlog.set(demand, demand.work)
        return True

    def forget(self, demand: Demand) -> None:
        """Stop counting a request that has ended."""
        self._backlog.set(demand, 0)

    def review(self, demands: Collection[D], work_done: float, now: float) -> list[D]:
        """Update the rate, and return the admitted requests to refuse now.

        Call this several times a second. `demands` are in order of arrival, and `work_done` is all
        that the model has ever done.
        """
        self._measure(demands, work_done, now)
        late = self._find_late(demands, now) if self._standing_seconds else []
        self._backlog = _Backlog()
        refused = set(late)
        for demand in demands:
            demand.was_reviewed = True
            if demand not in refused:
                # Under overload, a new request takes the place of one that ends, so each counts in
                # full. But a very large request that is nearly done keeps nobody out.
                left = _work_left(demand) + self._rate  # with a second's work
                self._backlog.set(demand, min(demand.work, PEER_RATIO * left))
        return late

    def note_missed_deadline(self, demand: Demand, now: float) -> None:
        """Take a deadline that passed among other requests as a sign of overload.

        A slow model can be full with no queue at all.
        """
        self._prolong(now + 2 * demand.at_least(MEASURED_TO_SHED))

    def reset(self) -> None:
        """Forget the standing queue and its rate.

        This is also for a worker's fault, whose delay says nothing about the load.
        """
        self._standing_seconds = self._waiting_seconds = self._standing_until = self._rate = 0.0
        while len(self._samples) > 1:
            self._samples.popleft()

    def _measure(self, demands: Collection[Demand], work_done: float, now: float) -> None:
        elapsed = now - self._samples[-1][0] if self._samples else 0.0
        self._samples.append((now, work_done))
        waiting = sum(demand.waiting for demand in demands)
        is_waiting = waiting >= MIN_WAITING and any(demand.was_reviewed for demand in demands)
        if not is_waiting and now >= self._standing_until:
            self.reset()
            return
        self._standing_seconds += elapsed
        self._waiting_seconds = self._waiting_seconds + elapsed if is_waiting else 0.0
        while len(self._samples) > 2 and now - self._samples[1][0] > self._window_seconds:
            self._samples.popleft()
        began, work_at_start = self._samples[0]
        if now > began:
            self._rate = max(work_done - work_at_start, 1) / (now - began)
        if self._standing_seconds >= MEASURED_TO_SHED[0]:
            self._best_rate = max(self._rate, self._best_rate if now < self._best_rate_until else 0)
        if self._waiting_seconds >= self._window_seconds / 2:
            self._best_rate_until = now + RATE_MEMORY_SECONDS

    def _find_late(self, demands: Collection[D], now: float) -> list[D]:
        """Return the requests that would be late even if no other came."""
        self._backlog = _Backlog()
        late = []
        # Those that are all on workers keep their places first, and then those that have started.
        for demand in sorted(
            demands, key=lambda demand: (bool(demand.waiting), not demand.has_started)
        ):
            left = _work_left(demand)
            is_measured = self._standing_seconds >= demand.at_least(MEASURED_TO_SHED)
            room = FILL_TO_STAY * self._rate * (demand.deadline - now)
            if demand.waiting and is_measured and self._is_late(demand, left, 1, room):
                self._prolong(now + demand.at_least(MEASURED_TO_SHED))
                late.append(demand)
            else:
                self._backlog.set(demand, left)
        return late

    def _prolong(self, until: float) -> None:
        self._standing_until = max(self._standing_until, until)

    def _is_late(self, demand: Demand, size: float, peer_ratio: float, room: float) -> bool:
        """Return whether `size` of a request's work, with what is ahead of it, is over `room`."""
        backlog = self._backlog
        if backlog.total + size <= room:  # as nearly always, and this is cheap to tell
            return False
        if backlog.is_light(demand.caller, size):
            return False
        ahead = backlog.ahead_of(demand, size, peer_ratio)
        if size + ahead <= room or size > DOMINANT_RATIO * ahead:
            return False
        return size + backlog.ahead_of(demand, size, peer_ratio=1) > LITTLE_WORK


def _work_left(demand: Demand) -> float:
    return max(0.0, demand.work - demand.work_done)
