"""Keys and values, in one pool with an entry a token. A row is a list of entry numbers.

Beams share their common past by sharing numbers, and no row is padded to another's length.
"""

import torch

from seqserve.stages.generate.native.network import Network

BLANK = 0  # padding reads these zeros
SCRAP = 1  # padding writes here


class Cache:
    def __init__(self, network: Network, entries: int) -> None:
        self._network = network
        self.allocate(entries)

    def allocate(self, entries: int) -> None:
        """On a CPU, memory is taken only as entries are first used."""
        stack = self._network.decoder
        shape = (len(stack.layers), entries + 2, 2 * stack.heads * stack.head_size)
        pool = torch.empty(shape, dtype=self._network.dtype, device=self._network.device)
        pool[:, BLANK] = 0
        self.layers = pool.unbind()  # each [entries, 2 * inner]
        self.size = entries
        self._free = list(range(entries + 1, SCRAP, -1))

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self, count: int) -> list[int]:
        if count > len(self._free):
            raise MemoryError("the cache is full")
        return [self._free.pop() for _ in range(count)]

    def give_back(self, entries: list[int]) -> None:
        self._free += reversed(entries)
