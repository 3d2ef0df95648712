"""Which words translate each other, from the cross-attention of a model's good heads."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from seqserve.contract.generation import AttentionMap
from seqserve.text.offsets import Span
from seqserve.translation.protect import SPACELESS

HEADS = 6
SURE = 0.6  # of a word's attention, which links it even if its source has a better match
_UNIT = regex.compile(rf"[{SPACELESS}]\p{{M}}*|[\w--[{SPACELESS}]]++|\S", regex.V1)

Floats = NDArray[np.float64]


class Link(NamedTuple):
    start: int
    end: int
    answer_start: int
    answer_end: int


class Attention(NamedTuple):
    """Of one output. A token that is no part of the text or of the answer has no span."""

    source: list[Span | None]
    target: list[Span | None]
    weights: AttentionMap

    def matrix(self) -> Floats:
        found = np.zeros((len(self.target), len(self.source)))
        for row, own in zip(found, self.weights, strict=False):
            for token, weight in own:
                row[token] = weight
        return found


class Alignment:
    """Its units are words and punctuation marks. `weights` is [target units, source units]."""

    def __init__(
        self, text: str, answer: str, attention: Attention, sure: Sequence[tuple[Span, Span | None]]
    ) -> None:
        """Each of `sure` is one unit of the text, and where that is in the answer, if it is."""
        self.source = _units(text, [own for own, _ in sure])
        self.target = _units(answer, [own for _, own in sure if own])
        self.is_source_word = np.array([_is_word(text, span) for span in self.source], bool)
        self.is_target_word = np.array([_is_word(answer, span) for span in self.target], bool)
        tokens = _shares(attention.target, self.target).T
        tokens /= np.maximum(tokens.sum(1, keepdims=True), 1e-9)
        self.weights = tokens @ attention.matrix() @ _shares(attention.source, self.source)
        self.is_sure = np.zeros(len(self.target), bool)
        for source, target in sure:
            if target:
                column, row = self.source.index(source), self.target.index(target)
                self.weights[row], self.weights[:, column] = 0, 0
                self.weights[row, column], self.is_sure[row] = 1, True
        # Most heads rest on the end token or the prompt when they have nothing to say.
        self._shares = self.weights / (self.weights.sum(1, keepdims=True) + 0.05)
        self._claims = self.weights / (self.weights.max(0, initial=0) + 0.02)

    def links(self) -> list[Link]:
        weights = self.weights * self.is_source_word * self.is_target_word[:, None]
        if not weights.size:
            return []
        is_best = (weights == weights.max(0)) & (weights == weights.max(1, keepdims=True))
        is_linked = (is_best | (self._shares > SURE)) & (weights > 0.02)
        return [Link(*self.source[s], *self.target[t]) for s, t in np.argwhere(is_linked.T)]

    def gains(self, first: int, end: int) -> Floats:
        """For each target unit: over 0 if it translates one of these source units."""
        if first >= end:
            return np.full(len(self.target), -1.0)
        share, claim = self._shares[:, first:end].sum(1), self._claims[:, first:end].max(1)
        return np.asarray(0.6 * share + 0.4 * claim - 0.5)

    def cut(self, unit: int, first: int, end: int) -> int:
        """The place, from `first` to `end`, that parts the target as `unit` does the source."""
        rows = self._shares[first:end]
        lead = rows[:, :unit].sum(1) - rows[:, unit:].sum(1)
        return first + int(np.argmax([0, *np.cumsum(lead)]))


def best_run(gains: Floats) -> tuple[float, int, int]:
    """The stretch of one or more with the largest sum: that sum, its start and its end."""
    best, total, start = (-np.inf, 0, 0), 0.0, 0
    for at, gain in enumerate(gains.tolist()):
        total, start = (total + gain, start) if total > 0 else (gain, at)
        best = (total, start, at + 1) if total > best[0] else best
    return best


def good_heads(examples: Sequence[tuple[str, str, list[Attention]]]) -> list[int]:
    """From texts, their translations, and each head's attention. It needs no labels.

    A good head is sharp, and covers the source. A name that is copied shows whether it looks at the
    word that it reads, or already at the next.
    """
    each = [[_quality(text, answer, one) for one in heads] for text, answer, heads in examples]
    scores = np.mean(each, axis=0)
    count = min(HEADS, max(1, len(scores) // 4))
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


def _quality(text: str, answer: str, attention: Attention) -> float:
    found = Alignment(text, answer, attention, ())
    weights = found.weights[found.is_target_word] * found.is_source_word
    if not weights.size:
        return 0
    best = weights.argmax(1)
    words = [answer[slice(*span)] for span in found.target if _is_word(answer, span)]
    read = [text[slice(*span)] for span in found.source]
    copies = [read[at] == word for at, word in zip(best, words, strict=True) if word in read]
    coverage = len(set(best.tolist())) / min(len(words), found.is_source_word.sum() or 1)
    return float(weights.max(1).mean() * coverage * (1 + 3 * sum(copies)) / (1 + 3 * len(copies)))


def _units(text: str, whole: list[Span]) -> list[Span]:
    found, at = [], 0
    for start, end in [*sorted(whole), (len(text), len(text))]:
        found += [match.span() for match in _UNIT.finditer(text, at, start)]
        found += [(start, at := end)] * (start < end)
    return found


def _is_word(text: str, span: Span) -> bool:
    return any(map(str.isalnum, text[slice(*span)]))


def _shares(tokens: list[Span | None], units: list[Span]) -> Floats:
    """[tokens, units]. A token that is only a space goes with the unit after it."""
    found = np.zeros((len(tokens), len(units)))
    for row, span in zip(found, tokens, strict=True):
        if span:
            first = bisect_right(units, span[0], key=lambda unit: unit[1])
            end = max(first + 1, bisect_left(units, span[1], key=lambda unit: unit[0]))
            row[first:end] = 1 / (end - first)
    return found
