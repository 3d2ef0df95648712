"""The logits processors of one job, from its parameters and the model's generation config.

Each does what transformers' processor of the same name does, and in the same order. None touches
the logits here. They yield a forced token, edits to a few scores, or a mask, for the sampler to
apply. Throughout, `tokens` is a sequence so far, which begins with the decoder's start token.
"""

import math
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from seqserve.constraints.banned import BannedPhrases
from seqserve.constraints.vocabulary import Mask
from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.sequence_bias import SequenceBias, bad_words
from seqserve.stages.ops.sampler import (
    BANNED,
    LOGITS,
    NO_SAMPLING,
    DeferredMask,
    SamplerInput,
    SamplingParams,
    ScoreEdit,
)

if TYPE_CHECKING:
    from seqserve.constraints.grammar import ConstraintMatcher

MIN_TEMPERATURE = 1e-6  # as good as greedy, and still safe to divide by in float32
MIN_PROBABILITY_MASS = 1e-30  # still above 0 in float32
_UNCHANGED: ScoreEdit = (0.0, 1.0, 1.0)
_LAST_RESORT: ScoreEdit = (-1e4, 1.0, 1.0)  # chosen only if every other token is masked
_MAX_LOG_DECAY = 60  # keeps a score within float32


class LogitsProcessors:
    """Decides what each of a job's sequences may produce next."""

    def __init__(self, rules: ModelRules, job: GenerateJob) -> None:
        self._rules = rules
        self._decoding = decoding = job.decoding
        self.forced_prefix = _forced_prefix(rules, job)
        # The MaskCompiler sets these two before the job starts, if the job has them.
        self.constraint: ConstraintMatcher | None = None
        self.banned_phrases: BannedPhrases | None = None

        # A translator's two sides may have different vocabularies.
        self._input_tokens = {token for token in job.ids if token < rules.vocabulary}
        self._input_ngrams: dict[tuple[int, ...], list[int]] = defaultdict(list)  # last by prefix
        if size := rules.encoder_no_repeat_ngram_size:
            for last in range(size - 1, len(job.ids)):
                if job.ids[last] in self._input_tokens:
                    self._input_ngrams[tuple(job.ids[last - size + 1 : last])].append(job.ids[last])

        self._edits_follow_tokens = bool(
            rules.sequence_bias.last_tokens
            or rules.encoder_repetition_penalty != 1
            or rules.encoder_no_repeat_ngram_size
            or rules.length_decay
            or decoding.repetition_penalty != 1
            or decoding.no_repeat_ngram_size
            or any(len(run) > 1 for run in decoding.bad_words_ids or ())
        )
        self._edits_every_step = self._edits_follow_tokens or bool(decoding.bad_words_ids)
        # Without these two, no token's score is above 0, so a beam's score can only fall.
        self.can_raise_scores = bool(rules.sequence_bias.last_tokens or rules.length_decay)
        # Without edits at every step, a sequence that is longer than this has no edits.
        self._last_edited_length = max(decoding.min_new_tokens, len(self.forced_prefix) + 1)

    def forced_token(self, tokens: list[int]) -> int | None:
        """Return the token that must come next, if there is one."""
        if len(tokens) == self._decoding.max_new_tokens and self._rules.forced_last is not None:
            return self._rules.forced_last
        if len(tokens) <= len(self.forced_prefix):
            return self.forced_prefix[len(tokens) - 1]
        return None

    def steady_steps(self, length: int) -> int:
        """Return for how many steps a sequence of this length would add the very same choice."""
        if self._edits_follow_tokens or self.constraint or self.banned_phrases:
            return 0
        if length <= len(self.forced_prefix) + bool(self._rules.suppressed_first):
            return 0
        decoding = self._decoding
        steps = decoding.max_new_tokens - length  # the last token may be forced
        if length <= decoding.min_new_tokens:
            return min(steps, 1 + decoding.min_new_tokens - length)
        return steps

    def add_choice(
        self,
        sampler_input: SamplerInput,
        row: int,
        tokens: list[int],
        tokens_read: int,
        score_kind: int = LOGITS,
        sampling: SamplingParams = NO_SAMPLING,
        noise: int = 0,
    ) -> None:
        """Add the choice of what follows `tokens`, whose logits are in `row`.

        `tokens_read` is how many of the best tokens the search will read. It is 0 if the result
        depends on every score, as a sample does, so that the constraint's mask cannot be deferred.
        """
        forced = self.forced_token(tokens)
        if forced is not None:
            sampler_input.add(row, forced)
            return
        edits = self.edits(tokens)
        mask = self._rules.allowed_mask
        if self.banned_phrases:
            mask = _intersect(mask, self.banned_phrases.mask(tokens[1:]))
        constraint = self.constraint
        if not constraint:
            sampler_input.add(row, None, edits, mask, score_kind, sampling, noise)
            return
        answer = tokens[1:]

        def add_constrained(target: SamplerInput) -> None:
            full_mask = _intersect(mask, constraint.mask(answer))
            target.add(row, None, edits, full_mask, score_kind, sampling, noise)

        if tokens_read and sampler_input.defers_masks:
            sampler_input.deferred_masks[len(sampler_input)] = DeferredMask(
                allows=lambda best_tokens: constraint.allows(answer, best_tokens[:tokens_read]),
                add_masked_choice=add_constrained,
            )
            sampler_input.add(row, None, edits, mask, score_kind, sampling, noise)
        else:
            add_constrained(sampler_input)

    def edits(self, tokens: list[int]) -> dict[int, ScoreEdit]:
        """Return the edits to the next token's scores, by token."""
        if not self._edits_every_step and len(tokens) > self._last_edited_length:
            return {}
        rules = self._rules
        biases = rules.sequence_bias.after(tokens)
        edits = {token: (bias, 1.0, 1.0) for token, bias in biases.items()}
        if (reward := rules.encoder_repetition_penalty) != 1:
            _multiply(edits, self._input_tokens, if_negative=1 / reward, if_positive=reward)
        if (penalty := self._decoding.repetition_penalty) != 1:
            _multiply(edits, set(tokens), if_negative=penalty, if_positive=1 / penalty)
        if rules.length_decay:
            start_length, factor = rules.length_decay
            if (excess_length := len(tokens) - 1 - start_length) > 0:
                growth = math.exp(min(excess_length * math.log(factor), _MAX_LOG_DECAY))
                _multiply(edits, set(rules.end_tokens), if_negative=2 - growth, if_positive=growth)
        # A minimum length or a rule against repeats gives way where a constraint leaves no choice.
        suppression = _LAST_RESORT if self.constraint else BANNED
        edits |= dict.fromkeys(self._suppressed_tokens(tokens), suppression)
        edits |= dict.fromkeys(self._bad_words.after(tokens), BANNED)
        return edits

    def _suppressed_tokens(self, tokens: list[int]) -> list[int]:
        rules, length = self._rules, len(tokens)
        suppressed = []
        if length <= self._decoding.min_new_tokens:
            suppressed += rules.end_tokens
        if length == len(self.forced_prefix) + 1:
            suppressed += rules.suppressed_first
        if size := self._decoding.no_repeat_ngram_size:
            suppressed += _repeating_tokens(tokens, size)
        if (size := rules.encoder_no_repeat_ngram_size) and length >= size - 1:
            suppressed += self._input_ngrams.get(tuple(tokens[length - size + 1 :]), ())
        return suppressed

    @cached_property
    def _bad_words(self) -> SequenceBias:
        return bad_words(self._decoding.bad_words_ids or (), self._rules.end_tokens)


