"""All that the native decoder asks of a device. In a group, every rank is asked the same."""

from array import array
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from seqserve.contract.generation import GenerateJob
from seqserve.stages.generate.model.network import Network
from seqserve.stages.generate.native import layout
from seqserve.stages.generate.native.cache import Cache
from seqserve.stages.generate.native.layout import Feed
from seqserve.stages.generate.ops.base import Array

if TYPE_CHECKING:
    from seqserve.stages.generate.native.graphs import Graphs


class Passes:
    def __init__(
        self,
        network: Network,
        pages: int,
        progress: Callable[[], None],
        graphs: "Callable[[Network, Cache], Graphs] | None" = None,
    ) -> None:
        self.network = network
        self.cache = Cache(network, pages)
        self.graphs = graphs(network, self.cache) if graphs else None
        self._new_graphs = graphs
        self._progress = progress
        self._encoding: dict[int, Iterator[Array]] = {}

    def begin(self, key: int, jobs: list[GenerateJob]) -> None:
        self._encoding[key] = self.network.encode(layout.encoder_batch(self.network, jobs))

    def encode(self, key: int, pages: "array[int]") -> bool:
        """One more layer. After the last, the keys go to `pages`, and it returns true."""
        ops = self.network.ops
        for layer, keys in enumerate(self._encoding[key]):
            self._progress()
            if keys is None:
                return False
            ops.store(self.cache.pools[layer], ops.array(layout.ints(pages)), keys)
        return True

    def forget(self, key: int) -> None:
        del self._encoding[key]

    def decode(self, feeds: list[Feed], wanted: list[int] | None, network: Network | None) -> Array:
        """Logits for each token of the feeds, or for the `wanted` ones."""
        if (
            wanted is None
            and self.graphs is not None
            and (logits := self.graphs.decode(feeds)) is not None
        ):
            return logits
        network = network or self.network
        rows = None if wanted is None else network.ops.array(layout.ints(wanted))
        return network.decode(
            layout.decoder_batch(network, self.cache, feeds), self._progress, rows
        )

    def resize(self, pages: int) -> None:
        self.graphs = None
        self.cache.allocate(pages)
        self.graphs = self._new_graphs(self.network, self.cache) if self._new_graphs else None
