"""Writes a span of a masked text in the form that a translation model was trained on.

Protected spans become placeholders, and inline tags and invisible characters are left out. Wrapped
lines are joined, accents are composed, and a sentence in capitals gets ordinary case.
"""

import unicodedata
from collections.abc import Iterator

import regex

from seqserve.text.offsets import Span
from seqserve.translation.segment.edits import Edit, spans_within
from seqserve.translation.segment.masked_text import (
    INVISIBLE,
    JOINER,
    PLACEHOLDER_MASKS,
    Mask,
    MaskedText,
)
from seqserve.translation.segment.placeholders import Placeholder, unused_names, unused_numbers
from seqserve.translation.segment.sentence import Sentence

_PROTECTED = regex.compile(f"[{PLACEHOLDER_MASKS}]")
# Finds each stretch that the model may have to read differently. The group's name says why.
_TO_NORMALIZE = regex.compile(
    rf"(?P<protected>[{PLACEHOLDER_MASKS}]++(?:[ {JOINER}]{{0,3}}[{PLACEHOLDER_MASKS}]++)*+)"
    # In Persian and in India's scripts, the two zero-width joiners are part of the spelling.
    r"|(?P<spelling>(?<=[\p{Arabic}\p{M}\p{Devanagari}\p{Bengali}\p{Malayalam}\p{Sinhala}])"
    r"[\u200c\u200d])"
    rf"|(?P<tags>{Mask.INLINE_TAG}++)|(?P<invisible>[{INVISIBLE}]++)|(?P<spaces> ++)"
    r"|(?P<accented>\p{L}\p{M}++)"
)
_TO_JOIN_LINES = regex.compile(rf"(?P<invisible>{JOINER}++)|(?P<spaces> ++)")
# These find the nearest character that the model reads, backwards and forwards.
_CHARACTER_BEFORE = regex.compile(
    rf"(?r)([^{Mask.INLINE_TAG}{JOINER}]?)[{Mask.INLINE_TAG}{JOINER}]*+"
)
_CHARACTER_AFTER = regex.compile(rf"[{Mask.INLINE_TAG}{JOINER}]*+(.?)", regex.S)
_CASED_OR_DIGIT = regex.compile(r"[\p{Cased}\d]")
_MORE_THAN_AN_ACRONYM = regex.compile(r"\p{Lu}{4}|\p{Lu}{2}\W+\p{Lu}{2}|\p{Lu}\W+\p{Lu}{3}")
# The first letter of a sentence, and the English word "I".
_NEEDS_CAPITAL = regex.compile(r"(?:\A|[.!?] )\W*\K\p{Ll}|\bi\b(?=['’]| \p{Ll})")


def normalize(
    document: MaskedText,
    span: Span,
    placeholder_format: str | None,
    *,
    numbers_for_counts: bool = True,
    injects_terms: bool = True,
) -> Sentence:
    """Return the sentence at `span`. With no `placeholder_format`, only its lines are joined.

    If `numbers_for_counts`, a numeric placeholder such as %d is replaced by a number, so that the
    model inflects its noun. If `injects_terms`, each term of the glossary is replaced by its
    translation, so that the model copies that.
    """
    start, end = span
    source, masked = document.source[start:end], document.masked[start:end]
    terms = spans_within(document.overlay.terms, start, end)
    is_upper = bool(
        placeholder_format and masked.isupper() and _MORE_THAN_AN_ACRONYM.search(masked)
    )
    may_need_edits = source != masked or (placeholder_format and not source.isascii())
    if not (may_need_edits or is_upper or terms):
        return Sentence(document, start, end, source)

    injected = terms if injects_terms else []
    names = unused_names(placeholder_format or "", masked)
    numbers = unused_numbers(masked) if numbers_for_counts else iter(())
    edits: list[Edit] = []
    placeholders: list[Placeholder] = []
    pattern = _TO_NORMALIZE if placeholder_format else _TO_JOIN_LINES
    for match in pattern.finditer(document.masked, start, end):
        if any(term.start <= match.start() < term.end for term in injected):
            continue
        if match.lastgroup == "protected":
            name = _next_name(match[0], names, numbers)
            count = str(document.overlay.counts.get(match.start(), ""))
            if count and name.isdigit() and count not in masked:
                is_free = all(count != other.text for other in placeholders)
                name = count if is_free else name
                numbers = iter([number for number in numbers if number != name])
            placeholder, replacement = _make_placeholder(document, span, match, name)
            placeholders.append(placeholder)
        else:
            replacement = _replacement(document, match)
        if replacement != document.source[match.start() : match.end()]:
            edits.append(Edit(match.start(), match.end(), replacement))
    edits = sorted([*edits, *injected])

    keeping_case = {placeholder.start for placeholder in placeholders}
    keeping_case |= {term.start for term in injected}
    return Sentence(
        document,
        start,
        end,
        model_text=_model_text(document.masked, span, edits, is_upper, keeping_case),
        edits=tuple(edits),
        placeholders=tuple(placeholders),
        is_upper=is_upper,
        tags=tuple(spans_within(document.overlay.tags, start, end)),
        terms=tuple(terms),
    )


