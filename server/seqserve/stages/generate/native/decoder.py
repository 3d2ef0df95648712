"""The native `Decoder`: sequences join and leave at any step, and a step can verify drafts.

This side does the bookkeeping of the KV cache, and hands the `ModelRunner` tokens and block tables.
"""

from array import array
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from seqserve.stages.generate.native.batching import SequenceInput, decoder_layout, int32_array
from seqserve.stages.generate.native.kv_cache import NULL_BLOCK, JobBlocks
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.generate.scheduler.budget import CPU_BUDGET, GPU_BUDGET, SPARE_DIVISOR
from seqserve.stages.generate.scheduler.continuous import ContinuousScheduler
from seqserve.stages.generate.search.base import Search, Sequence
from seqserve.stages.layers.network import Network
from seqserve.stages.ops.base import Array, Floats
from seqserve.stages.ops.sampler import Sampler, SamplerInput, SamplerOutput

SWEEP_INTERVAL = 8  # the blocks of dropped beams and finished samples are freed every so many steps


class NativeDecoder:
    """Runs searches over a paged KV cache. `Decoder` documents the public methods."""

    def __init__(self, runner: ModelRunner, on_gpu: bool) -> None:
        self.budget = GPU_BUDGET if on_gpu else CPU_BUDGET
        self.is_asynchronous = on_gpu
        self.sample: Sampler = runner.network.ops.sample
        self.runner = runner
        self.cache = runner.cache
        self._usual_blocks = runner.cache.num_blocks  # the cache's size when it is not enlarged
        self._blocks: dict[Search, JobBlocks] = {}

    def create_scheduler(
        self, searches: Mapping[int, Search], on_preempt: Callable[[int], None]
    ) -> ContinuousScheduler:
        def blocks_needed(job: int) -> int:
            search = searches[job]
            blocks = self._blocks.get(search)
            output_blocks = len(blocks.output_blocks) if blocks else 0
            return len(search.input_ids) + output_blocks + _new_blocks_needed(search)

        return ContinuousScheduler(self._usual_blocks, blocks_needed, on_preempt, self.budget)

    # Running the model

    def encode(self, searches: list[Search]) -> Iterator[None]:
        group = {
            search: JobBlocks(input_blocks=self.cache.allocate(len(search.input_ids)))
            for search in searches
        }
        self._blocks |= group
        return self._encode_by_layer(group)

    def decode(self, searches: list[Search], draft_network: Network | None = None) -> Array:
        """A `draft_network` runs in the model's place. The model later overwrites its keys."""
        inputs = []
        for search in searches:
            blocks = self._blocks[search]
            blocks.steps += 1
            drops_sequences = search.size.sequences > 1 and not search.is_scoring
            if drops_sequences and blocks.steps % SWEEP_INTERVAL == 0:
                self._free_unused_blocks(search)
            for sequence in search.sequences:
                ids = sequence.tokens[-1:] + (search.draft or sequence.lookahead)
                inputs.append(self._prepare_input(search, sequence, ids))
                if search.is_scoring:
                    tokens = sequence.tokens + sequence.lookahead
                    blocks.cache_prefix(tokens, sequence.block_table, sequence.num_cached)
        return self.runner.decode(decoder_layout(inputs, _keep_queries(searches)), draft_network)

    def decode_ahead(
        self, searches: list[Search], steps: int, sampler_input: SamplerInput
    ) -> Iterator[SamplerOutput]:
        inputs, later_blocks = [], array("i")
        for search in searches:
            (sequence,) = search.sequences
            length = len(sequence.tokens)
            self._reserve(search, sequence, length + steps - 1)
            inputs.append(self._prepare_input(search, sequence, sequence.tokens[-1:]))
            later_blocks += sequence.block_table[length : length + steps - 1]
        layout = decoder_layout(inputs, _keep_queries(searches))
        logits = self.runner.decode(layout)
        for slot_mapping in (
            np.frombuffer(later_blocks, np.int32).reshape(len(searches), -1).T.copy()
        ):
            layout = layout.advanced(slot_mapping)  # while the device is busy
            sampled = self.sample(logits, sampler_input)
            # A row whose logits are not finite has no token, and must not index out of the table.
            ids = int32_array([tokens[0] for tokens in sampled.tokens])
            ids = ids.clip(0, self.runner.network.vocabulary - 1)
            logits = self.runner.decode(layout._replace(ids=ids))
            try:
                yield sampled
            except GeneratorExit:
                # The next step will write to the inputs that the device may still be reading.
                self.sample(logits, sampler_input)
                raise
        yield self.sample(logits, sampler_input)

    def cross_attention(self, search: Search, tokens: list[int]) -> list[Floats]:
        blocks, heads = self._blocks[search], search.job.attention_heads or []
        scratch_blocks = array("i", range(len(tokens)))
        sequence = SequenceInput(tokens, scratch_blocks, blocks.input_blocks, search.job.adapter)
        if not _keep_queries([search]):
            return self.runner.cross_attention(sequence, heads)
        # A lone sequence's blocks are in the order of its tokens.
        sequence = sequence._replace(block_table=blocks.output_blocks[: len(tokens)])
        return self.runner.kept_attention(sequence, heads)

    # Managing the cache

    @property
    def cache_use(self) -> float:
        return 1 - self.cache.num_free / self.cache.num_blocks

    def could_outgrow_cache(self, search: Search) -> bool:
        return self._cache_size_for(search) > self.cache.num_blocks

    def enlarge_cache(self, search: Search) -> None:
        self.runner.resize_cache(self._cache_size_for(search))

    def has_room(self, searches: Collection[Search], extra_blocks: int = 0) -> bool:
        return sum(map(_new_blocks_needed, searches)) + extra_blocks <= self.cache.num_free

    def needs_recompute(self, search: Search) -> bool:
        """Give each sequence what the prefix cache has of its past, and say if any is left."""
        blocks = self._blocks[search]
        if search.is_scoring and len(blocks.output_blocks) > search.size.extra_tokens:
            self._free_unused_blocks(search)
        needs_recompute = False
        for sequence in search.sequences:
            # The test of `has_uncached_past` is inlined, as it runs for every beam in every step.
            if sequence.num_cached < len(sequence.tokens) - 1:
                blocks.reuse_prefix(sequence)
                needs_recompute |= sequence.has_uncached_past
        return needs_recompute

    def recompute(self, searches: list[Search], max_tokens: int) -> list[int]:
        inputs = []
        tokens_by_search = [0] * len(searches)
        tokens_left = max_tokens
        for index, search in enumerate(searches):
            blocks = self._blocks[search]
            for sequence in search.sequences:
                # It may reuse blocks that this very pass fills: a pass writes before it reads.
                blocks.reuse_prefix(sequence)
                first = sequence.num_cached
                end = min(len(sequence.tokens) - 1, first + tokens_left)
                if end <= first:
                    continue
                inputs.append(self._prepare_input(search, sequence, sequence.tokens[first:end]))
                blocks.cache_prefix(sequence.tokens[:end], sequence.block_table, first)
                sequence.num_cached = end
                tokens_by_search[index] += end - first
                tokens_left -= end - first
        if inputs:
            self.runner.prefill(decoder_layout(inputs, _keep_queries(searches)))
        return tokens_by_search

    def release(self, search: Search) -> None:
        if blocks := self._blocks.pop(search, None):
            self.cache.free(blocks.input_blocks + blocks.output_blocks)
        for sequence in search.sequences:
            sequence.block_table, sequence.num_cached = array("i"), 0
        if not self._blocks and self.cache.num_blocks > self._usual_blocks:
            self.runner.resize_cache(self._usual_blocks)

    def _cache_size_for(self, search: Search) -> int:
        """Return the blocks for a search at its largest, with the usual spare part for others."""
        return search.size.tokens + self._usual_blocks // SPARE_DIVISOR

    def _encode_by_layer(self, group: dict[Search, JobBlocks]) -> Iterator[None]:
        key = id(group)
        self.runner.begin_encoding(key, [search.job for search in group])
        try:
            while not self.runner.encode_layer(key, self._input_slots(group)):
                yield
        finally:
            self.runner.end_encoding(key)

    def _input_slots(self, group: dict[Search, JobBlocks]) -> "array[int]":
        """Return the block for each input token of a group that is being encoded."""
        slots = array("i")
        for search, blocks in group.items():
            if self._blocks.get(search) is blocks:
                slots += blocks.input_blocks
            else:  # it was released between two layers, and another job may have its blocks now
                slots += array("i", [NULL_BLOCK]) * len(blocks.input_blocks)
        return slots

    def _prepare_input(self, search: Search, sequence: Sequence, ids: list[int]) -> SequenceInput:
        """Allocate blocks for `ids`, which follow the sequence's cached tokens."""
        length = sequence.num_cached + len(ids)
        self._reserve(search, sequence, length)
        input_blocks = self._blocks[search].input_blocks
        return SequenceInput(ids, sequence.block_table[:length], input_blocks, search.job.adapter)

    def _reserve(self, search: Search, sequence: Sequence, length: int) -> None:
        if length > len(sequence.block_table):
            new_blocks = self.cache.allocate(length - len(sequence.block_table))
            self._blocks[search].output_blocks += new_blocks
            sequence.block_table = sequence.block_table + new_blocks  # a copy, as forks share it

    def _free_unused_blocks(self, search: Search) -> None:
        blocks = self._blocks[search]
        if search.is_scoring:  # its sequences have no block tables until they take them from here
            for sequence in search.sequences:
                blocks.reuse_prefix(sequence)
        self.cache.free(blocks.keep_only(search.sequences))


def _keep_queries(searches: list[Search]) -> bool:
    """Return whether any of the searches has one sequence, and will want its attention."""
    return any(
        search.job.attention_heads is not None
        and search.size.sequences == 1
        and not search.is_scoring
        for search in searches
    )


def _new_blocks_needed(search: Search) -> int:
    """Return how many more blocks the search's next step takes, not counting a draft."""
    count = 0
    for sequence in search.sequences:
        count += max(0, len(sequence.tokens) + len(sequence.lookahead) - len(sequence.block_table))
    return count
