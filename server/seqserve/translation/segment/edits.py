"""Edits of a text: replacing spans of it, and following offsets through the replacements."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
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


class OffsetMap:
    """Tells where the offsets of a text lie once some sorted edits are made."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits = edits
        growths = (len(text) - (end - start) for start, end, text in edits)
        self._shifts = list(accumulate(growths, initial=0))  # before each edit, and after the last

    def offset(self, offset: int, is_end: bool = False) -> int:
        """An offset inside an edit goes to the start of the new text, or with `is_end` its end."""

        def is_not_passed(edit: Edit) -> bool:
            return offset < edit.end or (is_end and offset == edit.start)

        index = bisect_left(self._edits, True, key=is_not_passed)
        if index < len(self._edits) and (edit := self._edits[index]).start < offset:
            return edit.start + self._shifts[index] + (len(edit.text) if is_end else 0)
        return offset + self._shifts[index]

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Return the span that this one becomes, which takes in any edit that it touches."""
        return self.offset(start), self.offset(end, is_end=True)
