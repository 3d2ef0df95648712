"""Computes the decoder's cross-attention weights, which the fused attention kernels never expose.

The decoder runs once more over a finished output, and its cross-attention queries are recorded. The
weights then follow on the host, from those queries and the input's keys in the cache.
"""

from collections.abc import Iterator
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
    ops, decoder = network.ops, network.decoder
    num_heads, head_dim, scale = decoder.heads
    wanted = heads or range(num_heads * len(decoder.layers))
    scratch_kv = ops.kv_buffer(len(batch.ids), decoder.heads.kv_width)
    recording = _RecordingBatch(**vars(batch), scratch_kv=scratch_kv)
    x = decoder.embed(recording)
    for layer in range(max(wanted) // num_heads + 1):
        x = decoder.layers[layer](x, recording)
        layer_heads = [head % num_heads for head in wanted if head // num_heads == layer]
        if not layer_heads:
            continue
        queries = ops.host(recording.cross_queries[layer])  # [tokens, heads * head_dim]
        input_kv = ops.host(batch.kv_cache[layer][ops.array(input_blocks)])  # keys, then values
        for head in layer_heads:
            columns = slice(head * head_dim, (head + 1) * head_dim)
            scores = scale * queries[:, columns] @ input_kv[:, columns].T
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            yield weights / weights.sum(axis=1, keepdims=True)
