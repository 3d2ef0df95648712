"""The native decoder: sequences join and leave at any step, and a step can check drafted tokens."""

from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from seqserve.stages.generate.native.kv_cache import SCRAP
from seqserve.stages.generate.native.model_runner import Feed, ModelRunner
from seqserve.stages.generate.scheduler import SPARE
from seqserve.stages.generate.search.base import Search, Sequence
from seqserve.stages.layers.network import Network
from seqserve.stages.ops.base import Array, Floats

STEPS_TO_SWEEP = 8


@dataclass(eq=False)
class _Lease:
    source: "array[int]"
    own: "array[int]" = field(default_factory=lambda: array("i"))  # of all its sequences
    steps: int = 0
    # A prefix cache, by which sequences that come without their pages share a common past: the
    # page of a token, by the page before it and that token.
    prefixes: dict[tuple[int, int], int] = field(default_factory=dict)

    def note(self, tokens: list[int], pages: "array[int]", first: int) -> None:
        for at in range(first, len(tokens)):
            self.prefixes[pages[at - 1] if at else SCRAP, tokens[at]] = pages[at]

    def recall(self, sequence: Sequence) -> None:
        """Gives it the pages of as much of its past as is known."""
        pages, page = array("i"), SCRAP
        for token in sequence.tokens[:-1]:
            if not (page := self.prefixes.get((page, token), SCRAP)):
                break
            pages.append(page)
        if len(pages) > sequence.cached:
            sequence.pages, sequence.cached = pages, len(pages)


class NativeDecoder:
    def __init__(self, runner: ModelRunner) -> None:
        self.runner = runner
        self.choose = runner.network.ops.choose
        self.cache = runner.cache
        self._leases: dict[Search, _Lease] = {}
        self._max_tokens = runner.cache.size

    def pages(self, search: Search) -> int:
        """Those that it needs for its next step, with any that it holds."""
        lease = self._leases.get(search)
        return len(search.ids) + (len(lease.own) if lease else 0) + _lacking(search)

    def has_room(self, searches: Collection[Search], more: int = 0) -> bool:
        return sum(map(_lacking, searches)) + more <= self.cache.free

    def is_too_small(self, search: Search) -> bool:
        """For it at its largest, with some to spare."""
        return search.size.tokens + self._max_tokens // SPARE > self.cache.size

    def enlarge(self, search: Search) -> None:
        """Until it is next empty. It must be empty now."""
        self.runner.resize(search.size.tokens + self._max_tokens // SPARE)

    def encode(self, searches: list[Search]) -> Iterator[None]:
        leases = {search: _Lease(self.cache.take(len(search.ids))) for search in searches}
        self._leases |= leases
        return self._encode(leases)

    def is_behind(self, search: Search) -> bool:
        """Whether some of its past must be computed again, as after a preemption."""
        lease = self._leases[search]
        if search.scores and len(lease.own) > search.size.kept_tokens:
            self._sweep(search)
        is_behind = False
        for sequence in search.sequences:
            if sequence.cached < len(sequence.tokens) - 1:
                lease.recall(sequence)
                is_behind |= sequence.cached < len(sequence.tokens) - 1
        return is_behind

    def catch_up(self, searches: list[Search], tokens: int) -> list[int]:
        """Computes up to so many tokens of their past. Returns how many each had."""
        feeds, counts = [], [0] * len(searches)
        for number, search in enumerate(searches):
            lease = self._leases[search]
            for sequence in search.sequences:
                lease.recall(sequence)  # a pass stores all its keys before it reads any
                first = sequence.cached
                if (end := min(len(sequence.tokens) - 1, first + tokens - sum(counts))) > first:
                    feeds.append(self._feed(search, sequence, sequence.tokens[first:end]))
                    lease.note(sequence.tokens[:end], sequence.pages, first)
                    sequence.cached = end
                    counts[number] += end - first
        if feeds:
            self.runner.prefill(feeds)
        return counts

    def decode(self, searches: list[Search], network: Network | None = None) -> Array:
        """Another `network` may draft in the same cache. A later step overwrites what it wrote."""
        return self.runner.decode([feed for one in searches for feed in self._feeds(one)], network)

    def attend(self, search: Search, tokens: list[int]) -> list[Floats]:
        places, job = array("i", range(len(tokens))), search.job
        feed = Feed(tokens, places, self._leases[search].source, job.adapter)
        return self.runner.attend(feed, job.heads or [])

    def release(self, search: Search) -> None:
        """If it is encoded again, it has to catch up."""
        if lease := self._leases.pop(search, None):
            self.cache.give_back(lease.source + lease.own)
        for sequence in search.sequences:
            sequence.pages, sequence.cached = array("i"), 0
        if not self._leases and self.cache.size > self._max_tokens:
            self.runner.resize(self._max_tokens)

    def _encode(self, leases: dict[Search, _Lease]) -> Iterator[None]:
        def pages() -> "array[int]":
            found = array("i")
            for search, lease in leases.items():  # one may have left, and its pages be another's
                is_held = self._leases.get(search) is lease
                found += lease.source if is_held else array("i", [SCRAP]) * len(lease.source)
            return found

        self.runner.begin(id(leases), [search.job for search in leases])
        try:
            while not self.runner.encode(id(leases), pages()):
                yield
        finally:
            self.runner.forget(id(leases))

    def _feeds(self, search: Search) -> Iterator[Feed]:
        lease = self._leases[search]
        lease.steps += 1
        if not search.scores and search.size.sequences > 1 and lease.steps % STEPS_TO_SWEEP == 0:
            self._sweep(search)
        for sequence in search.sequences:
            yield self._feed(
                search, sequence, sequence.tokens[-1:] + (search.draft or sequence.ahead)
            )
            if search.scores:
                lease.note(sequence.tokens + sequence.ahead, sequence.pages, sequence.cached)

    def _feed(self, search: Search, sequence: Sequence, ids: list[int]) -> Feed:
        lease, length = self._leases[search], sequence.cached + len(ids)
        if length > len(sequence.pages):
            taken = self.cache.take(length - len(sequence.pages))
            lease.own += taken
            sequence.pages = sequence.pages + taken
        return Feed(ids, sequence.pages[:length], lease.source, search.job.adapter)

    def _sweep(self, search: Search) -> None:
        """Frees the pages that none of its present sequences has."""
        lease = self._leases[search]
        if search.scores:
            for sequence in search.sequences:
                lease.recall(sequence)
        live = {page for sequence in search.sequences for page in sequence.pages}
        self.cache.give_back(array("i", [page for page in lease.own if page not in live]))
        lease.own = array("i", live)
        lease.prefixes = {key: page for key, page in lease.prefixes.items() if page in live}


def _lacking(search: Search) -> int:
    return sum(
        max(0, len(one.tokens) + len(one.ahead) - len(one.pages)) for one in search.sequences
    )
