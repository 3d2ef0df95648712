"""Chooses the cross-attention heads that align words well. It needs no labelled alignments.

A good head is sharp, and covers the source. A name that the model copies shows whether the head
looks at the word that is being written, or already at the next.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqserve.translation.align.alignment import Alignment, AnswerAttention

MAX_HEADS = 6
COPY_WEIGHT = 3  # of each copied word, against a prior of one that was aligned rightly


class HeadExample(NamedTuple):
    """A text and the model's answer to it, with the attention of every head."""

    text: str
    answer: str
    attentions: list[AnswerAttention]


def choose_heads(examples: Sequence[HeadExample]) -> list[int]:
    """Return the numbers of the best heads: at most MAX_HEADS, and a quarter of all."""
    qualities = [  # [examples, heads]
        [_quality(text, answer, attention) for attention in attentions]
        for text, answer, attentions in examples
    ]
    scores = np.mean(qualities, axis=0)
    count = min(MAX_HEADS, max(1, len(scores) // 4))
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


def _quality(text: str, answer: str, attention: AnswerAttention) -> float:
    """Return one head's sharpness, times its coverage, times its accuracy on copied words."""
    alignment = Alignment(text, answer, attention)
    # [words of the answer, units of the text]
    weights = alignment.weights[alignment.is_target_word] * alignment.is_source_word
    if not weights.size:
        return 0
    attended = weights.argmax(1).tolist()
    source_units = [text[start:end] for start, end in alignment.source]
    answer_words = [
        answer[start:end]
        for (start, end), is_word in zip(alignment.target, alignment.is_target_word, strict=True)
        if is_word
    ]
    copies_are_right = [
        source_units[unit] == word
        for unit, word in zip(attended, answer_words, strict=True)
        if word in source_units
    ]
    sharpness = weights.max(1).mean()
    coverage = len(set(attended)) / min(len(answer_words), alignment.is_source_word.sum() or 1)
    right, copies = sum(copies_are_right), len(copies_are_right)
    return float(sharpness * coverage * (1 + COPY_WEIGHT * right) / (1 + COPY_WEIGHT * copies))
