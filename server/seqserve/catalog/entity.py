"""What every kind of catalog gives."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

MAX_CANDIDATES = 30  # for one alias


@dataclass(frozen=True)
class Entity:
    id: str
    title: str | None
    types: tuple[str, ...]
    description: str
    aliases: dict[str, float]  # as written, each with its popularity for this entity
    fields: dict[str, str] = field(default_factory=dict)  # other columns of its row
    embedding: Any = field(default=None, compare=False, repr=False)  # [width], if an index has it


class Catalog(Protocol):
    """Keys are aliases in the forms of `words.keys`."""

    embedded_by: int | None  # the checksum of the `link_model` that made its embeddings

    def candidates(self, key: str) -> list[tuple[Entity, float]]:
        """With their popularity under this alias, highest first."""

    def has_prefix(self, key: str) -> bool: ...

    def by_ids(self, ids: Set[str]) -> dict[str, Entity]:
        """Those that it has. It may read the whole catalog."""

    def sample(self, count: int) -> list[Entity]:
        """About so many, spread over the whole."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Entity]: ...
