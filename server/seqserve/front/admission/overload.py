"""Load shedding: finds the requests that other requests will keep from meeting their deadlines.

The server is known to be full only when its queue has not emptied for a while, which is called a
standing queue. The rate at which it then ends instances says how long each waiting request will
take, and those that would be late are refused. So a burst is left alone, and so is a request whose
instances are all on workers.

This module has no tasks and no clock, and is given the time.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeVar

D = TypeVar("D", bound="Demand")

# A request can be refused only when the queue has stood for this part of the request's timeout.
GRACE_OF_TIMEOUT = 0.2
MIN_GRACE_SECONDS = 1.0
# The part of its remaining time that a request's forecast may fill, for it to enter the queue and
# for it to stay there. Both are under 1, since some answers take longer than most.
FILL_TO_ENTER = 0.6
FILL_TO_STAY = 0.85
# A request with this many times the work that is ahead of it is never late. The rate at which so
# little work ends says nothing of what the server can do.
DOMINANT_RATIO = 8
# So few instances get a place at once, however slowly other callers' instances end.
FEW_INSTANCES = 4


@dataclass(eq=False)
class Demand:
    """A request's size, deadline and progress, which is all that this policy knows about it."""

    caller: str
    remaining: int  # instances that have not ended
    timeout: float
    deadline: float
    running: int = 0  # remaining instances that are on a worker
    has_started: bool = False
    instances: int = field(init=False)  # all of them, ended or not

    def __post_init__(self) -> None:
        self.instances = self.remaining

    def start(self) -> None:
        """Note that one of its instances has reached a worker."""
        self.has_started = True
        self.running += 1

    def advance(self) -> None:
        """Note that one of its instances has ended."""
        self.remaining -= 1
        self.running -= 1

    @property
    def ended(self) -> int:
        """The number of its instances that have ended."""
        return self.instances - self.remaining

    @property
    def is_waiting(self) -> bool:
        """Whether any of its instances has yet to reach a worker."""
        return self.running < self.remaining

    @property
    def grace_seconds(self) -> float:
        """How long the queue must have stood before this request can be refused."""
        return max(MIN_GRACE_SECONDS, GRACE_OF_TIMEOUT * self.timeout)


class _Backlog:
    """The admitted instances, arranged to tell how many of them would end before a new request.

    It keeps histograms of sizes, and no list of requests, so that a long queue is cheap to ask.
    """

    def __init__(self) -> None:
        self._request_sizes: dict[str, Counter[int]] = defaultdict(Counter)  # by caller
        self._total_by_caller = Counter[str]()
        self._caller_totals = Counter[int]()  # how many callers have each total

    def add(self, demand: Demand) -> None:
        """Count a request as admitted."""
        # Under overload, a new request takes the place of one that ends, and takes its turns too.
        # So a request counts for more than its remaining instances.
        size = min(demand.instances, 2 * demand.remaining)
        self._request_sizes[demand.caller][size] += 1
        old_total = self._total_by_caller[demand.caller]
        self._total_by_caller[demand.caller] = old_total + size
        self._caller_totals -= Counter([old_total])  # `-=` keeps only positive counts
        self._caller_totals[old_total + size] += 1

    def instances_until_done(self, demand: Demand) -> int:
        """Return how many instances end until a new request has ended, its own included.

        Callers take turns, and so do one caller's requests. So each of the caller's other requests
        ends at most as many instances as this one, and each other caller at most as many as this
        caller.
        """
        sibling_sizes = self._request_sizes.get(demand.caller, Counter())
        of_this_caller = demand.remaining + _capped_sum(sibling_sizes, cap=demand.remaining)
        of_all_callers = _capped_sum(self._caller_totals, cap=of_this_caller)
        counted_twice = min(self._total_by_caller[demand.caller], of_this_caller)
        return of_this_caller + of_all_callers - counted_twice


def _capped_sum(histogram: dict[int, int], cap: int) -> int:
    """Add up the sizes in a histogram, counting each as at most `cap`."""
    return sum(min(size, cap) * count for size, count in histogram.items())


class Overload:
    """Measures one model's rate while its queue stands, and decides which requests to refuse."""

    def __init__(self, window_seconds: float) -> None:
        """The rate is averaged over at most `window_seconds`."""
        self._window_seconds = window_seconds
        # The time and the work done so far, at each review since the queue began to stand.
        self._samples: deque[tuple[float, float]] = deque()
        self._standing_since: float | None = None
        # Refusals empty the queue. It counts as standing until this time, even if nobody waits.
        self._standing_until = 0.0
        self._rate = 0.0  # instances a second
        self._backlog = _Backlog()

    def admits(self, demand: Demand, now: float) -> bool:
        """Return whether a new request can meet its deadline, and if so count it as admitted."""
        if self._is_late(demand, now, self._rate * FILL_TO_ENTER):
            self._prolong(now + demand.grace_seconds)
            return False
        self._backlog.add(demand)
        return True

    def review(self, demands: Collection[D], ended: int, running: int, now: float) -> list[D]:
        """Update the rate, and return the admitted requests to refuse now.

        Call this several times a second. `demands` are in order of arrival, `ended` counts every
        instance that has ever ended, and `running` those that are on workers.
        """
        work = ended + running / 2  # on average, a running instance is half done
        self._samples.append((now, work))
        self._backlog = _Backlog()
        if all(demand.has_started for demand in demands) and now >= self._standing_until:
            self.reset()
            return []
        if self._standing_since is None:
            self._standing_since = now

        while len(self._samples) > 2 and now - self._samples[1][0] > self._window_seconds:
            self._samples.popleft()
        window_start, work_at_start = self._samples[0]
        per_second = 1 / (now - window_start) if now > window_start else 0
        self._rate = max(work - work_at_start, 1) * per_second
        # A batch may end all at once, and a request that waits gets the benefit of that doubt.
        best_rate = self._rate + running / 2 * per_second

        # Requests take turns, so too many can each have begun, and then all would be late. Those
        # that are all on workers keep their places first, and then those that have started.
        by_priority = sorted(
            demands, key=lambda demand: (demand.is_waiting, not demand.has_started)
        )
        late = []
        for demand in by_priority:
            if demand.is_waiting and self._is_late(demand, now, best_rate * FILL_TO_STAY):
                self._prolong(now + demand.grace_seconds)
                late.append(demand)
            else:
                self._backlog.add(demand)
        return late

    def note_missed_deadline(self, demand: Demand, now: float) -> None:
        """Take a deadline that passed among other requests as a sign of overload.

        A slow model can be full with no queue at all.
        """
        self._prolong(now + 2 * demand.grace_seconds)

    def reset(self) -> None:
        """Forget the standing queue and its rate.

        This is also for a worker's fault, whose delay says nothing about the load.
        """
        self._standing_since = None
        self._standing_until = 0.0
        self._rate = 0.0
        while len(self._samples) > 1:
            self._samples.popleft()

    def _prolong(self, until: float) -> None:
        self._standing_until = max(self._standing_until, until)

    def _is_late(self, demand: Demand, now: float, rate: float) -> bool:
        """Whether the request would miss its deadline behind the backlog, at `rate`."""
        if self._standing_since is None or now - self._standing_since < demand.grace_seconds:
            return False
        work = self._backlog.instances_until_done(demand)
        work_ahead = work - demand.remaining
        if demand.remaining > DOMINANT_RATIO * work_ahead:
            return False
        return work > max(FEW_INSTANCES, rate * (demand.deadline - now))
