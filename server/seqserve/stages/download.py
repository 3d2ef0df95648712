"""Turns a hub id, with or without `@revision`, into a local folder.

Downloading starts threads, and a template may have none, so this runs in a process of its own.

The files are fetched one by one. `snapshot_download` cannot choose one format of the weights, or
refuse a model by its config before the weights arrive. Offline, it also returns a snapshot that
lacks the weights.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.atomic import write_atomically
from seqserve.formats.model_folder import CONFIGS, SMALL_FILES
from seqserve.formats.model_kind import Role, require_kind

T = TypeVar("T")

RETRY_SECONDS = (0.5, 1, 2, 4)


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
    answer, or the download fails, an earlier download is used. Raises StartError if there is none,
    or if the model is of a kind that cannot take the `role`.
    """
    model = _HubModel(name, patience)
    try:
        return _download(model, name, weights, role)
    except StartError:
        raise
    except Exception as error:
        folder = model.cached_folder()
        if folder is None:
            raise StartError(f"{name} is not a folder, and {_reason(error)}") from error
        if weights and not _has_weights(folder):
            raise StartError(f"the cached {name} has no weights, and {_reason(error)}") from error
        if not constants.HF_HUB_OFFLINE:
            print(f"An earlier download of {name} serves, as {_reason(error)}", file=sys.stderr)
        return folder


def _download(model: "_HubModel", name: str, weights: bool, role: Role | None) -> Path:
    files = model.list_files()
    folder = Path(os.devnull)  # until one of its files is here
    for config in CONFIGS:
        if config in files:
            folder = model.download(config).parent
    if role:
        require_kind(role, name, folder, files)
    if not any(config in files for config in CONFIGS):
        if weights:
            raise StartError(f"{name} has no usable model: there is no config.json")
        folder = model.download("tokenizer_config.json").parent
    files = [file for file in files if "/" not in file]
    if _weight_files(files) and all(file.startswith("adapter") for file in _weight_files(files)):
        AdapterFolder(folder, name)  # raises for a kind of adapter that is not supported
    needed = [file for file in files if file.endswith(SMALL_FILES)]
    if weights:
        needed += _weight_files(files)
    for file in needed:
        if not (folder / file).exists():
            print(f"Downloading {name}: {file}", file=sys.stderr, flush=True)
            model.download(file)
    earlier = model.cached_folder()
    if weights or earlier is None or not _has_weights(earlier):
        model.mark_as_current(folder)
    return folder


class _HubModel:
    """One revision of a repository on the hub, and what the local cache has of it."""

    def __init__(self, name: str, patience: float) -> None:
        self._repository, _, revision = name.partition("@")
        self._revision = revision or constants.DEFAULT_REVISION
        self._commit = self._revision  # until the hub has said which commit that is
        self._patience = patience

    def list_files(self) -> list[str]:
        """Ask the hub for the paths of the files. All that is downloaded is then of that commit."""
        timeout = min(self._patience, constants.HF_HUB_ETAG_TIMEOUT)
        revision = None if self._revision == constants.DEFAULT_REVISION else self._revision
        ask = partial(
            huggingface_hub.model_info, self._repository, revision=revision, timeout=timeout
        )
        info = self._retrying(ask)
        self._commit = info.sha or self._revision
        return [file.rfilename for file in info.siblings or ()]

    def download(self, file: str) -> Path:
        get = partial(
            huggingface_hub.hf_hub_download, self._repository, file, revision=self._commit
        )
        return Path(self._retrying(get))

    def mark_as_current(self, snapshot: Path) -> None:
        """Make a whole snapshot the one that serves when the hub does not answer."""
        reference = snapshot.parents[1] / "refs" / self._revision
        with contextlib.suppress(OSError):  # the cache is read-only
            if self._revision != snapshot.name and self.cached_folder() != snapshot:
                reference.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(reference, snapshot.name.encode())

    def cached_folder(self) -> Path | None:
        for config in CONFIGS:
            path = huggingface_hub.try_to_load_from_cache(
                self._repository, config, revision=self._revision
            )
            if isinstance(path, str):  # a file that is known not to exist gives a sentinel object
                return Path(path).parent
        return None

    def _retrying(self, call: Callable[[], T]) -> T:
        """Call again, for a while, if the hub is busy or has a fault of its own."""
        deadline = time.monotonic() + self._patience
        for pause in RETRY_SECONDS:
            try:
                return call()
            except Exception as error:
                if not _is_passing(error) or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
        return call()


def _is_passing(error: BaseException | None) -> bool:
    """Return whether an error, or one that led to it, is a reply that says to try again."""
    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        if status in (408, 429) or status >= 500:
            return True
        error = error.__cause__
    return False


def _has_weights(folder: Path) -> bool:
    return bool(_weight_files([path.name for path in folder.iterdir()]))


def _reason(error: Exception) -> str:
    """Return a clause that says why the hub did not give the model."""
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
