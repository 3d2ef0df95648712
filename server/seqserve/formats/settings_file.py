"""A model folder's seqserve.toml, and a file that lists several models."""

import json
import os
import tomllib
from collections.abc import Container
from pathlib import Path
from typing import Any

from seqserve.contract.parameters import CONSTRAINTS

NAME = "seqserve.toml"
VERSION = 1
_PATHS = (
    "model",
    "generator",
    "tokenizer",
    "annotator_model",
    "calibration",
    "catalog",
    "link_model",
    "link_rules",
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
    "model_control",
    "state_dir",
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
    models = values.pop("models", None)
    found = _with_paths(folder, _checked(file, values, known))
    if isinstance(models, dict):
        for entry in models.values():
            own = entry if isinstance(entry, dict) else {}
            _checked(file, {name: own[name] for name in own.keys() - {"model"}}, known)
        return found | {"models": _models_beside(folder, models)}
    if models is not None:
        raise ValueError(f"{file} should have models as a table")
    return found


def read_models_file(file: Path) -> dict[str, Any]:
    """JSON or TOML. It is the table itself, or has it as `models` beside a `version`."""
    parse = json.loads if file.suffix.lower() == ".json" else tomllib.loads
    try:
        table = parse(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} cannot be read: {error}") from None
    if isinstance(table, dict) and table.pop("version", VERSION) != VERSION:
        raise ValueError(f"{file} needs `version = {VERSION}`, the only one known here")
    if isinstance(table, dict) and list(table) == ["models"]:
        table = table["models"]
    if not isinstance(table, dict):
        raise ValueError(f"{file} should be a table from names to models")
    return _models_beside(file.parent, table)


def _checked(file: Path, values: dict[str, Any], known: Container[str]) -> dict[str, Any]:
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"{file} has an unknown key, {name!r}")
        if name in _OPERATOR_ONLY or (name == "annotator" and ":" in str(value)):
            raise ValueError(f"{file} may not set this {name}. Use a flag or a variable")
        if name in CONSTRAINTS and str(value).startswith("@"):
            path = Path(os.path.abspath(file.parent / value[1:]))
            if not path.is_relative_to(os.path.abspath(file.parent)):
                raise ValueError(f"{file} may take {name} only from its own folder")
        for own in value.values() if name == "glossaries" and isinstance(value, dict) else ():
            path = Path(os.path.abspath(file.parent / str(own)))
            if not path.is_relative_to(os.path.abspath(file.parent)) or not path.exists():
                raise ValueError(f"{file} may take {name} only from its own folder")
    return values


def _models_beside(folder: Path, table: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _with_paths(folder, own) if isinstance(own, dict) else _beside(folder, own)
        for name, own in table.items()
    }


def _with_paths(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    found = values | {name: _beside(folder, values[name]) for name in _PATHS if name in values}
    for name in CONSTRAINTS:
        if str(values.get(name)).startswith("@"):
            found[name] = f"@{os.path.abspath(folder / values[name][1:])}"
    for key in ("adapters", "glossaries"):
        if isinstance(paths := values.get(key), dict):
            found[key] = {name: _beside(folder, path) for name, path in paths.items()}
    return found


def _beside(folder: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_beside(folder, one) for one in value]
    is_path = isinstance(value, str) and (value.startswith(".") or (folder / value).exists())
    return str(folder / value) if is_path else value
