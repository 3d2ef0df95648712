"""The native decoder: rows join and leave at any step, and a step can check drafted tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from seqserve.stages.generate.native import batches, passes
from seqserve.stages.generate.native.batches import Piece
from seqserve.stages.generate.native.cache import Cache
from seqserve.stages.generate.native.graphs import Graphs
from seqserve.stages.generate.native.network import Network
from seqserve.stages.generate.search import Search


@dataclass
class _Held:
    source: list[int]  # the entries of its input
    entries: list[int]  # all that it has taken


class NativeDecoder:
    def __init__(
        self, network: Network, max_tokens: int, progress: Callable[[], None], fixed_shapes: bool
    ) -> None:
        self.device = network.device
        self._network = network
        self._progress = progress
        self._held: dict[Search, _Held] = {}
        self._max_tokens = max_tokens
        self.cache = Cache(network, max_tokens)
        self._graphs = Graphs(network, self.cache) if fixed_shapes else None

    def encode(self, searches: list[Search]) -> Iterator[None]:
        # The scheduler lets a job that is over the budget run alone.
        if (needed := max(search.size.tokens for search in searches)) > self.cache.size:
            self._resize(needed)
        pieces = []
        for search in searches:
            source = self.cache.take(len(search.ids))
            self._held[search] = _Held(source, source[:])
            search.rows[0].slot = []
            pieces.append(Piece(search.ids, source, source))
        batch = batches.by_row(pieces, self.device, is_encoder=True)
        for _ in passes.encode(self._network, self.cache, batch):
            self._progress()
            yield

    def decode(self, searches: list[Search]) -> torch.Tensor:
        pieces = []
        for search in searches:
            held = self._held[search]
            for row in search.rows:
                length = len(row.tokens) + len(search.draft)
                if length > len(row.slot):
                    taken = self.cache.take(length - len(row.slot))
                    held.entries += taken
                    row.slot = row.slot + taken  # a new list, since forked rows share the old
                pieces.append(Piece(row.tokens[-1:] + search.draft, row.slot[:length], held.source))
        if self._graphs and (logits := self._graphs.decode(pieces)) is not None:
            return logits
        is_sparse = (self.device, self._network.dtype) == ("cpu", torch.float32)
        batch = batches.by_token(pieces) if is_sparse else batches.by_row(pieces, self.device)
        logits = passes.decode(self._network, self.cache, batch, self._progress)
        return logits[: sum(len(piece.ids) for piece in pieces)]

    def release(self, search: Search) -> None:
        if held := self._held.pop(search, None):
            self.cache.give_back(held.entries)
        if not self._held and self.cache.size > self._max_tokens:
            self._resize(self._max_tokens)

    def _resize(self, entries: int) -> None:
        self.cache.allocate(entries)
        self._graphs = self._graphs and Graphs(self._network, self.cache)
