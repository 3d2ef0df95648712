"""An index on disk. `index.json` has the format's version, and names the folder of its data."""

import fcntl
import json
import mmap
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, Protocol

import marisa_trie
import numpy as np

from seqserve.catalog.entity import Entity
from seqserve.catalog.index import Index, build_index
from seqserve.contract.errors import StartError, one_line

MANIFEST = "index.json"
VERSION = 3
# Version 2 has no embeddings. Version 1 also has fewer keys for an alias, and no fields.
READABLE = (1, 2, 3)
_EMBEDDINGS = "embeddings.float16"
_ARRAYS = ("starts", "rows", "scores", "offsets")
_DATA = "index-" + "[0-9a-f]" * 32


class Embedder(Protocol):
    checksum: int

    def embed_rows(self, entities: Sequence[Entity]) -> Any: ...


def write_index(entities: Iterable[Entity], folder: Path, embedder: Embedder | None = None) -> int:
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
            count = _write_data(entities, data, embedder)
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        (data / MANIFEST).replace(folder / MANIFEST)
        for stale in old:
            shutil.rmtree(stale)
        return count
    finally:
        os.close(lock)


def _embedded(entities: Iterator[Entity], embedder: Embedder, file: IO[bytes]) -> Iterator[Entity]:
    while some := list(islice(entities, 256)):
        file.write(embedder.embed_rows(some).astype("<f2").tobytes())
        yield from some


def _write_data(entities: Iterable[Entity], data: Path, embedder: Embedder | None) -> int:
    data.mkdir()
    with (data / "records.jsonl").open("wb") as records, (data / _EMBEDDINGS).open("wb") as file:
        rows = _embedded(iter(entities), embedder, file) if embedder else entities
        index = build_index(rows, records)
    (data / "keys.marisa").write_bytes(index.keys.tobytes())
    for name in _ARRAYS:
        np.save(data / f"{name}.npy", getattr(index, name))
    sizes = {file.name: file.stat().st_size for file in data.iterdir()}
    manifest = {"version": VERSION, "entities": len(index), "data": data.name, "sizes": sizes}
    manifest["link_model"] = embedder.checksum if embedder else None
    (data / MANIFEST).write_text(json.dumps(manifest, indent=2))
    for path in data.iterdir():
        with path.open("rb") as written:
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
        index = Index(keys, **arrays, records=records, embedded_by=manifest.get("link_model"))
        if index.embedded_by is not None:
            embeddings = np.memmap(data / _EMBEDDINGS, "<f2", "r")
            index.embeddings = np.asarray(embeddings).reshape(len(index), -1)
    except Exception as error:
        raise StartError(
            f"Cannot open the index {folder}: {one_line(error)}. Build it again"
        ) from error
    return index
