"""Uploaded glossaries, a file each: `glossaries/OWNER/ID.jsonl`. Every call here blocks.

A file's first line describes it, and each further line has the entries of one dictionary.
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

from seqserve.api.uploads.folder import StateFolder, owner, versioned
from seqserve.contract.lru import Lru
from seqserve.formats.atomic import write_whole
from seqserve.request.errors import NotFoundError, QuotaExceededError
from seqserve.translation.glossary import Terms

VERSION = 1
MAX_GLOSSARIES, MAX_BYTES = 1000, 256 << 20  # of one owner
MAX_GLOSSARY_BYTES = 10 << 20
CACHE_BYTES = 256 << 20
INDEX_GROWTH = 16  # indexed terms take about so many times their JSON
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

Entries = dict[str, str]
Dictionaries = dict[str, Entries]  # by a pair of languages, as in en-de


@dataclass
class About:
    name: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    created: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}")
    counts: dict[str, int] = field(default_factory=dict)  # of each pair's entries, in order
    revision: str = ""


class GlossaryStore:
    """Each call is about the glossaries of the request's owner."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._terms = Lru[tuple[str, str], Terms](CACHE_BYTES)

    def all(self) -> list[About]:
        found = []
        for path in self._own().glob("*.jsonl") if self._folder.is_on else ():
            with contextlib.suppress(NotFoundError):  # it has just been deleted
                found.append(self.about(path.stem))
        return sorted(found, key=lambda one: one.created)

    def about(self, id_: str) -> About:
        with self._open(id_) as file:
            return _about(file)

    def read(self, id_: str) -> tuple[About, Dictionaries]:
        with self._open(id_) as file:
            about = _about(file)
            return about, dict(zip(about.counts, map(json.loads, file), strict=True))

    def terms(self, id_: str, pair: str) -> Terms | None:
        """As they are now, whichever replica changed them."""
        with self._open(id_) as file:
            about = _about(file)
            if (terms := self._terms.get((about.revision, pair))) or pair not in about.counts:
                return terms
            line = file.readlines()[list(about.counts).index(pair)]
        (terms := Terms(json.loads(line))).index()
        self._terms.put((about.revision, pair), terms, INDEX_GROWTH * len(line))
        return terms

    def create(self, name: str, dictionaries: Dictionaries) -> About:
        with self._folder.changing("glossaries", owner()) as folder:
            return _write(folder, About(name), dictionaries)

    def change(self, id_: str, edit: Callable[[About, Dictionaries], object]) -> About:
        with self._folder.changing("glossaries", owner()) as folder:
            edit(*(found := self.read(id_)))
            return _write(folder, *found)

    def delete(self, id_: str) -> None:
        with self._folder.changing("glossaries", owner()), self._open(id_) as file:
            Path(file.name).unlink()

    def _own(self) -> Path:
        return self._folder.root / "glossaries" / owner()

    def _open(self, id_: str) -> IO[bytes]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if self._folder.is_on and _ID.fullmatch(id_):
                return (self._own() / f"{id_}.jsonl").open("rb")
        raise NotFoundError("There is no such glossary.")


def _about(file: IO[bytes]) -> About:
    return About(**versioned(file.readline(), VERSION))


def _write(folder: Path, about: About, dictionaries: Dictionaries) -> About:
    about.counts = {pair: len(entries) for pair, entries in dictionaries.items()}
    about.revision, path = uuid.uuid4().hex, folder / f"{about.id}.jsonl"
    records = ({"version": VERSION} | asdict(about), *dictionaries.values())
    data = "".join(f"{json.dumps(one, ensure_ascii=False)}\n" for one in records).encode()
    for scratch in folder.glob(".*.part"):  # of a replica that was killed in mid-write
        scratch.unlink()
    others = [one.stat().st_size for one in folder.glob("*.jsonl") if one != path]
    if len(data) > MAX_GLOSSARY_BYTES:
        raise QuotaExceededError(f"A glossary may have up to {MAX_GLOSSARY_BYTES >> 20} MiB.")
    if len(others) >= MAX_GLOSSARIES or sum(others) + len(data) > MAX_BYTES:
        raise QuotaExceededError(
            f"A caller may keep {MAX_GLOSSARIES} glossaries, of {MAX_BYTES >> 20} MiB in all. "
            "Delete some."
        )
    write_whole(path, data)
    return about
