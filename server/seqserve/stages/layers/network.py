"""An encoder-decoder transformer, and the batch that passes through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.stages.layers.lora import Projection, Rows
from seqserve.stages.ops.base import Array, Attention, Heads, Linear, Ops


@dataclass
class Batch:
    """The tokens of one pass. The encoder's has no source and no cache."""

    ids: Array  # [tokens]
    positions: Array  # [tokens]
    self_attn: Attention
    cross_attn: Attention | None = None
    kv_cache: Sequence[Array] = ()  # by layer
    slot_mapping: Array = None  # [tokens]: where each token's keys and values go
    store: Callable[[Array, Array, Array], None] | None = None
    adapted: Rows = field(default_factory=dict)

    def attend_self(self, layer: int, qkv: Array, bias: Array) -> Array:
        if self.store is None:
            return self.self_attn(qkv, None, bias)
        self.store(self.kv_cache[layer], self.slot_mapping, qkv)
        return self.self_attn(qkv, self.kv_cache[layer], bias)

    def attend_cross(self, layer: int, queries: Array) -> Array:
        assert self.cross_attn is not None
        return self.cross_attn(queries, self.kv_cache[layer], None)


class Stack(Protocol):
    """An encoder or a decoder."""

    @property
    def heads(self) -> Heads: ...

    @property
    def layers(self) -> Sequence[Callable[[Array, Batch], Array]]: ...

    def embed(self, batch: Batch) -> Array: ...

    def finish(self, x: Array) -> Array: ...


@dataclass
class Network:
    ops: Ops
    encoder: Stack
    cross_kv: list[Projection]  # of the encoder's output, for each decoder layer
    decoder: Stack
    head: Linear
    vocabulary: int

    def encode(self, batch: Batch) -> Iterator[Array]:
        """Pauses after each layer with None. Then gives each decoder layer's keys and values."""
        x = self.encoder.embed(batch)
        for layer in self.encoder.layers:
            x = layer(x, batch)
            yield None
        x = self.encoder.finish(x)
        for project in self.cross_kv:
            yield project(x, batch.adapted)

    def prefill(self, batch: Batch, progress: Callable[[], None]) -> Array:
        """The decoder's layers, which write the tokens' keys and values to the cache."""
        x = self.decoder.embed(batch)
        for layer in self.decoder.layers:
            x = layer(x, batch)
            progress()
        return x

    def decode(self, batch: Batch, progress: Callable[[], None]) -> Array:
        """Logits for what follows each token: [tokens, vocabulary]."""
        return self.head(self.decoder.finish(self.prefill(batch, progress)))