def sampling_params(rules: ModelRules, decoding: Decoding) -> SamplingParams:
    """Return a job's sampling parameters, joined with those that only the model can set."""
    return rules.sampling._replace(
        temperature=max(decoding.temperature, MIN_TEMPERATURE),
        top_k=decoding.top_k,
        top_p=max(decoding.top_p, MIN_PROBABILITY_MASS),
        typical_p=max(decoding.typical_p, MIN_PROBABILITY_MASS),
    )


def _forced_prefix(rules: ModelRules, job: GenerateJob) -> list[int]:
    """Return the tokens that every output must begin with."""
    if job.prefix:
        return list(job.prefix)
    first_token = rules.forced_first if job.first_token is None else job.first_token
    return [] if first_token is None else [first_token]


def _intersect(mask: Mask | None, further_mask: Mask) -> Mask:
    return further_mask if mask is None else mask & further_mask


def _multiply(
    edits: dict[int, ScoreEdit], tokens: set[int], if_negative: float, if_positive: float
) -> None:
    """Add a factor to these tokens' edits, which depends on the sign of the score."""
    for token in tokens:
        add, negative_factor, positive_factor = edits.get(token, _UNCHANGED)
        edits[token] = (add, negative_factor * if_negative, positive_factor * if_positive)


def _repeating_tokens(tokens: list[int], size: int) -> list[int]:
    """Return the tokens that would complete an n-gram of `size` that `tokens` already has."""
    if size == 1:
        return tokens
    prefix, last_token = tokens[1 - size :], tokens[-1]
    repeating = []
    # An earlier copy of the prefix ends in the last token, and `index` finds those quickly.
    position = size - 2
    for _ in range(tokens[position:-1].count(last_token)):
        position = tokens.index(last_token, position) + 1
        if tokens[position - size + 1 : position] == prefix:
            repeating.append(tokens[position])
    return repeating
