"""The native decoder's cross-attention, from its queries and the keys that are in the cache."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from seqserve.stages.layers.network import Batch, Network
from seqserve.stages.ops.base import Array, Floats, Ints


@dataclass
class WatchedBatch(Batch):
    """Its own keys go to one scratch pool, layer after layer, so it takes no page of the cache."""

    scratch: Array = None
    queries: list[Array] = field(default_factory=list)  # of each layer's cross-attention

    def attend_self(self, layer: int, qkv: Array, bias: Array) -> Array:
        assert self.store is not None
        self.store(self.scratch, self.slot_mapping, qkv)
        return self.self_attn(qkv, self.scratch, bias)

    def attend_cross(self, layer: int, queries: Array) -> Array:
        self.queries.append(queries)
        return super().attend_cross(layer, queries)


def cross_attention(
    network: Network, batch: Batch, source: Ints, heads: list[int]
) -> Iterator[Floats]:
    """[tokens, source] for each of `heads`, or with none for all. The later layers do not run."""
    ops, decoder = network.ops, network.decoder
    count, size, scale = decoder.heads
    watched = WatchedBatch(**vars(batch), scratch=ops.pool(len(batch.ids), 2 * count * size))
    x = decoder.embed(watched)
    wanted = heads or range(count * len(decoder.layers))
    for layer in range(max(wanted) // count + 1):
        x = decoder.layers[layer](x, watched)
        if own := [head % count for head in wanted if head // count == layer]:
            queries = ops.host(watched.queries[layer])
            keys = ops.host(batch.kv_cache[layer][ops.array(source)])
            for columns in (slice(head * size, (head + 1) * size) for head in own):
                scores = scale * queries[:, columns] @ keys[:, columns].T
                weights = np.exp(scores - scores.max(1, keepdims=True))
                yield weights / weights.sum(1, keepdims=True)
