"""Entities from a table: a team's own, or in Bootleg's profile format."""

import itertools
import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqserve.catalog.columns import Columns
from seqserve.catalog.entity import Entity
from seqserve.contract.errors import StartError
from seqserve.formats import tables

_LIST_SEPARATOR = re.compile(r"[|;\n]")
_NO_NUMBER = {"", "-", "–", "?", "n/a", "#n/a", "na", "nan", "none", "null", "unknown"}
# The marks that group digits, and the decimal one. `1,280` could be either.
_NUMBER_FORMS = {
    re.compile(r"\d{1,3}((,\d{3}){2,}(\.\d+)?|,\d{3}\.\d+)"): (",", "."),
    re.compile(r"\d{1,3}((\.\d{3}){2,}(,\d+)?|\.\d{3},\d+)"): (".", ","),
    re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+"): (".", ","),
}


def read_table(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[Entity]:
    """Raises StartError at the first bad row."""
    lines: dict[str, int] = {}
    with tables.open_text(path, encoding) as file:
        try:
            for row in _rows(path, file, columns):
                try:
                    entity = _entity(row, columns)
                    if (first := lines.setdefault(entity.id, row.line)) != row.line:
                        raise ValueError(f"line {first} has the same id. Give each entity one row")
                except ValueError as error:
                    raise StartError(f"line {row.line}: {error}") from None
                yield entity
        except (StartError, OSError, EOFError, UnicodeError, zlib.error) as error:
            raise StartError(f"{path}: {error}") from None
    if not lines:
        raise StartError(f"{path} has no entities")


def _rows(path: Path, file: Iterator[str], columns: Columns) -> Iterator[tables.Row]:
    start = list(itertools.islice(file, tables.HEADER_WITHIN))
    lines = itertools.chain(start, file)
    if tables.is_json_lines(path):
        names = list(dict.fromkeys(name for row in tables.json_rows(start) for name in row.cells))
        if names and columns.lacking({*map(tables.column_key, names)}):
            raise StartError(f"it has no {_wanted(names, columns)}")
        return tables.json_rows(lines)
    wanted = _wanted(tables.likely_header(start), columns)
    return tables.table_rows(lines, lambda keys: not columns.lacking(keys), wanted)


def _wanted(names: list[str], columns: Columns) -> str:
    lacking = columns.lacking({*map(tables.column_key, names)}) or ["id", "title"]
    return (
        f"column{'s' * (len(lacking) > 1)} {' and '.join(lacking)}. "
        f"Its columns are {', '.join(names)[:400]}. "
        "Say which plays which part, as in --catalog_columns id=Code,title=Name"
    )


def _entity(row: tables.Row, columns: Columns) -> Entity:
    if row.problem:
        raise ValueError(row.problem)
    cells = columns.cells(row.cells)

    def joined(part: str, between: str) -> str:
        return between.join(filter(None, (_text(cell, part) for cell in cells.get(part, ()))))

    id_, title = joined("id", "/"), joined("title", " ")
    if not id_ or not title:
        raise ValueError(f"it has no {'title' if id_ else 'id'}")
    aliases = _scored(cells.get("mentions", [None])[0] or [])
    given = [cell for cell in cells.get("popularity", ()) if cell]
    popularity = sum(map(_number, given)) if given else max(aliases.values(), default=0)
    others = [name for cell in cells.get("aliases", ()) for name in names_in(cell, "aliases")]
    aliases = dict.fromkeys([title, *others], popularity) | aliases
    types = [name for cell in cells.get("types", ()) for name in names_in(_wiki(cell), "types")]
    fields = {
        name: json.dumps(cell) if isinstance(cell, dict | list | bool) else _text(cell, name)
        for name, cell in columns.fields(row.cells).items()
    }
    return Entity(id_, title, tuple(types), joined("description", ", "), aliases, fields)


def _wiki(types: Any) -> Any:
    """A profile's are by type system."""
    return types.get("wiki", next(iter(types.values()), None)) if isinstance(types, dict) else types


def _text(value: Any, column: str) -> str:
    if type(value) is str and value.isascii():
        return " ".join(value.split())
    if isinstance(value, dict | list | bool):
        raise ValueError(f"{column} should be text")
    return "" if value is None else " ".join(str(value).encode(errors="replace").decode().split())


def names_in(value: Any, column: str) -> list[str]:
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
    text = "".join(str(value).split()).lower()
    if "," in text or text.count(".") > 1:
        for form, (grouping, decimal) in _NUMBER_FORMS.items():
            if form.fullmatch(text):
                text = text.replace(grouping, "").replace(decimal, ".")
    try:
        number = 0 if text in _NO_NUMBER else float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e38:
        raise ValueError(f"popularity {str(value)[:20]!r} should be a plain number, such as 1234.5")
    return number
