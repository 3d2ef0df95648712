"""An index on disk. `index.json` has the format's version, and names the folder of its data."""

import fcntl
import json
import mmap
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

import marisa_trie
import numpy as np

from seqserve.catalog.entity import Entity
from seqserve.catalog.index import Index, build_index
from seqserve.contract.errors import StartError, one_line

MANIFEST = "index.json"
VERSION = 2
READABLE = (1, 2)  # version 1 has fewer keys for an alias, and no fields in its records
_ARRAYS = ("starts", "rows", "scores", "offsets")
_DATA = "index-" + "[0-9a-f]" * 32


def write_index(entities: Iterable[Entity], folder: Path) -> int:
    """Returns the count. An older index serves until one rename replaces it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another build would take our data for a leftover
        old = list(folder.glob(_DATA))
        if not old and any(folder.iterdir()):
            raise StartError(f"{folder} has other files in it. Name an index or a new folder")
        data = folder / f"index-{uuid.uuid4().hex}"
        try:
            count = _write_data(entities, data)
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        (data / MANIFEST).replace(folder / MANIFEST)
        for stale in old:
            shutil.rmtree(stale)
        return count
    finally:
        os.close(lock)


def _write_data(entities: Iterable[Entity], data: Path) -> int:
    data.mkdir()
    with (data / "records.jsonl").open("wb") as records:
        index = build_index(entities, records)
    (data / "keys.marisa").write_bytes(index.keys.tobytes())
    for name in _ARRAYS:
        np.save(data / f"{name}.npy", getattr(index, name))
    sizes = {file.name: file.stat().st_size for file in data.iterdir()}
    manifest = {"version": VERSION, "entities": len(index), "data": data.name, "sizes": sizes}
    (data / MANIFEST).write_text(json.dumps(manifest, indent=2))
    for file in data.iterdir():
        with file.open("rb") as written:
            os.fsync(written.fileno())
    return len(index)


def open_index(folder: Path) -> Index:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] not in READABLE:
            raise StartError(f"it is version {manifest['version']}, and we read up to {VERSION}")
        data = folder / manifest["data"]
        for name, size in manifest["sizes"].items():
            if (data / name).stat().st_size != size:  # a cut file would crash whoever maps it
                raise StartError(f"{name} has been cut or changed")
        with (data / "records.jsonl").open("rb") as file:
            records = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        keys = marisa_trie.Trie().mmap(str(data / "keys.marisa"))
        arrays = {name: np.asarray(np.load(data / f"{name}.npy", "r")) for name in _ARRAYS}
    except Exception as error:
        raise StartError(
            f"Cannot open the index {folder}: {one_line(error)}. Build it again"
        ) from error
    return Index(keys, **arrays, records=records)
