"""The native decoder: sequences join and leave at any step, and a step can check drafted tokens."""

from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from seqserve.stages.generate.model.network import Network
from seqserve.stages.generate.native.cache import SCRAP
from seqserve.stages.generate.native.layout import Feed
from seqserve.stages.generate.native.passes import Passes
from seqserve.stages.generate.ops.base import Array
from seqserve.stages.generate.search.base import Search

STEPS_TO_SWEEP = 8


@dataclass(eq=False)
class _Lease:
    source: "array[int]"
    own: "array[int]" = field(default_factory=lambda: array("i"))  # of all its sequences
    steps: int = 0


class NativeDecoder:
    def __init__(self, passes: Passes) -> None:
        self.passes = passes
        self.choose = passes.network.ops.choose
        self.cache = passes.cache
        self._leases: dict[Search, _Lease] = {}
        self._max_tokens = passes.cache.size

    def pages(self, search: Search) -> int:
        """Those that it holds, or would need at once if it started now."""
        if lease := self._leases.get(search):
            return len(lease.source) + len(lease.own)
        return len(search.ids) + _lacking(search)

    def has_room(self, searches: Collection[Search], more: int = 0) -> bool:
        return sum(map(_lacking, searches)) + more <= self.cache.free

    def encode(self, searches: list[Search]) -> Iterator[None]:
        # The scheduler lets a job that is over the budget run alone.
        if self.pages(searches[0]) > self.cache.size:
            self.passes.resize(searches[0].size.tokens)
        leases = {search: _Lease(self.cache.take(len(search.ids))) for search in searches}
        self._leases |= leases
        return self._encode(leases)

    def decode(self, searches: list[Search], network: Network | None = None) -> Array:
        """Another `network` may draft in the same cache. A later step overwrites what it wrote."""
        feeds = [feed for search in searches for feed in self._feeds(search)]
        wanted = None
        if sum(len(feed.ids) for feed in feeds) > sum(search.rows for search in searches):
            wanted = list(_last_rows(searches))
        return self.passes.decode(feeds, wanted, network)

    def release(self, search: Search) -> None:
        """If it is encoded again, its next step computes its whole past."""
        if lease := self._leases.pop(search, None):
            self.cache.give_back(lease.source + lease.own)
        for sequence in search.held:
            sequence.pages, sequence.cached = array("i"), 0
        if not self._leases and self.cache.size > self._max_tokens:
            self.passes.resize(self._max_tokens)

    def _encode(self, leases: dict[Search, _Lease]) -> Iterator[None]:
        def pages() -> "array[int]":
            found = array("i")
            for search, lease in leases.items():  # one may have left, and its pages be another's
                is_held = self._leases.get(search) is lease
                found += lease.source if is_held else array("i", [SCRAP]) * len(lease.source)
            return found

        self.passes.begin(id(leases), [search.job for search in leases])
        try:
            while not self.passes.encode(id(leases), pages()):
                yield
        finally:
            self.passes.forget(id(leases))

    def _feeds(self, search: Search) -> Iterator[Feed]:
        lease = self._leases[search]
        lease.steps += 1
        if search.size.sequences > 1 and lease.steps % STEPS_TO_SWEEP == 0:
            live = {page for sequence in search.held for page in sequence.pages}
            self.cache.give_back(array("i", [page for page in lease.own if page not in live]))
            lease.own = array("i", live)
        for sequence in search.sequences:
            ahead = search.draft or sequence.ahead
            length = len(sequence.tokens) + len(ahead)
            if length > len(sequence.pages):
                taken = self.cache.take(length - len(sequence.pages))
                lease.own += taken
                sequence.pages = sequence.pages + taken
            ids = sequence.tokens[sequence.cached :] + ahead
            yield Feed(ids, sequence.pages[:length], lease.source, search.job.adapter)


def _lacking(search: Search) -> int:
    return sum(
        max(0, len(one.tokens) + len(one.ahead) - len(one.pages)) for one in search.sequences
    )


def _last_rows(searches: list[Search]) -> Iterator[int]:
    """Of a step in which some sequences compute their past again: the rows that need logits."""
    end = 0
    for search in searches:
        for sequence in search.sequences:
            ahead = len(search.draft or sequence.ahead)
            end += len(sequence.tokens) - sequence.cached + ahead
            yield from range(end - 1 - ahead, end)
