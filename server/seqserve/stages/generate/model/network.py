"""An encoder-decoder transformer, and the batch that passes through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.stages.generate.model.lora import Projection, Rows
from seqserve.stages.generate.ops.base import Array, Attention, Heads, Linear, Ops


@dataclass
class Batch:
    """The tokens of one pass. The encoder's has no source and no cache."""

    ids: Array  # [tokens]
    positions: Array  # [tokens]
    own: Attention
    source: Attention | None = None
    pools: Sequence[Array] = ()  # the cache, by layer
    pages: Array = None  # [tokens]: where each token's keys and values go
    store: Callable[[Array, Array, Array], None] | None = None
    adapted: Rows = field(default_factory=dict)

    def attend_own(self, layer: int, qkv: Array, bias: Array) -> Array:
        if self.store is None:
            return self.own(qkv, None, bias)
        self.store(self.pools[layer], self.pages, qkv)
        return self.own(qkv, self.pools[layer], bias)

    def attend_source(self, layer: int, queries: Array) -> Array:
        assert self.source is not None
        return self.source(queries, self.pools[layer], None)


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
    source_keys: list[Projection]  # and values, of the encoder's output, for each decoder layer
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
        for project in self.source_keys:
            yield project(x, batch.adapted)

    def decode(self, batch: Batch, progress: Callable[[], None], wanted: Array = None) -> Array:
        """Logits for what follows each token, or each `wanted` one: [tokens, vocabulary]."""
        x = self.decoder.embed(batch)
        for layer in self.decoder.layers:
            x = layer(x, batch)
            progress()
        return self.head(self.decoder.finish(x if wanted is None else x[wanted]))
