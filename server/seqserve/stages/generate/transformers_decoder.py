"""The `Decoder` for any model that AutoModelForSeq2SeqLM loads, by its own forward pass and cache.

Such a cache is rectangular. The searches that start together form a cohort, whose sequences are all
at one position, so they can leave it but no other can join. A sequence's block table has a single
entry, which is its row in the cohort's tensors.
"""

from array import array
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from seqserve.stages.generate.scheduler.budget import CPU_BUDGET, GPU_BUDGET
from seqserve.stages.generate.scheduler.cohort import CohortScheduler
from seqserve.stages.generate.search.base import Search
from seqserve.stages.layers.checkpoint import without_model_prefix
from seqserve.stages.layers.lora import Adapter
from seqserve.stages.ops import torch_sampler
from seqserve.stages.ops.base import Floats
from seqserve.stages.ops.sampler import Sampler
from seqserve.stages.pretrained import pad


@dataclass
class _CohortState:
    """The tensors of one cohort, which have a row for each sequence."""

    attention_mask: Tensor  # [rows, input tokens]
    encoder_outputs: Any = None  # its first field is [rows, input tokens, width]
    caches: dict[str, Cache] = field(default_factory=dict)  # by the model's name for each


class _EncodedInput(NamedTuple):
    """The encoder's output for one search that scores answers."""

    output_class: Any  # that the model wraps its encoder's output in
    hidden_states: Tensor  # [1, input tokens, width]


