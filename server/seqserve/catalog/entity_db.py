"""Reads Bootleg's entity database in place, as a catalog.

The database is a set of maps, such as `alias2qids`. Each is stored either as a JSON file, or as a
folder of marisa tries, which are memory-mapped. In a folder, strings are stored as numbers, and a
vocabulary trie turns them back.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import marisa_trie
import numpy as np

from seqserve.catalog.entity import MAX_CANDIDATES, CatalogEntity
from seqserve.formats.json_file import read_json

_INT_AND_FLOAT = "<if"  # formats of `struct`
_TWO_INTS = "<ii"
_PADDING = -1


class EntityDb:
    """A `Catalog` over an `entity_db` folder, with what Bootleg's network also needs of it.

    The paths of its maps are those of a Bootleg config. Raises StartError if one is unreadable.
    """

    embedder_checksum: int | None = None

    def __init__(
        self,
        folder: Path,
        mappings_dir: str = "entity_mappings",
        alias_map: str = "alias2qids",
        types_dir: str = "type_mappings/wiki",
        relations_dir: str = "kg_mappings",
    ) -> None:
        self._mappings_dir = folder / mappings_dir
        self._relations_path = folder / relations_dir / "qid2relations"
        self.titles: dict[str, str] = _read_optional_json(self._mappings_dir / "qid2title.json")
        self._descriptions = _read_optional_json(self._mappings_dir / "qid2desc.json")
        self._candidates, self._alias_trie = _open_aliases(self._mappings_dir / alias_map)
        self._types = _open_types(folder / types_dir / "qid2typenames")

    def __len__(self) -> int:
        return len(self.titles)

    def __iter__(self) -> Iterator[CatalogEntity]:
        aliases_by_id: dict[str, dict[str, float]] = defaultdict(dict)
        for alias, candidates in self._candidates.items():
            for entity_id, popularity in candidates:
                aliases_by_id[entity_id][alias] = popularity
        return (self.entity(entity_id, aliases) for entity_id, aliases in aliases_by_id.items())

    def entity(self, entity_id: str, aliases: dict[str, float] | None = None) -> CatalogEntity:
        """Return an entity with the given aliases: the database cannot list an entity's own."""
        title = self.titles.get(entity_id)
        types = tuple(self._types.get(entity_id, ()))
        description = self._descriptions.get(entity_id, "")
        return CatalogEntity(entity_id, title, types, description, aliases or {})

    def candidate_ids(self, key: str) -> list[str]:
        """Return the ids of all the entities with this alias, however many there are."""
        return [entity_id for entity_id, _ in self._candidates.get(key, ())]

    def candidates(self, key: str) -> list[tuple[CatalogEntity, float]]:
        """Return the entities with this alias and their popularity under it, highest first."""
        return [
            (self.entity(entity_id, {key: popularity}), popularity)
            for entity_id, popularity in self._candidates.get(key, [])[:MAX_CANDIDATES]
        ]

    def has_prefix(self, key: str) -> bool:
        """Return whether any alias starts with this key."""
        return next(self._alias_trie.iterkeys(key), None) is not None

    def by_ids(self, ids: Set[str]) -> dict[str, CatalogEntity]:
        """Return the entities with these ids, without their aliases. Unknown ids are left out."""
        return {entity_id: self.entity(entity_id) for entity_id in ids if entity_id in self.titles}

    def sample(self, count: int) -> list[CatalogEntity]:
        """Return at most `count` evenly spread entities, without their aliases."""
        stride = len(self) // count + 1
        return [self.entity(entity_id) for entity_id in islice(self.titles, 0, None, stride)]

    @cached_property
    def relations(self) -> Mapping[str, list[tuple[str, str]]]:
        """The knowledge graph: for an entity's id, its pairs of a relation and an object's id."""
        path = self._relations_path
        if path.is_dir():
            relation_names = _open_trie(path / "key_vocabulary_trie.marisa")
            object_ids = _open_trie(path / "value_vocabulary_trie.marisa")

            def decode(relation: int, object_number: int) -> tuple[str, str]:
                return relation_names.restore_key(relation), object_ids.restore_key(object_number)

            return _PairListTrie(path, _TWO_INTS, decode)
        pairs_by_id = {}
        for entity_id, objects_by_relation in read_json(path.with_suffix(".json")).items():
            pairs_by_id[entity_id] = [
                (relation, object_id)
                for relation, objects in objects_by_relation.items()
                for object_id in objects
            ]
        return pairs_by_id

    def embedding_row_lookup(self) -> Callable[[str], int]:
        """Return a function from an entity's id to its row in Bootleg's table of embeddings."""
        path = self._mappings_dir / "qid2eid"
        if path.is_dir():
            number_by_id = _open_trie(path / "vocabulary_trie.marisa")
            rows = np.load(path / "itoexti.npy", mmap_mode="r")
            return lambda entity_id: int(rows[number_by_id[entity_id]])
        row_by_id: dict[str, int] = _read_optional_json(path.with_suffix(".json"))
        if not row_by_id:  # Bootleg then numbers the entities in order. Row 0 is "no candidate".
            row_by_id = {entity_id: row for row, entity_id in enumerate(self.titles, 1)}
        return row_by_id.__getitem__


class _PairListTrie(Mapping[str, Any]):
    """A trie whose values are padded lists of pairs of numbers. `decode` is applied to each."""

    def __init__(self, folder: Path, pair_format: str, decode: Callable[[int, Any], Any]) -> None:
        self.trie = marisa_trie.BytesTrie().mmap(str(folder / "record_trie.marisa"))
        self._pair_format = pair_format
        self._decode = decode

    def __getitem__(self, key: str) -> list[Any]:
        pairs = struct.iter_unpack(self._pair_format, self.trie[key][0])
        return [self._decode(first, second) for first, second in pairs if first != _PADDING]

    def __iter__(self) -> Iterator[str]:
        yield from self.trie.iterkeys()

    def __len__(self) -> int:
        return len(self.trie)


def _open_aliases(path: Path) -> tuple[Mapping[str, list[tuple[str, float]]], Any]:
    """Return each alias's pairs of an entity's id and a popularity, and a trie of the aliases."""
    if not path.is_dir():
        candidates = read_json(path.with_suffix(".json"))
        return candidates, marisa_trie.Trie(candidates)
    ids = _open_trie(path / "vocabulary_trie.marisa")
    mapped = _PairListTrie(
        path, _INT_AND_FLOAT, lambda number, popularity: (ids.restore_key(number), popularity)
    )
    return mapped, mapped.trie


def _open_types(path: Path) -> Mapping[str, list[str]]:
    """Return the names of each entity's types, by its id."""
    if not path.is_dir():
        types_by_id: dict[str, list[str]] = _read_optional_json(path.with_suffix(".json"))
        return types_by_id
    type_names = _open_trie(path / "vocabulary_trie.marisa")
    return _PairListTrie(path, _INT_AND_FLOAT, lambda number, _: type_names.restore_key(number))


def _open_trie(path: Path) -> Any:
    return marisa_trie.Trie().mmap(str(path))


def _read_optional_json(path: Path) -> Any:
    return read_json(path) if path.exists() else {}
