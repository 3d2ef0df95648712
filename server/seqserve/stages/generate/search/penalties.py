"""What a sequence may produce next: the request's penalties, and the model's generation config.

Each does what transformers' logits processor of the same name does, and in the same order.
"""

import math
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from seqserve.constraints.banned import Banned
from seqserve.constraints.vocabulary import Mask
from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.generation_config import ModelRules, bad_words
from seqserve.stages.generate.search.phrases import Phrases
from seqserve.stages.ops.choices import BANNED, Check, Choices, Edit, Sampling

if TYPE_CHECKING:
    from seqserve.constraints.grammar import Guide

LOWEST_TEMPERATURE = 1e-6  # as good as greedy, and still safe to divide by in float32
_UNCHANGED: Edit = (0.0, 1.0, 1.0)
_LAST_RESORT: Edit = (-1e4, 1.0, 1.0)
_LOG_OF_MOST_DECAY = 60  # keeps a score within float32


class Penalties:
    """`tokens` always begins with the decoder's start token."""

    def __init__(self, rules: ModelRules, job: GenerateJob) -> None:
        self._rules = rules
        self._decoding, ids = job.decoding, job.ids
        first = rules.forced_first if job.first is None else job.first
        self.opening = [*job.prefix] if job.prefix or first is None else [first]  # forced
        self.guide: Guide | None = None
        self.banned: Banned | None = None
        self.compiled: object = None  # what those two came from, which later jobs share meanwhile
        self._source = {token for token in ids if token < rules.vocabulary}
        decoding = job.decoding
        self._edits_every_step = bool(
            rules.biases.tokens
            or rules.encoder_repetition_penalty != 1
            or rules.encoder_ngram
            or rules.decay
            or decoding.repetition_penalty != 1
            or decoding.no_repeat_ngram_size
            or decoding.bad_words_ids
        )
        self._last_edited = max(decoding.min_new_tokens, len(self.opening) + 1)  # otherwise
        self._source_ngrams: dict[tuple[int, ...], list[int]] = defaultdict(list)
        if size := rules.encoder_ngram:
            for end in range(size - 1, len(ids)):
                if ids[end] in self._source:
                    self._source_ngrams[tuple(ids[end - size + 1 : end])].append(ids[end])

    @cached_property
    def _bad_words(self) -> Phrases:
        return bad_words(self._decoding.bad_words_ids or (), self._rules.ends)

    def forced(self, tokens: list[int]) -> int | None:
        if len(tokens) == self._decoding.max_new_tokens and self._rules.forced_last is not None:
            return self._rules.forced_last
        return self.opening[len(tokens) - 1] if len(tokens) <= len(self.opening) else None

    def ask(self, choices: Choices, row: int, tokens: list[int], wanted: int, **how: Any) -> None:
        """Adds the choice of the best `wanted` tokens, or with 0 one that needs all the scores."""
        if (forced := self.forced(tokens)) is not None:
            return choices.add(row, forced)
        mask, guide, edits = self._rules.allowed, self.guide, self.edits(tokens)
        if self.banned:
            mask = _both(mask, self.banned.mask(tokens[1:]))
        if not guide:
            return choices.add(row, None, edits, mask, **how)
        answer = tokens[1:]

        def add(to: Choices, is_guided: bool = True) -> None:
            own = _both(mask, guide.mask(answer)) if is_guided else mask
            to.add(row, None, edits, own, **how)

        if wanted and choices.has_checks:
            check = Check(lambda best: guide.allows(answer, best[:wanted]), add)
            choices.checks[len(choices)] = check
        return add(choices, is_guided=not (wanted and choices.has_checks))

    def edits(self, tokens: list[int]) -> dict[int, Edit]:
        if not self._edits_every_step and len(tokens) > self._last_edited:
            return {}
        rules, decoding = self._rules, self._decoding
        edits = {token: (bias, 1.0, 1.0) for token, bias in rules.biases.after(tokens).items()}
        if (reward := rules.encoder_repetition_penalty) != 1:
            _scale(edits, self._source, 1 / reward, reward)
        if (penalty := decoding.repetition_penalty) != 1:
            _scale(edits, set(tokens), penalty, 1 / penalty)
        if rules.decay and (steps := len(tokens) - 1 - rules.decay[0]) > 0:
            growth = math.exp(min(steps * math.log(rules.decay[1]), _LOG_OF_MOST_DECAY))
            _scale(edits, set(rules.ends), 2 - growth, growth)
        # A least length or a rule against repeats gives way where a constraint leaves no choice.
        edits |= dict.fromkeys(self._unwanted(tokens), _LAST_RESORT if self.guide else BANNED)
        return edits | dict.fromkeys(self._bad_words.after(tokens), BANNED)

    def _unwanted(self, tokens: list[int]) -> list[int]:
        rules, length = self._rules, len(tokens)
        banned = []
        if length <= self._decoding.min_new_tokens:
            banned += rules.ends
        if length == len(self.opening) + 1:
            banned += rules.suppressed_first
        if size := self._decoding.no_repeat_ngram_size:
            banned += _repeats(tokens, size)
        if (size := rules.encoder_ngram) and length >= size - 1:
            banned += self._source_ngrams.get(tuple(tokens[length - size + 1 :]), ())
        return banned


def sampling(rules: ModelRules, decoding: Decoding) -> Sampling:
    temperature = max(decoding.temperature, LOWEST_TEMPERATURE)
    return rules.sampling._replace(
        temperature=temperature,
        top_k=decoding.top_k,
        top_p=max(decoding.top_p, 1e-30),
        typical_p=max(decoding.typical_p, 1e-30),
    )


def _both(one: Mask | None, other: Mask) -> Mask:
    return other if one is None else one & other


def _scale(edits: dict[int, Edit], tokens: set[int], negative: float, positive: float) -> None:
    for token in tokens:
        add, if_negative, if_positive = edits.get(token, _UNCHANGED)
        edits[token] = (add, if_negative * negative, if_positive * positive)


def _repeats(tokens: list[int], size: int) -> list[int]:
    """The tokens that would end a run of `size` for the second time."""
    if size == 1:
        return tokens
    tail, found, at = tokens[1 - size :], [], size - 2
    for _ in range(tokens[at:-1].count(tokens[-1])):
        at = tokens.index(tokens[-1], at) + 1
        if tokens[at - size + 1 : at] == tail:
            found.append(tokens[at])
    return found
