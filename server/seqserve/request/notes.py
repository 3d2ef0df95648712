"""What the front learns of the request in hand, for the protocol that answers and logs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Notes:
    """Numbers and names of the server's own, and never a caller's text."""

    revision: str | None = None
    instances: int = 0
    beams: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    periods: list[tuple[str, float, float]] = field(default_factory=list)  # by perf_counter

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.periods.append((name, began, time.perf_counter()))

    def milliseconds(self) -> dict[str, float]:
        """By name. Periods that overlap, as those of several samples do, count once."""
        totals: dict[str, float] = {}
        ends: dict[str, float] = {}
        for name, start, end in sorted(self.periods, key=lambda period: period[1]):
            reached = max(start, ends.get(name, start))
            ends[name] = max(end, reached)
            totals[name] = totals.get(name, 0) + 1000 * (ends[name] - reached)
        return totals


_current: ContextVar[Notes | None] = ContextVar("notes", default=None)


def begin_notes() -> Notes:
    _current.set(notes := Notes())
    return notes


def current_notes() -> Notes:
    return _current.get() or Notes()
