"""The id that ties a reply, its error and its log line together."""

import re
import uuid
from contextvars import ContextVar

_current: ContextVar[str] = ContextVar("request_id", default="")
_ACCEPTED = re.compile(r"[!-~]{1,128}")  # safe in a header and in a log line


def begin_request(offered: str | None) -> str:
    _current.set(offered if offered and _ACCEPTED.fullmatch(offered) else uuid.uuid4().hex)
    return _current.get()


def current_request_id() -> str:
    return _current.get() or uuid.uuid4().hex
