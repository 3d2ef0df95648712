"""Reads CommonMark with GitHub's extensions, from pulldown-cmark's events and their offsets."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import pyromark
import regex

from seqserve.translation.markup.builder import ElementRules, MarkupBuilder
from seqserve.translation.markup.html import HtmlReader
from seqserve.translation.segment.masked_text import Escape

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
_INLINE_TAGS = ("Emphasis", "Link", "Strikethrough", "Strong")
_PROTECTED_KINDS = ("Code", "DisplayMath", "InlineMath")
_OPAQUE_BLOCKS = ("CodeBlock", "HtmlBlock", "MetadataBlock")  # their content is not Markdown
# The characters that would be markup where they stand.
_SPECIAL = r"[\\`*\[\]<~|$]|(?<!\w)_|_(?!\w)|&(?=#?\w+;)|\A[#+=>-]|(?<=\A\d{1,9})[.)](?!\S)|#\Z"
_ESCAPE_TEXT = Escape(regex.compile(_SPECIAL), lambda character: f"\\{character}")
_ESCAPE_TITLE = Escape(regex.compile(rf"{_SPECIAL}|[\"'()]"), _ESCAPE_TEXT.spell)
_LINK_TITLE = regex.compile(r"""(?r)\s(?:"(?P<title>[^"\\\n]*)"|'(?P<title>[^'\\\n]*)')\s*\)\Z""")
_SENTENCE_BREAK = regex.compile(r"\p{Sentence_Terminal}\s")
_TEXT_IS_LABEL = ("Collapsed", "Shortcut")  # the links [text][] and [text]


class MarkdownEvent(NamedTuple):
    """One of pulldown-cmark's events. A Start and its End both span the whole element."""

    start: int
    end: int
    kind: str  # Start, End, Text, Code, SoftBreak and so on
    tag: str  # the element of a Start or an End, such as Paragraph
    value: Any  # the text, or the element's details


def parse_events(text: str, text_start: int = 0) -> Iterator[MarkdownEvent]:
    """Yield the events of a text, with offsets in characters that count from `text_start`."""
    # The parser counts UTF-8 bytes, of which those of the form 10xxxxxx begin no character.
    characters_before: Sequence[int] = range(len(text) + 1)
    if not text.isascii():
        characters_before = [0, *accumulate(int(byte & 0xC0 != 0x80) for byte in text.encode())]
    text = re.sub(r"\r(?!\n)", "\n", text)  # the parser does not end a line at a lone CR
    for event, byte_range in pyromark.events_with_range(text, options=_OPTIONS):
        kind, value = _unpack(event)
        tag, value = _unpack(value) if kind in ("Start", "End") else ("", value)
        start = text_start + characters_before[byte_range["start"]]
        end = text_start + characters_before[byte_range["end"]]
        yield MarkdownEvent(start, end, kind, tag, value)


def read(builder: MarkupBuilder, start: int, end: int, rules: ElementRules) -> None:
    """Describe this span of the builder's source as Markdown."""
    if builder.source.startswith("\ufeff", start):
        start += 1
    builder.overlay.has_same_markup = _has_same_markup
    _MarkdownReader(builder, rules).read(parse_events(builder.source[start:end], start))


