"""Builds and searches an inverted index from aliases to entities.

A trie gives each key a number. The number selects the key's postings: a run of entities' rows, with
their popularity under that alias, highest first. A row selects the entity's record, a line of JSON
that is parsed only when it is needed. Everything is in flat arrays, so it can be memory-mapped.
"""

import io
import json
import re
from array import array
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import IO, Any

import marisa_trie
import numpy as np
from numpy.typing import NDArray

from seqserve.catalog.entity import MAX_CANDIDATES, CatalogEntity
from seqserve.catalog.names import name_variants
from seqserve.catalog.words import alias_keys

# Matches a whole record, and captures its id as a JSON string.
_RECORD = re.compile(rb'\[("(?:[^"\\]|\\.)*+").*\n')
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass
class CatalogIndex:
    """A `Catalog` that is held in arrays. `store.py` saves each array under its field's name."""

    keys: Any  # a marisa_trie.Trie
    starts: NDArray[np.uint64]  # [keys + 1], where each key's postings start in `rows` and `scores`
    rows: NDArray[np.uint32]  # [postings], the entity's row
    scores: NDArray[np.float32]  # [postings], the entity's popularity under the key
    offsets: NDArray[np.uint64]  # [entities + 1], where each row starts in `records`
    records: Any = b""  # a line of JSON for each entity, as bytes or a memory map
    embeddings: NDArray[np.float16] | None = None  # [entities, width]
    embedder_checksum: int | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[CatalogEntity]:
        return map(self._entity, range(len(self)))

    def candidates(self, key: str) -> list[tuple[CatalogEntity, float]]:
        """Return the entities with this alias and their popularity under it, highest first."""
        key_number = self.keys.get(key)
        if key_number is None:
            return []
        start, end = self.starts[key_number : key_number + 2].tolist()
        postings = slice(start, min(end, start + MAX_CANDIDATES))
        entities = map(self._entity, self.rows[postings].tolist())
        return list(zip(entities, self.scores[postings].tolist(), strict=True))

    def has_prefix(self, key: str) -> bool:
        """Return whether any key of the index starts with this one."""
        return next(self.keys.iterkeys(key), None) is not None

    def by_ids(self, ids: Set[str]) -> dict[str, CatalogEntity]:
        """Return the entities with these ids. Ids are not indexed, so it scans every record."""
        if not ids:
            return {}
        encoded_ids = {json.dumps(entity_id).encode() for entity_id in ids}
        records = _RECORD.finditer(self.records)
        rows = [row for row, record in enumerate(records) if record[1] in encoded_ids]
        return {entity.id: entity for entity in map(self._entity, rows)}

    def sample(self, count: int) -> list[CatalogEntity]:
        """Return at most `count` entities, spread evenly over the rows."""
        stride = len(self) // count + 1
        return [self._entity(row) for row in range(0, len(self), stride)]

    def _entity(self, row: int) -> CatalogEntity:
        start, end = self.offsets[row : row + 2].tolist()
        entity_id, title, types, description, aliases, *rest = json.loads(self.records[start:end])
        fields = rest[0] if rest else {}  # an index of version 1 has none
        embedding = None if self.embeddings is None else self.embeddings[row]
        return CatalogEntity(
            entity_id, title, tuple(types), description, aliases, fields, embedding
        )


def build_index_in_memory(entities: Iterable[CatalogEntity]) -> CatalogIndex:
    """Return an index of the entities that is ready to search."""
    records = io.BytesIO()
    index = build_index(entities, records)
    index.records = records.getvalue()
    return index


def build_index(entities: Iterable[CatalogEntity], records: IO[bytes]) -> CatalogIndex:
    """Write each entity's record to `records`, and return the rest of their index.

    The index cannot be searched until its `records` are set to what was written.
    """
    posting_keys: list[str] = []
    rows = array("I")
    scores = array("f")
    offsets = array("Q", [0])
    for row, entity in enumerate(entities):
        offsets.append(offsets[-1] + records.write(_encode_record(entity)))
        popularity_by_key = _popularity_by_key(entity)
        posting_keys.extend(popularity_by_key)
        rows.extend([row] * len(popularity_by_key))
        scores.extend(popularity_by_key.values())
    trie = marisa_trie.Trie(posting_keys)
    key_numbers = np.fromiter(map(trie.key_id, posting_keys), np.uint32, len(posting_keys))
    # Sort by key, and then by falling score. The sort is stable, so ties keep the table's order.
    order = np.lexsort((-np.asarray(scores), key_numbers))
    starts = np.searchsorted(key_numbers[order], np.arange(len(trie) + 1))
    return CatalogIndex(
        keys=trie,
        starts=starts.astype(np.uint64),
        rows=np.asarray(rows)[order],
        scores=np.asarray(scores)[order],
        offsets=np.asarray(offsets),
    )


def _encode_record(entity: CatalogEntity) -> bytes:
    record = [
        entity.id,
        entity.title,
        entity.types,
        entity.description,
        entity.aliases,
        entity.fields,
    ]
    return _to_json(record).encode() + b"\n"


def _popularity_by_key(entity: CatalogEntity) -> dict[str, float]:
    """Return every key of the entity's aliases. A key of two aliases gets the higher popularity."""
    popularity_by_key = {}
    for alias, popularity in sorted(entity.aliases.items(), key=lambda pair: pair[1]):
        for variant in name_variants(alias):
            for key in alias_keys(variant):
                popularity_by_key[key] = popularity
    return popularity_by_key
