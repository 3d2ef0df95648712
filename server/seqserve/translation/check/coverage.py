"""Finds the words of a source that a translation never attended to, and answers with no source.

A word's coverage is the most attention that any token of the answer gave it. A model that drops a
clause leaves a stretch of words uncovered, and one that invents a sentence leaves them all. Each
threshold is a share of the `typical` coverage in the model's own good translations.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import regex

from seqserve.text.offsets import Span
from seqserve.translation.align.alignment import AnswerAttention, Floats, best_run, token_shares
from seqserve.translation.segment.masked_text import SPACELESS

COVERED = 0.2  # of the typical coverage, from which a word has a counterpart
SUPPORTED = 0.14  # likewise, for a token of the answer
MIN_MEAN = 0.46  # of the typical coverage, over a whole sentence
MIN_MEAN_OF_FEW, FEW_WORDS = 0.2, 4  # since one word of an idiom moves the mean of a few
# Up to three words in a row may rightly have none, as "a number of" has in "einige".
MIN_LOST_WORDS, MIN_INVENTED_TOKENS = 4, 7
_INTERRUPTION = -2  # a covered word inside a stretch counts as so many uncovered ones

_WORD = regex.compile(rf"(?P<character>[{SPACELESS}])|[\w--[{SPACELESS}]]++", regex.V1)
_INNER_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\W*\s")


class Coverage(NamedTuple):
    """The attention between one input of the model's and its answer."""

    words: list[Span]  # of the input, without its placeholders
    of_words: Floats
    of_tokens: Floats  # for each token of the answer that is part of a word
    sizes: Floats  # of the words. A character of a script with no spaces is half a word.
    cuts: list[int]  # the words before which a sentence may have ended

    @property
    def mean(self) -> float:
        """The mean coverage of the words, or 1 if there are none."""
        return float(self.of_words.mean()) if self.words else 1.0

    def covered_words(self, typical: float) -> float:
        """Return how many words have a counterpart."""
        if self._is_unrelated(typical):
            return 0.0
        return float(self.sizes[self.of_words >= COVERED * typical].sum())

    def lost_spans(self, typical: float) -> Iterator[Span]:
        """Yield each part of the input that has no counterpart in the answer."""
        if self._is_unrelated(typical):
            yield self.words[0][0], self.words[-1][1]
            return
        is_lost = self.of_words < COVERED * typical
        gains = np.where(is_lost, 1, _INTERRUPTION) * self.sizes
        for first, end in zip([0, *self.cuts], [*self.cuts, len(self.words)], strict=True):
            if self.cuts and end - first > 1 and is_lost[first:end].all():  # a short sentence
                gains[first:end] = MIN_LOST_WORDS
        while (run := best_run(gains))[0] >= MIN_LOST_WORDS:
            _, first, end = run
            yield self.words[first][0], self.words[end - 1][1]
            gains[first:end] = -np.inf

    def has_invention(self, typical: float) -> bool:
        """Return whether a stretch of the answer comes from no word of the input."""
        gains = np.where(self.of_tokens < SUPPORTED * typical, 1.0, _INTERRUPTION)
        return best_run(gains)[0] >= MIN_INVENTED_TOKENS

    def _is_unrelated(self, typical: float) -> bool:
        min_mean = MIN_MEAN if self.sizes.sum() >= FEW_WORDS else MIN_MEAN_OF_FEW
        return self.mean < min_mean * typical


def measure_coverage(
    text: str, answer: str, attention: AnswerAttention, placeholders: list[Span]
) -> Coverage:
    """Return the coverage of `text`, whose `placeholders` support the answer but need none."""
    matches = list(_WORD.finditer(text))
    spans = [match.span() for match in matches]
    is_in_word = [
        bool(span and any(map(str.isalnum, answer[span[0] : span[1]]))) for span in attention.target
    ]
    is_written = [span is not None for span in attention.target]
    is_of_word = token_shares(attention.source, spans, spaces_go_on=False) > 0  # [tokens, words]
    weights = attention.matrix() @ is_of_word  # [tokens of the answer, words]
    kept = [
        index
        for index, (start, end) in enumerate(spans)
        if not any(first < end and start < last for first, last in placeholders)
    ]
    words = [spans[index] for index in kept]
    return Coverage(
        words=words,
        of_words=weights[is_written].max(0, initial=0)[kept],
        of_tokens=weights[is_in_word].max(1, initial=0),
        sizes=np.array([0.5 if matches[index]["character"] else 1.0 for index in kept]),
        cuts=[
            index
            for index in range(1, len(words))
            if _INNER_SENTENCE_END.search(text, words[index - 1][1], words[index][0])
        ],
    )
