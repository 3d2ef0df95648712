"""Reads CommonMark with GitHub's extensions, from pulldown-cmark's events and their offsets.

The parser is given a view of the text in which docs sites' own syntax is CommonMark too.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import pyromark
import regex

from seqserve.translation.markup.builder import ElementRules, MarkupBuilder
from seqserve.translation.markup.docs_sites import STRAY_SYNTAX, SiteView
from seqserve.translation.markup.html import HtmlReader
from seqserve.translation.segment.masked_text import Escape, Mask, ProtectedSpan
from seqserve.translation.segment.protect import overlapping

_OPTIONS = (
    pyromark.Options.ENABLE_DEFINITION_LIST
    | pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_GFM
    | pyromark.Options.ENABLE_HEADING_ATTRIBUTES
    | pyromark.Options.ENABLE_MATH
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_TASKLISTS
)
_INLINE_TAGS = ("Emphasis", "Link", "Strikethrough", "Strong")
_PROTECTED_KINDS = ("Code", "DisplayMath", "InlineMath")
_OPAQUE_BLOCKS = ("CodeBlock", "HtmlBlock")  # their content is not Markdown
# The characters that would be markup where they stand.
_SPECIAL = r"[\\`*\[\]<~|$]|(?<!\w)_|_(?!\w)|&(?=#?\w+;)|\A[#+=>-]|(?<=\A\d{1,9})[.)](?!\S)|#\Z"
_ESCAPE_TEXT = Escape(regex.compile(_SPECIAL), lambda character: f"\\{character}")
_ESCAPE_TITLE = Escape(regex.compile(rf"{_SPECIAL}|[\"'()]"), _ESCAPE_TEXT.spell)
_LINK_TITLE = regex.compile(r"""(?r)\s(?:"(?P<title>[^"\\\n]*)"|'(?P<title>[^'\\\n]*)')\s*\)\Z""")
_ATTRIBUTE_LIST = regex.compile(r"\{:?\s*+(?:[.#]|[\w-]++=)")
_SENTENCE_BREAK = regex.compile(r"\p{Sentence_Terminal}\s")
_MAY_BE_MARKUP = re.compile(r"[*_`~$\[<{}+]|:\S")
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
    view = SiteView(builder.source, start, end)
    events = list(parse_events(view.text[start:], start))
    _MarkdownReader(builder, rules, view, _escape_for(view.text, events)).read(iter(events))


def _escape_for(text: str, events: list[MarkdownEvent]) -> Escape:
    """A character that the source has as text with no backslash needs none in the translation.

    Python-Markdown would show the backslash. Reading back finds the rare case where it is markup.
    """
    words = "".join(
        text[event.start + (text[event.start - 1 : event.start] == "\\") : event.end]
        for event in events
        if event.kind == "Text"
    )
    return _escape_without("".join(mark for mark in "$*<[]|~" if mark in words))


@cache
def _escape_without(marks: str) -> Escape:
    exception = f"(?![{regex.escape(marks)}])" if marks else ""
    return _ESCAPE_TEXT._replace(pattern=regex.compile(f"{exception}(?:{_SPECIAL})"))


