"""Turns a server's settings into its list of models, each with its own settings.

The list is the one `model`, or the `models` setting: a table, a file with a table, or a folder of
model folders. It is read again at each reload.
"""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.contract.errors import StartError
from seqserve.formats.settings_file import read_models_file, read_settings_file
from seqserve.settings import DECLARATIONS, DEFAULT_MODEL, HOST_SETTINGS, Settings, load_settings
from seqserve.settings.model import model_folder
from seqserve.settings.server import MODEL_NAME_PATTERN

log = logging.getLogger(__name__)

# This is served beside the default model, which translates poorly.
DEFAULT_TRANSLATOR = {"model": "google-t5/t5-small", "language_pairs": "en-de,en-fr,en-ro"}
_REDACTION_SETTINGS = {
    "annotator",
    "annotator_model",
    "catalog",
    "catalog_columns",
    "catalog_encoding",
    "redact",
    "redact_patterns",
    "require_redaction",
    "restore",
}
_PREFIX_OF_NO_VARIABLE = "="  # a variable's name cannot have this character


class ListedModel(NamedTuple):
    """One model of the list."""

    settings: Settings
    error: str = ""  # why its own settings are bad. `settings` are then the server's


def list_models(server: Settings) -> dict[str, ListedModel]:
    """Return the models by name, as their files are now. The first is the default of requests.

    Raises StartError for a fault of the list itself. One model's fault is only its `error`.
    """
    if server.models is None:
        models = _list_single_model(server)
    else:
        server = load_settings(
            **server.from_operator
        )  # a seqserve.toml may hold the list: read it again
        entries = _read_entries(server.models or {})
        names = sorted(entries, key=lambda name: name != server.model_name)  # that one comes first
        models = {name: _load_entry(name, entries[name], server) for name in names}
    for name in server.preload or ():
        if name not in models:
            raise StartError(f"Bad setting: preload has {name}, which is not among the models")
    return models


def first_model(server: Settings) -> Settings:
    """Return the first model's settings, for a command that runs only one. Raises StartError."""
    settings, error = next(iter(list_models(server).values()))
    if error:
        raise StartError(error)
    return settings


def _list_single_model(server: Settings) -> dict[str, ListedModel]:
    """Return the server's one model, and beside the default model its translator."""
    models = {server.model_name: ListedModel(server.for_reload())}
    if server.model == DEFAULT_MODEL and "generator" not in server.from_operator:
        of_host = {name: getattr(server, name) for name in HOST_SETTINGS}
        values = of_host | DEFAULT_TRANSLATOR
        if server.redacts({}):  # or it would be a way around that
            values |= server.model_dump(include=_REDACTION_SETTINGS, exclude_none=True)
        translator = _load_without_variables("translate", values)
        models.setdefault("translate", ListedModel(translator))
    return models


def _read_entries(models: str | dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each name's entry, as a table of settings that has a `model`."""
    try:
        table = models if isinstance(models, dict) else _read_table(Path(models).expanduser())
    except (OSError, ValueError) as error:
        raise StartError(f"Bad setting: models: {error}") from None
    if not table:
        raise StartError("Bad setting: models names no model")
    entries = {}
    for name, value in table.items():
        entry = value if isinstance(value, dict) else {"model": value}
        entry.setdefault("model", entry.get("generator"))
        _check_entry(name, entry)
        entries[name] = entry
    return entries


def _check_entry(name: str, entry: dict[str, Any]) -> None:
    if not re.fullmatch(MODEL_NAME_PATTERN, name):
        raise StartError(f"Bad setting: models has {name!r}. Use letters, digits, . _ and -")
    for key in entry:
        if key not in DECLARATIONS:
            raise StartError(f"Bad setting: {key}, of {name} in models, is no setting")
        if key in Settings.SERVER_ONLY:
            raise StartError(f"Bad setting: {key}, of {name} in models, is the whole server's")
    if not isinstance(entry["model"], str | Path):
        raise StartError(f"Bad setting: {name} in models needs a model: a hub id or a folder")


def _read_table(path: Path) -> dict[str, Any]:
    """Return the table in a file, or one that names each model folder in a folder."""
    if path.is_file():
        return read_models_file(path, DECLARATIONS)
    table = {}
    for folder in sorted(path.iterdir()):
        # Kubernetes' volumes bring `..data`, and a disk's root has `lost+found`.
        if not folder.is_dir() or folder.name.startswith(".") or folder.name == "lost+found":
            continue
        if re.fullmatch(MODEL_NAME_PATTERN, folder.name):
            table[folder.name] = str(folder)
        else:
            log.warning(
                "%s is not served: a name may have only letters, digits, . _ and -.", folder
            )
    if (path / "config.json").exists():
        raise ValueError(f"{path} is one model. Give it as model, or name the folder above it")
    return table


def _load_entry(name: str, entry: dict[str, Any], server: Settings) -> ListedModel:
    """Return one model's settings: its entry's, over its seqserve.toml's, over the server's."""
    # Unless max_batch_tokens is set, a cache is sized to the card, and leaves other models no room.
    from_server = {"max_batch_tokens": server.max_batch_tokens} | server.entry_defaults
    if from_server.get("generator") != "none":
        from_server.pop("generator", None)  # it would take the place of each entry's own model
    try:
        stored = read_settings_file(model_folder(str(entry["model"])), DECLARATIONS)
        from_folder = {key: stored[key] for key in stored if key not in Settings.SERVER_ONLY}
        return ListedModel(_load_without_variables(name, from_server | from_folder | entry))
    except Exception as error:  # whatever a broken folder causes, it is that model's alone
        return ListedModel(server.model_copy(update={"model_name": name}), str(error))


def _load_without_variables(name: str, values: dict[str, Any]) -> Settings:
    """Return the settings of one named model, to which no SEQSERVE_* variable is added."""
    single_model = {"model_name": name, "models": None, "preload": None}
    return load_settings(**values | single_model | {"_env_prefix": _PREFIX_OF_NO_VARIABLE})
