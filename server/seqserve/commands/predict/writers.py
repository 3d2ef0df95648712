"""A run's lines, as the bytes of JSON Lines, a table or plain text."""

import codecs
import csv
import io
import json
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError

Line = dict[str, Any]  # a prediction or an error, with the row's own cells under `input`

# Names that promise another format. Any other, such as answers.de, gets JSON Lines.
_NOT_WRITTEN = """7z arrow avro br bson bz2 db doc docx duckdb feather gz h5 hdf5 htm html ipc lz4
lzma md msgpack npy npz numbers ods odt orc parq parquet pdf pickle pkl po pq rar rtf sql sqlite
sqlite3 srt tar tgz tmx toml vtt xlf xliff xls xlsb xlsm xlsx xml xz yaml yml zip zst""".split()
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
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


class Writer:
    """JSON Lines."""

    kind = "jsonl"

    def head(self) -> bytes:
        return b""

    def follow(self, head: bytes) -> None:
        """It is to go on with a file that begins so."""

    def row(self, line: Line) -> bytes:
        return _bytes(f"{json.dumps(line, ensure_ascii=False)}\n")


class TextWriter(Writer):
    """A line for each row. One that failed is empty."""

    kind = "text"

    def row(self, line: Line) -> bytes:
        if "blank" in line:
            return _bytes(f"{line['blank']}\n")
        return _bytes(" ".join(line.get("answer", "").splitlines()) + "\n")


class TableWriter(Writer):
    def __init__(self, delimiter: str, columns: list[str]) -> None:
        self.kind = f"table{delimiter}"
        self._delimiter = delimiter
        self._columns = columns
        self._results: tuple[str, ...] = (*_RESULTS, "warnings")

    def follow(self, head: bytes) -> None:
        if not head.startswith(self.head()):  # version 1 of the journal went with fewer columns
            self._results = _RESULTS

    def head(self) -> bytes:
        """Without a byte order mark, Excel takes UTF-8 for a Windows code page."""
        names = list(self._columns)
        for name in (*self._results, "more", "error"):
            while name in {taken.strip().casefold() for taken in names}:
                name = f"seqserve_{name}"
            names.append(name)
        return codecs.BOM_UTF8 + self._record(names)

    def row(self, line: Line) -> bytes:
        found = line | line.get("usage", {}) | line.get("score", {})
        found["warnings"] = ", ".join(warning_codes(line))
        known = (*_RESULTS, "usage", "score", "input", "error", "code", "details", "row")
        more = {key: value for key, value in line.items() if value and key not in known}
        if others := {k: v for k, v in line["input"].items() if k not in self._columns}:
            more["input"] = others
        own = [line["input"].get(name) for name in self._columns]
        return self._record([*own, *map(found.get, self._results), more, line.get("error")])

    def _record(self, cells: list[Any]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerow(map(as_cell, cells))
        return _bytes(text.getvalue())


def choose_writer(output: Path | None, columns: list[str]) -> Writer:
    suffix = output.suffix.lower() if output else ""
    if suffix[1:] in _NOT_WRITTEN:
        raise StartError(f"--output cannot be a {suffix} file. Name it .jsonl, .csv, .tsv or .txt")
    if suffix in (".csv", ".tsv"):
        return TableWriter("," if suffix == ".csv" else "\t", columns)
    return TextWriter() if suffix == ".txt" else Writer()


def warning_codes(line: Line) -> list[str]:
    return list(dict.fromkeys(warning["code"] for warning in line.get("warnings", ())))


def as_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it. An apostrophe makes it text, and a number needs none.
    is_number = value[1:].replace(".", "", 1).replace(",", "", 1).isdecimal() and value[0] == "-"
    return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number else value


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # for a lone surrogate, JSON's own escape
