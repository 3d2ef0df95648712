"""A model folder's seqserve.toml."""

import os
import tomllib
from collections.abc import Container
from pathlib import Path
from typing import Any

from seqserve.contract.parameters import CONSTRAINTS

NAME = "seqserve.toml"
VERSION = 1
_PATHS = (
    "generator",
    "tokenizer",
    "annotator_model",
    "calibration",
    "catalog",
    "database_dir",
    "type_mapping",
    "banned_phrases",
)
# A model folder may come from anyone. It says how its model runs, not what else the host does.
_OPERATOR_ONLY = (
    "api_key",
    "model",
    "host",
    "http_port",
    "grpc_port",
    "enable_grpc",
    "cors_origins",
    "root_path",
    "playground",
    "log_format",
    "bootleg_python",
)


def read_settings_file(folder: Path, known: Container[str]) -> dict[str, Any]:
    """Its settings, with paths taken from the folder, or none if there is no such file."""
    file = folder / NAME
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise ValueError(f"{file} cannot be read as UTF-8 TOML: {error}") from None
    if values.pop("version", None) != VERSION:
        raise ValueError(f"{file} needs `version = {VERSION}`, the only one known here")
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"{file} has an unknown key, {name!r}")
        if name in _OPERATOR_ONLY or (name == "annotator" and ":" in str(value)):
            raise ValueError(f"{file} may not set this {name}. Use a flag or a variable")
    for name in CONSTRAINTS:
        if str(values.get(name)).startswith("@"):
            path = Path(os.path.abspath(folder / values[name][1:]))
            if not path.is_relative_to(os.path.abspath(folder)):
                raise ValueError(f"{file} may take {name} only from its own folder")
            values[name] = f"@{path}"
    if isinstance(adapters := values.get("adapters"), dict):
        values["adapters"] = {name: _beside(folder, path) for name, path in adapters.items()}
    return values | {name: _beside(folder, values[name]) for name in _PATHS if name in values}


def _beside(folder: Path, value: Any) -> Any:
    is_path = isinstance(value, str) and (value.startswith(".") or (folder / value).exists())
    return str(folder / value) if is_path else value
