"""Which of a table's columns play which part: the `catalog_columns` setting."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from seqserve.formats.tables import column_key

PARTS = ("id", "title", "aliases", "types", "description", "popularity", "fields")
_SYNONYMS = {"entity_id": "id", "alias": "aliases", "type": "types"}
ALL_OTHERS = "*"


@lru_cache(16)
def _keys(names: tuple[str, ...]) -> list[str]:
    return list(map(column_key, names))


@dataclass(frozen=True)
class Columns:
    """A part that is not named takes the column of its own name."""

    named: dict[str, list[str]]

    @classmethod
    def parse(cls, text: str | None) -> "Columns":
        """Raises ValueError."""
        named: dict[str, list[str]] = {}
        for entry in filter(str.strip, (text or "").split(",")):
            part, _, names = entry.partition("=")
            part = _SYNONYMS.get(column_key(part), column_key(part))
            if part not in PARTS or not all(map(str.strip, names.split("+"))):
                raise ValueError(
                    f"should be like id=Symbol,title=Name, with the parts {', '.join(PARTS)}"
                )
            named.setdefault(part, []).extend(map(column_key, names.split("+")))
        return cls(named)

    def lacking(self, keys: set[str]) -> list[str]:
        """Columns that a header must have and does not."""
        usual = {_SYNONYMS.get(key, key) for key in keys}
        missing = [part for part in ("id", "title") if part not in self.named and part not in usual]
        wanted = dict.fromkeys(key for own in self.named.values() for key in own)
        return missing + [key for key in wanted if key not in keys and key != ALL_OTHERS]

    def cells(self, row: dict[str, Any]) -> dict[str, list[Any]]:
        """Each part's, by its name."""
        by_key = dict(zip(_keys(tuple(row)), row.values(), strict=True))
        usual = {_SYNONYMS.get(key, key): [cell] for key, cell in by_key.items()}
        return usual | {part: [by_key.get(key) for key in own] for part, own in self.named.items()}

    def fields(self, row: dict[str, Any]) -> dict[str, Any]:
        if not (wanted := self.named.get("fields")):
            return {}
        if ALL_OTHERS not in wanted:
            return {name: cell for name, cell in row.items() if column_key(name) in wanted}
        used = {*PARTS, *_SYNONYMS, "mentions"} - self.named.keys()
        used |= {key for part in ("id", "title") for key in self.named.get(part, ())}
        return {name: cell for name, cell in row.items() if column_key(name) not in used}
