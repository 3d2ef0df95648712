"""What lies over a text besides its words: inline tags, glossary terms, and how to escape."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

import regex


class Edit(NamedTuple):
    start: int
    end: int
    text: str  # in its place


class Mark(NamedTuple):
    """An inline tag. The model never reads it, and alignment finds its place in the answer."""

    start: int
    end: int
    role: Literal["open", "close", "point"]
    partner: int = -1  # where the other tag of its pair starts
    moved: str = ""  # in place of its own text, once its content is translated


class Escape(NamedTuple):
    """Keeps what a model writes from becoming markup."""

    pattern: "regex.Pattern[str]"
    spell: Callable[[str], str]

    def edits(self, text: str) -> Iterator[Edit]:
        return (Edit(m.start(), m.end(), self.spell(m[0])) for m in self.pattern.finditer(text))


Spanned = TypeVar("Spanned", Edit, Mark)


@dataclass
class Overlay:
    """Each list is in the order of the text."""

    marks: list[Mark] = field(default_factory=list)
    terms: list[Edit] = field(default_factory=list)  # each with its translation
    patches: list[Edit] = field(default_factory=list)  # of what is otherwise kept as it is
    escapes: list[tuple[int, Escape]] = field(default_factory=list)  # each from there on
    # Whether a sentence's translation has the markup of its source.
    is_alike: Callable[[str, str], bool] = lambda source, answer: True

    def kept(self, text: str, start: int, end: int) -> str:
        return applied(text, within(self.patches, start, end), start, end)

    def escape_at(self, at: int) -> Escape | None:
        count = bisect_right(self.escapes, at, key=lambda one: one[0])
        return self.escapes[count - 1][1] if count else None

    def escaped(self, text: str, at: int) -> str:
        escape = self.escape_at(at)
        return applied(text, escape.edits(text)) if escape else text


def within(spans: Sequence[Spanned], start: int, end: int) -> list[Spanned]:
    first, last = (bisect_left(spans, at, key=lambda one: one.start) for at in (start, end))
    return [one for one in spans[first:last] if one.end <= end]


def applied(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    parts = []
    for edit in edits:
        parts += [text[start : edit.start], edit.text]
        start = edit.end
    return "".join([*parts, text[start:end]])


def shifted(edits: Iterable[Edit], at: int, is_end: bool = False) -> int:
    """An offset, once the edits are applied. Within one, it goes to that one's edge."""
    shift = 0
    for start, end, text in edits:
        if at < start or (at == start and (is_end or start < end)):
            break
        if at < end:
            return start + shift + len(text) * is_end
        shift += len(text) - (end - start)
    return at + shift
