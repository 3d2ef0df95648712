"""Builds what every reader of markup makes: a text of the same length, with only the words in it.

A reader goes through the source in order, and tells the builder of each run of text, each inline
tag, and each inline element that is kept as it is. Whatever it leaves out is block markup.
"""

import html
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

import regex

from seqserve.translation.segment.masked_text import (
    JOINER,
    Escape,
    InlineTag,
    Mask,
    Overlay,
    ProtectedSpan,
)

MARKUP_KEPT = "No translation of this was valid in its format, so it is left as it was."
MAX_DEPTH = 100  # of inline elements inside one another

# A void element has no content, as an image has none, and may stand for a word of its sentence.
Role = Literal["open", "close", "point", "void"]
ROLES: dict[str, Role] = {"start": "open", "end": "close", "empty": "void"}  # by kind of tag

_CONTROL = r"\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff"  # XML has no way to write these


def _as_reference(character: str) -> str:
    """Return the reference for a character, or nothing for a control character."""
    if character in " =`":
        return f"&#{ord(character)};"
    escaped = html.escape(character)
    return escaped if escaped != character else ""


ESCAPE_TEXT = Escape(regex.compile(f"[&<>{_CONTROL}]"), _as_reference)
ESCAPE_QUOTED_ATTRIBUTE = Escape(regex.compile(f"[&<>\"'{_CONTROL}]"), _as_reference)
ESCAPE_BARE_ATTRIBUTE = Escape(regex.compile(f"[&<>\"' =`{_CONTROL}]"), _as_reference)

_REFERENCE = regex.compile(r"&(?:#\d{1,7}|#[xX][0-9A-Fa-f]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});?")
_BREAKS_TO_SPACES = str.maketrans("\t\n\r", "   ")
_BEFORE_A_WORD = regex.compile(r"(?r)(?:[\s(\[\"“„«]|\A)\Z")
_AFTER_A_WORD = regex.compile(r"[\s\p{P}]|\Z")
_BETWEEN_SENTENCES = regex.compile(r"(?<=(?:\A|[\f\p{Sentence_Terminal}])\s*)\s+\p{Lu}")
_CONTEXT_CHARS = 40  # that are looked at on each side of a void element


class MarkupError(ValueError):
    """The text is not valid in its format."""

    def __init__(self, problem: str, line: int) -> None:
        super().__init__(f"line {line}: {problem}")
        self.problem, self.line = problem, line


class ElementRules(NamedTuple):
    """The elements that the caller wants treated in a certain way, and the text's languages."""

    ignored: Collection[str] = ()  # their content is left alone
    splitting: Collection[str] = ()  # they always end a sentence
    non_splitting: Collection[str] = ()  # they never do
    # These two are BCP 47 tags, for HTML's `lang`.
    source_language: str | None = None
    target_language: str | None = None


@dataclass
class ParsedMarkup:
    """A text with its markup told apart from its words."""

    # The source with inline markup as spaces, block markup as form feeds, and each reference as its
    # character, padded with JOINER.
    plain: str
    markup_spans: list[ProtectedSpan]
    overlay: Overlay
    ignores_line_breaks: bool  # in this format, a line break is only a space
    attributes: "ParsedMarkup | None" = None  # the same source, with only their values as words

    def without_line_breaks(self) -> str:
        """Return `plain` with the line breaks that mean nothing in this format made spaces."""
        return self.plain.translate(_BREAKS_TO_SPACES) if self.ignores_line_breaks else self.plain


