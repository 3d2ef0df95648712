"""Edits of a text: replacing spans of it, and following offsets through the replacements."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar


class Edit(NamedTuple):
    """Puts `text` in the place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class _Spanning(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


SpanT = TypeVar("SpanT", bound=_Spanning)


def spans_within(spans: Sequence[SpanT], start: int, end: int) -> list[SpanT]:
    """Return those of the sorted `spans` that lie wholly between `start` and `end`."""
    first = bisect_left(spans, start, key=lambda span: span.start)
    last = bisect_left(spans, end, key=lambda span: span.start)
    return [span for span in spans[first:last] if span.end <= end]


def apply_edits(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with the edits made. They are sorted, and do not overlap."""
    parts = []
    for edit in edits:
        parts += [text[start : edit.start], edit.text]
        start = edit.end
    return "".join([*parts, text[start:end]])


def shift_offset(edits: Iterable[Edit], offset: int, is_end: bool = False) -> int:
    """Return where an offset lies once the sorted edits are made.

    An offset inside an edit goes to the start of the new text, or with `is_end` to its end.
    """
    shift = 0
    for start, end, text in edits:
        if offset < start or (offset == start and (is_end or start < end)):
            break
        if offset < end:
            return start + shift + (len(text) if is_end else 0)
        shift += len(text) - (end - start)
    return offset + shift
