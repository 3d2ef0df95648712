"""Which requests can still meet their deadline. Plain policy: no tasks, and time is given.

A burst is left alone, and so is a request that is all on workers. Only when a queue has stood for a
while is the server known to be full. The rate at which it then ends instances says how long each
waiting request will take, and those that would be late are refused.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass

STANDING = 0.2  # of a request's timeout: how long a queue must have stood before it is refused
SHORTEST_STANDING = 1.0  # seconds
# How much of its remaining time a forecast may fill, since some answers take longer than most.
TO_ENTER, TO_STAY = 0.6, 0.85
# A request with so many times the work that is ahead of it is let in. The rate at which so little
# work ends says nothing of what the server can do.
DWARFS = 8
FEW = 4  # instances. So few get a place at once, however slowly other callers' instances end.


@dataclass(eq=False)
class Demand:
    """A request, as far as its cost goes."""

    caller: str
    left: int  # instances
    timeout: float
    deadline: float
    running: int = 0  # of those left, on a worker
    has_started: bool = False

    def __post_init__(self) -> None:
        self.instances = self.left

    def start(self) -> None:
        self.has_started = True
        self.running += 1

    def advance(self) -> None:
        """One of its instances has ended."""
        self.left -= 1
        self.running -= 1

    @property
    def patience(self) -> float:
        return max(SHORTEST_STANDING, STANDING * self.timeout)


class _Backlog:
    def __init__(self) -> None:
        self._sizes: dict[str, Counter[int]] = defaultdict(Counter)  # of each caller's requests
        self._totals = Counter[str]()
        self._callers_by_total = Counter[int]()

    def add(self, demand: Demand) -> None:
        # Under overload, another takes the place of a request that ends, and takes its turns too.
        size = min(demand.instances, 2 * demand.left)
        self._sizes[demand.caller][size] += 1
        self._callers_by_total -= Counter([self._totals[demand.caller]])
        self._totals[demand.caller] += size
        self._callers_by_total[self._totals[demand.caller]] += 1

    def until_done(self, demand: Demand) -> int:
        """Instances that end before a newcomer has, when callers and requests take turns."""
        own = demand.left + _capped(self._sizes.get(demand.caller, {}), demand.left)
        return own + _capped(self._callers_by_total, own) - min(self._totals[demand.caller], own)


def _capped(counts: dict[int, int], most: int) -> int:
    return sum(min(size, most) * count for size, count in counts.items())


class Overload:
    def __init__(self, memory: float) -> None:
        """The rate is taken over at most `memory` seconds."""
        self._memory = memory
        self._samples: deque[tuple[float, float]] = deque()  # time and work, while a queue stands
        self._since: float | None = None
        self._lasts_until = 0.0
        self._rate = 0.0
        self._backlog = _Backlog()

    def admits(self, demand: Demand, now: float) -> bool:
        if self._is_late(demand, now, self._rate * TO_ENTER):
            return False
        self._backlog.add(demand)
        return True

    def review(
        self, demands: Collection[Demand], ended: int, running: int, now: float
    ) -> list[Demand]:
        """Call it several times a second. Returns the requests to refuse now.

        `demands` are in order of arrival, and `ended` counts every instance so far.
        """
        work = ended + running / 2  # on average, a running instance is half done
        self._samples.append((now, work))
        self._backlog = _Backlog()
        if all(demand.has_started for demand in demands) and now >= self._lasts_until:
            self.forget()
            return []
        if self._since is None:
            self._since = now
        while len(self._samples) > 2 and now - self._samples[1][0] > self._memory:
            self._samples.popleft()
        began, work_then = self._samples[0]
        per_second = 1 / (now - began) if now > began else 0
        self._rate = max(work - work_then, 1) * per_second
        # A batch may end all at once, and one who waits gets the benefit of that doubt.
        best_rate = self._rate + running / 2 * per_second
        late = []
        # Requests take turns, so too many can each have begun, and then all would be late.
        for demand in sorted(demands, key=lambda d: (d.running < d.left, not d.has_started)):
            if demand.running < demand.left and self._is_late(demand, now, best_rate * TO_STAY):
                late.append(demand)
            else:
                self._backlog.add(demand)
        return late

    def missed(self, demand: Demand, now: float) -> None:
        """A deadline passed among other requests: a slow model can be full with no queue at all."""
        self._lasts_until = max(self._lasts_until, now + 2 * demand.patience)

    def forget(self) -> None:
        """Also for a worker's fault, whose delay says nothing about the load."""
        self._since, self._lasts_until, self._rate = None, 0.0, 0.0
        while len(self._samples) > 1:
            self._samples.popleft()

    def _is_late(self, demand: Demand, now: float, rate: float) -> bool:
        if self._since is None or now - self._since < demand.patience:
            return False
        work = self._backlog.until_done(demand)
        ahead = work - demand.left
        if work <= max(FEW, rate * (demand.deadline - now)) or demand.left > DWARFS * ahead:
            return False
        self._lasts_until = max(self._lasts_until, now + demand.patience)
        return True
