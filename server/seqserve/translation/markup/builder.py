"""What every reader of markup makes: a text of the same length, in which only the words show."""

import html
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import regex

from seqserve.translation.overlay import Escape, Mark, Overlay
from seqserve.translation.protect import JOINER, Kind, Protected

MAX_DEPTH = 100  # of inline elements

Role = Literal["open", "close", "point", "void"]
ROLES: dict[str, Role] = {"start": "open", "end": "close", "empty": "void"}  # by kind of tag

_CONTROL = r"\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff"  # XML has no way to write these


def _as_reference(found: str) -> str:
    escaped = html.escape(found)
    return escaped if escaped != found else f"&#{ord(found)};" if found in " =`" else ""


TEXT = Escape(regex.compile(f"[&<>{_CONTROL}]"), _as_reference)
QUOTED = Escape(regex.compile(f"[&<>\"'{_CONTROL}]"), _as_reference)
UNQUOTED = Escape(regex.compile(f"[&<>\"' =`{_CONTROL}]"), _as_reference)

_REFERENCE = regex.compile(r"&(?:#\d{1,7}|#[xX][0-9A-Fa-f]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});?")
_FILLERS = {Kind.BLOCK: "\f", Kind.MARK: " ", Kind.WORD: " "}
_AS_SPACES = str.maketrans("\t\n\r", "   ")
_BEFORE_A_WORD = regex.compile(r"(?r)(?:[\s(\[\"“„«]|\A)\Z")
_AFTER_A_WORD = regex.compile(r"[\s\p{P}]|\Z")
_BETWEEN_SENTENCES = regex.compile(r"(?<=(?:\A|[\f\p{Sentence_Terminal}])\s*)\s+\p{Lu}")


class MarkupError(ValueError):
    def __init__(self, problem: str, line: int) -> None:
        super().__init__(f"line {line}: {problem}")
        self.problem, self.line = problem, line


class Tags(NamedTuple):
    """What the caller says of elements, by their names."""

    ignored: Collection[str] = ()
    splitting: Collection[str] = ()
    non_splitting: Collection[str] = ()


@dataclass
class Markup:
    plain: str  # a reference is its character, padded with JOINER. A block's markup is \f.
    structure: list[Protected]
    overlay: Overlay
    reflows: bool  # a line break in it is only a space
    attributes: "Markup | None" = None  # of the same text, with only their values showing

    def flowed(self) -> str:
        return self.plain.translate(_AS_SPACES) if self.reflows else self.plain


class Builder:
    """Takes a text's parts in order. Whatever it is not told of is kept, and ends a sentence."""

    def __init__(self, source: str, start: int = 0) -> None:
        self.source = source
        self.at = start
        self.overlay = Overlay()
        self._parts = [" " * start]
        self._block_start = start
        self._structure: list[Protected] = []
        self._open: list[tuple[str, int]] = []  # each name, with its place among the marks
        self._voids: list[int] = []  # marks that may stand for a word

    @cached_property
    def attributes(self) -> "Builder":
        return Builder(self.source)

    def error(self, problem: str, at: int) -> MarkupError:
        return MarkupError(problem, self.source.count("\n", 0, at) + 1)

    def text(self, start: int, end: int, escape: Escape, has_references: bool = True) -> None:
        self._skip_to(start)
        self._escape(escape)
        for match in _REFERENCE.finditer(self.source, start, end) if has_references else ():
            character = html.unescape(match[0])
            if 0 < len(character) <= 1 + match[0].endswith(";"):
                self._add(self.source[self.at : match.start()])
                self.character(match.start(), match.end(), character, escape)
        self._add(self.source[self.at : end])

    def character(self, start: int, end: int, character: str, escape: Escape) -> None:
        self._skip_to(start)
        self._escape(escape)
        self._add(character.ljust(end - start, JOINER))

    def word(self, start: int, end: int) -> None:
        """It is kept, and the model reads a stand-in."""
        self._skip_to(start)
        self._hide(end, Kind.WORD)

    def mark(
        self,
        start: int,
        end: int,
        role: Role,
        name: str | None = "",
        moved: str = "",
    ) -> None:
        """A void is an element with no content, as an image is. With no `name`, it has no pair."""
        self._skip_to(start)
        self._hide(end, Kind.MARK)
        marks, partner = self.overlay.marks, -1
        if role == "void":
            self._voids.append(len(marks))
        elif role == "open" and name is not None:
            self._open.append((name, len(marks)))
            if len(self._open) > MAX_DEPTH:
                raise self.error(f"it has over {MAX_DEPTH} inline elements in one another", start)
        elif role == "close" and any(own == name for own, _ in self._open):
            while (opened := self._open.pop())[0] != name:
                pass
            partner = marks[opened[1]].start
            marks[opened[1]] = marks[opened[1]]._replace(partner=start)
        marks.append(Mark(start, end, "point" if role == "void" else role, partner, moved))

    def finish(self, reflows: bool) -> Markup:
        self._skip_to(len(self.source))
        plain, marks = "".join(self._parts), self.overlay.marks
        words = {marks[at].start for at in self._voids if _is_a_word(plain, marks[at])}
        self.overlay.marks = [mark for mark in marks if mark.start not in words]
        structure = [Protected(*one[:2]) if one.start in words else one for one in self._structure]
        inner = self.attributes.finish(True) if "attributes" in vars(self) else None
        return Markup(plain, structure, self.overlay, reflows, inner)

    def _escape(self, escape: Escape) -> None:
        escapes = self.overlay.escapes
        if not escapes or escapes[-1][1] is not escape:
            escapes.append((self._block_start, escape))

    def _add(self, text: str) -> None:
        self._parts.append(text)
        self.at += len(text)

    def _hide(self, end: int, kind: Kind) -> None:
        self._structure.append(Protected(self.at, end, kind))
        self._add(_FILLERS[kind] * (end - self.at))

    def _skip_to(self, start: int) -> None:
        if start > self.at:
            self._hide(start, Kind.BLOCK)
            self._open.clear()
            self._block_start = start


def _is_a_word(plain: str, void: Mark) -> bool:
    """As in `Press <img> to go on`, and unlike a footnote's sign or an icon before a sentence."""
    before, after = plain[max(0, void.start - 40) : void.start], plain[void.end : void.end + 40]
    return bool(
        _BEFORE_A_WORD.search(before)
        and _AFTER_A_WORD.match(after)
        and not _BETWEEN_SENTENCES.match(before + after, len(before))
    )
