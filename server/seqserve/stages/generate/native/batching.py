"""Lays the sequences of one pass out as the flat arrays that the operators take.

The sequences' tokens lie end to end, with no padding. `spans` says where each sequence begins and
ends, as `Ops.attention` describes.
"""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from seqserve.contract.generation import GenerateJob
from seqserve.stages.generate.native.kv_cache import CacheMemory
from seqserve.stages.layers.network import Batch, Network
from seqserve.stages.ops.base import Ints


class SequenceInput(NamedTuple):
    """What one sequence feeds to a pass of the decoder."""

    ids: list[int]
    block_table: "array[int]"  # of its cached past, and then of `ids`
    input_blocks: "array[int]"  # the very same object for all sequences of one job
    adapter: str | None = None


class DecoderLayout(NamedTuple):
    """The arrays of one pass of the decoder, on the host."""

    ids: Ints  # [tokens]
    positions: Ints  # [tokens]
    slot_mapping: Ints  # [tokens]: the block that each token's keys and values go to
    self_spans: Ints  # [sequences, 2]
    self_block_table: Ints  # the sequences' block tables, end to end
    cross_spans: Ints  # [jobs, 2]
    cross_block_table: Ints  # the jobs' input blocks, end to end
    adapter_rows: dict[str, Ints]  # the tokens of each adapter
    keeps_queries: bool = False  # some job will want its attention

    def advanced(self, slot_mapping: Ints) -> "DecoderLayout":
        """Return the next step's layout, but for its ids, if each sequence feeds one token."""
        ends = self.self_spans[:, 1].cumsum()
        return self._replace(
            positions=self.positions + 1,
            slot_mapping=slot_mapping,
            self_spans=self.self_spans + np.array([0, 1], np.int32),
            self_block_table=np.insert(self.self_block_table, ends, slot_mapping),
        )


def decoder_layout(inputs: list[SequenceInput], keeps_queries: bool = False) -> DecoderLayout:
    """Return the layout of a pass. The sequences of one job must be next to each other."""
    ids: list[int] = []
    positions: list[int] = []
    self_spans: list[int] = []  # queries, keys, queries, keys and so on
    cross_spans: list[int] = []
    slot_mapping, self_block_table, cross_block_table = array("i"), array("i"), array("i")
    previous_input_blocks = None
    for sequence_ids, block_table, input_blocks, _ in inputs:
        queries, keys = len(sequence_ids), len(block_table)
        ids += sequence_ids
        positions += range(keys - queries, keys)
        slot_mapping += block_table[-queries:]
        self_spans += (queries, keys)
        self_block_table += block_table
        if input_blocks is previous_input_blocks:  # a job's beams read its input's keys together
            cross_spans[-2] += queries
        else:
            cross_spans += (queries, len(input_blocks))
            cross_block_table += input_blocks
            previous_input_blocks = input_blocks
    return DecoderLayout(
        ids=int32_array(ids),
        positions=int32_array(positions),
        slot_mapping=int32_array(slot_mapping),
        self_spans=int32_array(self_spans).reshape(-1, 2),
        self_block_table=int32_array(self_block_table),
        cross_spans=int32_array(cross_spans).reshape(-1, 2),
        cross_block_table=int32_array(cross_block_table),
        adapter_rows=_adapter_rows(inputs),
        keeps_queries=keeps_queries,
    )


def decoder_batch(network: Network, memory: CacheMemory, layout: DecoderLayout) -> Batch:
    """Return a pass of the decoder, on the network's device."""
    ops, heads = network.ops, network.decoder.heads
    return Batch(
        ids=ops.array(layout.ids),
        positions=ops.array(layout.positions),
        self_attn=ops.attention(heads, layout.self_spans, layout.self_block_table, is_causal=True),
        cross_attn=ops.attention(heads, layout.cross_spans, layout.cross_block_table),
        kv_cache=memory.kv,
        query_cache=memory.queries if layout.keeps_queries else (),
        slot_mapping=ops.array(layout.slot_mapping),
        store_kv=ops.store_kv,
        adapter_rows={name: ops.array(rows) for name, rows in layout.adapter_rows.items()},
    )


def encoder_batch(network: Network, jobs: list[GenerateJob]) -> Batch:
    """Return a pass of the encoder over these jobs' inputs, on the network's device."""
    ops = network.ops
    lengths = [len(job.ids) for job in jobs]
    ids = int32_array(token for job in jobs for token in job.ids)
    positions = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
    spans = np.array([(length, length) for length in lengths], np.int32)
    return Batch(
        ids=ops.array(ids),
        positions=ops.array(positions),
        self_attn=ops.attention(network.encoder.heads, spans),
        adapter_rows={name: ops.array(rows) for name, rows in _adapter_rows(jobs).items()},
    )


def int32_array(numbers: Iterable[int]) -> Ints:
    """Return the numbers as a NumPy array. For a short list, this is faster than `np.array`."""
    return np.frombuffer(array("i", numbers), np.int32)


def _adapter_rows(sequences: list[GenerateJob] | list[SequenceInput]) -> dict[str, Ints]:
    rows_by_adapter: dict[str, list[int]] = {}
    first_row = 0
    for sequence in sequences:
        end_row = first_row + len(sequence.ids)
        if sequence.adapter:
            rows_by_adapter.setdefault(sequence.adapter, []).extend(range(first_row, end_row))
        first_row = end_row
    return {name: int32_array(rows) for name, rows in rows_by_adapter.items()}
