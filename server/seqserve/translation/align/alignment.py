"""Which words translate each other, by the cross-attention between a text and its answer.

Attention is between tokens. It is summed into units, which are words and punctuation marks, and in
a script with no spaces single characters.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from seqserve.contract.generation import AttentionMap
from seqserve.port.segment import WordLink
from seqserve.text.offsets import Span
from seqserve.translation.segment.masked_text import SPACELESS

SURE_SHARE = 0.6  # of a word's attention, which links it even if its source has a better match
MIN_LINK_WEIGHT = 0.02
_UNIT = regex.compile(rf"[{SPACELESS}]\p{{M}}*|[\w--[{SPACELESS}]]++|\S", regex.V1)

Floats = NDArray[np.float64]


class AnswerAttention(NamedTuple):
    """The attention of one output, with each token's span in the text or in the answer.

    A token that is in neither, such as one of the prompt's or the end token, has no span.
    """

    source: list[Span | None]
    target: list[Span | None]
    weights: AttentionMap

    def matrix(self) -> Floats:
        """Return the weights as [target tokens, source tokens]."""
        matrix = np.zeros((len(self.target), len(self.source)))
        for row, weights in zip(matrix, self.weights, strict=False):
            for token, weight in weights:
                row[token] = weight
        return matrix


class Anchor(NamedTuple):
    """A placeholder or a term, whose alignment is known without attention. It is one unit."""

    source: Span
    target: Span | None  # None if the answer lacks it


class Alignment:
    """How strongly each unit of an answer attends to each unit of its text."""

    def __init__(
        self, text: str, answer: str, attention: AnswerAttention, anchors: Sequence[Anchor] = ()
    ) -> None:
        self.source = _units(text, [anchor.source for anchor in anchors])
        self.target = _units(answer, [anchor.target for anchor in anchors if anchor.target])
        self.is_source_word = _are_words(text, self.source)
        self.is_target_word = _are_words(answer, self.target)

        # A unit of the answer has the mean attention of its tokens.
        target_tokens = _token_shares(attention.target, self.target).T  # [units, tokens]
        target_tokens /= np.maximum(target_tokens.sum(1, keepdims=True), 1e-9)
        source_tokens = _token_shares(attention.source, self.source)  # [tokens, units]
        self.weights = target_tokens @ attention.matrix() @ source_tokens  # [target, source] units

        self.is_target_anchor = np.zeros(len(self.target), bool)
        for source, target in anchors:
            if target:
                row, column = self.target.index(target), self.source.index(source)
                self.weights[row] = self.weights[:, column] = 0
                self.weights[row, column] = 1
                self.is_target_anchor[row] = True

        # Most heads rest on the end token or the prompt when they have nothing to say. The small
        # constants keep the little weight that is then left from counting as a strong link.
        # Each weight as a share of its row, and against the largest of its column:
        self._shares = self.weights / (self.weights.sum(1, keepdims=True) + 0.05)
        self._claims = self.weights / (self.weights.max(0, initial=0) + 0.02)

    def links(self) -> list[WordLink]:
        """Return the pairs of words that are each other's best match, or that have a sure share."""
        weights = self.weights * self.is_source_word * self.is_target_word[:, None]
        if not weights.size:
            return []
        is_best = (weights == weights.max(0)) & (weights == weights.max(1, keepdims=True))
        is_linked = (is_best | (self._shares > SURE_SHARE)) & (weights > MIN_LINK_WEIGHT)
        return [
            WordLink(*self.source[source], *self.target[target])
            for source, target in np.argwhere(is_linked.T)
        ]

    def gains(self, first: int, end: int) -> Floats:
        """Return a gain for each unit of the answer, over 0 if it translates these source units."""
        if first >= end:
            return np.full(len(self.target), -1.0)
        share, claim = self._shares[:, first:end].sum(1), self._claims[:, first:end].max(1)
        return np.asarray(0.6 * share + 0.4 * claim - 0.5)

    def cut(self, source_unit: int, first: int, end: int) -> int:
        """Return where, from `first` to `end`, the answer divides as the text does at this unit."""
        shares = self._shares[first:end]
        leans_left = shares[:, :source_unit].sum(1) - shares[:, source_unit:].sum(1)
        return first + int(np.argmax([0, *np.cumsum(leans_left)]))


def best_run(gains: Floats) -> tuple[float, int, int]:
    """Return the sum, start and end of the run of one or more gains whose sum is largest."""
    best = (-np.inf, 0, 0)
    total, start = 0.0, 0
    for index, gain in enumerate(gains.tolist()):
        if total > 0:
            total += gain
        else:
            total, start = gain, index
        if total > best[0]:
            best = (total, start, index + 1)
    return best


def _units(text: str, anchors: list[Span]) -> list[Span]:
    """Return the spans of a text's units, with each anchor as one."""
    units, position = [], 0
    for start, end in sorted(anchors):
        units += [match.span() for match in _UNIT.finditer(text, position, start)]
        if start < end:
            units.append((start, end))
        position = end
    return units + [match.span() for match in _UNIT.finditer(text, position)]


def _are_words(text: str, units: list[Span]) -> NDArray[np.bool_]:
    return np.array([any(map(str.isalnum, text[start:end])) for start, end in units], bool)


def _token_shares(tokens: list[Span | None], units: list[Span]) -> Floats:
    """Return [tokens, units]: each token shared evenly among the units that it overlaps.

    A token that is only a space goes to the unit after it.
    """
    shares = np.zeros((len(tokens), len(units)))
    for row, token in zip(shares, tokens, strict=True):
        if token:
            first = bisect_right(units, token[0], key=lambda unit: unit[1])
            end = max(first + 1, bisect_left(units, token[1], key=lambda unit: unit[0]))
            row[first:end] = 1 / (end - first)
    return shares
