"""What each of the decoder's tokens writes."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint32]  # a bit a token, set if it is allowed


class Vocabulary:
    def __init__(self, exported: str, size: int) -> None:
        """`size` counts the decoder's logits. A special token writes nothing."""
        found: dict[str, Any] = json.loads(exported)
        written = [token.encode("latin-1") for token in found["tokens"][:size]]
        self.tokens: list[bytes] = written + [b""] * (size - len(written))
        self.drops_first_space: bool = found["drops_first_space"]
        self.opener: int | None = found["opener"]  # such as BART's <s>

    @cached_property
    def as_first(self) -> list[bytes]:
        """What each writes at the start of an answer."""
        return (
            [t.removeprefix(b" ") for t in self.tokens] if self.drops_first_space else self.tokens
        )

    @cached_property
    def by_byte(self) -> dict[int, int]:
        return {token[0]: id_ for id_, token in enumerate(self.tokens) if len(token) == 1}

    def starting_with(self, start: bytes) -> list[int]:
        ids, tokens = self._in_order
        return ids[bisect_left(tokens, start) : bisect_left(tokens, start + b"\xff")]

    def containing(self, phrases: Iterable[bytes]) -> list[int]:
        """The tokens that have any of these in them. Each is UTF-8."""
        joined, ends, longest = self._joined
        found = []
        for phrase in phrases:
            at = joined.find(phrase) if len(phrase) <= longest else -1
            while at >= 0:
                found.append(token := bisect_right(ends, at))
                at = joined.find(phrase, ends[token])
        return found

    def lacks(self, text: str) -> str:
        """Those of its characters that no token writes."""
        whole, alone = self._alphabet
        unusual = sorted(set(text) - whole)
        return "".join(c for c in unusual if not alone.issuperset(c.encode(errors="replace")))

    def mask(self, allowed: list[int]) -> Mask:
        bits = np.zeros(-(-len(self.tokens) // 32) * 32, bool)
        bits[allowed] = True
        return np.packbits(bits, bitorder="little").view(np.uint32)

    @cached_property
    def _in_order(self) -> tuple[list[int], list[bytes]]:
        ids = sorted(range(len(self.tokens)), key=self.tokens.__getitem__)
        return ids, [self.tokens[id_] for id_ in ids]

    @cached_property
    def _joined(self) -> tuple[bytes, list[int], int]:
        """All tokens, parted by a byte that UTF-8 lacks; where each ends; and the longest."""
        lengths = [len(token) + 1 for token in self.tokens]
        return b"\xff".join(self.tokens), list(accumulate(lengths)), max(lengths) - 1

    @cached_property
    def _alphabet(self) -> tuple[set[str], set[int]]:
        characters = {c for token in self.tokens for c in token.decode(errors="ignore")}
        return characters, set(self.by_byte)
