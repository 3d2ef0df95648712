"""The errors that a Python caller can catch."""

from __future__ import annotations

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
