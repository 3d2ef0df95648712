"""The models that a server's settings name, each with settings of its own."""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.contract.errors import StartError
from seqserve.formats.settings_file import read_models_file, read_settings_file
from seqserve.settings import DEFAULT_MODEL, Settings, load_settings
from seqserve.settings.model import NAME, ModelSettings, model_folder

log = logging.getLogger(__name__)

# Served beside the default model, which translates poorly.
DEFAULT_TRANSLATOR = {"model": "google-t5/t5-small", "language_pairs": "en-de,en-fr,en-ro"}
_ABOUT_THE_HOST = """devices drafts draft_history dtype engine int8_drafts kernels max_batch_size
max_batch_tokens max_input_chars max_instances max_queue max_worker_memory request_timeout
stall_timeout standby start_timeout threads glossaries""".split()
_UNUSED = "="  # no variable's name has one


class Listed(NamedTuple):
    settings: Settings
    error: str = ""  # its own settings are bad, and the server's stand in for them


def list_models(server: Settings) -> dict[str, Listed]:
    """By name, as the files are now. The first answers a request that names none.

    Raises StartError for a fault of the list itself.
    """
    if server.models is None:
        found = {server.model_name: Listed(server.afresh())}
        if server.model == DEFAULT_MODEL and "generator" not in server.given:
            usual = {name: getattr(server, name) for name in _ABOUT_THE_HOST}
            found.setdefault("translate", Listed(_only("translate", usual | DEFAULT_TRANSLATOR)))
    else:
        server = load_settings(**server.given)  # a seqserve.toml may hold the list
        entries = _entries(server.models or {})
        names = sorted(entries, key=lambda name: name != server.model_name)
        found = {name: _listed(name, entries[name], server) for name in names}
    if unknown := [name for name in server.preload or () if name not in found]:
        raise StartError(f"Bad setting: preload has {unknown[0]}, which is not among the models")
    return found


def first_model(server: Settings) -> Settings:
    """For a command that runs one model."""
    settings, error = next(iter(list_models(server).values()))
    if error:
        raise StartError(error)
    return settings


def _entries(models: str | dict[str, Any]) -> dict[str, dict[str, Any]]:
    try:
        table = models if isinstance(models, dict) else _read(Path(models).expanduser())
    except (OSError, ValueError) as error:
        raise StartError(f"Bad setting: models: {error}") from None
    if not table:
        raise StartError("Bad setting: models names no model")
    entries = {n: own if isinstance(own, dict) else {"model": own} for n, own in table.items()}
    for name, entry in entries.items():
        if not re.fullmatch(NAME, name):
            raise StartError(f"Bad setting: models has {name!r}. Use letters, digits, . _ and -")
        for key in entry.keys() - ModelSettings.model_fields.keys():
            kind = "is the whole server's" if key in Settings.model_fields else "is no setting"
            raise StartError(f"Bad setting: {key}, of {name} in models, {kind}")
        if not isinstance(entry.setdefault("model", entry.get("generator")), str | Path):
            raise StartError(f"Bad setting: {name} in models needs a model: a hub id or a folder")
    return entries


def _read(path: Path) -> dict[str, Any]:
    if path.is_file():
        return read_models_file(path)
    # Kubernetes' volumes bring `..data`, and a disk's root has `lost+found`.
    folders = [one for one in sorted(path.iterdir()) if one.is_dir() and one.name[0] != "."]
    for one in folders:
        if not re.fullmatch(NAME, one.name) and one.name != "lost+found":
            log.warning("%s is not served: a name may have only letters, digits, . _ and -.", one)
    if (path / "config.json").exists():
        raise ValueError(f"{path} is one model. Give it as model, or name the folder above it")
    return {one.name: str(one) for one in folders if re.fullmatch(NAME, one.name)}


def _listed(name: str, entry: dict[str, Any], server: Settings) -> Listed:
    """Its entry wins over its folder's seqserve.toml, and that over the server's settings."""
    # A cache that is sized to the card would leave the other models no room.
    defaults = {"max_batch_tokens": server.max_batch_tokens} | server.defaults
    if defaults.get("generator") != "none":
        defaults.pop("generator", None)  # it would take the place of each one's own model
    try:
        stored = read_settings_file(model_folder(str(entry["model"])), Settings.model_fields)
        stored = {key: own for key, own in stored.items() if key not in Settings.SERVER_ONLY}
        return Listed(_only(name, defaults | stored | entry))
    except Exception as error:  # whatever a broken folder causes, it is that model's alone
        return Listed(server.model_copy(update={"model_name": name}), str(error))


def _only(name: str, values: dict[str, Any]) -> Settings:
    """Settings that no variable adds to."""
    return load_settings(
        **values | {"model_name": name, "models": None, "preload": None, "_env_prefix": _UNUSED}
    )
