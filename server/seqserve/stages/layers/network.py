"""An encoder-decoder transformer, and the batch of tokens that passes through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.stages.layers.lora import AdapterRows, Projection
from seqserve.stages.ops.base import Array, Attention, Heads, Linear, Ops


@dataclass
class Batch:
    """The tokens of one pass, with all that its layers need to know of them."""

    ids: Array  # [tokens]
    positions: Array  # [tokens]
    self_attn: Attention
    # Only a decoder's pass has these four.
    cross_attn: Attention | None = None
    kv_cache: Sequence[Array] = ()  # by layer: [blocks, 2 * heads * head_dim]
    slot_mapping: Array = None  # [tokens]: the block that each token's keys and values go to
    store_kv: Callable[[Array, Array, Array], None] | None = None
    # If this is given, each token's cross-attention queries are kept, in the block of its keys.
    query_cache: Sequence[Array] = ()  # by layer: [blocks, heads * head_dim]

    adapter_rows: AdapterRows = field(default_factory=dict)

    def attend_self(self, layer: int, qkv: Array, bias: Array) -> Array:
        """Return a layer's self-attention. A decoder first caches the new keys and values."""
        if self.store_kv is None:
            return self.self_attn(qkv, None, bias)
        self.store_kv(self.kv_cache[layer], self.slot_mapping, qkv)
        return self.self_attn(qkv, self.kv_cache[layer], bias)

    def attend_cross(self, layer: int, queries: Array) -> Array:
        """Return a decoder layer's attention to the cached keys and values of the inputs."""
        assert self.cross_attn is not None
        if self.store_kv and self.query_cache:
            self.store_kv(self.query_cache[layer], self.slot_mapping, queries)
        return self.cross_attn(queries, self.kv_cache[layer], None)


class Stack(Protocol):
    """An encoder or a decoder. Its hidden states are [tokens, width]."""

    @property
    def heads(self) -> Heads:
        """The attention heads of each layer. In tensor parallelism, only this rank's."""

    @property
    def layers(self) -> Sequence[Callable[[Array, Batch], Array]]:
        """Functions from hidden states to hidden states."""

    def embed(self, batch: Batch) -> Array:
        """Return the hidden states that enter the first layer."""

    def finish(self, x: Array) -> Array:
        """Apply whatever follows the last layer, such as a final norm."""


@dataclass
class Network:
    """A whole model, on the device that `ops` is for."""

    ops: Ops
    encoder: Stack
    cross_kv: list[Projection]  # for each decoder layer: the encoder's output to keys and values
    decoder: Stack
    head: Linear
    vocabulary: int

    def encode(self, batch: Batch) -> Iterator[Array]:
        """Run the encoder, and yield None after each layer so that the caller can pause.

        Then yield each decoder layer's keys and values: [tokens, 2 * heads * head_dim].
        """
        x = self.encoder.embed(batch)
        for layer in self.encoder.layers:
            x = layer(x, batch)
            yield None
        x = self.encoder.finish(x)
        for project in self.cross_kv:
            yield project(x, batch.adapter_rows)

    def run_decoder_layers(self, batch: Batch, progress: Callable[[], None]) -> Array:
        """Cache the tokens' keys and values, and return the last layer's [tokens, width]."""
        x = self.decoder.embed(batch)
        for layer in self.decoder.layers:
            x = layer(x, batch)
            progress()
        return x

    def decode(self, batch: Batch, progress: Callable[[], None]) -> Array:
        """Return the logits of what follows each token: [tokens, vocabulary]."""
        return self.head(self.decoder.finish(self.run_decoder_layers(batch, progress)))
