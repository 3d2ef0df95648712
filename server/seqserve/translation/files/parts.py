"""Cuts a file's unit of any size, such as a huge table or paragraph, into parts that run alone.

A part is a few sentences of one run of inline content. All that lies between the parts is copied.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from seqserve.text.offsets import Span
from seqserve.translation.files.base import DocumentError, TranslationUnit
from seqserve.translation.files.blocks import tags_with_text
from seqserve.translation.markup import ElementRules, MarkupError, ParsedMarkup, parse_markup
from seqserve.translation.markup.builder import ESCAPE_TEXT, MarkupBuilder
from seqserve.translation.message.icu import CHOICE_START
from seqserve.translation.message.patterns import MessageParser
from seqserve.translation.message.reader import describe
from seqserve.translation.segment.lines import mask
from seqserve.translation.segment.masked_text import (
    INLINE_MASKS,
    JOINER,
    InlineTag,
    Mask,
    MaskedText,
    Overlay,
)
from seqserve.translation.segment.normalize import include_edge_tags
from seqserve.translation.segment.protect import find_protected, merge_with_markup
from seqserve.translation.segment.sentence import gaps_between
from seqserve.translation.segment.splitter import sentence_spans

MAX_UNIT_CHARS = 4000  # a unit with more is cut
PART_CHARS = 1500
MAX_INLINE_CHARS = 20_000  # a longer protected span, such as an embedded image, ends its run

_LETTER = regex.compile(r"\p{L}")
_SPACE = regex.compile(r"\s++")
_BETWEEN_CHARACTERS = regex.compile(f"(?=[^{INLINE_MASKS}{JOINER}\\p{{M}}])")
_QUOTE_MARKERS = regex.compile(r"\n((?:[ \t]*>)+)")

Translate = Callable[[TranslationUnit], str]


class _Part(NamedTuple):
    start: int
    end: int
    text_format: str
    # Markup that is put around the part so that it parses as it does in place, and is taken off.
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


def translate_in_parts(unit: TranslationUnit, rules: ElementRules, translate: Translate) -> str:
    """Return the unit's translation, for which `translate` gets it whole or in parts."""
    if len(unit.text) <= MAX_UNIT_CHARS or (
        unit.is_message and regex.search(CHOICE_START, unit.text)
    ):
        return _with_labels(unit, translate)
    pieces, position, line = [], 0, unit.line
    for part in _parts(unit, rules):
        gap, text = unit.text[position : part.start], unit.text[part.start : part.end]
        line += 0 if unit.is_message else gap.count("\n")
        folded = text.casefold()
        part_unit = unit._replace(
            text="".join([*part.before, text, *part.after]),
            line=line,
            text_format=part.text_format,
            link_labels=tuple(name for name in unit.link_labels if name.casefold() in folded),
        )
        translation = _with_labels(part_unit, translate)
        for markup in part.before:
            translation = translation.replace(markup, "", 1)
        for markup in reversed(part.after):
            translation = "".join(translation.rsplit(markup, 1))
        pieces += [gap, translation]
        line += 0 if unit.is_message else text.count("\n")
        position = part.end
    return "".join([*pieces, unit.text[position:]])


def link_definitions(unit: TranslationUnit) -> str:
    """A reference such as [text][label] is only a link if its label is defined."""
    if unit.text_format != "markdown":
        return ""
    return "".join(f"\n\n[{label}]: 0" for label in unit.link_labels)


def _with_labels(unit: TranslationUnit, translate: Translate) -> str:
    definitions = link_definitions(unit)
    with_definitions = unit._replace(text=unit.text + definitions, link_labels=())
    return translate(with_definitions).removesuffix(definitions)


