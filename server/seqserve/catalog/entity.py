"""Defines an entity, and the interface that every kind of catalog offers to the linker."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

MAX_CANDIDATES = 30  # for one alias


@dataclass(frozen=True)
class CatalogEntity:
    """One row of a catalog."""

    id: str
    title: str | None
    types: tuple[str, ...]
    description: str
    aliases: dict[str, float]  # each alias as written, with the entity's popularity under it
    fields: dict[str, str] = field(default_factory=dict)  # other columns of its row
    embedding: Any = field(default=None, compare=False, repr=False)  # [width], if an index has it


class Catalog(Protocol):
    """A collection of entities that is searched by key.

    A key is an alias in one of the normalised forms that `words.alias_keys` returns.
    """

    embedder_checksum: int | None  # of the `link_model` that made the stored embeddings, if any

    def candidates(self, key: str) -> list[tuple[CatalogEntity, float]]:
        """Return the entities with this alias and their popularity under it, highest first."""

    def has_prefix(self, key: str) -> bool:
        """Return whether any key of the catalog starts with this one."""

    def by_ids(self, ids: Set[str]) -> dict[str, CatalogEntity]:
        """Return the entities with these ids, leaving out unknown ids. It may read every row."""

    def sample(self, count: int) -> list[CatalogEntity]:
        """Return at most `count` entities, spread evenly over the catalog."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[CatalogEntity]: ...
