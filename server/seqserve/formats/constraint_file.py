"""A constraint as a setting has it: its own text, or `@file`."""

import json
from pathlib import Path
from typing import Any


def read_constraint(kind: str, value: str) -> Any:
    """Raises ValueError. A file of choices is a JSON list, or has one a line."""
    if is_file := value.startswith("@"):
        try:
            value = Path(value[1:]).expanduser().read_text("utf-8-sig")
        except OSError as error:
            raise ValueError(f"cannot be read from {value[1:]}: {error.strerror}") from None
    if kind == "choices" and is_file and not value.lstrip().startswith("["):
        return [line.strip() for line in value.splitlines() if line.strip()]
    if kind in ("choices", "json_schema"):
        try:
            return json.loads(value)
        except ValueError as error:
            raise ValueError(f"is not JSON: {error}") from None
    return value.strip("\n") if is_file else value
