"""All that one step must choose, as records that any device can act on at once.

A choice takes one row of logits. It edits a few scores, masks others, and gives the best `count`
tokens, or a sample. Every penalty is an edit: (score + add) * (if_negative or if_positive).
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqserve.constraints.vocabulary import Mask

# What the scores are: greedy search and sampling edit logits, and beams edit log probabilities.
LOGITS, LOGPROBS, RENORMALISED = range(3)

Edit = tuple[float, float, float]
BANNED: Edit = (-math.inf, 1.0, 1.0)


class Sampling(NamedTuple):
    temperature: float = 0.0  # 0: do not sample
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0
    epsilon: float = 0.0
    eta: float = 0.0


NO_SAMPLING = Sampling()

_CHOICE = struct.Struct("6i2Ifi5f")
_EDIT = struct.Struct("i3f")
_NAMES = ["row", "given", "mask", "scale", "first_edit", "end_edit", "key", "stream"]
_CHOICE_TYPE = np.dtype([*zip([*_NAMES, *Sampling._fields], "iiiiiiIIfifffff", strict=True)])
_EDIT_TYPE = np.dtype([("token", "i"), ("add", "f"), ("if_negative", "f"), ("if_positive", "f")])
_NO_MASKS = np.zeros((0, 0), np.uint32)


class Chosen(NamedTuple):
    """For each choice, best first. Where tokens run out, the score is minus infinity."""

    tokens: list[list[int]]
    scores: list[list[float]]
    logprobs: list[list[float]]  # the model's own, with no penalty
    best: list[int]  # the model's own first choice, or -1 if its logits are not finite


class Check(NamedTuple):
    """A costly mask is left out at first, since the best tokens often pass it."""

    passes: Callable[[list[int]], bool]
    add_masked: Callable[["Choices"], None]


class Choices:
    def __init__(self, has_checks: bool = True) -> None:
        """With no checks, masks are made while a GPU runs the step, so it is waited for once."""
        self.has_checks = has_checks
        self.count = 1  # tokens wanted of each
        self.exact_rows: list[int] = []  # which a screened head computes whole, in float32
        self.checks: dict[int, Check] = {}  # by the number of their choice
        self._records: list[bytes] = []
        self._edits: list[bytes] = []
        self._masks: list[Mask] = []

    def __len__(self) -> int:
        return len(self._records)

    def add(
        self,
        row: int,
        given: int | None = None,
        edits: dict[int, Edit] | None = None,
        mask: Mask | None = None,
        scale: int = LOGITS,
        sampling: Sampling = NO_SAMPLING,
        noise: int = 0,
    ) -> None:
        """A `given` token is taken whatever its score. `noise` is 64 bits that fix a sample."""
        first = len(self._edits)
        if edits and given is None:
            self._edits += [_EDIT.pack(token, *edit) for token, edit in edits.items()]
        if mask is not None:
            self._masks.append(mask)
        places = (row, -1 if given is None else given, -1 if mask is None else len(self._masks) - 1)
        self._records.append(
            _CHOICE.pack(*places, scale, first, len(self._edits), *divmod(noise, 2**32), *sampling)
        )

    def add_plain(self, rows: range, count: int) -> None:
        """For each of these rows, the model's own best `count`."""
        self.count = max(self.count, count)
        for row in rows:
            self.add(row)

    def rows_from(self, first: int) -> list[int]:
        """The row of each choice from `first` on."""
        return [_CHOICE.unpack(record)[0] for record in self._records[first:]]

    def make(self, choose: Callable[[Any, "Choices"], Chosen], logits: Any) -> Chosen:
        """Those that fail their check are made again, all at once."""
        chosen = choose(logits, self)
        if failed := [
            at for at, check in self.checks.items() if not check.passes(chosen.tokens[at])
        ]:
            again = Choices()
            again.count = self.count
            for at in failed:
                self.checks[at].add_masked(again)
            mended = choose(logits, again)
            for number, at in enumerate(failed):
                chosen.tokens[at], chosen.scores[at] = mended.tokens[number], mended.scores[number]
                chosen.logprobs[at] = mended.logprobs[number]
        return chosen

    def arrays(self) -> tuple[Any, Any, NDArray[np.uint32]]:
        return (
            np.frombuffer(b"".join(self._records), _CHOICE_TYPE),
            np.frombuffer(b"".join(self._edits), _EDIT_TYPE),
            np.stack(self._masks) if self._masks else _NO_MASKS,
        )


def mask_without(tokens: list[int], vocabulary: int) -> Mask:
    allowed = np.ones(-(-vocabulary // 32) * 32, bool)
    allowed[[token for token in tokens if token < vocabulary]] = False
    return np.packbits(allowed, bitorder="little").view(np.uint32)
