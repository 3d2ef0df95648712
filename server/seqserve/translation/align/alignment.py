"""Which words translate each other, by the cross-attention between a text and its answer.

Attention is between tokens. It is summed into units, which are words and punctuation marks, and in
a script with no spaces single characters.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqserve.contract.generation import AttentionMap
from seqserve.port.segment import WordLink
from seqserve.text.offsets import Span
from seqserve.translation.segment.masked_text import SPACELESS

SURE_SHARE = 0.33  # of the attention, which links two words even if one has a better match
NEIGHBOUR_GAIN = 2.5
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
        target_tokens = token_shares(attention.target, self.target).T  # [units, tokens]
        target_tokens /= np.maximum(target_tokens.sum(1, keepdims=True), 1e-9)
        source_tokens = token_shares(attention.source, self.source)  # [tokens, units]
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
        """Return the pairs of words, and of punctuation marks, that translate each other.

        Such a pair is each other's best match, or has a sure share of the attention both ways.
        """
        if not self.weights.size:
            return []
        # Neighbours mostly translate neighbours, so a weight gains from those around it.
        around = np.pad(self.weights, 1)
        diagonal = around[:-2, :-2] + around[2:, 2:]
        nearby = sliding_window_view(around, (3, 3)).sum((2, 3)) - self.weights
        weights = self.weights * (1 + NEIGHBOUR_GAIN * (diagonal + nearby))
        of_row = weights / (weights.sum(1, keepdims=True) + MIN_LINK_WEIGHT)
        of_column = weights / (weights.sum(0) + MIN_LINK_WEIGHT)
        weights *= self.is_source_word == self.is_target_word[:, None]
        is_best = (weights == weights.max(0)) & (weights == weights.max(1, keepdims=True))
        is_sure = np.sqrt(of_row * of_column) > SURE_SHARE
        return [
            WordLink(*self.source[source], *self.target[target])
            for source, target in np.argwhere(((is_best | is_sure) & (weights > MIN_LINK_WEIGHT)).T)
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


def token_shares(tokens: list[Span | None], units: list[Span], spaces_go_on: bool = True) -> Floats:
    """Return [tokens, units]: each token shared evenly among the units that it overlaps.

    If `spaces_go_on`, a token that overlaps none, such as a space, goes to the unit after it.
    """
    shares = np.zeros((len(tokens), len(units)))
    starts, ends = [start for start, _ in units], [end for _, end in units]
    for index, token in enumerate(tokens):
        if token:
            first = bisect_right(ends, token[0])
            end = max(first + spaces_go_on, bisect_left(starts, token[1]))
            if first < end:
                shares[index, first:end] = 1 / (end - first)
    return shares
