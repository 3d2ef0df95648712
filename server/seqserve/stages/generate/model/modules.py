"""The parts that every architecture has. Each adds its result to a `residual`."""

from dataclasses import dataclass

from seqserve.stages.generate.model.network import Batch
from seqserve.stages.generate.ops.base import LINEAR, Array, Linear


@dataclass
class SelfAttention:
    layer: int
    qkv: Linear
    out: Linear
    bias: Array = None  # by relative position

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        attended = batch.attend_own(self.layer, self.qkv(x), self.bias)
        return self.out(attended, LINEAR, None, residual)


@dataclass
class CrossAttention:
    layer: int
    query: Linear
    out: Linear

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        attended = batch.attend_source(self.layer, self.query(x))
        return self.out(attended, LINEAR, None, residual)


@dataclass
class FeedForward:
    up: Linear
    activation: int
    down: Linear
    gate: Linear | None = None

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        hidden = self.up(x, self.activation, self.gate(x) if self.gate else None)
        return self.down(hidden, LINEAR, None, residual)
