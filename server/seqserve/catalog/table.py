"""Entities from a table: a team's own, or in Bootleg's profile format."""

import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqserve.catalog.entity import Entity
from seqserve.contract.start_error import StartError
from seqserve.formats import tables

_SYNONYMS = {"entity_id": "id", "alias": "aliases", "type": "types"}
_LIST_SEPARATOR = re.compile(r"[|;\n]")


def read_table(path: Path) -> Iterator[Entity]:
    """Raises StartError at the first bad row."""
    lines: dict[str, int] = {}
    with tables.open_text(path) as file:
        rows = (
            tables.json_rows(file)
            if tables.is_json_lines(path)
            else tables.table_rows(file, _is_header, "the columns id and title")
        )
        try:
            for row in rows:
                try:
                    entity = _entity(row)
                    if (first := lines.setdefault(entity.id, row.line)) != row.line:
                        raise ValueError(f"line {first} has the same id. Give each entity one row")
                except ValueError as error:
                    raise StartError(f"line {row.line}: {error}") from None
                yield entity
        except (StartError, OSError, EOFError, zlib.error) as error:
            raise StartError(f"{path}: {error}") from None
    if not lines:
        raise StartError(f"{path} has no entities")


def _is_header(keys: set[str]) -> bool:
    return {"id", "title"} <= {_SYNONYMS.get(key, key) for key in keys}


def _entity(row: tables.Row) -> Entity:
    if row.problem:
        raise ValueError(row.problem)
    cells = {_SYNONYMS.get(key := tables.column_key(n), key): v for n, v in row.cells.items()}
    id_, title = _text(cells.get("id"), "id"), _text(cells.get("title"), "title")
    if not id_ or not title:
        raise ValueError(f"it has no {'title' if id_ else 'id'}")
    aliases = _scored(cells.get("mentions") or [])
    popularity = _number(cells.get("popularity") or max(aliases.values(), default=0))
    aliases = dict.fromkeys([title, *_names(cells.get("aliases"), "aliases")], popularity) | aliases
    types = cells.get("types")
    if isinstance(types, dict):  # a profile's are by type system
        types = types.get("wiki", next(iter(types.values()), None))
    description = _text(cells.get("description"), "description")
    return Entity(id_, title, tuple(_names(types, "types")), description, aliases)


def _text(value: Any, column: str) -> str:
    if isinstance(value, dict | list | bool):
        raise ValueError(f"{column} should be text")
    return "" if value is None else " ".join(str(value).encode(errors="replace").decode().split())


def _names(value: Any, column: str) -> list[str]:
    if isinstance(value, str) and value.startswith(("['", '["')):
        raise ValueError(f"{column} looks like a list in code. Separate the names with |")
    items = _LIST_SEPARATOR.split(value) if isinstance(value, str) else value
    names = (_text(item, column) for item in (items if isinstance(items, list) else [items]))
    return [name for name in names if name]


def _scored(mentions: Any) -> dict[str, float]:
    if not isinstance(mentions, list) or any(
        not isinstance(pair, list) or len(pair) != 2 for pair in mentions
    ):
        raise ValueError("mentions should be a list of [alias, score]")
    return {_text(alias, "mentions"): _number(score) for alias, score in mentions}


def _number(value: Any) -> float:
    try:
        number = float(str(value).strip() or 0)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e38:
        raise ValueError(f"popularity {str(value)[:20]!r} should be a plain number, such as 1234.5")
    return number
