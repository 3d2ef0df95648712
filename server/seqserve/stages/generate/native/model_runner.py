"""All that the native decoder asks of a device. In a group, every rank is asked the same."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from seqserve.contract.generation import GenerateJob
from seqserve.stages.generate.native.attention import cross_attention
from seqserve.stages.generate.native.kv_cache import KVCache
from seqserve.stages.layers.lora import Rows
from seqserve.stages.layers.network import Batch, Network
from seqserve.stages.ops.base import Array, Floats, Ints

if TYPE_CHECKING:
    from seqserve.stages.generate.native.graphs import Graphs


class Feed(NamedTuple):
    """What one sequence gives to a step."""

    ids: list[int]
    pages: "array[int]"  # of its past, and then of `ids`
    source: "array[int]"  # the same object for all the sequences of one input
    adapter: str | None = None


class Layout(NamedTuple):
    """A decoder's pass, on the host. Spans and tables are as `Ops.attention` takes them."""

    ids: Ints
    positions: Ints
    slot_mapping: Ints
    self_spans: Ints
    self_table: Ints
    cross_spans: Ints
    cross_table: Ints


class ModelRunner:
    def __init__(self, network: Network, pages: int, progress: Callable[[], None]) -> None:
        self.network = network
        self.cache = KVCache(network, pages)
        self.graphs: Graphs | None = None
        self._progress = progress
        self._encoding: dict[int, Iterator[Array]] = {}

    def begin(self, key: int, jobs: list[GenerateJob]) -> None:
        self._encoding[key] = self.network.encode(encoder_batch(self.network, jobs))

    def encode(self, key: int, pages: "array[int]") -> bool:
        """One more layer. After the last, the keys go to `pages`, and it returns true."""
        ops = self.network.ops
        for layer, keys in enumerate(self._encoding[key]):
            self._progress()
            if keys is None:
                return False
            ops.store(self.cache.layers[layer], ops.array(ints(pages)), keys)
        return True

    def forget(self, key: int) -> None:
        del self._encoding[key]

    def prefill(self, feeds: list[Feed]) -> None:
        """Only fills the cache."""
        self.network.prefill(decoder_batch(self.network, self.cache, feeds), self._progress)

    def decode(self, feeds: list[Feed], network: Network | None) -> Array:
        """Logits for each token of the feeds."""
        is_usual = self.graphs and self.graphs.layers is self.cache.layers
        if is_usual and self.graphs and (logits := self.graphs.decode(feeds)) is not None:
            return logits
        network = network or self.network
        return network.decode(decoder_batch(network, self.cache, feeds), self._progress)

    def attend(self, feed: Feed, heads: list[int]) -> list[Floats]:
        """The feed's pages only give its tokens' places. In a group, the heads are this rank's."""
        batch = decoder_batch(self.network, self.cache, [feed])
        return list(cross_attention(self.network, batch, ints(feed.source), heads))

    def resize(self, pages: int) -> None:
        """Graphs keep the cache that they were captured with. In a larger one, steps are eager."""
        kept = self.graphs.layers if self.graphs else []
        self.cache.allocate(pages, kept if kept and len(kept[0]) == pages + 1 else None)


def encoder_batch(network: Network, jobs: list[GenerateJob]) -> Batch:
    """The sequences of a pass lie end to end, with no padding."""
    ops, inputs = network.ops, [job.ids for job in jobs]
    ids = ints(token for one in inputs for token in one)
    positions = np.concatenate([np.arange(len(one), dtype=np.int32) for one in inputs])
    spans = np.array([(len(one), len(one)) for one in inputs], np.int32)
    attention = ops.attention(network.encoder.heads, spans)
    return Batch(ops.array(ids), ops.array(positions), attention, adapted=_adapted(network, jobs))


def layout_of(feeds: list[Feed]) -> Layout:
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
    spans = ints(own).reshape(-1, 2), ints(source).reshape(-1, 2)
    return Layout(
        ints(ids),
        ints(positions),
        ints(new),
        spans[0],
        ints(own_table),
        spans[1],
        ints(source_table),
    )


def decoder_batch(network: Network, cache: KVCache, feeds: list[Feed]) -> Batch:
    ops, heads, layout = network.ops, network.decoder.heads, layout_of(feeds)
    return Batch(
        ops.array(layout.ids),
        ops.array(layout.positions),
        ops.attention(heads, layout.self_spans, layout.self_table, True),
        ops.attention(heads, layout.cross_spans, layout.cross_table),
        cache.layers,
        ops.array(layout.slot_mapping),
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
