"""Computes the decoder's cross-attention weights, which the fused attention kernels never expose.

They follow on the host, from an output's cross-attention queries and the input's keys in the cache.
A job of one sequence keeps its queries as it decodes. For any other, the decoder runs once more
over the finished output, and records them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqserve.stages.layers.network import Batch, Network
from seqserve.stages.ops.base import Array, Floats, Ints


@dataclass
class _RecordingBatch(Batch):
    """A pass that records its cross-attention queries, and takes no block of the KV cache."""

    scratch_kv: Array = None  # for the self-attention of one layer after another
    cross_queries: list[Array] = field(default_factory=list)  # by layer: [tokens, heads * head_dim]

    def attend_self(self, layer: int, qkv: Array, bias: Array) -> Array:
        assert self.store_kv is not None
        self.store_kv(self.scratch_kv, self.slot_mapping, qkv)
        return self.self_attn(qkv, self.scratch_kv, bias)

    def attend_cross(self, layer: int, queries: Array) -> Array:
        self.cross_queries.append(queries)
        return super().attend_cross(layer, queries)


def cross_attention_weights(
    network: Network, batch: Batch, input_blocks: Ints, heads: list[int]
) -> Iterator[Floats]:
    """Yield [tokens, input tokens] for each of `heads`, or for every head if the list is empty.

    Heads are numbered through the layers. The layers above the last head that is wanted do not run.
    """
    decoder, layers = network.decoder, layers_of(network, heads)
    scratch_kv = network.ops.kv_buffer(len(batch.ids), decoder.heads.kv_width)
    recording = _RecordingBatch(**vars(batch), scratch_kv=scratch_kv)
    x = decoder.embed(recording)
    for layer in decoder.layers[: layers[-1] + 1]:
        x = layer(x, recording)
    queries = {layer: recording.cross_queries[layer] for layer in layers}
    return weights_from_queries(network, queries, batch.kv_cache, input_blocks, heads)


def layers_of(network: Network, heads: list[int]) -> list[int]:
    """Return the layers that have these heads, in order. An empty list stands for every head."""
    layers = {head // network.decoder.heads.num_heads for head in heads}
    return sorted(layers or range(len(network.decoder.layers)))


def weights_from_queries(
    network: Network,
    queries_by_layer: dict[int, Array],
    kv_cache: Sequence[Array],
    input_blocks: Ints,
    heads: list[int],
) -> Iterator[Floats]:
    """Yield [tokens, input tokens] for each of `heads`, given [tokens, heads * head_dim]."""
    ops, (num_heads, head_dim, scale) = network.ops, network.decoder.heads
    for layer, on_device in queries_by_layer.items():
        queries = ops.host(on_device)
        keys = ops.host(kv_cache[layer][ops.array(input_blocks), : num_heads * head_dim])
        for head in range(num_heads):
            if not heads or layer * num_heads + head in heads:
                columns = slice(head * head_dim, (head + 1) * head_dim)
                scores = scale * queries[:, columns] @ keys[:, columns].T
                weights = np.exp(scores - scores.max(axis=1, keepdims=True))
                yield weights / weights.sum(axis=1, keepdims=True)
