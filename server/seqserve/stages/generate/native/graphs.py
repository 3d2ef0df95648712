"""Decode steps as CUDA graphs, since a step on a GPU is bound by launches.

Lengths and page tables are data on the device, so a graph depends only on its number of rows.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqserve.stages.generate.native.kv_cache import SCRAP
from seqserve.stages.generate.native.model_runner import Feed, layout_of
from seqserve.stages.layers.lora import STACKED
from seqserve.stages.layers.network import Batch, Network
from seqserve.stages.ops.triton.ops import DECODER_TILE, TILE_WORDS, PagedAttention, tiles

ROWS = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512)  # more are not bound by launches
TABLE_WORDS = 1 << 20
Step = Callable[[], object]


class Graphs:
    def __init__(self, network: Network, layers: list[Tensor], adapters: Sequence[str]) -> None:
        """`layers` are the KV cache's, and `adapters` are in the order of their stacking."""
        self.layers = layers
        self.captures = 0
        self._network = network
        self._adapters = {name: number for number, name in enumerate(adapters, 1)}
        self._steps: dict[tuple[int, bool], Step] = {}  # by rows, and whether any has an adapter
        # Shared, or every graph would keep its own.
        self._logits = layers[0].new_empty((ROWS[-1], network.vocabulary))
        words = _offsets(ROWS[-1])[-1] + TABLE_WORDS
        self._inputs = layers[0].new_zeros(words, dtype=torch.int32)
        # Each step is waited for before the next is laid out, so one buffer on the host will do.
        self._staging = torch.zeros(words, dtype=torch.int32, pin_memory=layers[0].is_cuda)

    def prepare(self) -> None:
        """Captures them all. Off a GPU, each stands for its own launches.

        After an error none may be used: destroying a graph can free what the others need.
        """
        is_cuda = self._logits.is_cuda
        stream: Any = torch.cuda.Stream() if is_cuda else None
        memory = torch.cuda.graph_pool_handle() if is_cuda else None
        for rows in reversed(ROWS):  # the largest first, so that the others fit in its memory
            for is_adapted in {False, bool(self._adapters)}:
                run = partial(self._run, rows, is_adapted)
                self._steps[rows, is_adapted] = (
                    self._capture(run, stream, memory) if is_cuda else run
                )

    def decode(self, feeds: list[Feed]) -> Tensor | None:
        """None if the step is too large."""
        count = sum(len(feed.ids) for feed in feeds)
        if count > ROWS[-1]:
            return None
        layout, rows = layout_of(feeds), ROWS[bisect_left(ROWS, count)]
        table = np.concatenate([layout.self_table, layout.cross_table])
        if len(table) > TABLE_WORDS:
            return None
        cross = tiles(layout.cross_spans, DECODER_TILE, False)
        cross[:, 2] += len(layout.self_table)
        owners = [self._adapters.get(feed.adapter or "", 0) for feed in feeds for _ in feed.ids]
        own = tiles(layout.self_spans, DECODER_TILE, True)
        parts = (
            layout.ids,
            layout.positions,
            layout.slot_mapping,
            np.array(owners),
            own,
            cross,
            table,
        )
        host, starts = self._staging.numpy(), _offsets(rows)
        host[: starts[-1]] = SCRAP  # a row of padding has token 0, and tiles of no queries
        for start, part in zip(starts, parts, strict=True):
            host[start : start + part.size] = part.ravel()
        used = starts[-1] + len(table)
        self._inputs[:used].copy_(self._staging[:used], non_blocking=True)
        self._steps[rows, any(owners)]()
        return self._logits[:count]

    def _run(self, rows: int, is_adapted: bool) -> None:
        *starts, table_start = _offsets(rows)
        ids, positions, slots, owners = (self._inputs[at : at + rows] for at in starts[:4])
        own, cross = (self._inputs[at : at + TILE_WORDS * rows].view(rows, -1) for at in starts[4:])
        network, table = self._network, self._inputs[table_start:]
        batch = Batch(
            ids,
            positions,
            PagedAttention(network.decoder.heads, own, table, True),
            PagedAttention(network.decoder.heads, cross, table, False),
            self.layers,
            slots,
            network.ops.store,
            {STACKED: owners[:, None]} if is_adapted else {},
        )
        head: Any = network.head
        head.into(self._logits[:rows], network.decoder.finish(network.prefill(batch, lambda: None)))

    def _capture(self, run: Step, stream: Any, memory: Any) -> Step:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            run()  # kernels compile, and cuBLAS makes its workspace for this stream
        with torch.cuda.graph(graph, memory, stream):
            run()
        self.captures += 1
        return graph.replay


def _offsets(rows: int) -> list[int]:
    """Of ids, positions, slots, adapters, two lists of tiles and the page table, in words.

    Each is a multiple of 16 bytes, or Triton would compile a kernel again for it.
    """
    padded = -(-rows // 4) * 4
    return [padded * widths for widths in (0, 1, 2, 3, 4, 4 + TILE_WORDS, 4 + 2 * TILE_WORDS)]
