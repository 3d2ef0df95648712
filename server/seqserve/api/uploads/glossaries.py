"""Stores uploaded glossaries, each as a file `glossaries/OWNER/ID.jsonl`.

A glossary has a dictionary for each pair of languages. The file's first line is a GlossaryInfo, and
each further line has the entries of one dictionary. Every call here blocks.
"""

import contextlib
import json
import logging
import re
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from seqserve.api.uploads.folder import StateFolder, parse_versioned
from seqserve.contract.lru import LruCache
from seqserve.formats.atomic import write_atomically
from seqserve.request.errors import InternalError, NotFoundError, QuotaExceededError
from seqserve.translation.glossary.terms import Terms
from seqserve.workers import linux

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_GLOSSARIES = 1000  # of one owner
MAX_OWNER_BYTES = 256 << 20
MAX_GLOSSARY_BYTES = 10 << 20
CACHE_BYTES = 256 << 20
INDEX_GROWTH = 16  # indexed terms take about this many times the size of their JSON
_GLOSSARY_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

Entries = dict[str, str]  # each source term's translation
Dictionaries = dict[str, Entries]  # by a pair of languages, such as "en-de"


@dataclass
class GlossaryInfo:
    """The first line of a glossary's file. Its fields' names are part of the stored format."""

    name: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    created: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}")
    # The number of entries for each pair, in the order of the file's further lines.
    counts: dict[str, int] = field(default_factory=dict)
    revision: str = ""  # changes with every write


class GlossaryStore:
    """The stored glossaries. Each call sees only those of the current request's owner.

    A method that takes a glossary's id raises NotFoundError if the owner has no such glossary.
    """

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        # By the file, its revision and the pair.
        self._terms_cache = LruCache[tuple[str, str, str], Terms](CACHE_BYTES)

    def list_all(self) -> list[GlossaryInfo]:
        """Describe all the owner's glossaries, oldest first."""
        if not self._folder.is_enabled:
            return []
        glossaries = []
        paths = (path for folder in self._owner_folders() for path in folder.glob("*.jsonl"))
        for glossary_id in {path.stem for path in paths}:
            try:
                glossaries.append(self.info(glossary_id))
            except NotFoundError:  # it has just been deleted
                continue
            except InternalError as error:
                log.error("The glossary %s is skipped. %s", glossary_id, error.message)
        return sorted(glossaries, key=lambda info: info.created)

    def info(self, glossary_id: str) -> GlossaryInfo:
        """Describe a glossary, without reading its entries."""
        with self._open(glossary_id) as file:
            return _read_info(file)

    def read(self, glossary_id: str) -> tuple[GlossaryInfo, Dictionaries]:
        """Return a glossary's description and all its entries."""
        with self._open(glossary_id) as file:
            info = _read_info(file)
            return info, dict(zip(info.counts, map(json.loads, file), strict=True))

    def terms(self, glossary_id: str, pair: str) -> Terms | None:
        """Return a glossary's indexed terms for a pair, or None if it has no such dictionary.

        The revision is read from the file each time, so a change by any replica is seen at once.
        """
        with self._open(glossary_id) as file:
            info = _read_info(file)
            if pair not in info.counts:
                return None
            cache_key = (file.name, info.revision, pair)
            if cached := self._terms_cache.get(cache_key):
                return cached
            line = file.readlines()[list(info.counts).index(pair)]
        terms = Terms(json.loads(line))
        terms.index()
        self._terms_cache.put(cache_key, terms, INDEX_GROWTH * len(line))
        return terms

    def create(self, name: str, dictionaries: Dictionaries) -> GlossaryInfo:
        """Store a new glossary, and describe it. Raises QuotaExceededError."""
        with self._locked_owner_folder() as folder:
            return _write(folder, GlossaryInfo(name), dictionaries)

    def change(
        self, glossary_id: str, edit: Callable[[GlossaryInfo, Dictionaries], object]
    ) -> GlossaryInfo:
        """Let `edit` change a glossary in place, and store it again. Raises QuotaExceededError."""
        with self._locked_owner_folder() as folder:
            info, dictionaries = self.read(glossary_id)
            edit(info, dictionaries)
            _write(folder, info, dictionaries)
            self._unlink(glossary_id, self._owner_folders()[1:])  # it is now this key's alone
        self._drop_stale_terms()
        return info

    def delete(self, glossary_id: str) -> None:
        """Delete a glossary, with all its dictionaries."""
        with self._locked_owner_folder(), self._open(glossary_id):
            self._unlink(glossary_id, self._owner_folders())
        self._drop_stale_terms()

    def sweep(self) -> None:
        """Free the terms that other replicas have changed, and move a former key's glossaries."""
        self._drop_stale_terms()
        for current, former in self._folder.changed_owners():
            for path in self._folder.root.glob(f"glossaries/{former}/*.jsonl"):
                with self._folder.locked("glossaries", current) as folder:
                    if path.exists() and not (folder / path.name).exists():
                        path.rename(folder / path.name)

    def _drop_stale_terms(self) -> None:
        stale = [key for key in self._terms_cache if _revision_of(key[0]) != key[1]]
        for key in stale:
            self._terms_cache.pop(key)
        if stale:
            linux.return_free_memory()

    def _unlink(self, glossary_id: str, folders: list[Path]) -> None:
        for folder in folders:
            (folder / f"{glossary_id}.jsonl").unlink(missing_ok=True)

    def _owner_folders(self) -> list[Path]:
        return [self._folder.root / "glossaries" / owner for owner in self._folder.owner_ids()]

    def _locked_owner_folder(self) -> contextlib.AbstractContextManager[Path]:
        return self._folder.locked("glossaries", self._folder.owner_ids()[0])

    def _open(self, glossary_id: str) -> IO[bytes]:
        if self._folder.is_enabled and _GLOSSARY_ID.fullmatch(glossary_id):
            for folder in self._owner_folders():
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    return (folder / f"{glossary_id}.jsonl").open("rb")
        raise NotFoundError("There is no such glossary.")


