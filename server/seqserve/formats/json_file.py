"""Reads a JSON file that a model or a catalog needs in order to start."""

import json
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError, one_line


def read_json(path: Path) -> Any:
    """Parse a JSON file. Raises StartError if it is unreadable or invalid."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StartError(f"Cannot read {path}: {one_line(error)}") from None
