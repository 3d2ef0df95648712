"""Checks a model's folder before anything is loaded, and notices when its files change."""

import os
from pathlib import Path

from seqserve.contract.errors import StartError

CONFIGS = ("config.json", "adapter_config.json")
# The suffixes of a model's files other than its weights, which are its configs and its tokenizer.
SMALL_FILES = (".json", ".txt", ".model", ".spm", ".codes", ".tokenizer", ".jinja")
_LOADED_FILES = ("config.json", "tokenizer.json", ".model", ".spm", ".safetensors", "model.bin")
_MAX_LISTED_CHECKPOINTS = 20


def require_readable(folder: Path) -> None:
    """Raise StartError if this process may not read the folder, or a model's file in it."""
    unreadable = [folder]
    if os.access(folder, os.R_OK | os.X_OK):
        files = (file for file in folder.iterdir() if file.name.endswith(_LOADED_FILES))
        unreadable = [file for file in files if file.exists() and not os.access(file, os.R_OK)]
    if unreadable:
        path = min(unreadable)
        stat = path.stat()
        raise StartError(
            f"Cannot read {path}: its mode is {stat.st_mode & 0o777:04o} and its owner "
            f"{stat.st_uid}:{stat.st_gid}, and the server runs as {os.getuid()}:{os.getgid()}. "
            f"Run `chmod -R a+rX` on the folder, or give the pod an fsGroup that the volume honours"
        )


def require_model_config(folder: Path) -> None:
    """Raise StartError if the folder has no config. For a training run, list its checkpoints."""
    steps_by_checkpoint = {}
    for path in folder.glob("checkpoint-*"):
        step = path.name.removeprefix("checkpoint-")
        if step.isdecimal():
            steps_by_checkpoint[path.name] = int(step)
    if steps_by_checkpoint and not any(folder.glob("*config.json")):
        checkpoints = sorted(steps_by_checkpoint, key=lambda name: steps_by_checkpoint[name])
        latest = ", ".join(checkpoints[-_MAX_LISTED_CHECKPOINTS:])
        raise StartError(f"{folder} is a training run. Name one of its checkpoints: {latest}")
    if not any((folder / name).exists() for name in CONFIGS):
        raise StartError(f"{folder} has no usable model: there is no config.json")


def fingerprint_files(paths: list[str]) -> list[tuple[str, int, int, int]]:
    """Return a value that changes when any of these files does, or any file in these folders.

    It has each file's path, size, time of modification and inode. Subfolders are not searched.
    """
    fingerprints = []
    for path in map(Path, paths):
        entries = list(path.iterdir()) if path.is_dir() else [path]
        for entry in entries:
            if entry.is_file():
                stat = entry.stat()
                fingerprints.append((str(entry), stat.st_size, stat.st_mtime_ns, stat.st_ino))
    return sorted(fingerprints)
