"""A command's progress bar."""

import sys
from typing import Any

from tqdm import tqdm


def progress(*items: Any, **options: Any) -> Any:
    """In a log, where every update stays, it is updated seldom."""
    return tqdm(*items, mininterval=0.2 if sys.stderr.isatty() else 10, **options)
