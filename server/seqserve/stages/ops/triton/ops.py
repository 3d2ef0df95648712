"""The operators over the kernels. Matrix products stay cuBLAS's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from seqserve.stages.ops import base, torch_choose
from seqserve.stages.ops.base import Attention, Floats, Heads, Ints, Linear, Norm
from seqserve.stages.ops.choices import Choices, Chosen
from seqserve.stages.ops.torch_ops import FloatLinear, TorchOps
from seqserve.stages.ops.triton import choose_kernel, layer_kernels

# Queries in a tile. The fewest that tensor cores take also covers a job's beams, or its drafts.
DECODER_TILE, ENCODER_TILE = 16, 64
TILE_WORDS = 5
CHOOSE_BLOCK = 2048
STORE_BLOCK = 1024


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    kernel[grid](*arguments, **options)


@dataclass
class PendingSum:
    """A projection and its residual. The norm that reads it next adds them, in place."""

    x: Tensor
    residual: Tensor | None

    def __radd__(self, other: Tensor) -> Tensor:
        return other + settled(self)


def settled(x: Tensor | PendingSum) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if x.residual is not None:
        x.x, x.residual = x.x.add_(x.residual), None
    return x.x


class TritonOps(TorchOps):
    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        return _Linear(self.array(weight), None if bias is None else self.array(bias))

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        return _Norm(self.array(weight), None if bias is None else self.array(bias), epsilon)

    def store(self, pool: Tensor, pages: Tensor, x: Tensor) -> None:
        width = pool.shape[1]
        grid = len(x), triton.cdiv(width, STORE_BLOCK)
        launch(layer_kernels.store, grid, pool, pages, x, x.shape[1], width, STORE_BLOCK)

    def attention(
        self, heads: Heads, spans: Ints, table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        own = tiles(spans, ENCODER_TILE if table is None else DECODER_TILE, is_causal)
        pages = None if table is None else self._words(table)
        return PagedAttention(heads, self._words(own), pages, is_causal)

    def choose(self, logits: Tensor, choices: Choices) -> Chosen:
        records, edits, masks = choices.arrays()
        if (records["typical_p"] < 1).any() or records["epsilon"].any() or records["eta"].any():
            return torch_choose.choose(logits, choices)  # they are rare, and need a sort
        vocabulary, is_free = logits.shape[1], records["given"] < 0
        count, slots = min(choices.count, vocabulary), is_free.cumsum(dtype=np.int32) - 1
        parts = [part.view(np.int32).ravel() for part in (records, slots, edits, masks)]
        starts = np.cumsum([len(part) for part in parts[:3]]).tolist()
        scratch = logits.new_empty((max(1, slots[-1] + 1), vocabulary), dtype=torch.float32)
        out = scratch.new_empty((len(records), 1 + 3 * count))
        depth = triton.next_power_of_2(triton.cdiv(vocabulary, CHOOSE_BLOCK))
        launch(
            choose_kernel.choose,
            (len(records),),
            *(logits.contiguous(), self._words(np.concatenate(parts)), scratch, out),
            *(*starts, masks.shape[1], count, vocabulary, CHOOSE_BLOCK, depth),
            num_warps=8,
        )
        found = out.cpu().numpy()
        return Chosen(
            found[:, 1::3].astype(int).tolist(),
            found[:, 2::3].tolist(),
            found[:, 3::3].tolist(),
            found[:, 0].astype(int).tolist(),
        )

    def _words(self, values: Ints) -> Tensor:
        return self.upload(torch.from_numpy(values.astype(np.int32)))


def tiles(spans: Ints, size: int, is_causal: bool) -> Ints:
    """[tiles, 5]: the first query, its count, the first key, its count, the first's position."""
    queries, keys = spans[:, 0], spans[:, 1]
    each = -(-queries // size)
    span = np.repeat(np.arange(len(spans)), each)
    skipped = (np.arange(len(span)) - (each.cumsum() - each)[span]) * size
    starts = (spans.cumsum(axis=0) - spans)[span]
    count, position = np.minimum(queries[span] - skipped, size), (keys - queries)[span] + skipped
    seen = position + count if is_causal else keys[span]
    columns = (starts[:, 0] + skipped, count, starts[:, 1], seen, position)
    return np.stack(columns, axis=1, dtype=np.int32)


@dataclass
class PagedAttention:
    """Its tiles and its page table are on the device, so a graph's shapes need not know them."""

    heads: Heads
    tiles: Tensor  # a tile of zeros does nothing
    table: Tensor | None
    is_causal: bool

    def __call__(self, x: Tensor, pool: Tensor | None, bias: Tensor | None) -> Tensor:
        number, size, scale = self.heads
        kv = x[:, number * size :] if pool is None else pool
        out = x.new_empty((len(x), number * size))
        lanes = max(16, triton.next_power_of_2(size))
        launch(
            layer_kernels.attend,
            (len(self.tiles), number),
            *(x, kv, out, self.tiles, self.tiles if self.table is None else self.table),
            x if bias is None else bias,
            *(x.stride(0), kv.stride(0), number, size, scale),
            0 if bias is None else bias.shape[1] // 2,
            *(self.table is not None, self.is_causal),
            ENCODER_TILE if self.table is None else DECODER_TILE,
            # Keys at a time. Turing has 64 KiB of shared memory.
            max(16, min(64, 8192 // (lanes * x.element_size()))),
            lanes,
            num_stages=2,
        )
        return out


class _Linear(FloatLinear):
    def __call__(
        self, x: Any, activation: int = base.LINEAR, times: Any = None, plus: Any = None
    ) -> Any:
        y = super().__call__(settled(x), activation, times)
        return y if plus is None else PendingSum(y, settled(plus))

    def into(self, out: Tensor, x: Tensor) -> None:
        """The plain product, for one too large to copy."""
        if self._bias is None:
            torch.mm(x, self._weight.T, out=out)
        else:
            torch.addmm(self._bias, x, self._weight.T, out=out)


@dataclass
class _Norm:
    weight: Tensor
    bias: Tensor | None
    epsilon: float

    def __call__(self, x: Tensor | PendingSum, /) -> Tensor:
        own = x if isinstance(x, PendingSum) else PendingSum(x.contiguous(), None)
        out, width = torch.empty_like(own.x), len(self.weight)
        launch(
            layer_kernels.normalise,
            (len(out),),
            *(own.x, own.x if own.residual is None else own.residual),
            *(self.weight, self.weight if self.bias is None else self.bias, out),
            *(width, self.epsilon, own.residual is not None, self.bias is not None),
            triton.next_power_of_2(width),
        )
        own.residual = None
        return out