class _MarkdownReader:
    def __init__(self, builder: MarkupBuilder, rules: ElementRules) -> None:
        self._builder, self._rules = builder, rules
        self._inline_html = HtmlReader(builder, rules)
        self._open_links: list[MarkdownEvent] = []
        # A Start or a SoftBreak. Its markup ends where the next event starts, so it waits for that.
        self._pending: MarkdownEvent | None = None

    def read(self, events: Iterator[MarkdownEvent]) -> None:
        for event in events:
            is_inline = event.tag in ("", "Image", *_INLINE_TAGS)
            if is_inline:
                if event.kind == "InlineHtml" or not self._inline_html.is_ignoring:
                    self._add_inline(event, events)
                continue
            if self._inline_html.is_ignoring:  # an element such as <code> was left open
                self._inline_html = HtmlReader(self._builder, self._rules)
            if event.kind == "Start" and event.tag in _OPAQUE_BLOCKS:
                _take_content(event, events)
                if event.tag == "HtmlBlock":
                    self._add_html_block(event)

    def _add_html_block(self, block: MarkdownEvent) -> None:
        """A blank line may end the block in the middle of a tag. That tag then stays as it is."""
        text = self._builder.source[block.start : block.end]
        length = text.rfind("<") if text.rfind("<") > text.rfind(">") else len(text)
        HtmlReader(self._builder, self._rules).read(block.start, block.start + length)

    def _add_inline(self, event: MarkdownEvent, events: Iterator[MarkdownEvent]) -> None:
        builder, (start, end, kind, tag, _) = self._builder, event
        # The backslash of an escape comes before its Text event, and belongs to no other.
        is_escaped = (
            kind == "Text" and start > builder.position and builder.source[start - 1] == "\\"
        )
        if kind == "End" and self._pending and self._pending.kind == "Start":
            self._add_pending(start + 1)  # the element is empty, as [](url) is
        else:
            self._add_pending(start - 1 if is_escaped else start)

        if kind == "Text":
            _add_text(builder, event, is_escaped)
        elif kind in _PROTECTED_KINDS:
            builder.add_protected(start, end)
        elif kind == "InlineHtml":
            self._inline_html.read(start, end)
        elif kind == "FootnoteReference":
            builder.add_tag(start, end, "point")
        elif kind == "Start" and tag == "Image":
            self._add_image(event, _take_content(event, events))
        elif kind == "Start" and tag == "Link" and _stays_whole(event.value):
            _take_content(event, events)
            builder.add_protected(start, self._link_end(event.value, end))
        elif kind in ("Start", "SoftBreak"):
            self._pending = event
            if tag == "Link":
                self._open_links.append(event)
        elif kind == "End":
            self._add_closing_tag(event)

    def _add_pending(self, end: int) -> None:
        builder, pending = self._builder, self._pending
        self._pending = None
        if pending and pending.kind == "SoftBreak":  # it takes in any prefix of the next line
            builder.add_character(builder.position, max(end, pending.end), "\n", _ESCAPE_TEXT)
        elif pending:
            builder.add_tag(pending.start, end, "open", pending.tag)

    def _add_closing_tag(self, event: MarkdownEvent) -> None:
        """Add all that is left of an element, which for a link is `](url "title")`."""
        builder = self._builder
        link = self._open_links.pop().value if event.tag == "Link" and self._open_links else {}
        # Once its text is translated, a link whose text was its label needs that written out.
        replacement = f"][{link['id']}]" if link.get("link_type") in _TEXT_IS_LABEL else ""
        self._add_title(builder.position, event.end)
        end = self._link_end(link, event.end)
        builder.add_tag(builder.position, end, "close", event.tag, replacement)

    def _add_image(self, image: MarkdownEvent, content: list[MarkdownEvent]) -> None:
        """Add an image as one tag. Its alt text and its title are translated as attributes are."""
        builder = self._builder
        end = self._link_end(image.value, image.end)
        if image.value["link_type"] in ("Inline", "Reference"):  # else the text is also its label
            for event in content:
                if event.kind == "Text":
                    _add_text(builder.attributes, event, builder.source[event.start - 1] == "\\")
        self._add_title(image.start, end)
        builder.add_tag(image.start, end, "void")

    def _add_title(self, start: int, end: int) -> None:
        if match := _LINK_TITLE.search(self._builder.source, start, end):
            title_start, title_end = match.span("title")
            self._builder.attributes.add_text(title_start, title_end, _ESCAPE_TITLE)

    def _link_end(self, link: dict[str, str], end: int) -> int:
        """Return where a link really ends. The parser leaves out the [] of a collapsed one."""
        if link.get("link_type") == "Collapsed" and self._builder.source.startswith("[]", end):
            return end + len("[]")
        return end


def _stays_whole(link: dict[str, str]) -> bool:
    """Return whether a link's text is an address, or a label that would be split into sentences."""
    if link["link_type"] in _TEXT_IS_LABEL:
        return bool(_SENTENCE_BREAK.search(link["id"]))
    return link["link_type"] in ("Autolink", "Email")


def _add_text(builder: MarkupBuilder, event: MarkdownEvent, is_escaped: bool) -> None:
    start = event.start
    if is_escaped and start > builder.position:
        builder.add_character(start - 1, start + 1, builder.source[start], _ESCAPE_TEXT)
        start += 1
    has_references = event.value != builder.source[event.start : event.end]
    builder.add_text(start, event.end, _ESCAPE_TEXT, has_references)


def _take_content(opening: MarkdownEvent, events: Iterator[MarkdownEvent]) -> list[MarkdownEvent]:
    """Consume the events up to the End of `opening`, and return those inside it."""
    content, depth = [], 1
    for event in events:
        if event.tag == opening.tag:
            depth += 1 if event.kind == "Start" else -1
        if depth == 0:
            break
        content.append(event)
    return content


def _has_same_markup(source: str, translation: str) -> bool:
    """Whether `*` is emphasis depends on its neighbours, so a translation is parsed again."""
    return _count_inline_markup(source) == _count_inline_markup(translation)


def _count_inline_markup(text: str) -> Counter[str]:
    events = parse_events(f"a {text}")  # after a word, nothing at its start can begin a block
    names = (event.tag or event.kind for event in events)
    return Counter(name for name in names if name in (*_INLINE_TAGS, *_PROTECTED_KINDS, "Image"))


def _unpack(variant: Any) -> tuple[str, Any]:
    """Return the name and the content of a Rust enum, which is a string or a dict of one key."""
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))
