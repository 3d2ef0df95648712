"""Turns a hub id, with or without `@revision`, into a local folder.

Downloading starts threads, and a template may have none, so this runs in a process of its own.
`snapshot_download` cannot choose one format of the weights, or refuse a model by its config before
the weights arrive, and offline it returns a snapshot that lacks them.
"""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.model_folder import CONFIGS, SMALL_FILES, refuse_decoder_only


class Download:
    """Has the shape of a stage, so that the supervisor's process code can run it."""

    known_good = None

    def __init__(self, config: dict[str, Any]) -> None:
        self.info = str(fetch(**config))


def fetch(
    name: str, weights: bool = True, patience: float = 600, is_generator: bool = False
) -> Path:
    """`patience` bounds the hub's own timeout for an answer, in seconds."""
    repository, _, revision = name.partition("@")
    at: dict[str, Any] = {"revision": revision or None}
    timeout = min(patience, constants.HF_HUB_ETAG_TIMEOUT)
    try:
        listed = huggingface_hub.model_info(repository, timeout=timeout, **at).siblings or ()
    except Exception as error:  # offline or unreachable: an earlier download serves
        found = (huggingface_hub.try_to_load_from_cache(repository, n, **at) for n in CONFIGS)
        if not (cached := next((path for path in found if isinstance(path, str)), None)):
            raise StartError(f"{name} is not a folder, and {_reason(error)}") from error
        if weights and not _weights([file.name for file in Path(cached).parent.iterdir()]):
            raise StartError(f"the cached {name} has no weights, and {_reason(error)}") from error
        return Path(cached).parent
    files = [file.rfilename for file in listed if "/" not in file.rfilename]
    small = [file for file in files if file.endswith(SMALL_FILES)]
    if is_generator and "config.json" in files:
        refuse_decoder_only(
            Path(huggingface_hub.hf_hub_download(repository, "config.json", **at)), name
        )
    for file in small + (_weights(files) if weights else []):
        if not isinstance(huggingface_hub.try_to_load_from_cache(repository, file, **at), str):
            print(f"Downloading {name}: {file}", file=sys.stderr, flush=True)
        huggingface_hub.hf_hub_download(repository, file, **at)
    config = next((name for name in CONFIGS if name in files), CONFIGS[0])
    return Path(huggingface_hub.hf_hub_download(repository, config, **at)).parent


def _reason(error: Exception) -> str:
    if isinstance(error, RevisionNotFoundError):
        return "the hub has no such revision of it"
    if isinstance(error, RepositoryNotFoundError):
        return "the hub has no such model (a private one needs HF_TOKEN)"
    return f"the hub did not give it: {one_line(error)}"


def _weights(files: list[str]) -> list[str]:
    """A model's and an adapter's, each in one format only."""

    def first_of(*forms: tuple[str, str]) -> list[str]:
        found = ([f for f in files if f.startswith(a) and f.endswith(z)] for a, z in forms)
        return next(filter(None, found), [])

    whole = first_of(("model", ".safetensors"), ("pytorch_model", ".bin"))
    adapter = first_of(("adapter_model", ".safetensors"), ("adapter_model", ".bin"))
    return (whole if "config.json" in files else []) + adapter
