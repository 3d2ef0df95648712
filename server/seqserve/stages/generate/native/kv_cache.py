"""Keys and values, in pages of one token. A sequence is a list of pages, taken as it grows.

Beams share their common past by sharing pages, so a fork copies nothing.
"""

from array import array

from seqserve.stages.layers.network import Network
from seqserve.stages.ops.base import Array

SCRAP = 0  # padding writes here
MIN_PAGES, MAX_PAGES = 1024, 1 << 18


def page_bytes(network: Network) -> int:
    """Over all layers."""
    stack = network.decoder
    return int(network.ops.pool(1, 2 * stack.heads.number * stack.heads.size).nbytes) * len(
        stack.layers
    )


class KVCache:
    def __init__(self, network: Network, pages: int) -> None:
        self._network = network
        self.allocate(pages)

    def allocate(self, pages: int, layers: list[Array] | None = None) -> None:
        """With `layers` of that size, it takes those."""
        stack, ops = self._network.decoder, self._network.ops
        width = 2 * stack.heads.number * stack.heads.size
        self.layers: list[Array] = []  # the old ones go first
        self.layers = layers or [ops.pool(pages + 1, width) for _ in stack.layers]
        self.size = pages
        # The pages used last are used next, so that the rest never take memory.
        self._free = array("i", range(pages, SCRAP, -1))

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self, count: int) -> "array[int]":
        if count > len(self._free):
            raise MemoryError("the cache is full")
        taken = self._free[: -count - 1 : -1]
        del self._free[len(self._free) - count :]
        return taken

    def give_back(self, pages: "array[int]") -> None:
        self._free += pages[::-1]
