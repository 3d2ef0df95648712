"""Sequences of tokens whose last token gets a value once the others have been produced."""

from collections import defaultdict
from collections.abc import Iterable, Sequence


class Phrases:
    def __init__(self, phrases: Iterable[tuple[Sequence[int], float]]) -> None:
        self._endings: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        self.tokens: set[int] = set()
        for (*start, last), value in phrases:
            self._endings[tuple(start)][last] = value
            self.tokens.add(last)
        self._lengths = sorted({len(start) for start in self._endings})

    def after(self, tokens: list[int]) -> dict[int, float]:
        """The sum of the values of each token that would end a phrase."""
        found: dict[int, float] = {}
        for length in self._lengths:
            if length < len(tokens):  # as in transformers, the start token begins no phrase
                ending = self._endings.get(tuple(tokens[len(tokens) - length :]), {})
                for token, value in ending.items():
                    found[token] = found.get(token, 0.0) + value
        return found
