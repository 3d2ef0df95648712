"""The errors that a Python caller can catch, and that stop a command with one line."""

from __future__ import annotations

import importlib.util
from typing import Any, Sequence


class SeqserveError(Exception):
    """`code` is one of the API's error codes, and `details` says where, as in a reply."""

    def __init__(
        self, message: str = "", code: str = "start_failed", details: Sequence[dict[str, Any]] = ()
    ) -> None:
        super().__init__(message)
        self.code = code
        self.details = list(details)


class PredictionError(SeqserveError):
    """An instance or a parameter was refused. The runner is none the worse."""


class StartError(SeqserveError):
    """Something that the operator has to mend. The message says what, in one line."""


def require_extra(module: str, extra: str, what: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise StartError(
            f"{what} needs the extra named {extra}. In seqserve's folder: pip install '.[{extra}]'"
        )


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())[:600]
    return text if isinstance(error, StartError) else f"{type(error).__name__}: {text}"
