"""The parts that every architecture has. Each adds its result to a `residual`."""

from dataclasses import dataclass

from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.network import Batch
from seqserve.stages.ops.base import LINEAR, Array


@dataclass
class SelfAttention:
    layer: int
    qkv: Projection
    out: Projection
    bias: Array = None  # by relative position

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        attended = batch.attend_self(self.layer, self.qkv(x, batch.adapted), self.bias)
        return self.out(attended, batch.adapted, LINEAR, None, residual)


@dataclass
class CrossAttention:
    layer: int
    query: Projection
    out: Projection

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        attended = batch.attend_cross(self.layer, self.query(x, batch.adapted))
        return self.out(attended, batch.adapted, LINEAR, None, residual)


@dataclass
class FeedForward:
    up: Projection
    activation: int
    down: Projection
    gate: Projection | None = None

    def __call__(self, x: Array, residual: Array, batch: Batch) -> Array:
        gate = self.gate(x, batch.adapted) if self.gate else None
        hidden = self.up(x, batch.adapted, self.activation, gate)
        return self.down(hidden, batch.adapted, LINEAR, None, residual)
