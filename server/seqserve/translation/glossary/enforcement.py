"""Sees to it that a translation has the glossary's terms, and in the right places.

A term that the model did not write replaces the words that the model aligned with it. If the model
wrote nothing for it, the term is inserted where it belongs.
"""

from collections.abc import Iterator

import numpy as np
import regex

from seqserve.text.offsets import Span
from seqserve.translation.align.alignment import Alignment, Anchor, AnswerAttention, best_run
from seqserve.translation.segment.edits import Edit
from seqserve.translation.segment.masked_text import SPACELESS
from seqserve.translation.segment.sentence import Sentence

MIN_GAIN = -0.25  # at which words count as the model's rendering of a term
PUNCTUATION_GAIN = -0.05  # so that a run of words may have a hyphen in it, but not at its edges
MAX_ENDING = 3  # letters that a short term may take as an inflection
MIN_IN_COMPOUND = 5  # letters that a term needs to be recognised inside a longer word
_MAX_COMPOUND_CHARS = 64  # before the term
# These are folded before lowering, which would otherwise change the length of İ.
_FOLD_KEEPING_LENGTH = str.maketrans("’İ\u00a0", "'i ")
_LETTERS = regex.compile(rf"[\w--[{SPACELESS}]]*", regex.V1)


def find_anchors(sentence: Sentence, answer: str) -> list[Anchor] | None:
    """Return an anchor for each placeholder and then each term. None if a placeholder was lost."""
    placeholder_spans = sentence.locate_placeholders(answer)
    if placeholder_spans is None:
        return None
    taken = list(placeholder_spans)
    term_spans: dict[Edit, Span] = {}
    for term in sorted(sentence.terms, key=lambda term: -len(term.text)):
        for start, end in _occurrences(term.text, answer):
            if all(end <= taken_start or taken_end <= start for taken_start, taken_end in taken):
                term_spans[term] = (start, end)
                taken.append((start, end))
                break
    anchors = [
        Anchor(sentence.model_span(placeholder), span)
        for placeholder, span in zip(sentence.placeholders, placeholder_spans, strict=True)
    ]
    return anchors + [
        Anchor(sentence.model_span(term), term_spans.get(term)) for term in sentence.terms
    ]


def has_terms_already(sentence: Sentence, answer: str, attention: AnswerAttention) -> bool:
    """Return whether the model wrote each term's translation, and wrote it for that very term."""
    anchors = find_anchors(sentence, answer)
    if anchors is None:
        return False
    # The anchors only make each term one unit here. Attention alone must link it.
    unlinked = [Anchor(anchor.source, None) for anchor in anchors]
    alignment = Alignment(sentence.model_text, answer, attention, unlinked)
    for source, target in anchors[len(sentence.placeholders) :]:
        if target is None:
            return False
        unit = alignment.source.index(source)
        is_in_term = [target[0] < end and start < target[1] for start, end in alignment.target]
        if alignment.gains(unit, unit + 1)[is_in_term].max(initial=-1) <= MIN_GAIN:
            return False
    return True


def edits_for_missing_terms(
    sentence: Sentence, answer: str, alignment: Alignment, anchors: list[Anchor]
) -> list[Edit]:
    """Return the sorted edits of the answer that put in each term which it lacks."""
    units = alignment.target
    is_free_word = alignment.is_target_word & ~alignment.is_target_anchor
    is_hyphen = np.array([answer[start:end] == "-" for start, end in units], bool)
    edits = []
    for term, anchor in zip(sentence.terms, anchors[len(sentence.placeholders) :], strict=True):
        if anchor.target:
            continue
        unit = alignment.source.index(anchor.source)
        gains = np.where(
            alignment.is_target_word, alignment.gains(unit, unit + 1), PUNCTUATION_GAIN
        )
        gain, first, end = best_run(np.where(is_free_word | is_hyphen, gains, -np.inf))
        if gain > MIN_GAIN and is_free_word[first]:
            is_free_word[first:end] = False
            start, stop = units[first][0], units[end - 1][1]
            needs_capital = start == 0 and answer[0].isupper() and term.text.islower()
            edits.append(Edit(start, stop, term.text.capitalize() if needs_capital else term.text))
        elif cut := alignment.cut(unit, 0, len(units)):
            offset = units[cut - 1][1]
            edits.append(Edit(offset, offset, f" {term.text}"))
        else:
            edits.append(Edit(0, 0, f"{term.text} "))
    return _without_overlaps(sorted(edits))


def missing_terms(sentence: Sentence, translation: str) -> list[Edit]:
    """Return the terms that a final translation lacks."""

    def folded(text: str) -> str:
        return text.casefold().replace("’", "'")

    text, overlay = folded(translation), sentence.document.overlay
    return [
        term
        for term in sentence.terms
        if folded(overlay.escaped(term.text, term.start)) not in text
    ]


def _occurrences(term: str, answer: str) -> Iterator[Span]:
    """Yield each span of whole words that has the term, in any case.

    A term may take a short ending, and a long term may be part of a compound.
    """
    term_text = term.translate(_FOLD_KEEPING_LENGTH).lower()
    text = answer.translate(_FOLD_KEEPING_LENGTH).lower()
    end = 0
    while (start := text.find(term_text, end)) >= 0:
        end = start + len(term_text)
        preceding = text[max(0, start - _MAX_COMPOUND_CHARS) : start]
        letters_before = len(_LETTERS.match(preceding[::-1])[0])
        letters_after = len(_LETTERS.match(text, end)[0])
        is_inflected = not letters_before and letters_after <= min(len(term) - 1, MAX_ENDING)
        if len(term) >= MIN_IN_COMPOUND or is_inflected:
            end += letters_after
            yield start - letters_before, end


def _without_overlaps(edits: list[Edit]) -> list[Edit]:
    """Move an edit that falls inside the one before it to just after that one."""
    moved, position = [], 0
    for start, end, text in edits:
        moved.append(Edit(max(start, position), max(end, position), text))
        position = max(end, position)
    return moved
