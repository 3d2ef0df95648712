"""Cuts a file of plain text, Markdown or HTML into blocks that can each be translated alone."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex

from seqserve.text.offsets import Span
from seqserve.translation.markup import ElementRules, ParsedMarkup, markdown, parse_markup
from seqserve.translation.markup.docs_sites import SiteView
from seqserve.translation.segment.masked_text import Mask, MaskedText
from seqserve.translation.segment.protect import find_protected

_START_TAG = regex.compile(r"""<[A-Za-z](?:[^<>"']++|"[^"]*+"|'[^']*+')*+>""")
_BREAK = regex.compile(r"\n(?:[^\S\n]*+\n)++")


class TextBlock(NamedTuple):
    """A span of a file."""

    start: int
    end: int
    link_labels: tuple[str, ...] = ()  # of Markdown's references in it
    copy: str | None = None  # what the result has for it, if it is only markup


def split_into_blocks(text: str, text_format: str, rules: ElementRules) -> Iterator[TextBlock]:
    """Yield the blocks of a file's text, in order. Raises MarkupError."""
    start = 1 if text.startswith("\ufeff") else 0
    if text_format == "html":
        return _html_blocks(text, start, rules)
    if text_format == "markdown":
        return _markdown_blocks(text, start)
    return _paragraphs(text, start)


def _paragraphs(text: str, start: int) -> Iterator[TextBlock]:
    """Yield the paragraphs of plain text. No code block is cut."""
    protected = find_protected(text, is_lost=lambda _: False)
    code_blocks = (span for span in protected if span.mask is Mask.BLOCK)
    code_block = next(code_blocks, None)
    for match in _BREAK.finditer(text):
        while code_block and code_block.end <= match.start():
            code_block = next(code_blocks, None)
        if code_block and code_block.start < match.start():
            continue
        yield TextBlock(start, match.end())
        start = match.end()
    yield TextBlock(start, len(text))


def _html_blocks(text: str, start: int, rules: ElementRules) -> Iterator[TextBlock]:
    """Yield each run of inline content, and each other tag that has an attribute to translate."""
    parsed = parse_markup(text, "html", rules, start)
    patched = MaskedText(text, text, parsed.overlay)
    for span in parsed.markup_spans:
        if span.mask is not Mask.BLOCK:
            continue
        yield TextBlock(start, span.start)
        start = span.start
        for tag in (*tags_with_text(text, parsed, (span.start, span.end)), (span.end, span.end)):
            yield TextBlock(start, tag[0], copy=patched.copied(start, tag[0]))
            yield TextBlock(*tag)
            start = tag[1]
    yield TextBlock(start, len(text))


def tags_with_text(text: str, parsed: ParsedMarkup, span: Span) -> Iterator[Span]:
    """Yield each start tag in a span of block markup that has an attribute to translate."""
    if parsed.attributes:
        for tag in _START_TAG.finditer(text, *span):
            if parsed.attributes.plain[tag.start() : tag.end()].strip():
                yield tag.span()


def _markdown_blocks(text: str, start: int) -> Iterator[TextBlock]:
    """Yield the outermost blocks, and each item of an outermost list."""
    starts = [start]
    labels: list[list[str]] = [[]]  # of each block
    depth = 0
    view = SiteView(text, start, len(text))
    containers, container_end = sorted(view.containers, reverse=True), 0
    for event in markdown.parse_events(view.text[start:], start):
        while containers and containers[-1][0] < event.start:
            container_end = max(container_end, containers.pop()[1])
        if event.kind == "Start" and event.tag != "List":
            if depth == 0 and event.start > max(starts[-1], container_end):
                line_start = text.rfind("\n", 0, event.start) + 1
                starts.append(max(starts[-1], line_start))
                labels.append([])
            depth += 1
        elif event.kind == "End" and event.tag != "List":
            depth -= 1
        if event.kind == "FootnoteReference":
            labels[-1].append(f"^{event.value}")
        elif event.kind == "Start" and event.tag in ("Image", "Link") and event.value["id"]:
            labels[-1].append(event.value["id"])
    for (block_start, block_end), used in zip(pairwise([*starts, len(text)]), labels, strict=True):
        yield TextBlock(block_start, block_end, tuple(dict.fromkeys(used)))