class MarkupBuilder:
    """Takes the parts of a source in their order, and makes its `ParsedMarkup`."""

    def __init__(self, source: str, start: int = 0) -> None:
        self.source = source
        self.position = start  # up to which the source has been described
        self.overlay = Overlay()
        self._plain_parts = [" " * start]
        self._block_start = start
        self._markup_spans: list[ProtectedSpan] = []
        self._open_tags: list[tuple[str, int]] = []  # each name, with its index in overlay.tags
        self._void_tags: list[int] = []  # their indices in overlay.tags
        self._attributes: MarkupBuilder | None = None

    @property
    def attributes(self) -> "MarkupBuilder":
        """A second builder for the same source, which takes the attribute values to translate."""
        if self._attributes is None:
            self._attributes = MarkupBuilder(self.source)
        return self._attributes

    def error(self, problem: str, offset: int) -> MarkupError:
        """Return an error that names the line of this offset."""
        return MarkupError(problem, self.source.count("\n", 0, offset) + 1)

    def add_text(self, start: int, end: int, escape: Escape, has_references: bool = True) -> None:
        """Add words to translate. Their translation will be escaped with `escape`."""
        self._skip_to(start)
        self._use_escape(escape)
        if has_references:
            for match in _REFERENCE.finditer(self.source, start, end):
                character = html.unescape(match[0])
                # A longer result is no reference, or one with other text after it, as in &ampere.
                if 0 < len(character) <= (2 if match[0].endswith(";") else 1):
                    self._append(self.source[self.position : match.start()])
                    self.add_character(match.start(), match.end(), character, escape)
        self._append(self.source[self.position : end])

    def add_character(self, start: int, end: int, character: str, escape: Escape) -> None:
        """Add a span that stands for one character, as a reference or a backslash escape does."""
        self._skip_to(start)
        self._use_escape(escape)
        self._append(character.ljust(end - start, JOINER))

    def add_protected(self, start: int, end: int, mask: Mask = Mask.WORD) -> None:
        """Add a span that is kept as it is, and for which the model reads a placeholder."""
        self._skip_to(start)
        self._hide(end, mask)

    def add_tag(
        self, start: int, end: int, role: Role, name: str | None = "", replacement: str = ""
    ) -> None:
        """Add an inline tag. Tags of one `name` pair up, and one whose name is None has no pair."""
        self._skip_to(start)
        self._hide(end, Mask.INLINE_TAG)
        tags, partner = self.overlay.tags, -1
        if role == "void":
            self._void_tags.append(len(tags))
            role = "point"
        elif role == "open" and name is not None:
            self._open_tags.append((name, len(tags)))
            if len(self._open_tags) > MAX_DEPTH:
                raise self.error(f"it has over {MAX_DEPTH} inline elements in one another", start)
        elif role == "close" and (index := self._close(name)) is not None:
            partner = tags[index].start
            tags[index] = tags[index]._replace(partner=start)
        tags.append(InlineTag(start, end, role, partner, replacement))

    def finish(self, ignores_line_breaks: bool) -> ParsedMarkup:
        """Return the result. A void element that stands for a word becomes a protected span."""
        self._skip_to(len(self.source))
        plain, tags = "".join(self._plain_parts), self.overlay.tags
        voids = (tags[index] for index in self._void_tags)
        word_starts = {void.start for void in voids if _stands_for_a_word(plain, void)}
        self.overlay.tags = [tag for tag in tags if tag.start not in word_starts]
        markup_spans = [
            span._replace(mask=Mask.WORD) if span.start in word_starts else span
            for span in self._markup_spans
        ]
        attributes = self._attributes.finish(True) if self._attributes else None
        return ParsedMarkup(plain, markup_spans, self.overlay, ignores_line_breaks, attributes)

    def _close(self, name: str | None) -> int | None:
        """Close the innermost open element of this name, with any inside it. Return its index."""
        for depth in reversed(range(len(self._open_tags))):
            open_name, index = self._open_tags[depth]
            if open_name == name:
                del self._open_tags[depth:]
                return index
        return None

    def _use_escape(self, escape: Escape) -> None:
        escapes = self.overlay.escapes
        if not escapes or escapes[-1][1] is not escape:
            escapes.append((self._block_start, escape))

    def _append(self, text: str) -> None:
        self._plain_parts.append(text)
        self.position += len(text)

    def _hide(self, end: int, mask: Mask) -> None:
        self._markup_spans.append(ProtectedSpan(self.position, end, mask))
        self._append(("\f" if mask is Mask.BLOCK else " ") * (end - self.position))

    def _skip_to(self, start: int) -> None:
        """Take whatever the reader passed over as block markup, which no inline element crosses."""
        if start > self.position:
            self._hide(start, Mask.BLOCK)
            self._open_tags.clear()
            self._block_start = start


def _stands_for_a_word(plain: str, void: InlineTag) -> bool:
    """True as in `Press <img> to go on`. A footnote's sign or an icon before a sentence is none."""
    before = plain[max(0, void.start - _CONTEXT_CHARS) : void.start]
    after = plain[void.end : void.end + _CONTEXT_CHARS]
    return bool(
        _BEFORE_A_WORD.search(before)
        and _AFTER_A_WORD.match(after)
        and not _BETWEEN_SENTENCES.match(before + after, len(before))
    )