def _parts(unit: TranslationUnit, rules: ElementRules) -> Iterator[_Part]:
    source, markup = unit.text, _parse(unit, rules)
    plain = markup.without_line_breaks()
    protected = merge_with_markup(
        markup.markup_spans, find_protected(plain, lambda _: False), plain
    )
    text = MaskedText(source, mask(plain, protected, "auto"), markup.overlay)
    paired_starts = {tag.start for tag in markup.overlay.tags if tag.partner >= 0}
    barriers = [
        (span.start, min(span.end, len(source)))
        for span in protected
        if span.start < len(source)
        and span.start not in paired_starts
        and (span.mask is Mask.BLOCK or span.end - span.start > MAX_INLINE_CHARS)
    ]
    pairs = _Pairs(markup.overlay.tags)
    for index, run in enumerate(gaps_between(barriers, 0, len(source))):
        values = markup.attributes.plain if markup.attributes else ""
        if _LETTER.search(text.masked, *run) or _LETTER.search(values, *run):
            is_html = (
                unit.text_format == "markdown" and markup.overlay.escape_at(run[0]) is ESCAPE_TEXT
            )
            yield from _parts_of_run(text, run, "html" if is_html else unit.text_format, pairs)
        if index < len(barriers):
            for start, end in tags_with_text(source, markup, barriers[index]):
                if end - start < MAX_INLINE_CHARS:
                    yield _Part(start, end, "html")


def _parse(unit: TranslationUnit, rules: ElementRules) -> ParsedMarkup:
    if unit.is_message:
        builder = MarkupBuilder(unit.text)
        pattern = MessageParser(is_printf=unit.syntax == "printf").parse(unit.text)
        describe(builder, [(0, pattern)], unit.syntax)
        return builder.finish(ignores_line_breaks=False)
    if unit.text_format == "plain":
        return ParsedMarkup(unit.text, [], Overlay(), ignores_line_breaks=False)
    rules = rules._replace(splitting=(*rules.splitting, *unit.splitting_tags))
    try:
        return parse_markup(unit.text + link_definitions(unit), unit.text_format, rules)
    except MarkupError as error:
        raise DocumentError(error.problem, unit.line) from None


class _Pairs:
    """Tells which pairs of inline tags are open at each of a rising series of offsets."""

    def __init__(self, tags: list[InlineTag]) -> None:
        self._tags, self._seen = tags, 0
        self._by_start = {tag.start: tag for tag in tags}
        self._open: list[InlineTag] = []

    def open_at(self, offset: int) -> list[tuple[InlineTag, InlineTag]]:
        """Return each pair's opening and closing tag, from the outermost inwards."""
        seen = bisect_right(self._tags, offset - 1, key=lambda tag: tag.start)
        opened = (tag for tag in self._tags[self._seen : seen] if tag.role == "open")
        self._open = [tag for tag in (*self._open, *opened) if tag.partner >= offset]
        self._seen = max(seen, self._seen)
        return [(tag, self._by_start[tag.partner]) for tag in self._open]


def _parts_of_run(text: MaskedText, run: Span, text_format: str, pairs: _Pairs) -> Iterator[_Part]:
    source, (start, run_end) = text.source, run
    open_at_start = pairs.open_at(start)
    for cut in (*_possible_cuts(text, run), run_end):
        if cut < run_end and cut - start < PART_CHARS:
            continue
        open_at_end = pairs.open_at(cut)
        if open_at_end and text_format == "markdown" and cut < run_end:
            continue  # half of an emphasis would be read as text
        before: tuple[str, ...] = ()
        after: tuple[str, ...] = ()
        if text_format == "xml":  # HTML takes a tag without its partner
            before = tuple(source[tag.start : tag.end] for tag, _ in open_at_start)
            after = tuple(source[tag.start : tag.end] for _, tag in reversed(open_at_end))
        elif text_format == "markdown":
            start += len(source[start:cut]) - len(source[start:cut].lstrip())
            if markers := _QUOTE_MARKERS.search(source, start, cut):
                before = ("> " * markers[1].count(">"),)
        end = start + len(source[start:cut].rstrip("> \t\r\n" if before[:1] == ("> ",) else None))
        yield _Part(start, end, text_format, before, after)
        start, open_at_start = cut, open_at_end


def _possible_cuts(text: MaskedText, run: Span) -> Iterator[int]:
    """Yield the start of each sentence but the first, and places in one that is far too long."""
    if run[1] - run[0] <= MAX_UNIT_CHARS:
        return
    for index, sentence in enumerate(sentence_spans(text.masked, "en", run)):
        start, end = sentence
        if index:
            yield max(run[0], include_edge_tags(text, sentence)[0])
        while end - start > MAX_UNIT_CHARS:
            window = (start + MAX_UNIT_CHARS // 2, start + MAX_UNIT_CHARS)
            gap = _SPACE.search(text.masked, *window)
            gap = gap or _BETWEEN_CHARACTERS.search(text.masked, window[0], end)
            if gap is None:
                break
            start = gap.end()
            yield start
