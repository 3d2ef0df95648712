"""What a job may produce next: the request's penalties, and the model's generation config."""

import math
from typing import Any

import torch
from transformers.generation import logits_process as hf

from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.generation_config import ModelRules

LOWEST_TEMPERATURE = 1e-6  # as good as greedy, and still safe to divide by in float32


class Constraints:
    """Rows are lists of tokens that begin with the decoder's start token."""

    def __init__(self, rules: ModelRules, decoding: Decoding, ids: list[int], device: str) -> None:
        self.rules = rules
        self._decoding = decoding
        self._processors = _processors(rules, decoding, ids, device)

    def forced(self, row: list[int]) -> int | None:
        if len(row) == self._decoding.max_new_tokens and self.rules.forced_last is not None:
            return self.rules.forced_last
        return self.rules.forced_first if len(row) == 1 else None

    def banned(self, row: list[int]) -> list[int]:
        banned = list(self.rules.ends) if len(row) <= self._decoding.min_new_tokens else []
        if size := self._decoding.no_repeat_ngram_size:
            last = len(row) - size + 1
            tail = row[last:]
            banned += [row[i + size - 1] for i in range(last) if row[i : i + size - 1] == tail]
        return banned

    def keeps_best(self, row: list[int], best: int) -> bool:
        """Whether the model's first choice is sure to stay first, which spares `apply`."""
        return not self._processors and best not in self.banned(row)

    def apply(self, rows: list[list[int]], scores: torch.Tensor) -> torch.Tensor:
        """`scores` is [rows, vocabulary], and is left as it is."""
        scores = scores.clone()
        for index, row in enumerate(rows):
            if banned := self.banned(row):
                scores[index, banned] = -math.inf
        if self._processors:
            tokens = torch.tensor(rows, device=scores.device)
            for processor in self._processors:
                scores = processor(tokens, scores)
        return scores


def _processors(rules: ModelRules, decoding: Decoding, ids: list[int], device: str) -> list[Any]:
    """transformers' own, in the order that its `generate` applies them."""
    c = rules.config
    found: list[Any] = []

    def source() -> Any:
        return torch.tensor([ids], device=device)

    if c.sequence_bias:
        found.append(hf.SequenceBiasLogitsProcessor(c.sequence_bias))
    if c.encoder_repetition_penalty not in (None, 1.0):
        found.append(
            hf.EncoderRepetitionPenaltyLogitsProcessor(c.encoder_repetition_penalty, source())
        )
    if decoding.repetition_penalty != 1.0:
        found.append(hf.RepetitionPenaltyLogitsProcessor(float(decoding.repetition_penalty)))
    if c.encoder_no_repeat_ngram_size:
        found.append(
            hf.EncoderNoRepeatNGramLogitsProcessor(c.encoder_no_repeat_ngram_size, source())
        )
    if c.bad_words_ids:
        found.append(hf.NoBadWordsLogitsProcessor(c.bad_words_ids, rules.ends))
    if c.exponential_decay_length_penalty:
        found.append(
            hf.ExponentialDecayLengthPenalty(c.exponential_decay_length_penalty, rules.ends, 1)
        )
    if c.suppress_tokens:
        found.append(hf.SuppressTokensLogitsProcessor(c.suppress_tokens, device))
    if c.begin_suppress_tokens:
        begin = 1 if rules.forced_first is None else 2
        found.append(
            hf.SuppressTokensAtBeginLogitsProcessor(c.begin_suppress_tokens, begin, device)
        )
    if decoding.do_sample:
        found += _warpers(c, decoding, device)
    if c.renormalize_logits:
        found.append(hf.LogitNormalization())
    return found


def _warpers(config: Any, decoding: Decoding, device: str) -> list[Any]:
    temperature = max(decoding.temperature, LOWEST_TEMPERATURE)
    found: list[Any] = [lambda _, s: (s - s.amax(dim=-1, keepdim=True)) / temperature]
    if decoding.top_k:
        found.append(hf.TopKLogitsWarper(decoding.top_k))
    if decoding.top_p < 1:
        found.append(hf.TopPLogitsWarper(decoding.top_p))
    if config.min_p:
        found.append(hf.MinPLogitsWarper(config.min_p))
    if config.typical_p not in (None, 1.0):
        found.append(hf.TypicalLogitsWarper(config.typical_p))
    if config.epsilon_cutoff:
        found.append(hf.EpsilonLogitsWarper(config.epsilon_cutoff))
    if config.eta_cutoff:
        found.append(hf.EtaLogitsWarper(config.eta_cutoff, device=device))
    return found
