"""Phrases that an answer must not contain, however its tokens would spell them."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from seqserve.constraints.vocabulary import Mask, Vocabulary


class Banned:
    def __init__(self, phrases: Sequence[str], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        encoded = [phrase.encode() for phrase in phrases]
        holds_one = re.compile(b"|".join(map(re.escape, encoded))).search
        self._clean = ~vocabulary.mask([i for i, t in enumerate(vocabulary.tokens) if holds_one(t)])
        self._rests: dict[bytes, list[bytes]] = defaultdict(list)  # of the phrases that start so
        for phrase in encoded:
            for cut in range(1, len(phrase)):
                self._rests[phrase[:cut]].append(phrase[cut:])
        self._reach = max(map(len, encoded))
        self._sorted = vocabulary.in_order

    def mask(self, tokens: Sequence[int]) -> Mask:
        text = b"".join(self._vocabulary.tokens[token] for token in tokens)[-self._reach :]
        rests = [rest for start in range(len(text)) for rest in self._rests.get(text[start:], ())]
        ending = [token for rest in rests for token in self._starting_with(rest)]
        return self._clean & ~self._vocabulary.mask(ending) if ending else self._clean

    def _starting_with(self, start: bytes) -> list[int]:
        key = self._vocabulary.tokens.__getitem__
        first, end = (bisect_left(self._sorted, at, key=key) for at in (start, start + b"\xff"))
        return self._sorted[first:end]
