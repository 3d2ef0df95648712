"""Keeps phrases out of an answer, however its tokens would spell them.

A token is masked if it has a whole phrase in it, or if it would complete a phrase whose start the
answer already ends with. The phrases are kept sorted, so those with one start are neighbours.
"""

from bisect import bisect_left
from collections.abc import Sequence

from seqserve.constraints.vocabulary import NOT_UTF8, Mask, Vocabulary
from seqserve.contract.lru import LruCache

_MASK_CACHE_BYTES = 256 << 10


class BannedPhrases:
    """A set of banned phrases, for one vocabulary."""

    def __init__(self, phrases: Sequence[str], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._phrases = sorted({phrase.encode() for phrase in phrases})
        self._longest = max(map(len, self._phrases))
        self._first_bytes = {phrase[0] for phrase in self._phrases}
        self._base_mask = ~vocabulary.mask(vocabulary.containing(self._phrases))
        self._masks_by_prefix = LruCache[bytes, Mask](_MASK_CACHE_BYTES)

    def mask(self, tokens: Sequence[int]) -> Mask:
        """Return the tokens that can follow these without completing a phrase."""
        tail = b"".join(self._vocabulary.tokens[token] for token in tokens)[-self._longest :]
        mask = self._base_mask
        for offset, byte in enumerate(tail):
            if byte in self._first_bytes:
                prefix = tail[offset:]
                # The zero byte skips a phrase that equals the prefix, which nothing can complete.
                first = bisect_left(self._phrases, prefix + b"\0")
                if first < len(self._phrases) and self._phrases[first].startswith(prefix):
                    mask = mask & self._mask_after(prefix, first)
        return mask

    def _mask_after(self, prefix: bytes, first: int) -> Mask:
        """Mask the tokens that complete a phrase from `prefix`. Such phrases begin at `first`."""
        mask = self._masks_by_prefix.get(prefix)
        if mask is None:
            end = bisect_left(self._phrases, prefix + NOT_UTF8)
            completing = []
            for phrase in self._phrases[first:end]:
                completing += self._vocabulary.starting_with(phrase[len(prefix) :])
            mask = ~self._vocabulary.mask(completing)
            self._masks_by_prefix.put(prefix, mask, mask.nbytes + len(prefix))
        return mask
