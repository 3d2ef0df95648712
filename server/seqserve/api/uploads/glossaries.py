"""Stores uploaded glossaries, each as a file `glossaries/OWNER/ID.jsonl`.

A glossary has a dictionary for each pair of languages. The file's first line is a GlossaryInfo, and
each further line has the entries of one dictionary. Every call here blocks.
"""

import contextlib
import json
import re
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from seqserve.api.uploads.folder import StateFolder, current_owner_id, parse_versioned
from seqserve.contract.lru import LruCache
from seqserve.formats.atomic import write_atomically
from seqserve.request.errors import NotFoundError, QuotaExceededError
from seqserve.translation.glossary.terms import Terms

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
        self._terms_cache = LruCache[tuple[str, str], Terms](CACHE_BYTES)  # by revision and pair

    def list_all(self) -> list[GlossaryInfo]:
        """Describe all the owner's glossaries, oldest first."""
        if not self._folder.is_enabled:
            return []
        glossaries = []
        for path in self._owner_folder().glob("*.jsonl"):
            with contextlib.suppress(NotFoundError):  # it has just been deleted
                glossaries.append(self.info(path.stem))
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
            cache_key = (info.revision, pair)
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
            return _write(folder, info, dictionaries)

    def delete(self, glossary_id: str) -> None:
        """Delete a glossary, with all its dictionaries."""
        with self._locked_owner_folder(), self._open(glossary_id) as file:
            Path(file.name).unlink()

    def _owner_folder(self) -> Path:
        return self._folder.root / "glossaries" / current_owner_id()

    def _locked_owner_folder(self) -> contextlib.AbstractContextManager[Path]:
        return self._folder.locked("glossaries", current_owner_id())

    def _open(self, glossary_id: str) -> IO[bytes]:
        if self._folder.is_enabled and _GLOSSARY_ID.fullmatch(glossary_id):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return (self._owner_folder() / f"{glossary_id}.jsonl").open("rb")
        raise NotFoundError("There is no such glossary.")


def _read_info(file: IO[bytes]) -> GlossaryInfo:
    return GlossaryInfo(**parse_versioned(file.readline(), FORMAT_VERSION))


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
