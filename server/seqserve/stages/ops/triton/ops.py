"""The operators of a GPU, which launch the Triton kernels. Matrix products are left to cuBLAS."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from seqserve.stages.ops import base, torch_sampler
from seqserve.stages.ops.base import Attention, Floats, Heads, Ints, Linear, Norm
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput
from seqserve.stages.ops.torch_ops import FloatLinear, TorchOps
from seqserve.stages.ops.triton import layer_kernels, sampler_kernel

MIN_DOT_SIZE = 16  # the shortest side of a matrix product that tensor cores take
# The queries in a tile of attention. Even the fewest cover a job's beams, or its drafts.
DECODER_TILE, ENCODER_TILE = MIN_DOT_SIZE, 64
# The most keys that attention reads at a time, and their bytes.
MAX_TILE_KEYS, MAX_TILE_KEY_BYTES = 64, 8192
TILE_WORDS = 5  # the columns of `attention_tiles`
TILE_FIRST_KEY, TILE_NUM_KEYS = 2, 3
SAMPLER_CHUNK = 2048  # tokens
STORE_CHUNK = 1024  # columns


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Launch a kernel. Every launch passes through here, so that it can be traced."""
    kernel[grid](*arguments, **options)


@dataclass
class PendingSum:
    """A projection's result and its residual, not yet added. The next norm fuses the addition."""

    x: Tensor
    residual: Tensor | None  # None once x holds the sum

    def __radd__(self, left: Tensor) -> Tensor:
        return left + _resolve(self)


def _resolve(x: Tensor | PendingSum) -> Tensor:
    """Return x as a tensor. A pending sum is added now, in place."""
    if isinstance(x, Tensor):
        return x
    if x.residual is not None:
        x.x.add_(x.residual)
        x.residual = None
    return x.x


