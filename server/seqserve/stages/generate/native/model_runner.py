"""Runs the network on one device. In tensor parallelism, every rank gets the same calls."""

from array import array
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from seqserve.contract.generation import GenerateJob
from seqserve.stages.generate.native.batching import (
    DecoderLayout,
    SequenceInput,
    decoder_batch,
    decoder_layout,
    encoder_batch,
    int32_array,
)
from seqserve.stages.generate.native.cross_attention import (
    cross_attention_weights,
    layers_of,
    weights_from_queries,
)
from seqserve.stages.generate.native.kv_cache import KVCache
from seqserve.stages.layers.network import Network
from seqserve.stages.ops.base import Array, Floats

if TYPE_CHECKING:  # it imports torch, which a worker on a CPU does without
    from seqserve.stages.generate.native.graphs import DecodeGraphs


class ModelRunner:
    """A network with its KV cache. It calls `progress` after each layer, as a sign of life."""

    def __init__(self, network: Network, num_blocks: int, progress: Callable[[], None]) -> None:
        self.network = network
        self.cache = KVCache(network, num_blocks)
        self.graphs: DecodeGraphs | None = None
        self._progress = progress
        self._encoder_passes: dict[int, Iterator[Array]] = {}  # the unfinished ones, by key

    def begin_encoding(self, key: int, jobs: list[GenerateJob]) -> None:
        """Set up a pass of the encoder over these jobs' inputs. Later calls name it by `key`."""
        self._encoder_passes[key] = self.network.encode(encoder_batch(self.network, jobs))

    def encode_layer(self, key: int, slot_mapping: "array[int]") -> bool:
        """Run one more layer of a pass, and return false.

        When no layer is left, store the keys and values for cross-attention in the blocks of
        `slot_mapping`, which has one for each input token, and return true.
        """
        ops = self.network.ops
        for layer, cross_kv in enumerate(self._encoder_passes[key]):
            self._progress()
            if cross_kv is None:
                return False
            ops.store_kv(
                self.cache.memory.kv[layer], ops.array(int32_array(slot_mapping)), cross_kv
            )
        return True

    def end_encoding(self, key: int) -> None:
        """Drop a pass of the encoder, whether or not it has finished."""
        del self._encoder_passes[key]

    def prefill(self, layout: DecoderLayout) -> None:
        """Cache the keys and values of these tokens, without computing logits."""
        batch = decoder_batch(self.network, self.cache.memory, layout)
        self.network.run_decoder_layers(batch, self._progress)

    def decode(self, layout: DecoderLayout, draft_network: Network | None = None) -> Array:
        """Return the logits that follow each token of the pass: [tokens, vocabulary]."""
        if self.graphs and self.graphs.memory is self.cache.memory:
            logits = self.graphs.decode(layout)
            if logits is not None:
                return logits
        network = draft_network or self.network
        return network.decode(decoder_batch(network, self.cache.memory, layout), self._progress)

    def cross_attention(self, sequence: SequenceInput, heads: list[int]) -> list[Floats]:
        """Return [tokens, input tokens] for each of `heads`, which count only this rank's heads.

        The sequence's block table is [0, 1, 2, ...]. It refers to a scratch buffer, not the cache.
        """
        batch = decoder_batch(self.network, self.cache.memory, decoder_layout([sequence]))
        input_blocks = int32_array(sequence.input_blocks)
        return list(cross_attention_weights(self.network, batch, input_blocks, heads))

    def kept_attention(self, sequence: SequenceInput, heads: list[int]) -> list[Floats]:
        """Do as `cross_attention` does, for a sequence whose blocks have kept their queries."""
        memory, ops = self.cache.memory, self.network.ops
        blocks = ops.array(int32_array(sequence.block_table))
        queries = {layer: memory.queries[layer][blocks] for layer in layers_of(self.network, heads)}
        input_blocks = int32_array(sequence.input_blocks)
        return list(weights_from_queries(self.network, queries, memory.kv, input_blocks, heads))

    def resize_cache(self, num_blocks: int) -> None:
        """Replace the cache by an empty one of this size.

        CUDA graphs keep the memory that they were captured with. Steps run eagerly while the cache
        has another size, and the graphs' memory is used again when it has theirs.
        """
        if self.graphs and len(self.graphs.memory.kv[0]) == 1 + num_blocks:
            self.cache.reset(num_blocks, self.graphs.memory)
        else:
            self.cache.reset(num_blocks)
