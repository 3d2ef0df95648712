"""Reads a constraint from a setting, which has the constraint's own text or `@file`."""

import json
from pathlib import Path
from typing import Any


def read_constraint(kind: str, value: str) -> Any:
    """Return the constraint as a request would have it. `kind` is the name of its parameter.

    A file of choices is a JSON list, or has a choice on each line. Raises ValueError.
    """
    is_file = value.startswith("@")
    text = _read_file(value[1:]) if is_file else value
    if kind == "choices" and is_file and not text.lstrip().startswith("["):
        return [line.strip() for line in text.splitlines() if line.strip()]
    if kind in ("choices", "json_schema"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise ValueError(f"is not JSON: {error}") from None
    return text.strip("\n") if is_file else text


def _read_file(path: str) -> str:
    try:
        return Path(path).expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot be read from {path}: {error.strerror}") from None