def _next_name(masks: str, names: Iterator[str], numbers: Iterator[str]) -> str:
    if set(masks) == {Mask.NUMBER} and (number := next(numbers, None)):
        return number
    return next(names)


def _make_placeholder(
    document: MaskedText, sentence: Span, match: "regex.Match[str]", name: str
) -> tuple[Placeholder, str]:
    """Return the placeholder, and its name with any spaces that keep it apart from other words."""
    start, end = match.span()
    before = _CHARACTER_BEFORE.match(document.masked, sentence[0], start)[1]
    after = _CHARACTER_AFTER.match(document.masked, end, sentence[1])[1]
    is_tag = Mask.TAG in match[0]

    def joins(neighbour: str) -> bool:
        # A script with no case, such as Chinese, touches a placeholder only as it touches any word.
        return neighbour.isalnum() and bool(is_tag or _CASED_OR_DIGIT.match(neighbour))

    space_before = " " if before.isalnum() else ""
    space_after = " " if after.isalnum() or _PROTECTED.match(after) else ""
    placeholder = Placeholder(name, start, end, is_tag, joins(before), joins(after))
    return placeholder, space_before + name + space_after


def _replacement(document: MaskedText, match: "regex.Match[str]") -> str:
    """Return what the model reads for a match that is not a protected span."""
    start, end = match.span()
    if match.lastgroup == "tags":
        return " " if _separates_words(document, start, end) else ""
    if match.lastgroup == "invisible":
        return ""
    if match.lastgroup == "spaces" and document.source[start:end] != match[0]:
        return " "  # they mask a line break and its indentation
    return unicodedata.normalize("NFC", match[0])


def _separates_words(document: MaskedText, start: int, end: int) -> bool:
    """Return whether these tags are all that stands between two words, as a <br> may be."""
    has_point = any(tag.role == "point" for tag in spans_within(document.overlay.tags, start, end))
    before, after = document.masked[start - 1 : start], document.masked[end : end + 1]
    return has_point and before not in ("", " ") and after.isalnum()


def _model_text(
    masked: str, span: Span, edits: list[Edit], is_upper: bool, keeping_case: set[int]
) -> str:
    """Apply the edits. A sentence in capitals is lowered, but for edits at `keeping_case`."""

    def recase(text: str) -> str:
        # Python lowers İ to two characters, which would shift every offset after it.
        return text.replace("İ", "i").lower() if is_upper else text

    position, end = span
    parts = []
    for edit in edits:
        parts.append(recase(masked[position : edit.start]))
        parts.append(edit.text if edit.start in keeping_case else recase(edit.text))
        position = edit.end
    text = "".join([*parts, recase(masked[position:end])])
    if is_upper:
        return str(_NEEDS_CAPITAL.sub(lambda letter: letter[0].upper()[0], text))
    return text


def include_edge_tags(document: MaskedText, span: Span) -> Span:
    """Widen a sentence's span to the tags at its edges whose partners are inside it.

    The splitter trims tags from a sentence, so `<b>Stop</b> here` would lose its first one. The
    span also takes in the rest of a reference that it ends in.
    """
    masked, (start, end) = document.masked, span
    while masked.startswith(JOINER, end):
        end += 1
    unread = (" ", JOINER, Mask.INLINE_TAG)
    outer_start, outer_end = start, end
    while outer_start and masked[outer_start - 1] in unread:
        outer_start -= 1
    while masked[outer_end : outer_end + 1] in unread:
        outer_end += 1
    edges = [start, end]
    for tag in spans_within(document.overlay.tags, outer_start, outer_end):
        if tag.role == "open" and tag.start < start <= tag.partner < end:
            edges.append(tag.start)
        elif tag.role == "close" and outer_start <= tag.partner < end:
            closes_after_the_end = start <= tag.partner and end <= tag.start
            if closes_after_the_end or tag.replacement:
                edges += [tag.end, tag.partner]
    return min(edges), max(edges)
