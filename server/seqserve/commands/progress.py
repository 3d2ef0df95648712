"""A command's progress bar."""

import sys
from typing import Any

from tqdm import tqdm

_TERMINAL_UPDATE_SECONDS = 0.2
_LOG_UPDATE_SECONDS = 10  # a log keeps every update


def progress_bar(*arguments: Any, **options: Any) -> Any:
    """Return a tqdm bar on standard error, which is updated seldom unless that is a terminal."""
    interval = _TERMINAL_UPDATE_SECONDS if sys.stderr.isatty() else _LOG_UPDATE_SECONDS
    return tqdm(*arguments, mininterval=interval, **options)
