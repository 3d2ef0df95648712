"""Writes an index to a folder, and maps it back into memory.

The folder holds a manifest, `index.json`, and a data folder with a random name. The manifest has
the format's version, the data folder's name and the size of each file. A build writes a new data
folder and then replaces the manifest in one rename, so a reader never sees half of an index.
"""

import contextlib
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

from seqserve.catalog.entity import CatalogEntity
from seqserve.catalog.index import CatalogIndex, build_index
from seqserve.contract.errors import StartError, one_line

MANIFEST = "index.json"
VERSION = 3
# Version 2 has no embeddings. Version 1 also has fewer keys for an alias, and no fields.
READABLE_VERSIONS = (1, 2, 3)

_DATA_FOLDER_GLOB = "index-" + "[0-9a-f]" * 32
_KEYS_FILE = "keys.marisa"
_RECORDS_FILE = "records.jsonl"
_EMBEDDINGS_FILE = "embeddings.float16"
_EMBEDDING_DTYPE = "<f2"
_ARRAY_FIELDS = ("starts", "rows", "scores", "offsets")  # of CatalogIndex, each saved as a .npy
_EMBEDDING_BATCH = 256  # entities


class EntityEmbedder(Protocol):
    """A model whose embeddings of the entities are stored with an index."""

    checksum: int  # of its weights

    def embed_entities(self, entities: Sequence[CatalogEntity]) -> Any:
        """Return an array of [entities, width]."""


def write_index(
    entities: Iterable[CatalogEntity], folder: Path, embedder: EntityEmbedder | None = None
) -> int:
    """Index the entities into `folder`, and return how many there are.

    An earlier index there stays valid until the new one is whole. Raises StartError if the folder
    holds something else.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):  # a concurrent build would delete our data folder as an old one
        old_data_folders = list(folder.glob(_DATA_FOLDER_GLOB))
        if not old_data_folders and any(folder.iterdir()):
            raise StartError(f"{folder} has other files in it. Name an index or a new folder")
        data_folder = folder / f"index-{uuid.uuid4().hex}"
        try:
            count = _write_data_folder(entities, data_folder, embedder)
        except BaseException:
            shutil.rmtree(data_folder, ignore_errors=True)
            raise
        (data_folder / MANIFEST).replace(folder / MANIFEST)
        for old_data_folder in old_data_folders:
            shutil.rmtree(old_data_folder)
        return count


def open_index(folder: Path) -> CatalogIndex:
    """Map a stored index into memory. Raises StartError if it is damaged or of a later version."""
    try:
        return _map_index(folder)
    except Exception as error:
        raise StartError(
            f"Cannot open the index {folder}: {one_line(error)}. Build it again"
        ) from error


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write_data_folder(
    entities: Iterable[CatalogEntity], data_folder: Path, embedder: EntityEmbedder | None
) -> int:
    """Write and sync every file of an index, its manifest too. Return the number of entities."""
    data_folder.mkdir()
    with (
        (data_folder / _RECORDS_FILE).open("wb") as records,
        (data_folder / _EMBEDDINGS_FILE).open("wb") as embeddings,
    ):
        if embedder:
            entities = _writing_embeddings(iter(entities), embedder, embeddings)
        index = build_index(entities, records)
    (data_folder / _KEYS_FILE).write_bytes(index.keys.tobytes())
    for name in _ARRAY_FIELDS:
        np.save(data_folder / f"{name}.npy", getattr(index, name))
    manifest = {
        "version": VERSION,
        "entities": len(index),
        "data": data_folder.name,
        "sizes": {path.name: path.stat().st_size for path in data_folder.iterdir()},
        "link_model": embedder.checksum if embedder else None,
    }
    (data_folder / MANIFEST).write_text(json.dumps(manifest, indent=2))
    for path in data_folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return len(index)


def _writing_embeddings(
    entities: Iterator[CatalogEntity], embedder: EntityEmbedder, file: IO[bytes]
) -> Iterator[CatalogEntity]:
    """Yield the entities unchanged, and append their embeddings to `file` on the way."""
    while batch := list(islice(entities, _EMBEDDING_BATCH)):
        file.write(embedder.embed_entities(batch).astype(_EMBEDDING_DTYPE).tobytes())
        yield from batch


def _map_index(folder: Path) -> CatalogIndex:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["version"] not in READABLE_VERSIONS:
        raise StartError(f"it is version {manifest['version']}, and we read up to {VERSION}")
    data_folder = folder / manifest["data"]
    for name, size in manifest["sizes"].items():
        # A truncated file would crash the process that maps it.
        if (data_folder / name).stat().st_size != size:
            raise StartError(f"{name} has been cut or changed")
    with (data_folder / _RECORDS_FILE).open("rb") as file:
        records = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    keys = marisa_trie.Trie().mmap(str(data_folder / _KEYS_FILE))
    arrays = {
        name: np.asarray(np.load(data_folder / f"{name}.npy", mmap_mode="r"))
        for name in _ARRAY_FIELDS
    }
    checksum = manifest.get("link_model")
    index = CatalogIndex(keys, **arrays, records=records, embedder_checksum=checksum)
    if checksum is not None:
        embeddings = np.memmap(data_folder / _EMBEDDINGS_FILE, _EMBEDDING_DTYPE, mode="r")
        index.embeddings = np.asarray(embeddings).reshape(len(index), -1)
    return index
