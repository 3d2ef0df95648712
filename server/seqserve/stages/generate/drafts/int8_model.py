"""The model drafts for itself, with an int8 copy of its decoder. That works on any text.

A lone sequence's step is bound by reading the weights, and the copy's are a half or a quarter of
the size. It applies the same penalties and the same noise, so it drafts samples too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.search.base import Search
from seqserve.stages.layers.network import Network
from seqserve.stages.ops.choices import Choices, Chosen

MAX_SEQUENCES = 6  # with more, a step is bound by arithmetic, which drafting only adds to
MIN_CHANCE = 0.7  # that a draft is right so far, for it to go on
NOISE = 0.1  # how far int8 moves a logit
MEMORY = 0.01  # the weight of the latest token in a Trust

Guess = Callable[[Search, int, int], list[int]]


@dataclass
class Trust:
    """The rate at which the model keeps a token that the copy was sure of."""

    rate: float = 0.99
    unchecked: list[tuple[list[int], int, list[int]]] = field(default_factory=list)

    def review(self) -> None:
        """A model that int8 suits badly gets short drafts."""
        for tokens, length, draft in self.unchecked:
            # The last token is left out, since a draft often ends on one that is in doubt.
            for kept, drafted in zip(tokens[length:], draft[:-1] or draft, strict=False):
                self.rate += MEMORY * ((kept == drafted) - self.rate)
        self.unchecked = []


@dataclass
class _Attempt:
    search: Search
    trust: Trust
    length: int  # of the real sequence
    end: int
    chance: float = 1.0


class Int8Model:
    LONGEST = 23  # tokens. With the last real one, a whole number of the kernels' tiles.

    def __init__(self, decoder: NativeDecoder, network: Network) -> None:
        self._decoder = decoder
        self._network = network

    def pays(self, searches: list[Search]) -> bool:
        # A stream's first token is not held back.
        is_awaited = any(s.job.stream and len(s.sequences[0].tokens) <= 2 for s in searches)
        return len(searches) <= MAX_SEQUENCES and not is_awaited

    def propose(self, searches: dict[Search, Trust], guess: Guess) -> None:
        """Runs each sequence on with the copy, which checks cheaper guesses, then winds it back."""
        attempts = []
        for search, trust in searches.items():
            trust.review()
            length = len(search.sequences[0].tokens)
            end = min(length + self.LONGEST, search.decoding.max_new_tokens)
            attempts.append(_Attempt(search, trust, length, end))
        cached = [search.sequences[0].cached for search in searches]
        going = [attempt for attempt in attempts if attempt.end > attempt.length]
        # The last few are not worth keeping the others waiting for.
        while going and 2 * len(going) >= len(attempts):
            going = self._step(going, guess)
        for attempt, count in zip(attempts, cached, strict=True):
            (sequence,), length = attempt.search.sequences, attempt.length
            attempt.search.draft = sequence.tokens[length:]
            del sequence.tokens[length:]
            sequence.cached = count
            attempt.trust.unchecked.append((sequence.tokens, length, attempt.search.draft))

    def _step(self, attempts: list[_Attempt], guess: Guess) -> list[_Attempt]:
        choices, row = Choices(), 0
        choices.count = 2
        for attempt in attempts:
            room = attempt.end - len(attempt.search.sequences[0].tokens) - 1
            attempt.search.draft = guess(attempt.search, room, len(attempts))
            attempt.search.ask(choices, row)
            row += attempt.search.rows
        logits = self._decoder.decode([attempt.search for attempt in attempts], self._network)
        chosen, row = choices.make(self._decoder.choose, logits), 0
        going = []
        for attempt in attempts:
            going += [attempt] if self._extend(attempt, chosen, row) else []
            row += attempt.search.rows
        return going

    def _extend(self, attempt: _Attempt, chosen: Chosen, first: int) -> bool:
        search = attempt.search
        (sequence,) = search.sequences
        for at, guessed in enumerate([*search.draft, None], first):
            token, (top, second) = chosen.tokens[at][0], chosen.scores[at]
            if chosen.best[at] < 0 or top == -math.inf or token in search.rules.ends:
                return False
            sequence.cached = len(sequence.tokens)
            sequence.tokens.append(token)
            attempt.chance *= attempt.trust.rate * (1 - math.exp((second - top) / NOISE) / 2)
            if token != guessed:
                break
        return attempt.chance >= MIN_CHANCE and len(sequence.tokens) < attempt.end
