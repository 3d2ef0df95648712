"""Decode steps in fixed shapes. On a GPU a step is bound by launches, so each shape is a graph."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqserve.contract.start_error import one_line
from seqserve.stages.generate.native import batches, passes
from seqserve.stages.generate.native.batches import Piece, Shape
from seqserve.stages.generate.native.cache import Cache
from seqserve.stages.generate.native.network import Network

MOST_TOKENS = 512  # a larger step is not bound by launches


class Graphs:
    def __init__(self, network: Network, cache: Cache) -> None:
        self._network = network
        self._cache = cache
        self._steps: dict[Shape, tuple[Tensor, Callable[[], object]]] = {}
        # Shared, or every graph would keep logits of its own.
        shape = (MOST_TOKENS, network.vocabulary)
        self._logits = torch.empty(shape, dtype=network.dtype, device=network.device)
        self._memory: Any = None
        self._stream: torch.cuda.Stream | None = None
        self._captures = True

    def decode(self, pieces: list[Piece]) -> Tensor | None:
        """None if the step is too large."""
        shape = batches.bucket(pieces)
        if shape.rows * shape.queries > MOST_TOKENS:
            return None
        inputs = batches.fixed(pieces, shape)
        if shape not in self._steps:
            held = inputs.to(self._network.device)
            self._steps[shape] = held, self._prepare(lambda: self._run(held, shape))
        buffer, step = self._steps[shape]
        buffer.copy_(inputs)
        step()
        if shape.queries == 1 or len(pieces) == 1:
            return self._logits[: sum(len(piece.ids) for piece in pieces)]
        real = [shape.queries * n + i for n, p in enumerate(pieces) for i in range(len(p.ids))]
        return self._logits[real]

    def _run(self, inputs: Tensor, shape: Shape) -> None:
        batch = batches.unpack(inputs, shape)
        logits = passes.decode(self._network, self._cache, batch, lambda: None)
        self._logits[: len(logits)].copy_(logits)

    def _prepare(self, run: Callable[[], None]) -> Callable[[], object]:
        run()  # an error here is the step's own. Running a step twice does no harm.
        if self._captures:
            try:
                return self._capture(run)
            except Exception as error:
                self._captures = False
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
