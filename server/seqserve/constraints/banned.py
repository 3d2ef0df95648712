"""Phrases that an answer must not contain, however its tokens would spell them."""

from bisect import bisect_left
from collections.abc import Sequence

from seqserve.constraints.vocabulary import Mask, Vocabulary
from seqserve.contract.lru import Lru

MASK_BYTES = 256 << 10  # kept, for the starts of phrases that answers have ended in


class Banned:
    def __init__(self, phrases: Sequence[str], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._phrases = sorted({phrase.encode() for phrase in phrases})
        self._clean = ~vocabulary.mask(vocabulary.containing(self._phrases))
        self._reach = max(map(len, self._phrases))
        self._first_bytes = {phrase[0] for phrase in self._phrases}
        self._masks = Lru[bytes, Mask](MASK_BYTES)

    def mask(self, tokens: Sequence[int]) -> Mask:
        text = b"".join(self._vocabulary.tokens[token] for token in tokens)[-self._reach :]
        mask = self._clean
        for at, byte in enumerate(text):
            if byte in self._first_bytes:
                start = text[at:]
                first = bisect_left(self._phrases, start + b"\0")
                if first < len(self._phrases) and self._phrases[first].startswith(start):
                    mask = mask & self._after(start, first)
        return mask

    def _after(self, start: bytes, first: int) -> Mask:
        """Without the tokens that would end a phrase, of those from `first` on that `start` so."""
        if (mask := self._masks.get(start)) is None:
            vocabulary = self._vocabulary
            phrases = self._phrases[first : bisect_left(self._phrases, start + b"\xff")]
            ending = [t for one in phrases for t in vocabulary.starting_with(one[len(start) :])]
            mask = ~vocabulary.mask(ending)
            self._masks.put(start, mask, mask.nbytes + len(start))
        return mask