class TritonOps(TorchOps):
    """`TorchOps`, with a kernel for norms, attention, the KV cache's write and the sampler."""

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        return _DeferringLinear(self.array(weight), self._optional_array(bias))

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        return _FusedAddNorm(self.array(weight), self._optional_array(bias), epsilon)

    def store_kv(self, kv_buffer: Tensor, slot_mapping: Tensor, x: Tensor) -> None:
        width = kv_buffer.shape[1]
        launch(
            layer_kernels.store_kv,
            (len(x), triton.cdiv(width, STORE_CHUNK)),
            kv_buffer,
            slot_mapping,
            x,
            stride=x.shape[1],
            width=width,
            chunk=STORE_CHUNK,
        )

    def attention(
        self, heads: Heads, spans: Ints, block_table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        if block_table is None:
            tiles = attention_tiles(spans, ENCODER_TILE, is_causal)
            return PagedAttention(heads, self._upload_int32(tiles), None, is_causal)
        tiles = attention_tiles(spans, DECODER_TILE, is_causal)
        device_table = self._upload_int32(block_table)
        return PagedAttention(heads, self._upload_int32(tiles), device_table, is_causal)

    def sample(self, logits: Tensor, sampler_input: SamplerInput) -> SamplerOutput:
        choices, edits, masks = sampler_input.to_arrays()
        if (choices["typical_p"] < 1).any() or choices["epsilon"].any() or choices["eta"].any():
            return torch_sampler.sample(logits, sampler_input)  # these are rare, and need a sort
        vocabulary = logits.shape[1]
        top_count = min(sampler_input.top_count, vocabulary)
        # Each choice with no forced token gets the next row of `scratch`.
        slots = (choices["given"] < 0).cumsum(dtype=np.int32) - 1
        scratch = logits.new_empty((max(1, slots[-1] + 1), vocabulary), dtype=torch.float32)
        out = scratch.new_empty((len(choices), 1 + 3 * top_count))
        sections = [section.view(np.int32).ravel() for section in (choices, slots, edits, masks)]
        section_ends = np.cumsum([len(section) for section in sections]).tolist()
        launch(
            sampler_kernel.sample,
            (len(choices),),
            logits.contiguous(),
            self._upload_int32(np.concatenate(sections)),
            scratch,
            out,
            slots_offset=section_ends[0],
            edits_offset=section_ends[1],
            masks_offset=section_ends[2],
            mask_words=masks.shape[1],
            top_count=top_count,
            vocabulary=vocabulary,
            chunk=SAMPLER_CHUNK,
            lane_length=triton.next_power_of_2(triton.cdiv(vocabulary, SAMPLER_CHUNK)),
            num_warps=8,
        )
        results = out.cpu().numpy()
        return SamplerOutput(
            tokens=results[:, 1::3].astype(int).tolist(),
            scores=results[:, 2::3].tolist(),
            logprobs=results[:, 3::3].tolist(),
            argmax=results[:, 0].astype(int).tolist(),
        )

    def _upload_int32(self, values: Ints) -> Tensor:
        return self._upload(torch.from_numpy(values.astype(np.int32)))


def attention_tiles(spans: Ints, tile_queries: int, is_causal: bool) -> Ints:
    """Cut each span's queries into tiles of at most `tile_queries`, and return [tiles, 5].

    The columns are the tile's first query, its number of queries, its first key, its number of
    keys, and the position of its first query among those keys.
    """
    span_queries, span_keys = spans[:, 0], spans[:, 1]
    tiles_per_span = (span_queries + tile_queries - 1) // tile_queries
    first_tiles = tiles_per_span.cumsum() - tiles_per_span
    # From here on, each array has an entry for each tile.
    span = np.repeat(np.arange(len(spans)), tiles_per_span)
    starts = (spans.cumsum(axis=0) - spans)[span]  # the span's first query and first key
    queries_before = (np.arange(len(span)) - first_tiles[span]) * tile_queries  # in the span
    num_queries = np.minimum(span_queries[span] - queries_before, tile_queries)
    first_position = (span_keys - span_queries)[span] + queries_before
    num_keys = first_position + num_queries if is_causal else span_keys[span]
    columns = (starts[:, 0] + queries_before, num_queries, starts[:, 1], num_keys, first_position)
    return np.stack(columns, axis=1, dtype=np.int32)


@dataclass
class PagedAttention:
    """An `Attention` whose lengths are all data on the device, so that a CUDA graph can hold it."""

    heads: Heads
    tiles: Tensor  # from `attention_tiles`. A tile of zeros does nothing.
    block_table: Tensor | None
    is_causal: bool

    def __call__(self, x: Tensor, kv_buffer: Tensor | None, bias: Tensor | None) -> Tensor:
        num_heads, head_dim, scale = self.heads
        is_paged = self.block_table is not None
        kv = x[:, num_heads * head_dim :] if kv_buffer is None else kv_buffer
        out = x.new_empty((len(x), num_heads * head_dim))
        padded_head_dim = max(MIN_DOT_SIZE, triton.next_power_of_2(head_dim))
        keys_that_fit = MAX_TILE_KEY_BYTES // (padded_head_dim * x.element_size())
        launch(
            layer_kernels.attend,
            (len(self.tiles), num_heads),
            x,
            kv,
            out,
            self.tiles,
            # A kernel needs some tensor even for an argument that it will not read.
            block_table=self.block_table if is_paged else self.tiles,
            bias=x if bias is None else bias,
            query_stride=x.stride(0),
            kv_stride=kv.stride(0),
            num_heads=num_heads,
            head_dim=head_dim,
            scale=scale,
            max_distance=0 if bias is None else bias.shape[1] // 2,
            is_paged=is_paged,
            is_causal=self.is_causal,
            tile_queries=DECODER_TILE if is_paged else ENCODER_TILE,
            tile_keys=max(MIN_DOT_SIZE, min(MAX_TILE_KEYS, keys_that_fit)),
            padded_head_dim=padded_head_dim,
            num_stages=2,
        )
        return out


class _DeferringLinear(FloatLinear):
    """A `Linear` that returns a `PendingSum` in place of adding `plus`."""

    def __call__(
        self, x: Any, activation: int = base.LINEAR, times: Any = None, plus: Any = None
    ) -> Any:
        y = super().__call__(_resolve(x), activation, times)
        return y if plus is None else PendingSum(y, _resolve(plus))

    def multiply_into(self, out: Tensor, x: Tensor) -> None:
        """Write x @ weight.T + bias to `out`. This is for logits, which are too large to copy."""
        if self._bias is None:
            torch.mm(x, self._weight.T, out=out)
        else:
            torch.addmm(self._bias, x, self._weight.T, out=out)


@dataclass
class _FusedAddNorm:
    """A `Norm` that also resolves a `PendingSum`, in the same launch."""

    weight: Tensor
    bias: Tensor | None
    epsilon: float

    def __call__(self, x: Tensor | PendingSum, /) -> Tensor:
        pending = x if isinstance(x, PendingSum) else PendingSum(x.contiguous(), None)
        out = torch.empty_like(pending.x)
        width = len(self.weight)
        launch(
            layer_kernels.normalise,
            (len(out),),
            pending.x,
            # A kernel needs some tensor even for an argument that it will not read.
            residual=pending.x if pending.residual is None else pending.residual,
            weight=self.weight,
            bias=self.weight if self.bias is None else self.bias,
            out=out,
            width=width,
            epsilon=self.epsilon,
            has_residual=pending.residual is not None,
            has_bias=self.bias is not None,
            padded_width=triton.next_power_of_2(width),
        )
        pending.residual = None  # the kernel has left the sum in `pending.x`
        return out
