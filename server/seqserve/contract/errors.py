"""The errors that a Python caller can catch. A command prints one as a line, and exits."""

from __future__ import annotations

import errno
import importlib.util
import socket
import traceback
from dataclasses import dataclass
from typing import Any, Sequence

from seqserve.contract.wire import wire

MAX_LINE_CHARS = 600

_UNREACHABLE = {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH}
# Libraries define these for themselves, with no common base. The last two are what the DB-API has
# a database's driver raise for a connection that is refused, lost or closed.
_OUTAGE_CLASS_NAMES = {"ConnectionError", "TimeoutError", "InterfaceError", "OperationalError"}


class SeqserveError(Exception):
    """The base of the errors that seqserve raises to a Python caller.

    `code` is one of the API's error codes, and `details` is the list that an error reply has.
    """

    def __init__(
        self, message: str = "", code: str = "start_failed", details: Sequence[dict[str, Any]] = ()
    ) -> None:
        super().__init__(message)
        self.code = code
        self.details = list(details)


class PredictionError(SeqserveError):
    """An instance or a parameter was refused. The runner can still be used."""


class StartError(SeqserveError):
    """Something is wrong that the operator has to fix. The message says what, in one line."""


class LoggedStartError(StartError):
    """A StartError that is in the log already, so a command need not print it."""


class RetryableError(Exception):
    """Raise this in a hook or an annotator when something that it needs is away for a while.

    The caller gets a 503 with Retry-After, and no input is blamed.
    """


def is_retryable(error: BaseException) -> bool:
    """Return whether an exception, or one that led to it, says that trying again may help.

    A client library often raises an error of its own while it handles a ConnectionError.
    """
    seen = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        if _is_outage(cause):
            return True
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return False


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, (RetryableError, ConnectionError, TimeoutError, socket.gaierror)):
        return True
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return True
    return any(kind.__name__ in _OUTAGE_CLASS_NAMES for kind in type(error).__mro__)


@wire
@dataclass(frozen=True)
class ExceptionReport:
    """An exception as text, which can go from a worker to the front's log."""

    type_name: str
    message: str  # it can quote a caller's text
    stack: str

    def for_log(self, with_message: bool) -> str:
        """Return its type, its message if that is asked for, and its stack on further lines."""
        message = f": {self.message}" if with_message and self.message else ""
        return f"{self.type_name}{message}\n{self.stack}"


def describe_exception(error: BaseException) -> ExceptionReport:
    """Return the report of an exception that has been raised."""
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    return ExceptionReport(
        type(error).__name__, " ".join(str(error).split())[:MAX_LINE_CHARS], stack
    )


def require_extra(module: str, extra: str, feature: str) -> None:
    """Raise StartError if `module` is missing, and say that `feature` needs that pip extra."""
    if importlib.util.find_spec(module) is None:
        raise StartError(
            f"{feature} needs the extra named {extra}. "
            f"In seqserve's folder: pip install '.[{extra}]'"
        )


def one_line(error: BaseException) -> str:
    """Return an error as one short line. The line names its type, unless it is a StartError."""
    text = " ".join(str(error).split())[:MAX_LINE_CHARS]
    return text if isinstance(error, StartError) else f"{type(error).__name__}: {text}"
