"""What the front learns of the request in hand, for the protocol that answers and logs it."""

from contextvars import ContextVar
from typing import Any

_current: ContextVar[dict[str, Any]] = ContextVar("notes")


def begin_notes() -> dict[str, Any]:
    _current.set({})
    return _current.get()


def note(**facts: Any) -> None:
    _current.get({}).update(facts)
