"""The encoder's pass and the decoder's step. Neither makes the host wait for the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from seqserve.stages.generate.native.attention import Attention, FusedAttention, SparseAttention
from seqserve.stages.generate.native.cache import BLANK, Cache
from seqserve.stages.generate.native.network import Network, Stack, mask


@dataclass
class Group:
    """Rows that attend together, padded to one shape."""

    queries: Tensor | None  # [rows, queries] of tokens; None if they are all, in order
    own: Tensor  # [rows, keys]: tokens in the encoder, cache entries in the decoder
    source: Tensor  # [rows, input]: cache entries. In the encoder, BLANK only marks padding.


@dataclass
class Batch:
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    entries: Tensor  # [tokens]: where each token's keys and values go
    groups: list[Group]
    order: Tensor | None  # [tokens]: each token's place among the groups' padded queries
    by_token: bool = False  # every row of a group is one token


def encode(network: Network, cache: Cache, batch: Batch) -> Iterator[None]:
    """Fills the cache with what the decoder attends to. Pauses after each layer."""
    stack = network.encoder
    inner = stack.heads * stack.head_size
    own: list[Attention] = []
    for group in batch.groups:
        places = torch.arange(group.own.shape[1], device=network.device)
        offsets, hidden = (places - places[:, None])[None], (group.source == BLANK)[:, None]
        own.append(
            FusedAttention(stack, group.own, stack.attention_bias(offsets, hidden, network.dtype))
        )

    def attend(found: Tensor) -> Tensor:
        return _attend(batch, own, found[:, inner:], found[:, :inner])

    x = stack.embed(batch.ids, batch.positions)
    for layer in stack.layers:
        x = layer.feed_forward(layer.attention(x, attend), stack.gate)
        yield
    x = stack.finish(x)
    for layer, pool in zip(network.decoder.layers, cache.layers, strict=True):
        assert layer.cross_keys is not None
        pool.index_copy_(0, batch.entries, layer.cross_keys(x))


def decode(network: Network, cache: Cache, batch: Batch, progress: Callable[[], None]) -> Tensor:
    """Logits for what follows each token: [tokens, vocabulary]."""
    stack = network.decoder
    inner = stack.heads * stack.head_size
    kind: Callable[[Stack, Tensor, Tensor], Attention] = FusedAttention
    if batch.by_token:
        kind = partial(SparseAttention, pool_size=len(cache.layers[0]))
    own, source = [], []
    for group in batch.groups:
        at = batch.positions if group.queries is None else batch.positions[group.queries]
        rows, keys = group.own.shape
        offsets = torch.arange(keys, device=network.device) - at.view(rows, -1, 1)
        own.append(
            kind(stack, group.own, stack.attention_bias(offsets, offsets > 0, network.dtype))
        )
        hidden = (group.source == BLANK)[:, None]
        source.append(kind(stack, group.source, mask(hidden, network.dtype)))

    def attend_own(pool: Tensor, found: Tensor) -> Tensor:
        pool.index_copy_(0, batch.entries, found[:, inner:])
        return _attend(batch, own, pool, found[:, :inner])

    x = stack.embed(batch.ids, batch.positions)
    for layer, pool in zip(stack.layers, cache.layers, strict=True):
        assert layer.cross_attention is not None
        x = layer.attention(x, partial(attend_own, pool))
        x = layer.cross_attention(x, partial(_attend, batch, source, pool))
        x = layer.feed_forward(x, stack.gate)
        progress()
    return network.head(stack.finish(x))


def _attend(batch: Batch, attentions: list[Attention], pool: Tensor, queries: Tensor) -> Tensor:
    found = [
        attention(
            queries if group.queries is None else torch.embedding(queries, group.queries), pool
        )
        for group, attention in zip(batch.groups, attentions, strict=True)
    ]
    joined = found[0] if len(found) == 1 else torch.cat(found)
    return joined if batch.order is None else joined.index_select(0, batch.order)
