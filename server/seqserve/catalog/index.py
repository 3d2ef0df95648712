"""The index of a table: a trie of keys, each with a run of entity numbers and scores."""

import json
import re
from array import array
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import IO, Any

import marisa_trie
import numpy as np
from numpy.typing import NDArray

from seqserve.catalog import names, words
from seqserve.catalog.entity import MAX_CANDIDATES, Entity

_ID = re.compile(rb'\[("(?:[^"\\]|\\.)*+").*\n')  # of a record
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass
class Index:
    keys: Any  # marisa_trie.Trie
    starts: NDArray[np.uint64]  # [keys + 1], into `rows` and `scores`
    rows: NDArray[np.uint32]
    scores: NDArray[np.float32]
    offsets: NDArray[np.uint64]  # [entities + 1], into `records`
    records: Any = b""  # a line of JSON an entity, as bytes or a memory map
    embeddings: NDArray[np.float16] | None = None  # [entities, width]
    embedded_by: int | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Entity]:
        return map(self._entity, range(len(self)))

    def candidates(self, key: str) -> list[tuple[Entity, float]]:
        number = self.keys.get(key)
        if number is None:
            return []
        start, end = self.starts[number : number + 2].tolist()
        run = slice(start, min(end, start + MAX_CANDIDATES))
        entities = map(self._entity, self.rows[run].tolist())
        return list(zip(entities, self.scores[run].tolist(), strict=True))

    def has_prefix(self, key: str) -> bool:
        return next(self.keys.iterkeys(key), None) is not None

    def by_ids(self, ids: Set[str]) -> dict[str, Entity]:
        wanted = {json.dumps(id_).encode() for id_ in ids}
        found = enumerate(_ID.finditer(self.records)) if ids else ()
        return {own.id: own for own in (self._entity(n) for n, id_ in found if id_[1] in wanted)}

    def sample(self, count: int) -> list[Entity]:
        return [self._entity(row) for row in range(0, len(self), len(self) // count + 1)]

    def _entity(self, row: int) -> Entity:
        start, end = self.offsets[row : row + 2].tolist()
        id_, title, types, description, aliases, *fields = json.loads(self.records[start:end])
        embedding = None if self.embeddings is None else self.embeddings[row]
        return Entity(id_, title, tuple(types), description, aliases, dict(*fields), embedding)


def build_index(entities: Iterable[Entity], records: IO[bytes]) -> Index:
    """Writes the records as it goes. The result is whole once it is given them back."""
    keys: list[str] = []
    rows, scores, offsets = array("I"), array("f"), array("Q", [0])
    for row, entity in enumerate(entities):
        about = entity.id, entity.title, entity.types, entity.description
        record = _encode([*about, entity.aliases, entity.fields]).encode() + b"\n"
        offsets.append(offsets[-1] + records.write(record))
        # Two aliases can have one key. The higher score comes later, and wins.
        ranked = sorted(entity.aliases.items(), key=lambda pair: pair[1])
        found = {
            key: score
            for alias, score in ranked
            for form in names.forms(alias)
            for key in words.keys(form)
        }
        keys += found
        rows.extend([row] * len(found))
        scores.extend(found.values())
    trie = marisa_trie.Trie(keys)
    numbers = np.fromiter(map(trie.key_id, keys), np.uint32, len(keys))
    order = np.lexsort((-np.asarray(scores), numbers))  # stable: ties stay in the table's order
    starts = np.searchsorted(numbers[order], np.arange(len(trie) + 1)).astype(np.uint64)
    postings = np.asarray(rows)[order], np.asarray(scores)[order]
    return Index(trie, starts, *postings, np.asarray(offsets))
