"""Which rows a file has, and which of their columns make an instance."""

import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError, require_extra
from seqserve.formats import tables
from seqserve.formats.tables import Row, column_key
from seqserve.request.schema import FIELD_NAMES, OWN_PARAMETERS


@dataclass(frozen=True)
class Columns:
    """The names that flags gave."""

    text: str | None = None
    context: str | None = None
    question: str | None = None
    target: str | None = None  # of answers to score
    also: tuple[str, ...] = ()  # a table must have these too
    placeholders: tuple[str, ...] = ()

    @property
    def named(self) -> dict[str, str]:
        names = {field: getattr(self, field) for field in FIELD_NAMES}
        return {field: column_key(name) for field, name in names.items() if name}

    def fields(self, keys: set[str]) -> dict[str, str]:
        """The column of each field, or nothing if these columns will not do."""
        named = self.named
        if not keys >= {*named.values(), *self._others}:
            return {}
        if "text" in (named or keys):
            return named or {"text": "text"}
        usual = {"context", "question"} & keys - {*named.values()}
        return {field: field for field in sorted(usual)} | named

    def instance(self, row: Row) -> dict[str, Any]:
        cells = {column_key(name): cell for name, cell in row.cells.items()}
        fields = {field: cells[key] for field, key in self.fields(set(cells)).items()}
        if fields and self.target:
            fields["target"] = cells[column_key(self.target)]
        own = {
            n: cells[column_key(n)]
            for n in self.placeholders
            if cells.get(column_key(n)) is not None
        }
        if fields and own:
            fields["fields"] = own
        return fields and fields | {name: cells[name] for name in OWN_PARAMETERS if cells.get(name)}

    def suits(self, names: Iterable[str]) -> bool:
        return bool(self.fields(set(map(column_key, names))))

    def used(self, names: list[str]) -> list[str]:
        """Those that an instance is made of."""
        keys = {*self.fields(set(map(column_key, names))).values(), *self._others, *OWN_PARAMETERS}
        keys.update(map(column_key, self.placeholders))
        return [name for name in names if column_key(name) in keys]

    def __str__(self) -> str:
        own = " and ".join(self.named.values()) or "text, or context and question"
        return ", and ".join([own, *self._others])

    @property
    def _others(self) -> list[str]:
        return [column_key(name) for name in (self.target, *self.also) if name]


def read_rows(
    path: Path,
    kind: str | None,
    columns: Columns,
    keeps_blanks: bool = False,
    encoding: str | None = None,
    may_be_empty: bool = False,
) -> Iterator[Row]:
    """Reads the first row at once, so that a wrong file is refused before a model loads."""
    if is_parquet(path, kind):
        rows = _parquet_rows(path, columns)
    else:
        rows = _rows(path, kind, columns, keeps_blanks, encoding)
    if (first := next(rows, None)) is None:
        if may_be_empty:
            return rows
        raise StartError(f"{_name(path)} has no rows")
    return itertools.chain([first], rows)


def first_columns(rows: Iterator[Row]) -> tuple[list[str], Iterator[Row]]:
    """Those of the first row that can be read, and all the rows again."""
    taken = []
    for row in rows:
        taken.append(row)
        if row.cells:
            break
    return list(taken[-1].cells) if taken else [], itertools.chain(taken, rows)


def is_parquet(path: Path | str, kind: str | None) -> bool:
    return kind == "parquet" if kind else Path(path).suffix.lower() in (".parquet", ".pq")


def check_parquet(file: Any, columns: Columns) -> None:
    """Raises StartError."""
    schema = file.schema_arrow
    if twice := [name for name in schema.names if schema.names.count(name) > 1]:
        raise StartError(f"it has two columns named {twice[0]}")
    if not columns.suits(schema.names):
        raise StartError(
            f"it has no {columns}. Its columns are {', '.join(schema.names)[:400]}. "
            "Name the column with --text_column"
        )
    keys = columns.fields(set(map(column_key, schema.names))).values()
    for field in (field for field in schema if column_key(field.name) in keys):
        if not re.match(r"null|(dictionary<values=)?(large_)?string", str(field.type)):
            raise StartError(f"its column {field.name} holds {field.type}, and not text")


def _parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    require_extra("pyarrow", "parquet", "Parquet")
    from seqserve.formats.parquet import open_parquet, parquet_rows

    try:
        with open_parquet(path) as file:
            check_parquet(file, columns)
            yield from parquet_rows(file)
    except StartError as error:
        raise StartError(f"{path}: {error}") from None


def _rows(
    path: Path, kind: str | None, columns: Columns, keeps_blanks: bool, encoding: str | None
) -> Iterator[Row]:
    with tables.open_text(path, encoding) as file:
        try:
            lines: Iterable[str] = file
            if not (kind := kind or _kind_of_name(path)):
                lines, ahead = itertools.tee(file)
                kind = _kind_of_lines(ahead, columns)
                del ahead  # or the whole file would be kept for it
            if kind in ("csv", "tsv"):
                wanted = f"{columns}. Name the column with --text_column"
                usual = "," if kind == "csv" else "\t"
                yield from tables.table_rows(
                    lines, lambda k: bool(columns.fields(k)), wanted, usual
                )
            elif kind == "jsonl":
                yield from tables.json_rows(lines)
            elif columns.named or columns.target or columns.also:
                raise StartError("plain text has no columns. Set --format")
            else:
                yield from tables.text_rows(lines, keeps_blanks)
        except (StartError, OSError, EOFError, UnicodeError, zlib.error) as error:
            raise StartError(f"{_name(path)}: {error}") from None


def _kind_of_name(path: Path) -> str | None:
    if tables.is_json_lines(path):
        return "jsonl"
    if tables.suffix(path) in (".xls", ".ods", ".numbers"):
        raise StartError("save it as CSV or .xlsx first")
    return {".csv": "csv", ".xlsx": "csv", ".xlsm": "csv", ".tsv": "tsv"}.get(tables.suffix(path))


def _kind_of_lines(lines: Iterator[str], columns: Columns) -> str:
    """A pipe has no name, and spreadsheets save a TSV as .txt. A header must not become a row."""
    first = next((line for line in lines if line.strip()), "")
    if any(columns.instance(row) for row in tables.json_rows([first])):
        return "jsonl"
    for delimiter in tables.DELIMITERS:
        keys = {column_key(cell.strip().strip('"')) for cell in first.split(delimiter)}
        if len(keys) > 1 and columns.fields(keys):
            return "csv"
    return "csv" if columns.named or columns.target or columns.also else "text"


def _name(path: Path) -> str:
    return "stdin" if path == tables.STDIN else str(path)
