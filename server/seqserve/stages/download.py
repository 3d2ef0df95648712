"""Turns a hub id, with or without `@revision`, into a local folder.

Downloading starts threads, and a template may have none, so this runs in a process of its own.

The files are fetched one by one. `snapshot_download` cannot choose one format of the weights, or
refuse a model by its config before the weights arrive. Offline, it also returns a snapshot that
lacks the weights.
"""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.model_folder import CONFIGS, SMALL_FILES
from seqserve.formats.model_kind import Role, require_kind


class Download:
    """A download in the shape of a stage, so that the supervisor can run it in a process.

    Its config has the arguments of `fetch`, and its `info` is the local folder.
    """

    known_good = None

    def __init__(self, config: dict[str, Any]) -> None:
        self.info = str(fetch(**config))


def fetch(name: str, weights: bool = True, patience: float = 600, role: Role | None = None) -> Path:
    """Download a model into the hub's cache, and return its folder there.

    Without `weights`, only the configs and the tokenizer are fetched. `patience` is the longest to
    wait for the hub to answer, in seconds, if that is less than its own timeout. If it does not
    answer, an earlier download is used. Raises StartError if there is none, or if the model is
    of a kind that cannot take the `role`.
    """
    model = _HubModel(name)
    try:
        files = model.list_files(timeout=min(patience, constants.HF_HUB_ETAG_TIMEOUT))
    except Exception as error:
        folder = model.cached_folder()
        if folder is None:
            raise StartError(f"{name} is not a folder, and {_reason(error)}") from error
        if weights and not _weight_files([path.name for path in folder.iterdir()]):
            raise StartError(f"the cached {name} has no weights, and {_reason(error)}") from error
        return folder

    folder = Path("/dev/null")  # until one of its files is here
    for config in CONFIGS:
        if config in files:
            folder = model.download(config).parent
    if role:
        require_kind(role, name, folder, files)
    if weights and not any(config in files for config in CONFIGS):
        raise StartError(f"{name} has no usable model: there is no config.json")
    files = [file for file in files if "/" not in file]
    if _weight_files(files) and all(file.startswith("adapter") for file in _weight_files(files)):
        AdapterFolder(folder, name)  # raises for a kind of adapter that is not supported
    needed = [file for file in files if file.endswith(SMALL_FILES)]
    if weights:
        needed += _weight_files(files)
    for file in needed:
        if model.cached_file(file) is None:
            print(f"Downloading {name}: {file}", file=sys.stderr, flush=True)
        model.download(file)
    config = next((file for file in CONFIGS if file in files), "config.json")
    return model.download(config).parent


class _HubModel:
    """One revision of a repository on the hub, and what the local cache has of it."""

    def __init__(self, name: str) -> None:
        self._repository, _, revision = name.partition("@")
        self._revision = revision or None

    def list_files(self, timeout: float) -> list[str]:
        """Ask the hub for the paths of the files."""
        info = huggingface_hub.model_info(
            self._repository, revision=self._revision, timeout=timeout
        )
        return [file.rfilename for file in info.siblings or ()]

    def download(self, file: str) -> Path:
        path = huggingface_hub.hf_hub_download(self._repository, file, revision=self._revision)
        return Path(path)

    def cached_file(self, file: str) -> Path | None:
        path = huggingface_hub.try_to_load_from_cache(
            self._repository, file, revision=self._revision
        )
        # A file that is known not to exist gives a sentinel object.
        return Path(path) if isinstance(path, str) else None

    def cached_folder(self) -> Path | None:
        for config in CONFIGS:
            if path := self.cached_file(config):
                return path.parent
        return None


def _reason(error: Exception) -> str:
    """Return a clause that says why the hub did not list the model's files."""
    if isinstance(error, RevisionNotFoundError):
        return "the hub has no such revision of it"
    if isinstance(error, RepositoryNotFoundError):
        return "the hub has no such model (a private one needs HF_TOKEN)"
    return f"the hub did not give it: {one_line(error)}"


def _weight_files(files: list[str]) -> list[str]:
    """Return the weights of a model and of an adapter, as safetensors or else as pickles."""

    def matching(prefix: str, suffix: str) -> list[str]:
        return [file for file in files if file.startswith(prefix) and file.endswith(suffix)]

    adapter = matching("adapter_model", ".safetensors") or matching("adapter_model", ".bin")
    if "config.json" not in files:
        return adapter
    model = matching("model", ".safetensors") or matching("pytorch_model", ".bin")
    return model + adapter
