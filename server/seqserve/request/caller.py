"""Who sent the request in hand. Callers take turns."""

from contextvars import ContextVar
from urllib.parse import quote

HEADER = "x-caller"
NAME_CHARS = 128
_current: ContextVar[str] = ContextVar("caller", default="local")
_vouched: ContextVar[bool] = ContextVar("vouched", default=False)


def caller_name(offered: str) -> str:
    """Escaped, so that it is safe in a log line."""
    return quote(offered[:NAME_CHARS], safe="@:/[]", errors="replace")


def begin_call(offered: str, is_vouched_for: bool = False) -> str:
    _vouched.set(is_vouched_for)
    _current.set(caller_name(offered))
    return _current.get()


def current_caller(claimed: str | None = None) -> str:
    """A key's name outranks what a request claims."""
    return caller_name(claimed) if claimed and not _vouched.get() else _current.get()
