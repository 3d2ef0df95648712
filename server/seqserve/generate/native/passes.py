"""The encoder's pass and the decoder's step. Neither makes the host wait for the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from seqserve.generate.native.cache import BLANK, Cache
from seqserve.generate.native.network import Network, Stack, mask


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


def encode(network: Network, cache: Cache, batch: Batch) -> Iterator[None]:
    """Fills the cache with what the decoder attends to. Pauses after each layer."""
    stack = network.encoder
    biases = []
    for group in batch.groups:
        places = torch.arange(group.own.shape[1], device=network.device)
        offsets = (places - places[:, None])[None]
        biases.append(
            stack.attention_bias(offsets, (group.source == BLANK)[:, None], network.dtype)
        )
    inner = stack.heads * stack.head_size

    def attend(found: Tensor) -> Tensor:
        return _attend(stack, batch, found[:, :inner], found[:, inner:], keys, biases)

    keys = [group.own for group in batch.groups]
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
    own, source = [g.own for g in batch.groups], [g.source for g in batch.groups]
    own_biases = []
    for group in batch.groups:
        at = batch.positions if group.queries is None else batch.positions[group.queries]
        rows, keys = group.own.shape
        offsets = torch.arange(keys, device=network.device) - at.view(rows, -1, 1)
        own_biases.append(stack.attention_bias(offsets, offsets > 0, network.dtype))
    source_biases = [mask((entries == BLANK)[:, None], network.dtype) for entries in source]

    def attend_own(pool: Tensor, found: Tensor) -> Tensor:
        pool.index_copy_(0, batch.entries, found[:, inner:])
        return _attend(stack, batch, found[:, :inner], pool, own, own_biases)

    def attend_source(pool: Tensor, queries: Tensor) -> Tensor:
        return _attend(stack, batch, queries, pool, source, source_biases)

    x = stack.embed(batch.ids, batch.positions)
    for layer, pool in zip(stack.layers, cache.layers, strict=True):
        assert layer.cross_attention is not None
        x = layer.attention(x, partial(attend_own, pool))
        x = layer.cross_attention(x, partial(attend_source, pool))
        x = layer.feed_forward(x, stack.gate)
        progress()
    return network.head(stack.finish(x))


def _attend(
    stack: Stack,
    batch: Batch,
    queries: Tensor,
    pool: Tensor,
    keys: list[Tensor],
    biases: list[Tensor],
) -> Tensor:
    found = []
    for group, entries, bias in zip(batch.groups, keys, biases, strict=True):
        if group.queries is None:
            own = queries.view(entries.shape[0], -1, queries.shape[1])
        else:
            own = torch.embedding(queries, group.queries)
        found.append(stack.attend(own, torch.embedding(pool, entries), bias))
    joined = found[0] if len(found) == 1 else torch.cat(found)
    return joined if batch.order is None else joined.index_select(0, batch.order)
