"""Reads a model folder's seqserve.toml, and a file that lists several models.

A relative path in either starts from the file's own folder. A model folder may come from anyone,
so its file may set only what the declarations allow it. A list of models is the operator's.
"""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqserve.contract.declaration import Declaration, Scope, Trait

FILE_NAME = "seqserve.toml"
VERSION = 1

Declarations = Mapping[str, Declaration]


def read_settings_file(folder: Path, declarations: Declarations) -> dict[str, Any]:
    """Return the settings in a folder's seqserve.toml, or none if there is no such file.

    Raises ValueError if the file is broken, or sets what a model folder may not.
    """
    file = folder / FILE_NAME
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise ValueError(f"{file} cannot be read as UTF-8 TOML: {error}") from None
    if values.pop("version", None) != VERSION:
        raise _wrong_version(file)

    for name, value in values.items():
        _check_setting(file, name, value, declarations)
    settings = _resolve_paths(folder, values, declarations)
    if "models" in values:
        _check_models(file, values["models"], declarations)
        settings["models"] = _resolve_model_paths(folder, values["models"], declarations)
    return settings


def read_models_file(file: Path, declarations: Declarations) -> dict[str, Any]:
    """Return the table of models in a JSON or TOML file. Raises ValueError.

    The file is the table itself, or has it as `models` beside a `version`.
    """
    parse = json.loads if file.suffix.lower() == ".json" else tomllib.loads
    try:
        table = parse(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} cannot be read: {error}") from None
    if isinstance(table, dict):
        if table.pop("version", VERSION) != VERSION:
            raise _wrong_version(file)
        if list(table) == ["models"]:
            table = table["models"]
    if not isinstance(table, dict):
        raise ValueError(f"{file} should be a table from names to models")
    return _resolve_model_paths(file.parent, table, declarations)


def _wrong_version(file: Path) -> ValueError:
    return ValueError(f"{file} needs `version = {VERSION}`, the only one known here")


def _check_models(file: Path, models: Any, declarations: Declarations) -> None:
    """Hold each entry of a model folder's `models` to the folder's rules, but for its `model`."""
    if not isinstance(models, dict):
        raise ValueError(f"{file} should have models as a table")
    for entry in models.values():
        if isinstance(entry, dict):
            for name, value in entry.items():
                if name != "model":
                    _check_setting(file, name, value, declarations)


def _check_setting(file: Path, name: str, value: Any, declarations: Declarations) -> None:
    """Raise ValueError unless a model folder may give this setting this value."""
    if name not in declarations:
        raise ValueError(f"{file} has an unknown key, {name!r}")
    declared = declarations[name]
    names_code = Trait.MAY_NAME_CODE in declared.traits and ":" in str(value)
    if Scope.FOLDER not in declared.scope or names_code:
        raise ValueError(f"{file} may not set this {name}. Use a flag or a variable")
    if _reads_outside(file.parent, declared.traits, value):
        raise ValueError(f"{file} may take {name} only from its own folder")


def _reads_outside(folder: Path, traits: Trait, value: Any) -> bool:
    """Return whether a value that must keep to the folder's own files names any other."""
    root = Path(os.path.abspath(folder))
    if _names_constraint_file(traits, value):
        return not _absolute(folder, value[1:]).is_relative_to(root)
    if Trait.CONFINED in traits and isinstance(value, dict | list | str):
        names = (
            value.values()
            if isinstance(value, dict)
            else value
            if isinstance(value, list)
            else [value]
        )
        # A file that is missing here would be looked for in the working directory.
        paths = (_absolute(folder, str(path)) for path in names)
        return not all(path.is_relative_to(root) and path.exists() for path in paths)
    return False


def _resolve_model_paths(
    folder: Path, table: dict[str, Any], declarations: Declarations
) -> dict[str, Any]:
    """Resolve the paths in a table of models, whose entries are settings or just a `model`."""
    resolved = {}
    for name, entry in table.items():
        if isinstance(entry, dict):
            resolved[name] = _resolve_paths(folder, entry, declarations)
        else:
            resolved[name] = _resolve_path(folder, entry)
    return resolved


def _resolve_paths(
    folder: Path, values: dict[str, Any], declarations: Declarations
) -> dict[str, Any]:
    """Return a copy of the settings in which each relative path starts from `folder`."""
    resolved = dict(values)
    for name, value in values.items():
        if name not in declarations:
            continue  # an entry of a list of models, which is checked later
        traits = declarations[name].traits
        if Trait.PATH in traits:
            resolved[name] = _resolve_path(folder, value)
        elif Trait.PATH_TABLE in traits and isinstance(value, dict):
            resolved[name] = {key: _resolve_path(folder, path) for key, path in value.items()}
        elif _names_constraint_file(traits, value):
            resolved[name] = f"@{_absolute(folder, value[1:])}"
    return resolved


def _resolve_path(folder: Path, value: Any) -> Any:
    """Join a path, or each of a list, to `folder`. Leave anything else, such as a hub id."""
    if isinstance(value, list):
        return [_resolve_path(folder, entry) for entry in value]
    is_path = isinstance(value, str) and (value.startswith(".") or (folder / value).exists())
    return str(folder / value) if is_path else value


def _names_constraint_file(traits: Trait, value: Any) -> bool:
    return Trait.CONSTRAINT in traits and isinstance(value, str) and value.startswith("@")


def _absolute(folder: Path, path: str) -> Path:
    """Join the two, and take out any `..` without following links."""
    return Path(os.path.abspath(folder / path))
