"""The decoder for any model that AutoModelForSeq2SeqLM loads: its own forward pass and cache."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers import Cache

from seqserve.stages.generate.search.base import Search
from seqserve.stages.layers.checkpoint import short
from seqserve.stages.layers.lora import Adapter
from seqserve.stages.ops import torch_choose
from seqserve.stages.ops.base import Floats
from seqserve.stages.pretrained import pad


@dataclass
class _Cohort:
    """Searches that started together. A sequence's only page is its row of these."""

    mask: Any  # [rows, input]
    encoded: Any = None
    cache: dict[str, Any] = field(default_factory=dict)  # under the name that the model gave it


class TransformersDecoder:
    """A cohort's sequences are at one position, so they can leave it but none can join."""

    def __init__(
        self, model: Any, device: str, adapters: dict[str, Adapter], prefill_tokens: int
    ) -> None:
        self.device = device
        self._prefill_tokens = prefill_tokens
        self.choose = torch_choose.choose
        self._model = model
        self._padding = model.generation_config.pad_token_id or 0  # masked, so any id will do
        self._cohorts: dict[Search, _Cohort] = {}
        self._scored: dict[Search, Any] = {}  # the class and the states of its encoder output
        self._adapters: list[str | None] = []  # of each row of the pass
        modules = {short(name): module for name, module in model.named_modules()}
        for name, adapter in adapters.items():
            for module, factors in adapter.items():
                down, up = (torch.from_numpy(f).to(modules[module].weight) for f in factors)
                modules[module].register_forward_hook(partial(self._adapt, name, down, up))

    def _adapt(self, name: str, down: Any, up: Any, _: Any, inputs: Any, output: Any) -> None:
        if rows := [row for row, own in enumerate(self._adapters) if own == name]:
            output[rows] += inputs[0][rows] @ down.T @ up.T

    def release(self, search: Search) -> None:
        self._cohorts.pop(search, None)
        self._scored.pop(search, None)

    def encode(self, searches: list[Search]) -> Iterator[None]:
        ids, mask = pad([search.ids for search in searches], self._padding, self.device)
        self._cohorts |= dict.fromkeys(searches, cohort := _Cohort(mask))
        return self._encode(searches, ids, cohort)

    def _encode(self, searches: list[Search], ids: torch.Tensor, cohort: _Cohort) -> Iterator[None]:
        """A few inputs at a time."""
        parts, size = [], max(1, self._prefill_tokens // ids.shape[1])
        for first in range(0, len(searches), size):
            if first:
                yield
            rows = slice(first, first + size)
            self._adapters = [search.job.adapter for search in searches[rows]]
            encoder = self._model.get_encoder()
            parts.append(encoder(input_ids=ids[rows], attention_mask=cohort.mask[rows]))
        kind, states = type(parts[0]), torch.cat([part[0] for part in parts])
        cohort.encoded = kind(last_hidden_state=states)
        for slot, search in enumerate(searches):
            if search not in self._cohorts:
                continue
            search.sequences[0].pages = array("i", [slot])
            if search.scores:
                self._scored[search] = kind, states[slot : slot + 1, : len(search.ids)]

    def decode(self, searches: list[Search]) -> torch.Tensor:
        """All are of one cohort."""
        if not self._scored:
            return self._step(searches)
        others = [search for search in searches if not search.scores]
        stepped = iter(self._step(others).split([s.rows for s in others]) if others else ())
        return torch.cat([self._score(s) if s.scores else next(stepped) for s in searches])

    def attend(self, search: Search, tokens: list[int]) -> list[Floats]:
        """Only transformers' eager attention gives its weights."""
        model, self._adapters = self._model, [search.job.adapter]
        usual = model.config._attn_implementation
        ids, read = (torch.tensor([own], device=self.device) for own in (search.ids, tokens))
        model.set_attn_implementation("eager")
        try:
            found = model(
                input_ids=ids, decoder_input_ids=read, output_attentions=True, use_cache=False
            )
        finally:
            model.set_attn_implementation(usual)
        heads = torch.cat([layer[0] for layer in found.cross_attentions])
        heads = heads[search.job.heads] if search.job.heads else heads
        return list(heads[:, : len(tokens), : len(search.ids)].detach().float().cpu().numpy())

    def _score(self, search: Search) -> torch.Tensor:
        """With no cache, since its sequences are at different positions."""
        sequences, (encoded, states) = search.sequences, self._scored[search]
        ids, _ = pad([one.tokens + one.ahead for one in sequences], self._padding, self.device)
        self._adapters = [search.job.adapter] * len(sequences)
        states = states.expand(len(sequences), -1, -1)
        logits = self._model(
            encoder_outputs=encoded(last_hidden_state=states),
            decoder_input_ids=ids,
            use_cache=False,
        ).logits
        spans = ((len(one.tokens) - 1, len(one.tokens) + len(one.ahead)) for one in sequences)
        return torch.cat([logits[row, start:end] for row, (start, end) in enumerate(spans)])

    def _step(self, searches: list[Search]) -> torch.Tensor:
        rows = [row for search in searches for row in search.sequences]
        self._adapters = [search.job.adapter for search in searches for _ in search.sequences]
        cohort = self._cohorts[searches[0]]
        self._keep(cohort, [row.pages[0] for row in rows])
        for slot, row in enumerate(rows):
            row.pages = array("i", [slot])
        inputs = self._model.prepare_inputs_for_generation(
            torch.tensor([row.tokens for row in rows], device=self.device),
            next_sequence_length=1 if cohort.cache else None,
            encoder_outputs=cohort.encoded,
            attention_mask=cohort.mask,
            use_cache=True,
            **cohort.cache,
        )
        outputs = self._model(**inputs)
        cohort.cache = {name: own for name, own in outputs.items() if isinstance(own, Cache)}
        logits: torch.Tensor = outputs.logits[:, -1]
        return logits

    def _keep(self, cohort: _Cohort, slots: list[int]) -> None:
        """Follow the rows that forked, changed places or left."""
        if slots == list(range(len(cohort.mask))):
            return
        index = torch.tensor(slots, device=self.device)
        cohort.mask = cohort.mask[index]
        cohort.encoded = type(cohort.encoded)(last_hidden_state=cohort.encoded[0][index])
        for cache in cohort.cache.values():
            cache.reorder_cache(index)
