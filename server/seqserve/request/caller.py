"""Who sent the request in hand. Callers take turns."""

from contextvars import ContextVar
from urllib.parse import quote

HEADER = "x-caller"
NAME_CHARS = 128
_current: ContextVar[str] = ContextVar("caller", default="local")


def caller_name(offered: str) -> str:
    """Escaped, so that it is safe in a log line."""
    return quote(offered[:NAME_CHARS], safe="@:/[]", errors="replace")


def begin_call(offered: str) -> str:
    _current.set(caller_name(offered))
    return _current.get()


def current_caller() -> str:
    return _current.get()
