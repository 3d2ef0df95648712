"""The bytes that each of the decoder's tokens writes, with indexes for searching them."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint32]  # has a bit for each token, which is set if the token is allowed

NOT_UTF8 = b"\xff"  # no UTF-8 text has this byte, and it sorts after every byte that one has


class _JoinedTokens(NamedTuple):
    """All the tokens as one string, so that one search covers the whole vocabulary."""

    data: bytes  # with NOT_UTF8 between the tokens
    ends: list[int]  # for each token, the offset at which the next one starts
    longest: int  # the length of the longest token


class Vocabulary:
    """The tokens of a model whose answer is simply their bytes joined."""

    def __init__(self, exported: str, size: int) -> None:
        """`exported` is the worker's JSON, and `size` is the number of the decoder's logits."""
        spec: dict[str, Any] = json.loads(exported)
        tokens = [token.encode("latin-1") for token in spec["tokens"][:size]]
        # A special token writes nothing, and nor does an id beyond the tokenizer's last.
        self.tokens: list[bytes] = tokens + [b""] * (size - len(tokens))
        # Whether a space that starts an answer is dropped, as it is by SentencePiece.
        self.drops_first_space: bool = spec["drops_first_space"]
        # A special token that may open an answer, such as BART's <s>.
        self.opener: int | None = spec["opener"]

    @cached_property
    def initial_tokens(self) -> list[bytes]:
        """What each token writes when it is the first of an answer."""
        if not self.drops_first_space:
            return self.tokens
        return [token.removeprefix(b" ") for token in self.tokens]

    @cached_property
    def by_byte(self) -> dict[int, int]:
        """The id of each token that writes a single byte, by that byte."""
        return {token[0]: id_ for id_, token in enumerate(self.tokens) if len(token) == 1}

    def starting_with(self, prefix: bytes) -> list[int]:
        """Return the ids of the tokens that start with `prefix`."""
        ids, tokens = self._sorted
        return ids[bisect_left(tokens, prefix) : bisect_left(tokens, prefix + NOT_UTF8)]

    def containing(self, phrases: Iterable[bytes]) -> list[int]:
        """Return the ids of the tokens that have any of these UTF-8 phrases in them."""
        data, ends, longest = self._joined
        ids = []
        for phrase in phrases:
            if len(phrase) > longest:
                continue
            offset = data.find(phrase)
            while offset >= 0:
                id_ = bisect_right(ends, offset)
                ids.append(id_)
                offset = data.find(phrase, ends[id_])
        return ids

    def unwritable_characters(self, text: str) -> str:
        """Return the text's characters that no token has, and that byte tokens cannot spell."""
        lacking = sorted(set(text) - self._characters)
        byte_tokens = set(self.by_byte)
        return "".join(
            char for char in lacking if not byte_tokens.issuperset(char.encode(errors="replace"))
        )

    def mask(self, allowed: list[int]) -> Mask:
        """Return the mask that allows just these ids."""
        bits = np.zeros(32 * math.ceil(len(self.tokens) / 32), bool)
        bits[allowed] = True
        return np.packbits(bits, bitorder="little").view(np.uint32)

    @cached_property
    def _sorted(self) -> tuple[list[int], list[bytes]]:
        """The ids and the tokens, both in the order of the tokens' bytes."""
        ids = sorted(range(len(self.tokens)), key=self.tokens.__getitem__)
        return ids, [self.tokens[id_] for id_ in ids]

    @cached_property
    def _joined(self) -> _JoinedTokens:
        return _JoinedTokens(
            data=NOT_UTF8.join(self.tokens),
            ends=list(accumulate(len(token) + 1 for token in self.tokens)),
            longest=max(map(len, self.tokens)),
        )

    @cached_property
    def _characters(self) -> set[str]:
        """The characters that some token has whole."""
        return {char for token in self.tokens for char in token.decode(errors="ignore")}
