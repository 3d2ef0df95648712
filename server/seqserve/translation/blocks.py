"""Cuts a file of text, Markdown or HTML into blocks that can each be translated alone."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex

from seqserve.translation import markup
from seqserve.translation.markup import markdown
from seqserve.translation.protect import Kind, find_protected

LONG_CHARS = 2000
_TAG = regex.compile(r"""<[A-Za-z](?:[^<>"']++|"[^"]*+"|'[^']*+')*+>""")
_BREAK = regex.compile(
    r"(?P<blank>\n[^\S\n]*\n)|\p{Sentence_Terminal}[\"”')]*(?:(?P<line>\r?\n)| )"
)


class Block(NamedTuple):
    start: int
    end: int
    context: str = ""  # follows its text, and comes back as it is


def blocks(text: str, text_format: str, tags: markup.Tags) -> Iterator[Block]:
    """Raises MarkupError."""
    start = int(text.startswith("\ufeff"))
    if text_format == "html":
        return _html(text, tags, start)
    return _markdown(text, start) if text_format == "markdown" else _plain(text, start)


def _plain(text: str, start: int) -> Iterator[Block]:
    """Paragraphs. A long one is cut where a line ends a sentence, or else between any two."""
    fences = [span for span in find_protected(text, lambda _: False) if span.kind is Kind.BLOCK]
    for match in _BREAK.finditer(text):
        while fences and fences[0].end <= match.start():
            del fences[0]
        least = 0 if match["blank"] else LONG_CHARS if match["line"] else 5 * LONG_CHARS
        if match.end() - start > least and not (fences and fences[0].start < match.start()):
            yield Block(start, start := match.end())
    yield Block(start, len(text))


def _html(text: str, tags: markup.Tags, start: int) -> Iterator[Block]:
    """The runs of inline content, and each other tag that has an attribute to translate."""
    found = markup.read(text, "html", tags, start)
    attributes = found.attributes.plain if found.attributes else ""
    for span in found.structure:
        if span.kind is Kind.BLOCK:
            yield Block(start, span.start)
            start = span.end
            for tag in _TAG.finditer(text, span.start, span.end) if attributes else ():
                if attributes[tag.start() : tag.end()].strip():
                    yield Block(*tag.span())
    yield Block(start, len(text))


def _markdown(text: str, start: int) -> Iterator[Block]:
    """The outermost blocks, and the items of a list. Each gets the labels that it refers to."""
    cuts, labels, depth = [start], [list[str]()], 0
    for event in markdown.events(text[start:], start):
        is_inner = event.tag != "List"
        if event.kind == "Start" and is_inner and not depth and event.start > cuts[-1]:
            cuts.append(max(cuts[-1], text.rfind("\n", 0, event.start) + 1))
            labels.append([])
        depth += is_inner * ((event.kind == "Start") - (event.kind == "End"))
        if event.kind == "FootnoteReference":
            labels[-1].append(f"^{event.value}")
        elif event.kind == "Start" and event.tag in ("Image", "Link") and event.value["id"]:
            labels[-1].append(event.value["id"])
    for span, own in zip(pairwise([*cuts, len(text)]), labels, strict=True):
        yield Block(*span, "".join(f"\n\n[{label}]: 0" for label in dict.fromkeys(own)))
