"""Bootleg's entity database, read where it lies. Each of its maps is a folder of tries or JSON."""

import json
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import marisa_trie
import numpy as np

from seqserve.catalog.entity import MAX_CANDIDATES, Entity
from seqserve.contract.errors import StartError, one_line


def _trie(path: Path, kind: Any = marisa_trie.Trie) -> Any:
    return kind().mmap(str(path))


def _json(path: Path, required: bool = False) -> Any:
    if not required and not path.exists():
        return {}
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StartError(f"Cannot read {path}: {one_line(error)}") from None


class _PairLists(Mapping[str, Any]):
    """A trie whose values are lists of number pairs, padded with -1."""

    def __init__(self, folder: Path, pair: str, name: Callable[[int, Any], Any]) -> None:
        self.trie = _trie(folder / "record_trie.marisa", marisa_trie.BytesTrie)
        self._pair = pair
        self._name = name

    def __getitem__(self, key: str) -> list[Any]:
        pairs = struct.iter_unpack(self._pair, self.trie[key][0])
        return [self._name(first, second) for first, second in pairs if first != -1]

    def __iter__(self) -> Iterator[str]:
        yield from self.trie.iterkeys()

    def __len__(self) -> int:
        return len(self.trie)


class EntityDb:
    embedded_by: int | None = None

    def __init__(
        self,
        folder: Path,
        mappings: str = "entity_mappings",
        aliases: str = "alias2qids",
        types: str = "type_mappings/wiki",
        relations: str = "kg_mappings",
    ) -> None:
        self._mappings = folder / mappings
        self._relations_at = folder / relations / "qid2relations"
        self.titles: dict[str, str] = _json(self._mappings / "qid2title.json")
        self._descriptions = _json(self._mappings / "qid2desc.json")
        self._aliases: Mapping[str, list[tuple[str, float]]]
        if (at := self._mappings / aliases).is_dir():
            ids = _trie(at / "vocabulary_trie.marisa")
            self._aliases = _PairLists(at, "<if", lambda id_, n: (ids.restore_key(id_), n))
            self._keys = self._aliases.trie
        else:
            self._aliases = _json(at.with_suffix(".json"), required=True)
            self._keys = marisa_trie.Trie(self._aliases)
        self._types: Mapping[str, list[str]]
        if (at := folder / types / "qid2typenames").is_dir():
            names = _trie(at / "vocabulary_trie.marisa")
            self._types = _PairLists(at, "<if", lambda name, _: names.restore_key(name))
        else:
            self._types = _json(at.with_suffix(".json"))

    def __len__(self) -> int:
        return len(self.titles)

    def __iter__(self) -> Iterator[Entity]:
        aliases: dict[str, dict[str, float]] = defaultdict(dict)
        for alias, pairs in self._aliases.items():
            for id_, score in pairs:
                aliases[id_][alias] = score
        return (self.entity(id_, names) for id_, names in aliases.items())

    def entity(self, id_: str, aliases: dict[str, float] | None = None) -> Entity:
        types, description = tuple(self._types.get(id_, ())), self._descriptions.get(id_, "")
        return Entity(id_, self.titles.get(id_), types, description, aliases or {})

    def ids(self, key: str) -> list[str]:
        return [id_ for id_, _ in self._aliases.get(key, ())]

    def candidates(self, key: str) -> list[tuple[Entity, float]]:
        pairs = self._aliases.get(key, [])[:MAX_CANDIDATES]
        return [(self.entity(id_, {key: score}), score) for id_, score in pairs]

    def has_prefix(self, key: str) -> bool:
        return next(self._keys.iterkeys(key), None) is not None

    def by_ids(self, ids: Set[str]) -> dict[str, Entity]:
        return {id_: self.entity(id_) for id_ in ids if id_ in self.titles}

    def sample(self, count: int) -> list[Entity]:
        return [self.entity(id_) for id_ in islice(self.titles, 0, None, len(self) // count + 1)]

    @cached_property
    def relations(self) -> Mapping[str, list[tuple[str, str]]]:
        """Each entity's (relation, other entity) pairs."""
        at = self._relations_at
        if at.is_dir():
            names, ids = (_trie(at / f"{side}_vocabulary_trie.marisa") for side in ("key", "value"))
            return _PairLists(at, "<ii", lambda n, i: (names.restore_key(n), ids.restore_key(i)))
        return {
            id_: [(name, other) for name, others in relations.items() for other in others]
            for id_, relations in _json(at.with_suffix(".json"), required=True).items()
        }

    def embedding_rows(self) -> Callable[[str], int]:
        at = self._mappings / "qid2eid"
        if at.is_dir():
            ids, rows = _trie(at / "vocabulary_trie.marisa"), np.load(at / "itoexti.npy", "r")
            return lambda id_: int(rows[ids[id_]])
        listed = _json(at.with_suffix(".json"))
        return (listed or {id_: row for row, id_ in enumerate(self.titles, 1)}).__getitem__
