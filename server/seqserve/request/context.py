"""The current request's caller, id and statistics.

They are context variables. A protocol sets them when a request arrives, and any code that runs for
that request can then read them, in whichever task or thread.
"""

import re
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

CALLER_HEADER = "x-caller"
_MAX_CALLER_CHARS = 128
_SAFE_REQUEST_ID = re.compile(r"[!-~]{1,128}")  # safe in a header and in a log line


@dataclass
class RequestStats:
    """What the log says of one request: the server's numbers and names, never a caller's text."""

    model: str = ""
    revision: str | None = None
    instances: int = 0
    beams: int = 0
    # By model, since a translation through English has two.
    input_tokens: Counter[str] = field(default_factory=Counter)
    output_tokens: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set of their codes
    failures: Counter[str] = field(default_factory=Counter)  # instances, by their error's code
    truncated: int = 0  # instances
    first_failure: dict[str, Any] = field(default_factory=dict)  # the first detail of its error
    refused_tokens: int = 0  # of the inputs that were too long
    reply_headers: dict[str, str] = field(default_factory=dict)  # that hooks have set, for gRPC
    # The name, start and end of each timed step, in seconds by perf_counter.
    periods: list[tuple[str, float, float]] = field(default_factory=list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Record the time that the block takes as a period of this name."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.periods.append((name, start, time.perf_counter()))

    def milliseconds(self) -> dict[str, float]:
        """Return the total time for each name.

        Where periods overlap, as those of several samples do, the time counts once.
        """
        totals: dict[str, float] = {}
        counted_until: dict[str, float] = {}
        for name, start, end in sorted(self.periods, key=lambda period: period[1]):
            start = max(start, counted_until.get(name, start))
            end = max(start, end)
            totals[name] = totals.get(name, 0) + 1000 * (end - start)
            counted_until[name] = end
        return totals


_caller: ContextVar[str] = ContextVar("caller", default="local")
_key_name: ContextVar[str] = ContextVar("key_name", default="")
_request_id: ContextVar[str] = ContextVar("request_id", default="")
_is_background: ContextVar[bool] = ContextVar("is_background", default=False)
_stats: ContextVar[RequestStats | None] = ContextVar("stats", default=None)


@contextmanager
def in_background() -> Iterator[None]:
    """Mark the block's requests as parts of a long job, such as a file, that nobody waits for."""
    token = _is_background.set(True)
    try:
        yield
    finally:
        _is_background.reset(token)


def is_background() -> bool:
    """Return whether the request is made in an `in_background` block."""
    return _is_background.get()


def begin_call(name: str, is_key_name: bool = False) -> str:
    """Set the current caller, and return its name as logs show it.

    `is_key_name` says that the name is that of an API key, and not just what the request claims.
    """
    _key_name.set(name if is_key_name else "")
    _caller.set(_escape_caller(name))
    return _caller.get()


def current_caller() -> str:
    """Return the caller's name, which is its API key's if that has one."""
    return _caller.get()


def current_key_name() -> str:
    """Return the name of the request's API key, or "" unless it is one of several named keys."""
    return _key_name.get()


def begin_request(offered_id: str | None) -> str:
    """Set and return the request's id, which is the caller's if that is safe, or else a new one."""
    if offered_id and _SAFE_REQUEST_ID.fullmatch(offered_id):
        _request_id.set(offered_id)
    else:
        _request_id.set(uuid.uuid4().hex)
    return _request_id.get()


def current_request_id() -> str:
    """Return the request's id. Outside a request, each call returns a new one."""
    return _request_id.get() or uuid.uuid4().hex


def begin_stats() -> RequestStats:
    """Give the request empty statistics, and return them."""
    stats = RequestStats()
    _stats.set(stats)
    return stats


def current_stats() -> RequestStats:
    """Return the request's statistics. Outside a request, return ones that nothing will read."""
    return _stats.get() or RequestStats()


def _escape_caller(name: str) -> str:
    """Shorten and percent-encode a name, so that it is safe in a log line."""
    return quote(name[:_MAX_CALLER_CHARS], safe="@:/[]", errors="replace")