class TransformersDecoder:
    """Runs searches on transformers' model. `Decoder` documents the public methods."""

    def __init__(
        self, model: Any, device: str, adapters: dict[str, Adapter], max_tokens: int
    ) -> None:
        """`max_tokens` is the most that all cohorts may have in their caches, padding included."""
        on_gpu = device != "cpu"
        self.budget = (GPU_BUDGET if on_gpu else CPU_BUDGET)._replace(steps_ahead=1)
        self.is_asynchronous = on_gpu
        self.sample: Sampler = torch_sampler.sample
        self._model = model
        self._device = device
        self._max_tokens = max_tokens
        self._pad_token = model.generation_config.pad_token_id or 0  # masked, so any id will do
        self._cohorts: dict[Search, _CohortState] = {}
        self._scoring_inputs: dict[Search, _EncodedInput] = {}
        self._row_adapters: list[
            str | None
        ] = []  # for each row of the forward pass that is running
        self._install_adapters(adapters)

    def create_scheduler(
        self, searches: Mapping[int, Search], on_preempt: Callable[[int], None]
    ) -> CohortScheduler:
        return CohortScheduler(self._max_tokens, on_preempt, self.budget)

    # Running the model

    def encode(self, searches: list[Search]) -> Iterator[None]:
        ids, mask = pad([search.input_ids for search in searches], self._pad_token, self._device)
        cohort = _CohortState(mask)
        self._cohorts |= dict.fromkeys(searches, cohort)
        return self._encode_in_chunks(searches, ids, cohort)

    def decode(self, searches: list[Search]) -> Tensor:
        """The searches must all be of one cohort."""
        if not self._scoring_inputs:
            return self._decode_next_token(searches)
        logits = {}
        if generating := [search for search in searches if not search.is_scoring]:
            rows = [search.rows for search in generating]
            pieces = self._decode_next_token(generating).split(rows)
            logits = dict(zip(generating, pieces, strict=True))
        for search in searches:
            if search.is_scoring:
                logits[search] = self._score(search)
        return torch.cat([logits[search] for search in searches])

    def decode_ahead(self, *_: object) -> Iterator[Any]:
        raise NotImplementedError("its budget has no steps ahead")

    def cross_attention(self, search: Search, tokens: list[int]) -> list[Floats]:
        model = self._model
        self._row_adapters = [search.job.adapter]
        usual_implementation = model.config._attn_implementation
        model.set_attn_implementation("eager")  # the only one that returns its weights
        try:
            outputs = model(
                input_ids=torch.tensor([search.input_ids], device=self._device),
                decoder_input_ids=torch.tensor([tokens], device=self._device),
                output_attentions=True,
                use_cache=False,
            )
        finally:
            model.set_attn_implementation(usual_implementation)
        # [layers * heads, tokens, input tokens], perhaps with padding that the model added
        heads = torch.cat([layer[0] for layer in outputs.cross_attentions])
        if search.job.attention_heads:
            heads = heads[search.job.attention_heads]
        heads = heads[:, : len(tokens), : len(search.input_ids)]
        return list(heads.detach().float().cpu().numpy())

    # Managing the cache. It grows as it must, so no search is ever preempted or recomputed.

    @property
    def cache_use(self) -> float:
        return 0.0

    def could_outgrow_cache(self, search: Search) -> bool:
        return False

    def enlarge_cache(self, search: Search) -> None:
        pass

    def has_room(self, searches: Collection[Search], extra_blocks: int = 0) -> bool:
        return True

    def needs_recompute(self, search: Search) -> bool:
        return False

    def recompute(self, searches: list[Search], max_tokens: int) -> list[int]:
        return [0] * len(searches)

    def release(self, search: Search) -> None:
        self._cohorts.pop(search, None)
        self._scoring_inputs.pop(search, None)

    def _encode_in_chunks(
        self, searches: list[Search], ids: Tensor, cohort: _CohortState
    ) -> Iterator[None]:
        """Encode as many inputs at a time as the budget allows. `ids` is [searches, tokens]."""
        chunk_size = max(1, self.budget.prefill_tokens // ids.shape[1])
        encoder = self._model.get_encoder()
        chunks = []
        for first in range(0, len(searches), chunk_size):
            if first > 0:
                yield
            rows = slice(first, first + chunk_size)
            self._row_adapters = [search.job.adapter for search in searches[rows]]
            chunks.append(encoder(input_ids=ids[rows], attention_mask=cohort.attention_mask[rows]))
        output_class = type(chunks[0])
        hidden_states = torch.cat([chunk[0] for chunk in chunks])  # [searches, input tokens, width]
        cohort.encoder_outputs = output_class(last_hidden_state=hidden_states)
        for row, search in enumerate(searches):
            if search not in self._cohorts:  # it was released between two chunks
                continue
            search.sequences[0].block_table = array("i", [row])
            if search.is_scoring:
                unpadded = hidden_states[row : row + 1, : len(search.input_ids)]
                self._scoring_inputs[search] = _EncodedInput(output_class, unpadded)

    def _decode_next_token(self, searches: list[Search]) -> Tensor:
        """Return [sequences, vocabulary], and add a position to the cohort's caches."""
        cohort = self._cohorts[searches[0]]
        sequences = [sequence for search in searches for sequence in search.sequences]
        self._row_adapters = [search.job.adapter for search in searches for _ in search.sequences]
        self._reorder_rows(cohort, [sequence.block_table[0] for sequence in sequences])
        for row, sequence in enumerate(sequences):
            sequence.block_table = array("i", [row])
        inputs = self._model.prepare_inputs_for_generation(
            torch.tensor([sequence.tokens for sequence in sequences], device=self._device),
            next_sequence_length=1 if cohort.caches else None,
            encoder_outputs=cohort.encoder_outputs,
            attention_mask=cohort.attention_mask,
            use_cache=True,
            **cohort.caches,
        )
        outputs = self._model(**inputs)
        cohort.caches = {name: value for name, value in outputs.items() if isinstance(value, Cache)}
        logits: Tensor = outputs.logits[:, -1]
        return logits

    def _score(self, search: Search) -> Tensor:
        """Return a scoring search's logits. Its sequences differ in length, so it has no cache."""
        sequences = search.sequences
        output_class, hidden_states = self._scoring_inputs[search]
        full_tokens = [sequence.tokens + sequence.lookahead for sequence in sequences]
        ids, _ = pad(full_tokens, self._pad_token, self._device)
        self._row_adapters = [search.job.adapter] * len(sequences)
        hidden_states = hidden_states.expand(len(sequences), -1, -1)
        logits = self._model(
            encoder_outputs=output_class(last_hidden_state=hidden_states),
            decoder_input_ids=ids,
            use_cache=False,
        ).logits  # [sequences, longest, vocabulary]
        return torch.cat(
            [
                logits[row, len(sequence.tokens) - 1 : len(full_tokens[row])]
                for row, sequence in enumerate(sequences)
            ]
        )

    def _reorder_rows(self, cohort: _CohortState, old_rows: list[int]) -> None:
        """Make the cohort's tensors follow the sequences that forked, changed places or left."""
        if old_rows == list(range(len(cohort.attention_mask))):
            return
        index = torch.tensor(old_rows, device=self._device)
        cohort.attention_mask = cohort.attention_mask[index]
        output_class = type(cohort.encoder_outputs)
        cohort.encoder_outputs = output_class(last_hidden_state=cohort.encoder_outputs[0][index])
        for cache in cohort.caches.values():
            cache.reorder_cache(index)  # type: ignore[arg-type]

    def _install_adapters(self, adapters: dict[str, Adapter]) -> None:
        modules = {
            without_model_prefix(name): module for name, module in self._model.named_modules()
        }
        for adapter_name, adapter in adapters.items():
            for module_name, factors in adapter.items():
                module = modules[module_name]
                down = torch.from_numpy(factors.down).to(module.weight)
                up = torch.from_numpy(factors.up).to(module.weight)
                module.register_forward_hook(partial(self._add_lora, adapter_name, down, up))

    def _add_lora(
        self, name: str, down: Tensor, up: Tensor, module: Any, inputs: Any, output: Tensor
    ) -> None:
        """A forward hook, which adds an adapter's term to the rows whose jobs asked for it."""
        if rows := [row for row, adapter in enumerate(self._row_adapters) if adapter == name]:
            output[rows] += inputs[0][rows] @ down.T @ up.T
