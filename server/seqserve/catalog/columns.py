"""Parses the `catalog_columns` setting, which maps a table's columns to the parts of an entity.

In `id=Symbol,title=First+Last`, the id comes from the column Symbol and the title from two columns.
Columns are compared by their keys, which ignore letter case and surrounding spaces.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from seqserve.formats.tables import column_key

PARTS = ("id", "title", "aliases", "types", "description", "popularity", "fields")
_REQUIRED_PARTS = ("id", "title")
_PART_SYNONYMS = {"entity_id": "id", "alias": "aliases", "type": "types"}
_ALL_OTHER_COLUMNS = "*"  # as in `fields=*`


@dataclass(frozen=True)
class CatalogColumns:
    """The columns that hold each part of an entity.

    A part that the setting does not mention takes the column of its own name.
    """

    keys_by_part: dict[str, list[str]]

    @classmethod
    def parse(cls, setting: str | None) -> Self:
        """Read the setting's text. Raises ValueError if it is malformed."""
        keys_by_part: dict[str, list[str]] = {}
        for entry in (setting or "").split(","):
            if not entry.strip():
                continue
            part_name, _, column_names = entry.partition("=")
            part = column_key(part_name)
            part = _PART_SYNONYMS.get(part, part)
            keys = [column_key(name) for name in column_names.split("+")]
            if part not in PARTS or not all(keys):
                raise ValueError(
                    f"should be like id=Symbol,title=Name, with the parts {', '.join(PARTS)}"
                )
            keys_by_part.setdefault(part, []).extend(keys)
        return cls(keys_by_part)

    def missing_from(self, header_keys: set[str]) -> list[str]:
        """Return the columns that a table must have, and that its header lacks."""
        header_parts = {_PART_SYNONYMS.get(key, key) for key in header_keys}
        missing_parts = [
            part
            for part in _REQUIRED_PARTS
            if part not in self.keys_by_part and part not in header_parts
        ]
        mapped_keys = dict.fromkeys(key for keys in self.keys_by_part.values() for key in keys)
        missing_keys = [
            key for key in mapped_keys if key not in header_keys and key != _ALL_OTHER_COLUMNS
        ]
        return missing_parts + missing_keys

    def cells_by_part(self, row: dict[str, Any]) -> dict[str, list[Any]]:
        """Group a row's cells by part. A column that is no part stays under its own key."""
        cell_by_key = dict(zip(_column_keys(tuple(row)), row.values(), strict=True))
        cells = {_PART_SYNONYMS.get(key, key): [cell] for key, cell in cell_by_key.items()}
        for part, keys in self.keys_by_part.items():
            cells[part] = [cell_by_key.get(key) for key in keys]
        return cells

    def field_cells(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return the cells that come back with each link, under their columns' names as written."""
        field_keys = self.keys_by_part.get("fields")
        if not field_keys:
            return {}
        if _ALL_OTHER_COLUMNS not in field_keys:
            return {name: cell for name, cell in row.items() if column_key(name) in field_keys}
        # `mentions` has the aliases in Bootleg's profile format.
        excluded = {*PARTS, *_PART_SYNONYMS, "mentions"} - self.keys_by_part.keys()
        for part in _REQUIRED_PARTS:
            excluded.update(self.keys_by_part.get(part, ()))
        return {name: cell for name, cell in row.items() if column_key(name) not in excluded}


@lru_cache(16)  # every row of a table has the same names
def _column_keys(column_names: tuple[str, ...]) -> list[str]:
    return [column_key(name) for name in column_names]
