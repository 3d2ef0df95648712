"""The sublayers that every architecture is made of.

Each takes x and a residual, both [tokens, width], and returns its result plus the residual. The
addition is left to the sublayer's last projection, which can fuse it into its matrix product.
"""

from dataclasses import dataclass

from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.network import Batch
from seqserve.stages.ops.base import Array


@dataclass
class SelfAttention:
    """Attention among the tokens of each sequence."""

    layer: int  # its index in the KV cache
    qkv: Projection
    out: Projection
    bias: Array = None  # by relative position: [heads, 2 * max_distance + 1]

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        qkv = self.qkv(x, batch.adapter_rows)  # [tokens, 3 * heads * head_dim]
        attended = batch.attend_self(self.layer, qkv, self.bias)  # [tokens, heads * head_dim]
        return self.out(attended, batch.adapter_rows, residual)


@dataclass
class CrossAttention:
    """The decoder's attention to its input, whose keys and values are already in the cache."""

    layer: int  # its index in the KV cache
    query: Projection
    out: Projection

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        queries = self.query(x, batch.adapter_rows)  # [tokens, heads * head_dim]
        attended = batch.attend_cross(self.layer, queries)  # [tokens, heads * head_dim]
        return self.out(attended, batch.adapter_rows, residual)


@dataclass
class FeedForward:
    """down(activation(up(x))), or with a gate, down(activation(up(x)) * gate(x))."""

    up: Projection
    activation: int
    down: Projection
    gate: Projection | None = None

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        adapter_rows = batch.adapter_rows
        gate = self.gate(x, adapter_rows) if self.gate else None
        hidden = self.up(x, adapter_rows, activation=self.activation, gate=gate)  # [tokens, d_ff]
        return self.down(hidden, adapter_rows, residual)
