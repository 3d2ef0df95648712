"""Lays the sequences of a pass end to end, with no padding."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from seqserve.stages.generate.model.network import Batch, Network
from seqserve.stages.generate.native.cache import Cache
from seqserve.stages.generate.ops.base import Ints


class Feed(NamedTuple):
    """What one sequence gives to a step."""

    ids: list[int]
    pages: "array[int]"  # of its past, and then of `ids`
    source: "array[int]"  # the same object for all the sequences of one input


def encoder_batch(network: Network, inputs: list[list[int]]) -> Batch:
    ops = network.ops
    ids = ints(token for one in inputs for token in one)
    positions = np.concatenate([np.arange(len(one), dtype=np.int32) for one in inputs])
    spans = np.array([(len(one), len(one)) for one in inputs], np.int32)
    return Batch(ops.array(ids), ops.array(positions), ops.attention(network.encoder.heads, spans))


def decoder_batch(network: Network, cache: Cache, feeds: list[Feed]) -> Batch:
    ids: list[int] = []
    positions: list[int] = []
    own: list[int] = []  # spans, flat
    source: list[int] = []
    new, own_table, source_table = array("i"), array("i"), array("i")
    last = None
    for feed in feeds:
        queries, keys = len(feed.ids), len(feed.pages)
        ids += feed.ids
        positions += range(keys - queries, keys)
        new += feed.pages[-queries:]
        own += (queries, keys)
        own_table += feed.pages
        if feed.source is last:  # beams read their input's keys once, together
            source[-2] += queries
        else:
            source += (queries, len(last := feed.source))
            source_table += last
    ops, heads = network.ops, network.decoder.heads
    return Batch(
        ops.array(ints(ids)),
        ops.array(ints(positions)),
        ops.attention(heads, ints(own).reshape(-1, 2), ints(own_table), True),
        ops.attention(heads, ints(source).reshape(-1, 2), ints(source_table)),
        cache.pools,
        ops.array(ints(new)),
        ops.store,
    )


def ints(numbers: Iterable[int]) -> Ints:
    return np.frombuffer(array("i", numbers), np.int32)
