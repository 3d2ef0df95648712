"""The decoder for any model that AutoModelForSeq2SeqLM loads: its own forward pass and cache."""

import inspect
from array import array
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import torch

from seqserve.stages.generate.model.checkpoint import short
from seqserve.stages.generate.model.lora import Adapter
from seqserve.stages.generate.ops import torch_choose
from seqserve.stages.generate.search.base import Search
from seqserve.stages.pretrained import pad


class TransformersDecoder:
    """All sequences are at one position, so they can leave a batch but cannot join one.

    A sequence's only page is its row of the model's cache.
    """

    def __init__(self, model: Any, device: str, adapters: dict[str, Adapter]) -> None:
        self.device = device
        self.choose = torch_choose.choose
        self._model = model
        self._padding = model.generation_config.pad_token_id or 0  # masked, so any id will do
        # transformers renamed this argument within the versions that we support.
        is_new = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if is_new else "past_key_values"
        self._running: set[Search] = set()
        self._scored: dict[Search, Any] = {}  # the class and the states of its encoder output
        self._clear()
        self._adapters: list[str | None] = []  # of each row of the pass
        modules = {short(name): module for name, module in model.named_modules()}
        for name, adapter in adapters.items():
            for module, factors in adapter.items():
                down, up = (torch.from_numpy(f).to(modules[module].weight) for f in factors)
                modules[module].register_forward_hook(partial(self._adapt, name, down, up))

    def _adapt(self, name: str, down: Any, up: Any, _: Any, inputs: Any, output: Any) -> None:
        if rows := [row for row, own in enumerate(self._adapters) if own == name]:
            output[rows] += inputs[0][rows] @ down.T @ up.T

    def has_room(self, searches: Collection[Search], more: int = 0) -> bool:
        return True  # its scheduler reserves for the longest outputs

    def release(self, search: Search) -> None:
        self._running.discard(search)
        self._scored.pop(search, None)
        if not self._running:
            self._clear()

    def _clear(self) -> None:
        self._encoded: Any = None
        self._mask: Any = None  # [rows, input]
        self._cache: Any = None

    def encode(self, searches: list[Search]) -> Iterator[None]:
        self._running = set(searches)
        self._adapters = [search.job.adapter for search in searches]
        ids, self._mask = pad([search.ids for search in searches], self._padding, self.device)
        self._encoded = self._model.get_encoder()(input_ids=ids, attention_mask=self._mask)
        self._cache = None
        for slot, search in enumerate(searches):
            search.sequences[0].pages = array("i", [slot])
            if search.scores:
                states = self._encoded[0][slot : slot + 1, : len(search.ids)]
                self._scored[search] = type(self._encoded), states
        return iter(())

    def decode(self, searches: list[Search]) -> torch.Tensor:
        if not self._scored:
            return self._step(searches)
        others = [search for search in searches if not search.scores]
        stepped = iter(self._step(others).split([s.rows for s in others]) if others else ())
        return torch.cat([self._score(s) if s.scores else next(stepped) for s in searches])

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
        self._keep([row.pages[0] for row in rows])
        for slot, row in enumerate(rows):
            row.pages = array("i", [slot])
        inputs = self._model.prepare_inputs_for_generation(
            torch.tensor([row.tokens for row in rows], device=self.device),
            next_sequence_length=None if self._cache is None else 1,
            encoder_outputs=self._encoded,
            attention_mask=self._mask,
            use_cache=True,
            **{self._cache_name: self._cache},
        )
        outputs = self._model(**inputs)
        self._cache = outputs.get(self._cache_name)
        logits: torch.Tensor = outputs.logits[:, -1]
        return logits

    def _keep(self, slots: list[int]) -> None:
        """Follow the rows that forked, changed places or left."""
        if slots == list(range(len(self._mask))):
            return
        index = torch.tensor(slots, device=self.device)
        self._mask = self._mask[index]
        self._encoded = type(self._encoded)(last_hidden_state=self._encoded[0][index])
        if self._cache is not None:
            self._cache.reorder_cache(index)
