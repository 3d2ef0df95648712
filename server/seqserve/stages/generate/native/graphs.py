"""Decode steps in fixed shapes. On a GPU a step is bound by launches, so each shape is a graph."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqserve.contract.start_error import one_line
from seqserve.stages.generate.model.network import Batch, Network
from seqserve.stages.generate.native.cache import SCRAP, Cache
from seqserve.stages.generate.native.layout import Feed
from seqserve.stages.generate.ops.torch_attention import PaddedAttention

MOST_TOKENS = 512  # a larger step is not bound by launches
SHORTEST_BUCKET = 64
MOST_PADDING = 16384  # keys. One long input among short ones would pad every row to its length.


class Shape(NamedTuple):
    rows: int
    queries: int
    own: int
    source: int


class Graphs:
    def __init__(self, network: Network, cache: Cache) -> None:
        self._network = network
        self._cache = cache
        self._steps: dict[Shape, tuple[Tensor, Callable[[], object]]] = {}
        # Shared, or every graph would keep logits of its own.
        self._logits: Tensor = cache.pools[0].new_empty((MOST_TOKENS, network.vocabulary))
        self._memory: Any = None
        self._stream: torch.cuda.Stream | None = None
        self.captures = True

    def decode(self, feeds: list[Feed]) -> Tensor | None:
        """None if the step is too large or too uneven, or has an adapter."""
        if any(feed.adapter for feed in feeds):
            return None
        shape = _bucket(feeds)
        keys = sum(len(feed.pages) + len(feed.source) for feed in feeds)
        padded = shape.rows * (shape.own + shape.source)
        if shape.rows * shape.queries > MOST_TOKENS or padded > 4 * keys + MOST_PADDING:
            return None
        inputs = _fixed(feeds, shape)
        if shape not in self._steps:
            held = inputs.to(self._logits.device)
            self._steps[shape] = held, self._prepare(lambda: self._run(held, shape))
        buffer, step = self._steps[shape]
        buffer.copy_(inputs, non_blocking=True)
        step()
        if shape.queries == 1 or len(feeds) == 1:
            return self._logits[: sum(len(feed.ids) for feed in feeds)]
        real = [shape.queries * n + i for n, feed in enumerate(feeds) for i in range(len(feed.ids))]
        return self._logits.index_select(0, self._network.ops.array(np.array(real)))

    def __len__(self) -> int:
        return len(self._steps)

    def _run(self, inputs: Tensor, shape: Shape) -> None:
        widths = [*[shape.queries] * 3, shape.own, shape.source, 1]
        ids, positions, pages, own, source, length = inputs.split(widths, dim=1)
        heads = self._network.decoder.heads
        batch = Batch(
            ids.reshape(-1),
            positions.reshape(-1),
            PaddedAttention(heads, own, positions, positions + 1),
            PaddedAttention(heads, source, positions, length),
            self._cache.pools,
            pages.reshape(-1),
            self._network.ops.store,
        )
        logits = self._network.decode(batch, lambda: None)
        self._logits[: len(logits)].copy_(logits)

    def _prepare(self, run: Callable[[], None]) -> Callable[[], object]:
        run()  # an error here is the step's own. Running a step twice does no harm.
        if self.captures:
            try:
                return self._capture(run)
            except Exception as error:
                self.captures = False
                reason = one_line(error)[:200]
                print(f"CUDA graphs are off, so steps run eagerly: {reason}", file=sys.stderr)
        return run

    def _capture(self, run: Callable[[], None]) -> Callable[[], object]:
        self._stream = self._stream or torch.cuda.Stream()
        self._memory = self._memory or torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # Not `torch.cuda.graph`, which empties the allocator's cache while callers wait.
        with torch.cuda.stream(self._stream):
            run()  # cuBLAS makes its workspace for a stream at first use
            torch.cuda.synchronize()
            graph.capture_begin(self._memory)
            try:
                run()
            finally:
                graph.capture_end()
        return graph.replay


def _bucket(feeds: list[Feed]) -> Shape:
    def power(count: int) -> int:
        return 1 << (count - 1).bit_length()

    queries = max(len(feed.ids) for feed in feeds)
    return Shape(
        power(len(feeds)),
        1 if queries == 1 else max(8, power(queries)),
        power(max(SHORTEST_BUCKET, *(len(feed.pages) for feed in feeds))),
        power(max(SHORTEST_BUCKET, *(len(feed.source) for feed in feeds))),
    )


def _fixed(feeds: list[Feed], shape: Shape) -> Tensor:
    """All of a step's inputs as one tensor on the CPU, with a row for each sequence."""
    inputs = np.full((shape.rows, 3 * shape.queries + shape.own + shape.source + 1), SCRAP)
    parts = np.split(inputs, np.cumsum([*[shape.queries] * 3, shape.own, shape.source]), axis=1)
    for row, (ids, pages, source, _) in enumerate(feeds):
        past = len(pages) - len(ids)
        # Keys are padded with the row's own: another's could be NaN, which no mask hides.
        parts[3][row], parts[4][row] = pages[0], source[0]
        own = (ids, range(past, len(pages)), pages[past:], pages, source, [len(source)])
        for part, values in zip(parts, own, strict=True):
            part[row, : len(values)] = values
    return torch.from_numpy(inputs)