class _MarkdownReader:
    def __init__(
        self, builder: MarkupBuilder, rules: ElementRules, view: SiteView, escape: Escape
    ) -> None:
        self._builder, self._rules, self._view, self._escape = builder, rules, view, escape
        self._inline_html = HtmlReader(builder, rules, view.text, is_in_sentence=True)
        self._values = sorted(view.values, key=lambda value: -value.start)  # the next is the last
        self._stray_syntax = [
            ProtectedSpan(match.start(), match.end(), Mask.TAG)
            for match in STRAY_SYNTAX.finditer(view.text)
        ]
        self._open_links: list[MarkdownEvent] = []
        # A Start or a SoftBreak. Its markup ends where the next event starts, so it waits for that.
        self._pending: MarkdownEvent | None = None

    def read(self, events: Iterator[MarkdownEvent]) -> None:
        for event in events:
            self._add_values(event.start if event.kind != "End" else 0)
            is_inline = event.tag in ("", "Image", *_INLINE_TAGS)
            if is_inline:
                if event.kind == "InlineHtml" or not self._inline_html.is_ignoring:
                    self._add_inline(event, events)
                continue
            if self._inline_html.is_ignoring:  # an element such as <code> was left open
                self._inline_html = HtmlReader(self._builder, self._rules, self._view.text, True)
            if event.kind == "Start" and event.tag in _OPAQUE_BLOCKS:
                _take_content(event, events)
                if event.tag == "HtmlBlock":
                    self._add_html_block(event)
                else:
                    while self._values and self._values[-1].start < event.end:
                        self._values.pop()  # in code, it is only an example of the syntax
        self._add_values(len(self._builder.source))

    def _add_values(self, end: int) -> None:
        """Add the prose inside the site's syntax, up to this offset, as attributes."""
        while self._values and self._values[-1].start < end:
            value = self._values.pop()
            if value.start >= self._builder.attributes.position:
                self._builder.attributes.add_text(*value, has_references=False)

    def _add_html_block(self, block: MarkdownEvent) -> None:
        """A blank line may end the block in the middle of a tag. That tag then stays as it is."""
        text = self._view.text[block.start : block.end]
        length = text.rfind("<") if text.rfind("<") > text.rfind(">") else len(text)
        reader = HtmlReader(self._builder, self._rules, self._view.text)
        reader.read(block.start, block.start + length)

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
            self._add_text(builder, event, is_escaped)
        elif kind in _PROTECTED_KINDS:
            builder.add_protected(start, self._with_attributes(end))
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
            builder.add_character(builder.position, max(end, pending.end), "\n", self._escape)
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
                    self._add_text(
                        builder.attributes, event, builder.source[event.start - 1] == "\\"
                    )
        self._add_title(image.start, end)
        builder.add_tag(image.start, end, "void")

    def _add_title(self, start: int, end: int) -> None:
        if match := _LINK_TITLE.search(self._builder.source, start, end):
            title_start, title_end = match.span("title")
            self._builder.attributes.add_text(title_start, title_end, _ESCAPE_TITLE)

    def _link_end(self, link: dict[str, str], end: int) -> int:
        """Return where a link really ends. The parser leaves out the [] of a collapsed one."""
        if link.get("link_type") == "Collapsed" and self._builder.source.startswith("[]", end):
            end += len("[]")
        return self._with_attributes(end)

    def _with_attributes(self, end: int) -> int:
        """Return where an element ends with any list of attributes, as in `[a](b){ .button }`."""
        for span in overlapping(self._view.inline_syntax, end, end + 1):
            if span.start == end and _ATTRIBUTE_LIST.match(self._builder.source, end):
                return span.end
        return end

    def _add_text(self, builder: MarkupBuilder, event: MarkdownEvent, is_escaped: bool) -> None:
        start, escape = event.start, self._escape
        if is_escaped and start > builder.position:
            builder.add_character(start - 1, start + 1, builder.source[start], escape)
        start = max(start, builder.position)  # syntax may have begun in the event before
        if start >= event.end:
            return
        has_references = event.value != self._view.text[event.start : event.end]
        syntax = overlapping(self._view.inline_syntax, start, event.end)
        for span in sorted(syntax + overlapping(self._stray_syntax, start, event.end)):
            if span.start >= start:
                builder.add_text(start, span.start, escape, has_references)
                start = span.end if span in syntax else min(span.end, event.end)
                builder.add_protected(span.start, start, span.mask)
            elif span not in syntax and span.end > start:  # the rest of one that the parser has cut
                builder.add_protected(start, min(span.end, event.end), span.mask)
                start = builder.position
        builder.add_text(start, max(start, event.end), escape, has_references)


def _stays_whole(link: dict[str, str]) -> bool:
    """Return whether a link's text is an address, or a label that would be split into sentences."""
    if link["link_type"] in _TEXT_IS_LABEL:
        return bool(_SENTENCE_BREAK.search(link["id"]))
    return link["link_type"] in ("Autolink", "Email")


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
    if not _MAY_BE_MARKUP.search(text):
        return Counter()
    text = "a " + re.sub(r"\s*\n[\s>]*", " ", text)  # so that nothing in it can begin a block
    view = SiteView(text, 0, len(text))
    names = [event.tag or event.kind for event in parse_events(view.text)]
    counts = Counter(name for name in names if name in (*_INLINE_TAGS, *_PROTECTED_KINDS, "Image"))
    # In MDX, a brace begins code.
    return counts + Counter(syntax=len(view.inline_syntax), braces=len(re.findall("[{}]", text)))


def _unpack(variant: Any) -> tuple[str, Any]:
    """Return the name and the content of a Rust enum, which is a string or a dict of one key."""
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))
