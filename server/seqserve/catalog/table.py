"""Reads entities from a table: a user's own, or one in Bootleg's profile format.

A profile is JSON Lines. It has `mentions`, a list of [alias, popularity], in place of `aliases`,
and its `types` are grouped by type system.
"""

import itertools
import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.catalog.columns import CatalogColumns
from seqserve.catalog.entity import CatalogEntity
from seqserve.contract.errors import StartError
from seqserve.formats import tables


class _NumberFormat(NamedTuple):
    pattern: re.Pattern[str]
    group_separator: str
    decimal_separator: str


# `1,280` matches none of these, since its comma could be either separator.
_NUMBER_FORMATS = (
    # 1,280,000 or 1,280.5
    _NumberFormat(re.compile(r"\d{1,3}((,\d{3}){2,}(\.\d+)?|,\d{3}\.\d+)"), ",", "."),
    # 1.280.000 or 1.280,5
    _NumberFormat(re.compile(r"\d{1,3}((\.\d{3}){2,}(,\d+)?|\.\d{3},\d+)"), ".", ","),
    # 1280,5 or 0,125
    _NumberFormat(re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+"), ".", ","),
)
_MISSING_NUMBERS = {"", "-", "–", "?", "n/a", "#n/a", "na", "nan", "none", "null", "unknown"}
_MAX_POPULARITY = 1e38  # an index stores it as float32
_LIST_SEPARATOR = re.compile(r"[|;\n]")


def read_table(
    path: Path, columns: CatalogColumns, encoding: str | None = None
) -> Iterator[CatalogEntity]:
    """Yield the table's entities. Raises StartError at the first bad row, or if there are none."""
    line_by_id: dict[str, int] = {}
    with tables.open_text(path, encoding) as file:
        try:
            for row in _read_rows(path, file, columns):
                try:
                    entity = _parse_entity(row, columns)
                    first_line = line_by_id.setdefault(entity.id, row.line)
                    if first_line != row.line:
                        raise ValueError(
                            f"line {first_line} has the same id. Give each entity one row"
                        )
                except ValueError as error:
                    raise StartError(f"line {row.line}: {error}") from None
                yield entity
        except (StartError, OSError, EOFError, UnicodeError, zlib.error) as error:
            raise StartError(f"{path}: {error}") from None
    if not line_by_id:
        raise StartError(f"{path} has no entities")


def parse_name_list(cell: Any, column: str) -> list[str]:
    """Return the names in a cell, which is a JSON list or a text with `|`, `;` or line breaks.

    Raises ValueError, with a message that names the `column`.
    """
    if isinstance(cell, str):
        if cell.startswith(("['", '["')):
            raise ValueError(f"{column} looks like a list in code. Separate the names with |")
        values = _LIST_SEPARATOR.split(cell)
    elif isinstance(cell, list):
        values = cell
    else:
        values = [cell]
    names = (_parse_text(value, column) for value in values)
    return [name for name in names if name]


def _read_rows(path: Path, file: Iterator[str], columns: CatalogColumns) -> Iterator[tables.Row]:
    """Return the file's rows. Raises StartError if it lacks a column that is needed."""
    first_lines = list(itertools.islice(file, tables.HEADER_SEARCH_LINES))
    lines = itertools.chain(first_lines, file)
    if tables.is_json_lines(path):
        first_rows = tables.json_rows(first_lines)
        header = list(dict.fromkeys(name for row in first_rows for name in row.cells))
        if header and _missing_columns(header, columns):
            raise StartError(f"it has no {_describe_missing_columns(header, columns)}")
        return tables.json_rows(lines)

    def is_header(keys: set[str]) -> bool:
        return not columns.missing_from(keys)

    missing = _describe_missing_columns(tables.likely_header(first_lines), columns)
    return tables.table_rows(lines, is_header, missing)


def _missing_columns(header: list[str], columns: CatalogColumns) -> list[str]:
    return columns.missing_from({tables.column_key(name) for name in header})


def _describe_missing_columns(header: list[str], columns: CatalogColumns) -> str:
    """Return the end of an error message, from the words `column title` on."""
    missing = _missing_columns(header, columns) or ["id", "title"]
    noun = "columns" if len(missing) > 1 else "column"
    return (
        f"{noun} {' and '.join(missing)}. "
        f"Its columns are {', '.join(header)[:400]}. "
        "Say which plays which part, as in --catalog_columns id=Code,title=Name"
    )


def _parse_entity(row: tables.Row, columns: CatalogColumns) -> CatalogEntity:
    """Return the entity that a row describes. Raises ValueError."""
    if row.problem:
        raise ValueError(row.problem)
    cells = columns.cells_by_part(row.cells)
    entity_id = _join_cells(cells, "id", "/")
    title = _join_cells(cells, "title", " ")
    if not entity_id:
        raise ValueError("it has no id")
    if not title:
        raise ValueError("it has no title")
    aliases = _parse_aliases(cells, title)
    types = []
    for cell in cells.get("types", ()):
        types += parse_name_list(_one_type_system(cell), "types")
    fields = {
        name: json.dumps(cell) if isinstance(cell, dict | list | bool) else _parse_text(cell, name)
        for name, cell in columns.field_cells(row.cells).items()
    }
    description = _join_cells(cells, "description", ", ")
    return CatalogEntity(entity_id, title, tuple(types), description, aliases, fields)


def _join_cells(cells: dict[str, list[Any]], part: str, separator: str) -> str:
    """Return the text of a part, which may come from several columns."""
    texts = (_parse_text(cell, part) for cell in cells.get(part, ()))
    return separator.join(filter(None, texts))


def _parse_aliases(cells: dict[str, list[Any]], title: str) -> dict[str, float]:
    """Return the title and the aliases, each with its popularity.

    A profile gives each alias its own popularity. Every other name gets the row's.
    """
    mentions = cells["mentions"][0] if "mentions" in cells else None
    profile_aliases = _parse_profile_mentions(mentions) if mentions else {}
    popularity_cells = [cell for cell in cells.get("popularity", ()) if cell]
    if popularity_cells:
        popularity = sum(map(_parse_popularity, popularity_cells))
    else:
        popularity = max(profile_aliases.values(), default=0)
    names = [title]
    for cell in cells.get("aliases", ()):
        names += parse_name_list(cell, "aliases")
    return dict.fromkeys(names, popularity) | profile_aliases


def _parse_profile_mentions(mentions: Any) -> dict[str, float]:
    if not isinstance(mentions, list) or any(
        not isinstance(pair, list) or len(pair) != 2 for pair in mentions
    ):
        raise ValueError("mentions should be a list of [alias, score]")
    return {_parse_text(alias, "mentions"): _parse_popularity(score) for alias, score in mentions}


def _one_type_system(cell: Any) -> Any:
    """Return a profile's `wiki` types, or else those of its first system. Other cells pass."""
    if not isinstance(cell, dict):
        return cell
    if "wiki" in cell:
        return cell["wiki"]
    return next(iter(cell.values()), None)


def _parse_text(cell: Any, column: str) -> str:
    """Return the cell as valid Unicode, with single spaces. Raises ValueError if it is no text."""
    if type(cell) is str and cell.isascii():  # the usual case, and much the fastest
        return " ".join(cell.split())
    if cell is None:
        return ""
    if isinstance(cell, dict | list | bool):
        raise ValueError(f"{column} should be text")
    without_surrogates = str(cell).encode(errors="replace").decode()
    return " ".join(without_surrogates.split())


def _parse_popularity(cell: Any) -> float:
    """Read a number as the spreadsheets of any country write it. Raises ValueError."""
    text = "".join(str(cell).split()).lower()
    if "," in text or text.count(".") > 1:
        for pattern, group_separator, decimal_separator in _NUMBER_FORMATS:
            if pattern.fullmatch(text):
                text = text.replace(group_separator, "").replace(decimal_separator, ".")
    if text in _MISSING_NUMBERS:
        return 0
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < _MAX_POPULARITY:
        raise ValueError(f"popularity {str(cell)[:20]!r} should be a plain number, such as 1234.5")
    return number
