"""Runs decode steps as CUDA graphs, since a step on a GPU is bound by kernel launches.

Lengths and block tables are data on the device, so a graph depends only on its number of rows. A
step is padded to the next captured size. All its inputs travel in one buffer of 32-bit words.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqserve.stages.generate.native.batching import DecoderLayout
from seqserve.stages.generate.native.kv_cache import NULL_BLOCK, CacheMemory
from seqserve.stages.layers.lora import STACKED
from seqserve.stages.layers.network import Batch, Network
from seqserve.stages.ops.triton.ops import (
    DECODER_TILE,
    TILE_FIRST_KEY,
    TILE_WORDS,
    PagedAttention,
    attention_tiles,
)

# The rows of each graph. A step with more rows than the largest is not bound by launches.
GRAPH_SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
MAX_ROWS = GRAPH_SIZES[-1]
MAX_BLOCK_TABLE_WORDS = 1 << 20

Replay = Callable[[], object]


class _InputOffsets(NamedTuple):
    """Where each input of a graph begins in the buffer, in words."""

    ids: int  # [rows]
    positions: int  # [rows]
    slot_mapping: int  # [rows]
    adapter_numbers: int  # [rows]
    self_tiles: int  # [rows, TILE_WORDS]
    cross_tiles: int  # [rows, TILE_WORDS]
    block_table: int  # for self-attention, and then for cross-attention


def _input_offsets(rows: int) -> _InputOffsets:
    # Each offset is a multiple of 16 bytes, or Triton would compile a kernel again for it.
    padded_rows = (rows + 3) // 4 * 4
    words_before = (0, 1, 2, 3, 4, 4 + TILE_WORDS, 4 + 2 * TILE_WORDS)  # for each row
    return _InputOffsets._make(padded_rows * words for words in words_before)


class DecodeGraphs:
    """A CUDA graph for each of GRAPH_SIZES, and with adapters, a second that applies them."""

    def __init__(self, network: Network, memory: CacheMemory, adapters: Sequence[str]) -> None:
        """`adapters` has the adapters' names, in the order in which the weights stack them."""
        self.memory = memory
        kv_cache: list[Tensor] = memory.kv
        self.num_captures = 0
        self._network = network
        self._adapter_numbers = {name: number for number, name in enumerate(adapters, 1)}
        self._replays: dict[tuple[int, bool], Replay] = {}  # by rows, and whether it has adapters
        # The graphs share these buffers, or each would keep its own.
        self._logits = kv_cache[0].new_empty((MAX_ROWS, network.vocabulary))
        words = _input_offsets(MAX_ROWS).block_table + MAX_BLOCK_TABLE_WORDS
        self._inputs = kv_cache[0].new_zeros(words, dtype=torch.int32)
        # Each step is waited for before the next is laid out, so one buffer on the host will do.
        self._host_inputs = torch.zeros(words, dtype=torch.int32, pin_memory=kv_cache[0].is_cuda)
        self._host_words = self._host_inputs.numpy()

    def capture_all(self) -> None:
        """Capture every graph. On a device other than a GPU, a replay repeats the launches.

        If this raises, use none of the graphs: destroying one can free what the others need.
        """
        is_cuda = self._logits.is_cuda
        stream = torch.cuda.Stream() if is_cuda else None
        memory_pool = torch.cuda.graph_pool_handle() if is_cuda else None
        variants = (False, True) if self._adapter_numbers else (False,)
        for rows in reversed(GRAPH_SIZES):  # the largest first, so that the rest fit in its memory
            for has_adapters in variants:
                replay: Replay = partial(self._forward, rows, has_adapters)
                if is_cuda:
                    replay = self._capture(replay, stream, memory_pool)
                self._replays[rows, has_adapters] = replay

    def decode(self, layout: DecoderLayout) -> Tensor | None:
        """Return the logits, [tokens, vocabulary], or None if the step is too large for a graph."""
        num_tokens = len(layout.ids)
        if num_tokens > MAX_ROWS:
            return None
        block_table = np.concatenate([layout.self_block_table, layout.cross_block_table])
        if len(block_table) > MAX_BLOCK_TABLE_WORDS:
            return None
        self_tiles = attention_tiles(layout.self_spans, DECODER_TILE, is_causal=True)
        cross_tiles = attention_tiles(layout.cross_spans, DECODER_TILE, is_causal=False)
        cross_tiles[:, TILE_FIRST_KEY] += len(layout.self_block_table)
        adapter_numbers = np.zeros(num_tokens, np.int32)  # 0 for none
        for name, adapter_rows in layout.adapter_rows.items():
            adapter_numbers[adapter_rows] = self._adapter_numbers[name]

        rows = GRAPH_SIZES[bisect_left(GRAPH_SIZES, num_tokens)]
        offsets = _input_offsets(rows)
        host = self._host_words
        # A row of padding is all zeros: token 0, the null block, and tiles that have no queries.
        host[: offsets.block_table] = NULL_BLOCK
        for offset, values in (
            (offsets.ids, layout.ids),
            (offsets.positions, layout.positions),
            (offsets.slot_mapping, layout.slot_mapping),
            (offsets.adapter_numbers, adapter_numbers),
            (offsets.self_tiles, self_tiles),
            (offsets.cross_tiles, cross_tiles),
            (offsets.block_table, block_table),
        ):
            host[offset : offset + values.size] = values.ravel()
        words = offsets.block_table + len(block_table)
        self._inputs[:words].copy_(self._host_inputs[:words], non_blocking=True)
        self._replays[rows, bool(layout.adapter_rows)]()
        return self._logits[:num_tokens]

    def _forward(self, rows: int, has_adapters: bool) -> None:
        """Run the step that a graph records, from `_inputs` to `_logits`."""
        network, offsets = self._network, _input_offsets(rows)
        block_table = self._inputs[offsets.block_table :]

        def per_row(offset: int) -> Tensor:
            return self._inputs[offset : offset + rows]

        def attention(offset: int, is_causal: bool) -> PagedAttention:
            tiles = self._inputs[offset : offset + rows * TILE_WORDS].view(rows, TILE_WORDS)
            return PagedAttention(network.decoder.heads, tiles, block_table, is_causal)

        batch = Batch(
            ids=per_row(offsets.ids),
            positions=per_row(offsets.positions),
            self_attn=attention(offsets.self_tiles, is_causal=True),
            cross_attn=attention(offsets.cross_tiles, is_causal=False),
            kv_cache=self.memory.kv,
            query_cache=self.memory.queries,
            slot_mapping=per_row(offsets.slot_mapping),
            store_kv=network.ops.store_kv,
        )
        if has_adapters:
            batch.adapter_rows = {STACKED: per_row(offsets.adapter_numbers)[:, None]}
        x = network.run_decoder_layers(batch, progress=lambda: None)  # [rows, width]
        head: Any = network.head  # TritonOps made it, so it can write into a given tensor
        head.multiply_into(self._logits[:rows], network.decoder.finish(x))

    def _capture(self, forward: Replay, stream: Any, memory_pool: Any) -> Replay:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            forward()  # a warm-up: kernels compile, and cuBLAS makes its workspace for this stream
        with torch.cuda.graph(graph, memory_pool, stream):
            forward()
        self.num_captures += 1
        return graph.replay
