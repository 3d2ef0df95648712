"""Turns a hub id into a local folder.

Downloading starts threads, and a template may have none, so this runs in a process of its own.
"""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import RepositoryNotFoundError

from seqserve.contract.start_error import StartError, one_line

SMALL_FILES = (".json", ".txt", ".model", ".spm", ".codes")


class Download:
    """Has the shape of a stage, so that the supervisor's process code can run it."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.info = {"folder": str(fetch(**config))}


def fetch(name: str, weights: bool = True) -> Path:
    try:
        files = huggingface_hub.list_repo_files(name)
    except Exception as error:  # offline or unreachable: an earlier download serves
        cached = huggingface_hub.try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str):
            return Path(cached).parent
        if isinstance(error, RepositoryNotFoundError):
            reason = "the hub has no such model (a private one needs HF_TOKEN)"
        else:
            reason = f"the hub did not give it: {one_line(error)}"
        raise StartError(f"{name} is not a folder, and {reason}") from error
    files = [file for file in files if "/" not in file]
    small = [file for file in files if file.endswith(SMALL_FILES)]
    for file in small + (_weights(files) if weights else []):
        if not isinstance(huggingface_hub.try_to_load_from_cache(name, file), str):
            print(f"Downloading {name}: {file}", file=sys.stderr, flush=True)
        huggingface_hub.hf_hub_download(name, file)
    return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent


def _weights(files: list[str]) -> list[str]:
    """In one format only."""
    weights = [file for file in files if file.startswith("model") and file.endswith(".safetensors")]
    return weights or [file for file in files if file.startswith("pytorch_model")]
