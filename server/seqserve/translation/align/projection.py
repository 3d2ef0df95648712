"""Makes a sentence's final translation from the model's answer and its alignment.

Missing glossary terms are put in, inline tags are projected, protected spans are restored, and the
links between words follow all of those edits.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from seqserve.port.segment import WordLink
from seqserve.translation.align.alignment import Alignment, AnswerAttention
from seqserve.translation.glossary.enforcement import edits_for_missing_terms, find_anchors
from seqserve.translation.markup.tag_projection import project_tags
from seqserve.translation.segment.edits import OffsetMap, apply_edits
from seqserve.translation.segment.masked_text import InlineTag
from seqserve.translation.segment.sentence import Sentence

_LINK_START = re.compile(r"(?i)\[|<a\s")


class AlignedText(NamedTuple):
    """A translation in the user's form."""

    text: str
    links: list[WordLink]  # from the text as the user sent it, to this one


def project(
    sentence: Sentence, answer: str, attention: AnswerAttention, language: str | None
) -> AlignedText | None:
    """Return the translation, or None if a placeholder was lost or the markup would not survive."""
    anchors = find_anchors(sentence, answer)
    if anchors is None:
        return None
    alignment = Alignment(sentence.model_text, answer, attention, anchors)
    if term_edits := edits_for_missing_terms(sentence, answer, alignment, anchors):
        answer = apply_edits(answer, term_edits)
        anchors = find_anchors(sentence, answer)
        if anchors is None:
            return None
        with_terms = OffsetMap(term_edits)
        token_spans = [span and with_terms.span(*span) for span in attention.target]
        attention = attention._replace(target=token_spans)
        alignment = Alignment(sentence.model_text, answer, attention, anchors)

    if answer == sentence.model_text and not sentence.terms:
        # The model copied its input, so the source comes back, and each word is its own match.
        edits = sentence.inverse_edits()
        text = sentence.document.copied(sentence.start, sentence.end)
        links = [WordLink(*span, *span) for span in alignment.source]
    else:
        tags = project_tags(sentence, alignment)
        if _has_emptied_link(sentence, tags):
            return None
        edits = sentence.restoring_edits(answer, language, tags) or []
        text = apply_edits(answer, edits)
        links = alignment.links()
    if not sentence.document.overlay.has_same_markup(sentence.source_text, text):
        return None
    in_text = OffsetMap(edits)
    final_links = (
        WordLink(*sentence.to_source((start, end)), *in_text.span(answer_start, answer_end))
        for start, end, answer_start, answer_end in links
    )
    return AlignedText(text, list(dict.fromkeys(final_links)))


def _has_emptied_link(sentence: Sentence, tags: list[tuple[int, InlineTag]]) -> bool:
    """Return whether a link that had words has none, so that nobody could click it."""
    document = sentence.document
    return any(
        (offset, opening.partner) == (next_offset, closing.start)
        and _LINK_START.match(document.source, opening.start)
        and any(map(str.isalpha, document.masked[opening.end : closing.start]))
        for (offset, opening), (next_offset, closing) in pairwise(tags)
    )
