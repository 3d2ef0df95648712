"""The paged KV cache, and the accounts of who holds its blocks.

A block holds one token's keys and values, in every layer. (Workers report blocks as `pages`.) Each
sequence has a block table, which lists its tokens' blocks and grows with it. Beams share their
common past by listing the same blocks, so a fork copies nothing.
"""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from seqserve.stages.generate.search.base import Sequence
from seqserve.stages.layers.network import Network
from seqserve.stages.ops.base import Array

NULL_BLOCK = 0  # never allocated. Padding, and jobs that have left, write their keys here.


def block_bytes(network: Network) -> int:
    """Return the memory that one block takes, over all layers."""
    decoder = network.decoder
    return int(network.ops.kv_buffer(1, decoder.heads.kv_width + decoder.heads.width).nbytes) * len(
        decoder.layers
    )


class CacheMemory(NamedTuple):
    """A cache's arrays, with one of each kind for each decoder layer."""

    kv: list[Array]  # [1 + num_blocks, 2 * heads * head_dim]: the keys, and then the values
    # [1 + num_blocks, heads * head_dim]: the cross-attention queries. They are written only for a
    # job that wants its attention, so on a CPU they otherwise take no memory.
    queries: list[Array]


class KVCache:
    """The keys and values of every decoder layer, with a list of the free blocks."""

    def __init__(self, network: Network, num_blocks: int) -> None:
        self._network = network
        self.reset(num_blocks)

    def reset(self, num_blocks: int, memory: CacheMemory | None = None) -> None:
        """Become an empty cache of this size, in new memory or in the given one."""
        decoder, ops = self._network.decoder, self._network.ops
        self.memory = CacheMemory([], [])  # frees the old memory before the new is taken
        self.memory = memory or CacheMemory(
            [ops.kv_buffer(1 + num_blocks, decoder.heads.kv_width) for _ in decoder.layers],
            [ops.kv_buffer(1 + num_blocks, decoder.heads.width) for _ in decoder.layers],
        )
        self.num_blocks = num_blocks
        # A stack, so that the same blocks are used again and the rest never take memory.
        self._free_blocks = array("i", range(num_blocks, NULL_BLOCK, -1))

    @property
    def num_free(self) -> int:
        return len(self._free_blocks)

    def allocate(self, count: int) -> "array[int]":
        """Take `count` free blocks, or raise MemoryError."""
        if count > len(self._free_blocks):
            raise MemoryError("the cache is full")
        blocks = self._free_blocks[: -count - 1 : -1]  # the top of the stack first
        del self._free_blocks[len(self._free_blocks) - count :]
        return blocks

    def free(self, blocks: "array[int]") -> None:
        """Give blocks back, so that `allocate` would return them in the same order."""
        self._free_blocks += blocks[::-1]


@dataclass(eq=False)
class JobBlocks:
    """All the blocks that one job holds."""

    input_blocks: "array[int]"  # the keys and values of its input, for cross-attention
    output_blocks: "array[int]" = field(default_factory=lambda: array("i"))  # of all its sequences
    steps: int = 0  # that it has been decoded for
    # A token's block, by the block before it and the token. With this, sequences that come without
    # a block table, such as the branches of a tree search, still share their common past.
    prefix_cache: dict[tuple[int, int], int] = field(default_factory=dict)

    def cache_prefix(self, tokens: list[int], block_table: "array[int]", first: int) -> None:
        """Enter the blocks of `tokens[first:]` in the prefix cache."""
        for position in range(first, len(tokens)):
            previous_block = block_table[position - 1] if position else NULL_BLOCK
            self.prefix_cache[previous_block, tokens[position]] = block_table[position]

    def reuse_prefix(self, sequence: Sequence) -> None:
        """Give a sequence the blocks of as much of its past as the prefix cache has."""
        block_table = array("i")
        block = NULL_BLOCK
        for token in sequence.tokens[:-1]:
            block = self.prefix_cache.get((block, token), NULL_BLOCK)
            if block == NULL_BLOCK:
                break
            block_table.append(block)
        if len(block_table) > sequence.num_cached:
            sequence.block_table, sequence.num_cached = block_table, len(block_table)

    def keep_only(self, sequences: list[Sequence]) -> "array[int]":
        """Give up the output blocks that none of these sequences has, and return them."""
        live = {block for sequence in sequences for block in sequence.block_table}
        unused = array("i", [block for block in self.output_blocks if block not in live])
        self.output_blocks = array("i", live)
        self.prefix_cache = {
            key: block for key, block in self.prefix_cache.items() if block in live
        }
        return unused
