"""Self-speculation: an int8 copy of the model's decoder drafts for it, which works on any text.

A lone sequence's step is bound by reading the weights, and the copy's are a half or a quarter of
the size. The copy applies the same logits processors and the same noise, so it drafts samples too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.search.base import Search
from seqserve.stages.layers.network import Network
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput

MAX_DRAFT_TOKENS = 23  # with the last real token, this fills a whole number of the kernels' tiles
MAX_SEQUENCES = 6  # with more, a step is bound by arithmetic, which drafting only adds to
MIN_CHANCE = 0.7  # a draft goes on while it is at least this likely to be right so far
LOGIT_ERROR = 0.1  # how far int8 typically moves a logit
SMOOTHING = 0.01  # the weight of the latest token in an AcceptanceRate

# Takes a search, the most tokens to guess, and the rows of the step. Returns a draft.
CheapGuesser = Callable[[Search, int, int], list[int]]


class _PastDraft(NamedTuple):
    sequence_tokens: list[int]  # the sequence's own list, to which the model has since added
    start: int  # where in that list the draft would begin
    draft: list[int]


class AcceptanceRate:
    """A moving average of how often the model accepts a token that the copy was sure of.

    With it, a model that int8 suits badly gets short drafts.
    """

    def __init__(self) -> None:
        self.rate = 0.99
        self._unreviewed: list[_PastDraft] = []

    def record(self, sequence_tokens: list[int], draft: list[int]) -> None:
        """Remember a draft that is to follow `sequence_tokens`, until the next `update`."""
        self._unreviewed.append(_PastDraft(sequence_tokens, len(sequence_tokens), draft))

    def update(self) -> None:
        """Compare the recorded drafts with what the model went on to produce."""
        for sequence_tokens, start, draft in self._unreviewed:
            # The last token is left out, since a draft often ends on a token that is in doubt.
            sure_tokens = draft[:-1] if len(draft) > 1 else draft
            for produced, drafted in zip(sequence_tokens[start:], sure_tokens, strict=False):
                self.rate += SMOOTHING * ((produced == drafted) - self.rate)
        self._unreviewed = []


@dataclass
class _Rollout:
    """One search while the copy runs ahead on its sequence."""

    search: Search
    acceptance: AcceptanceRate
    real_length: int  # of the sequence before the rollout
    real_num_cached: int
    max_length: int
    chance: float = 1.0  # that the model will accept all that has been drafted


class Int8DraftModel:
    """Runs the int8 copy in the model's own KV cache. The model's next step overwrites its keys."""

    def __init__(self, decoder: NativeDecoder, network: Network) -> None:
        self._decoder = decoder
        self._network = network

    def is_worthwhile(self, searches: list[Search]) -> bool:
        """Return whether the step is narrow enough, and no stream awaits its first token."""
        return len(searches) <= MAX_SEQUENCES and not any(
            search.job.stream and len(search.sequences[0].tokens) <= 2 for search in searches
        )

    def propose(self, acceptances: dict[Search, AcceptanceRate], guess: CheapGuesser) -> None:
        """Set each search's draft: extend its sequence with the copy, and then wind it back.

        The copy takes drafts of its own from `guess`.
        """
        rollouts = []
        for search, acceptance in acceptances.items():
            acceptance.update()
            (sequence,) = search.sequences
            length = len(sequence.tokens)
            max_length = min(length + MAX_DRAFT_TOKENS, search.decoding.max_new_tokens)
            rollouts.append(_Rollout(search, acceptance, length, sequence.num_cached, max_length))

        active = [rollout for rollout in rollouts if rollout.real_length < rollout.max_length]
        # Once fewer than half go on, they are not worth keeping the others waiting for.
        while active and 2 * len(active) >= len(rollouts):
            active = self._step(active, guess)

        for rollout in rollouts:
            search = rollout.search
            (sequence,) = search.sequences
            search.draft = sequence.tokens[rollout.real_length :]
            del sequence.tokens[rollout.real_length :]
            sequence.num_cached = rollout.real_num_cached
            rollout.acceptance.record(sequence.tokens, search.draft)

    def _step(self, rollouts: list[_Rollout], guess: CheapGuesser) -> list[_Rollout]:
        """Run the copy once, and return the rollouts that go on."""
        sampler_input = SamplerInput(top_count=2)  # the gap to the second token shows the doubt
        row = 0
        for rollout in rollouts:
            search = rollout.search
            max_tokens = rollout.max_length - len(search.sequences[0].tokens) - 1
            search.draft = guess(search, max_tokens, len(rollouts))
            search.add_choices(sampler_input, row)
            row += search.rows
        logits = self._decoder.decode([rollout.search for rollout in rollouts], self._network)
        sampled = sampler_input.run(self._decoder.sample, logits)

        active = []
        first_choice = 0
        for rollout in rollouts:
            if self._extend(rollout, sampled, first_choice):
                active.append(rollout)
            first_choice += rollout.search.rows  # each row has one choice
        return active

    def _extend(self, rollout: _Rollout, sampled: SamplerOutput, first_choice: int) -> bool:
        """Append the copy's tokens to the sequence, and return whether the rollout goes on."""
        search = rollout.search
        (sequence,) = search.sequences
        for choice, guessed_token in enumerate([*search.draft, None], first_choice):
            token = sampled.tokens[choice][0]
            best_score, second_score = sampled.scores[choice]
            has_no_token = sampled.argmax[choice] < 0 or best_score == -math.inf
            if has_no_token or token in search.rules.end_tokens:
                return False
            sequence.num_cached = len(sequence.tokens)
            sequence.tokens.append(token)
            chance_of_swap = math.exp((second_score - best_score) / LOGIT_ERROR) / 2
            rollout.chance *= rollout.acceptance.rate * (1 - chance_of_swap)
            if token != guessed_token:
                break
        return rollout.chance >= MIN_CHANCE and len(sequence.tokens) < rollout.max_length
