"""A run's lines, as the bytes of JSON Lines, a table or plain text."""

import codecs
import csv
import gzip
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from seqserve.batch.lines import (
    MENTION,
    SOURCE,
    Line,
    by_mention,
    cells_of,
    free_names,
    warning_codes,
)
from seqserve.commands.predict.inputs import Inputs
from seqserve.contract.errors import StartError, require_extra
from seqserve.formats.tables import Row

# Names that promise another format. Any other, such as answers.de, gets JSON Lines.
_NOT_WRITTEN = """7z arrow avro br bson bz2 db doc docx duckdb feather gz h5 hdf5 htm html ipc lz4
lzma md msgpack npy npz numbers ods odt orc parq pdf pickle pkl po rar rtf sql sqlite
sqlite3 srt tar tgz tmx toml vtt xlf xliff xls xlsb xlsm xml xz yaml yml zip zst""".split()
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
CHUNK_ROWS = 1024
_RESULTS = (
    "answer",
    "probability",
    "is_correct",
    "finish_reason",
    "logprob",
    "entities",
    "input_tokens",
    "output_tokens",
)

Done = tuple[Row, Line]


class Writer:
    """JSON Lines."""

    kind = "jsonl"
    chunk_rows = 1  # that are written at once, unless they take long to come
    is_spooled = False  # its file cannot be added to, so chunks gather beside it until `finish`

    def __init__(self, inputs: Inputs, entity_rows: bool) -> None:
        self._inputs, self._entity_rows = inputs, entity_rows

    @property
    def identity(self) -> str:
        return self.kind + " by mention" * self._entity_rows

    def head(self) -> bytes:
        return b""

    def follow(self, head: bytes) -> None:
        """It is to go on with a file that begins so."""

    def chunk(self, done: Sequence[Done]) -> bytes:
        return b"".join(self._line(line) for _, line in self._lines(done))

    def finish(self, spool: IO[bytes], file: IO[bytes]) -> None:
        """Writes the whole file, from its chunks."""

    def _lines(self, done: Sequence[Done]) -> Iterator[Done]:
        for row, line in done:
            own = line | {"source_file": row.file, "source_row": row.line} if row.file else line
            yield from ((row, one) for one in (by_mention(own) if self._entity_rows else [own]))

    def _line(self, line: Line) -> bytes:
        return _bytes(f"{json.dumps(line, ensure_ascii=False)}\n")


class GzipWriter(Writer):
    """Each chunk is a whole member, so the file can be read after a kill."""

    kind, chunk_rows = "jsonl.gz", CHUNK_ROWS

    def chunk(self, done: Sequence[Done]) -> bytes:
        return gzip.compress(super().chunk(done), 6, mtime=0)


class TextWriter(Writer):
    """A line for each row. One that failed is empty."""

    kind = "text"

    def _line(self, line: Line) -> bytes:
        if "blank" in line:
            return _bytes(f"{line['blank']}\n")
        return _bytes(" ".join(line.get("answer", "").splitlines()) + "\n")


class TableWriter(Writer):
    def __init__(self, inputs: Inputs, entity_rows: bool, delimiter: str) -> None:
        super().__init__(inputs, entity_rows)
        self.kind = f"table{delimiter}"
        self._delimiter, self._columns = delimiter, list(inputs.first_columns)
        own = (
            n
            for name in _RESULTS
            for n in (MENTION if entity_rows and name == "entities" else [name])
        )
        self._results: tuple[str, ...] = (*own, "warnings", *SOURCE * inputs.has_sources)

    def follow(self, head: bytes) -> None:
        if not head.startswith(self.head()):  # version 1 of the journal went with fewer columns
            self._results = _RESULTS

    def head(self) -> bytes:
        """Without a byte order mark, Excel takes UTF-8 for a Windows code page."""
        added = free_names(self._columns, (*self._results, "more", "error"))
        return codecs.BOM_UTF8 + self._record([*self._columns, *added])

    def _line(self, line: Line) -> bytes:
        whole = {*self._results, "error"} - {"warnings"}  # its column has only their codes
        found = cells_of(line, whole, self._columns) | {"warnings": ", ".join(warning_codes(line))}
        own = [line["input"].get(name) for name in self._columns]
        return self._record([*own, *map(found.get, (*self._results, "more", "error"))])

    def _record(self, cells: list[Any]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerow(map(as_cell, cells))
        return _bytes(text.getvalue())


def choose_writer(output: Path | None, inputs: Inputs, entity_rows: bool) -> Writer:
    name, suffix = (output.name.lower(), output.suffix.lower()) if output else ("", "")
    if name.endswith((".jsonl.gz", ".ndjson.gz", ".json.gz")):
        return GzipWriter(inputs, entity_rows)
    if suffix[1:] in _NOT_WRITTEN:
        raise StartError(
            f"--output cannot be a {suffix} file. "
            "Name it .jsonl, .jsonl.gz, .csv, .tsv, .parquet, .xlsx or .txt"
        )
    if suffix in (".parquet", ".pq"):
        require_extra("pyarrow", "parquet", "Parquet")
        from seqserve.commands.predict.parquet_writer import ParquetWriter

        return ParquetWriter(inputs, entity_rows)
    if suffix == ".xlsx":
        from seqserve.commands.predict.workbook_writer import WorkbookWriter

        return WorkbookWriter(inputs, entity_rows)
    if suffix in (".csv", ".tsv"):
        return TableWriter(inputs, entity_rows, "," if suffix == ".csv" else "\t")
    if suffix == ".txt" and entity_rows:
        raise StartError("--entity_rows needs an --output with columns, such as a .csv")
    return (TextWriter if suffix == ".txt" else Writer)(inputs, entity_rows)


def as_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it. An apostrophe makes it text, and a number needs none.
    is_number = value[1:].replace(".", "", 1).replace(",", "", 1).isdecimal() and value[0] == "-"
    return f"'{value}" if value.lstrip(" ").startswith(FORMULA_STARTS) and not is_number else value


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # for a lone surrogate, JSON's own escape