def _read_info(file: IO[bytes]) -> GlossaryInfo:
    return parse_versioned(file.readline(), FORMAT_VERSION, GlossaryInfo)


def _revision_of(path: str) -> str | None:
    with contextlib.suppress(OSError, InternalError), open(path, "rb") as file:
        return _read_info(file).revision
    return None


def _write(folder: Path, info: GlossaryInfo, dictionaries: Dictionaries) -> GlossaryInfo:
    """Store a glossary as a new revision, in its owner's folder, which the caller has locked."""
    info.counts = {pair: len(entries) for pair, entries in dictionaries.items()}
    info.revision = uuid.uuid4().hex
    records = ({"version": FORMAT_VERSION} | asdict(info), *dictionaries.values())
    data = "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records).encode()
    for leftover in folder.glob(".*.part"):  # from a replica that was killed while it wrote
        leftover.unlink()
    path = folder / f"{info.id}.jsonl"
    _check_quota(path, len(data))
    write_atomically(path, data)
    return info


def _check_quota(path: Path, size: int) -> None:
    """Raise QuotaExceededError unless the owner has room for a glossary of this size at `path`."""
    if size > MAX_GLOSSARY_BYTES:
        raise QuotaExceededError(f"A glossary may have up to {MAX_GLOSSARY_BYTES >> 20} MiB.")
    siblings = [sibling for sibling in path.parent.glob("*.jsonl") if sibling != path]
    stored_bytes = sum(sibling.stat().st_size for sibling in siblings)
    if len(siblings) >= MAX_GLOSSARIES or stored_bytes + size > MAX_OWNER_BYTES:
        raise QuotaExceededError(
            f"A caller may keep {MAX_GLOSSARIES} glossaries, of {MAX_OWNER_BYTES >> 20} MiB in "
            "all. Delete some."
        )
