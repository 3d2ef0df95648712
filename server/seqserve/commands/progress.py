"""A command's progress bar."""

import sys
from typing import Any

from tqdm import tqdm

_UPDATE_SECONDS = 0.2


def progress_bar(*arguments: Any, **options: Any) -> Any:
    """Return a tqdm bar on standard error, which shows only if that is a terminal."""
    options["disable"] = options.get("disable") or not sys.stderr.isatty()
    return tqdm(*arguments, mininterval=_UPDATE_SECONDS, **options)
