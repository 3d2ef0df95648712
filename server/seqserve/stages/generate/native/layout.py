"""Lays the sequences of a pass end to end, with no padding."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from seqserve.contract.generation import GenerateJob
from seqserve.stages.generate.model.lora import Rows
from seqserve.stages.generate.model.network import Batch, Network
from seqserve.stages.generate.native.cache import Cache
from seqserve.stages.generate.ops.base import Ints


class Feed(NamedTuple):
    """What one sequence gives to a step."""

    ids: list[int]
    pages: "array[int]"  # of its past, and then of `ids`
    source: "array[int]"  # the same object for all the sequences of one input
    adapter: str | None = None


def encoder_batch(network: Network, jobs: list[GenerateJob]) -> Batch:
    ops, inputs = network.ops, [job.ids for job in jobs]
    ids = ints(token for one in inputs for token in one)
    positions = np.concatenate([np.arange(len(one), dtype=np.int32) for one in inputs])
    spans = np.array([(len(one), len(one)) for one in inputs], np.int32)
    attention = ops.attention(network.encoder.heads, spans)
    return Batch(ops.array(ids), ops.array(positions), attention, adapted=_adapted(network, jobs))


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
        _adapted(network, feeds),
    )


def _adapted(network: Network, parts: list[GenerateJob] | list[Feed]) -> Rows:
    rows: dict[str, list[int]] = {}
    end = 0
    for part in parts:
        end += len(part.ids)
        if part.adapter:
            rows.setdefault(part.adapter, []).extend(range(end - len(part.ids), end))
    return {name: network.ops.array(ints(own)) for name, own in rows.items()}


def ints(numbers: Iterable[int]) -> Ints:
    return np.frombuffer(array("i", numbers), np.int32)
