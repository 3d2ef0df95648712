"""CommonMark with GitHub's extensions, by pulldown-cmark, which gives each part's offsets."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import pyromark
import regex

from seqserve.translation.markup import html
from seqserve.translation.markup.builder import Builder, Tags
from seqserve.translation.overlay import Escape

_OPTIONS = (
    pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_GFM
    | pyromark.Options.ENABLE_HEADING_ATTRIBUTES
    | pyromark.Options.ENABLE_MATH
    | pyromark.Options.ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_TASKLISTS
    | pyromark.Options.ENABLE_YAML_STYLE_METADATA_BLOCKS
)
_SPANS = ("Emphasis", "Link", "Strikethrough", "Strong")
_WORDS = ("Code", "DisplayMath", "InlineMath")
_KEPT = ("CodeBlock", "HtmlBlock", "MetadataBlock")
_SPECIAL = r"[\\`*\[\]<~|$]|(?<!\w)_|_(?!\w)|&(?=#?\w+;)|\A[#+=>-]|(?<=\A\d{1,9})[.)](?!\S)|#\Z"
_TEXT = Escape(regex.compile(_SPECIAL), lambda found: f"\\{found}")
_TITLE = Escape(regex.compile(rf"{_SPECIAL}|[\"'()]"), _TEXT.spell)
_LINK_TITLE = regex.compile(r"""(?r)\s(?:"([^"\\\n]*)"|'([^'\\\n]*)')\s*\)\Z""")
_SEVERAL_SENTENCES = regex.compile(r"\p{Sentence_Terminal}\s")


class Event(NamedTuple):
    start: int
    end: int
    kind: str  # Start, End, Text and so on
    tag: str  # of a Start or an End
    value: Any


def events(text: str, shift: int = 0) -> Iterator[Event]:
    places: Any = range(len(text) + 1)  # by byte
    if not text.isascii():
        places = [0, *accumulate(byte & 0xC0 != 0x80 for byte in text.encode())]
    text = re.sub(r"\r(?!\n)", "\n", text)  # the parser does not end a line at a lone CR
    for event, span in pyromark.events_with_range(text, options=_OPTIONS):
        kind, value = _unpacked(event)
        tag, value = _unpacked(value) if kind in ("Start", "End") else ("", value)
        yield Event(shift + places[span["start"]], shift + places[span["end"]], kind, tag, value)


def read(builder: Builder, start: int, end: int, tags: Tags) -> None:
    start += builder.source.startswith("\ufeff", start)
    builder.overlay.is_alike = lambda source, answer: _inline(source) == _inline(answer)
    _Reader(builder, tags).read(events(builder.source[start:end], start))


class _Reader:
    def __init__(self, builder: Builder, tags: Tags) -> None:
        self._builder, self._tags = builder, tags
        self._html = html.Reader(builder, tags)
        self._links: list[Event] = []
        self._waiting: Event | None = None  # it ends where the next event starts

    def read(self, events: Iterator[Event]) -> None:
        for event in events:
            is_block = event.tag not in ("", "Image", *_SPANS)
            if is_block and self._html.is_ignoring:
                self._html = html.Reader(self._builder, self._tags)
            if is_block and event.kind == "Start" and event.tag in _KEPT:
                _inside(event, events)
                if event.tag == "HtmlBlock":
                    self._read_html_block(event)
            elif not is_block and (event.kind == "InlineHtml" or not self._html.is_ignoring):
                self._take(event, events)

    def _read_html_block(self, block: Event) -> None:
        """A blank line may end one in mid-tag. That much stays as it is."""
        text = self._builder.source[block.start : block.end]
        end = text.rfind("<") if text.rfind("<") > text.rfind(">") else len(text)
        html.Reader(self._builder, self._tags).read(block.start, block.start + end)

    def _take(self, event: Event, events: Iterator[Event]) -> None:
        builder, (start, end, kind, tag, _) = self._builder, event
        is_escaped = kind == "Text" and start > builder.at and builder.source[start - 1] == "\\"
        is_empty = kind == "End" and self._waiting and self._waiting.kind == "Start"
        self._end_waiting(start + 1 if is_empty else start - is_escaped)
        if kind == "Text":
            _add_text(builder, event, is_escaped)
        elif kind in _WORDS:
            builder.word(start, end)
        elif kind == "InlineHtml":
            self._html.read(start, end)
        elif kind == "FootnoteReference":
            builder.mark(start, end, "point")
        elif kind == "Start" and tag in ("Image", "Link") and self._is_whole(event):
            self._take_whole(event, _inside(event, events))
        elif kind in ("Start", "SoftBreak"):
            self._waiting = event
            self._links += [event] * (tag == "Link")
        elif kind == "End":
            link = self._links.pop().value if tag == "Link" and self._links else {}
            self._add_title(builder.at, end)
            builder.mark(builder.at, self._end_of(link, end), "close", tag, _label(link))

    def _end_of(self, link: dict[str, str], end: int) -> int:
        """pulldown-cmark leaves out the [] of a collapsed link."""
        is_collapsed = link.get("link_type") == "Collapsed"
        return end + 2 * (is_collapsed and self._builder.source.startswith("[]", end))

    def _is_whole(self, link: Event) -> bool:
        kind = link.value["link_type"]
        is_long = kind in ("Collapsed", "Shortcut") and _SEVERAL_SENTENCES.search(link.value["id"])
        return link.tag == "Image" or kind in ("Autolink", "Email") or bool(is_long)

    def _take_whole(self, link: Event, inner: list[Event]) -> None:
        builder, kind = self._builder, link.value["link_type"]
        end = self._end_of(link.value, link.end)
        if link.tag != "Image":
            return builder.word(link.start, end)
        for event in inner if kind in ("Inline", "Reference") else ():
            if event.kind == "Text":
                _add_text(builder.attributes, event, builder.source[event.start - 1] == "\\")
        self._add_title(link.start, end)
        return builder.mark(link.start, end, "void")

    def _add_title(self, start: int, end: int) -> None:
        if found := _LINK_TITLE.search(self._builder.source, start, end):
            start, end = found.span(1 if found[1] is not None else 2)
            self._builder.attributes.text(start, end, _TITLE)

    def _end_waiting(self, end: int) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting and waiting.kind == "SoftBreak":  # with any prefix of the next line
            self._builder.character(self._builder.at, max(end, waiting.end), "\n", _TEXT)
        elif waiting:
            self._builder.mark(waiting.start, end, "open", waiting.tag)


def _add_text(builder: Builder, event: Event, is_escaped: bool) -> None:
    start, end = event.start, event.end
    if is_escaped and start > builder.at:
        builder.character(start - 1, start + 1, builder.source[start], _TEXT)
        start += 1
    builder.text(start, end, _TEXT, event.value != builder.source[event.start : end])


def _label(link: dict[str, str]) -> str:
    """A link whose text was also its label needs that written out."""
    return f"][{link['id']}]" if link.get("link_type") in ("Collapsed", "Shortcut") else ""


def _inside(opening: Event, events: Iterator[Event]) -> list[Event]:
    """Takes them up to its End."""
    found, depth = [], 1
    for event in events:
        depth += (event.tag == opening.tag) * (1 if event.kind == "Start" else -1)
        if not depth:
            break
        found.append(event)
    return found


def _inline(text: str) -> Counter[str]:
    kinds = (event.tag or event.kind for event in events(f"a {text}"))
    return Counter(kind for kind in kinds if kind in (*_SPANS, *_WORDS, "Image"))


def _unpacked(value: Any) -> tuple[str, Any]:
    return (value, None) if isinstance(value, str) else next(iter(value.items()))
