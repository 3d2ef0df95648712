"""The request in hand: who sent it, its id, and what the front learns of it for the log."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import quote

CALLER_HEADER = "x-caller"
NAME_CHARS = 128
_caller: ContextVar[str] = ContextVar("caller", default="local")
_key_name: ContextVar[str] = ContextVar("key_name", default="")


def caller_name(offered: str) -> str:
    """Escaped, so that it is safe in a log line."""
    return quote(offered[:NAME_CHARS], safe="@:/[]", errors="replace")


def begin_call(offered: str, is_vouched_for: bool = False) -> str:
    _key_name.set(offered if is_vouched_for else "")
    _caller.set(caller_name(offered))
    return _caller.get()


def current_caller(claimed: str | None = None) -> str:
    """A key's name outranks what a request claims."""
    return caller_name(claimed) if claimed and not _key_name.get() else _caller.get()


def current_key_name() -> str:
    """Empty unless the request has one of several named keys."""
    return _key_name.get()


_request_id: ContextVar[str] = ContextVar("request_id", default="")
_ACCEPTED = re.compile(r"[!-~]{1,128}")  # safe in a header and in a log line


def begin_request(offered: str | None) -> str:
    _request_id.set(offered if offered and _ACCEPTED.fullmatch(offered) else uuid.uuid4().hex)
    return _request_id.get()


def current_request_id() -> str:
    return _request_id.get() or uuid.uuid4().hex


@dataclass
class RequestStats:
    """Numbers and names of the server's own, and never a caller's text."""

    model: str = ""
    revision: str | None = None
    instances: int = 0
    beams: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    warnings: dict[str, None] = field(default_factory=dict)  # their codes, in order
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


_stats: ContextVar[RequestStats | None] = ContextVar("stats", default=None)


def begin_stats() -> RequestStats:
    _stats.set(stats := RequestStats())
    return stats


def current_stats() -> RequestStats:
    return _stats.get() or RequestStats()
