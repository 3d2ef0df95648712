"""Reads the rows of one input file, in whichever format it has.

The format comes from `--format`, or else from the file's name, or else from its first line.
"""

import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqserve.batch.columns import InputColumns
from seqserve.contract.errors import StartError, require_extra
from seqserve.formats import tables
from seqserve.formats.tables import Row, column_key

# `open_text` gives a workbook as CSV.
_FORMATS_BY_SUFFIX = {".csv": "csv", ".xlsx": "csv", ".xlsm": "csv", ".tsv": "tsv"}
_UNREADABLE_SUFFIXES = (".xls", ".ods", ".numbers")
_ARROW_TEXT_TYPE = re.compile(r"null|(dictionary<values=)?(large_)?string")
_MAX_LISTED_CHARS = 400  # of the column names in an error message


@dataclass(frozen=True)
class RowReader:
    """Reads files whose rows are to become instances, and checks that they have the columns."""

    columns: InputColumns
    file_format: str | None = None  # as `--format` gives it
    encoding: str | None = None
    keep_blanks: bool = False  # whether a blank line of plain text is a row

    def read(
        self, path: Path, *, may_be_empty: bool = False, shown_name: str | None = None
    ) -> Iterator[Row]:
        """Return an iterator of the file's rows. Raises StartError if the file is unusable.

        The first row is read at once, so that a wrong file is refused before a model loads. An
        error calls the file `shown_name`, if `path` is only a local copy of it.
        """
        shown_name = shown_name or ("stdin" if path == tables.STDIN else str(path))
        if self.is_parquet(path):
            rows = self._parquet_rows(path)
        else:
            rows = self._text_file_rows(path, shown_name)
        first_row = next(rows, None)
        if first_row is not None:
            return itertools.chain([first_row], rows)
        if may_be_empty:
            return rows
        raise StartError(f"{shown_name} has no rows")

    def is_parquet(self, path: Path | str) -> bool:
        """Return whether this file would be read as Parquet."""
        if self.file_format:
            return self.file_format == "parquet"
        return Path(path).suffix.lower() in (".parquet", ".pq")

    def check_parquet_schema(self, schema: Any) -> None:
        """Raise StartError unless an Arrow schema has the needed columns, and they hold text."""
        names = schema.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise StartError(f"it has two columns named {repeated[0]}")
        field_keys = self.columns.field_keys(set(map(column_key, names))).values()
        if not field_keys:
            raise StartError(
                f"it has no {self.columns.describe()}. "
                f"Its columns are {', '.join(names)[:_MAX_LISTED_CHARS]}. "
                "Name the column with --text_column"
            )
        for column in schema:
            is_text = _ARROW_TEXT_TYPE.match(str(column.type))
            if column_key(column.name) in field_keys and not is_text:
                raise StartError(f"its column {column.name} holds {column.type}, and not text")

    def _parquet_rows(self, path: Path) -> Iterator[Row]:
        require_extra("pyarrow", "parquet", "Parquet")
        from seqserve.formats.parquet import open_parquet, parquet_rows

        try:
            with open_parquet(path) as file:
                self.check_parquet_schema(file.schema_arrow)
                yield from parquet_rows(file)
        except StartError as error:
            raise StartError(f"{path}: {error}") from None

    def _text_file_rows(self, path: Path, shown_name: str) -> Iterator[Row]:
        with tables.open_text(path, self.encoding) as file:
            try:
                lines: Iterable[str] = file
                file_format = self.file_format or _format_from_name(path)
                if not file_format:
                    lines, lookahead = itertools.tee(file)
                    file_format = self._format_from_first_line(lookahead)
                    del lookahead  # Otherwise `tee` would keep the whole file for it.
                yield from self._parse(lines, file_format)
            except (StartError, OSError, EOFError, UnicodeError, zlib.error) as error:
                raise StartError(f"{shown_name}: {error}") from None

    def _parse(self, lines: Iterable[str], file_format: str) -> Iterator[Row]:
        if file_format in ("csv", "tsv"):
            return tables.table_rows(
                lines,
                is_header=self.columns.are_in,
                wanted=f"{self.columns.describe()}. Name the column with --text_column",
                default_delimiter="," if file_format == "csv" else "\t",
            )
        if file_format == "jsonl":
            return tables.json_rows(lines)
        if self.columns.needs_header:
            raise StartError("plain text has no columns. Set --format")
        return tables.text_rows(lines, self.keep_blanks)

    def _format_from_first_line(self, lines: Iterator[str]) -> str:
        """Guess the format, so that a header is not answered as if it were a sentence.

        A name is not always enough: a pipe has none, and spreadsheets save a TSV as .txt.
        """
        first_line = next((line for line in lines if line.strip()), "")
        if any(self.columns.instance(row.cells) for row in tables.json_rows([first_line])):
            return "jsonl"
        for delimiter in tables.DELIMITERS:
            keys = {column_key(cell.strip().strip('"')) for cell in first_line.split(delimiter)}
            if len(keys) > 1 and self.columns.field_keys(keys):
                return "csv"
        return "csv" if self.columns.needs_header else "text"


def peek_columns(rows: Iterator[Row]) -> tuple[list[str], Iterator[Row]]:
    """Return the column names of the first row that has cells, and an iterator of all the rows."""
    peeked_rows = []
    for row in rows:
        peeked_rows.append(row)
        if row.cells:
            return list(row.cells), itertools.chain(peeked_rows, rows)
    return [], iter(peeked_rows)


def _format_from_name(path: Path) -> str | None:
    if tables.is_json_lines(path):
        return "jsonl"
    if tables.format_suffix(path) in _UNREADABLE_SUFFIXES:
        raise StartError("save it as CSV or .xlsx first")
    return _FORMATS_BY_SUFFIX.get(tables.format_suffix(path))
