"""The errors that a Python caller can catch. A command prints one as a line, and exits."""

from __future__ import annotations

import importlib.util
from typing import Any, Sequence

MAX_LINE_CHARS = 600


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
