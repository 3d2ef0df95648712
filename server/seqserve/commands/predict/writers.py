"""A run's lines, as the bytes of JSON Lines, a table or plain text."""

import codecs
import csv
import io
import json
from pathlib import Path
from typing import Any

Line = dict[str, Any]  # a prediction or an error, with the row's own cells under `input`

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

    def head(self) -> bytes:
        """Without a byte order mark, Excel takes UTF-8 for a Windows code page."""
        names = list(self._columns)
        for name in (*_RESULTS, "more", "error"):
            while name in {taken.strip().casefold() for taken in names}:
                name = f"seqserve_{name}"
            names.append(name)
        return codecs.BOM_UTF8 + self._record(names)

    def row(self, line: Line) -> bytes:
        found = line | line.get("usage", {}) | line.get("score", {})
        known = (*_RESULTS, "usage", "score", "input", "error", "code", "details", "row")
        more = {key: value for key, value in line.items() if value and key not in known}
        if others := {k: v for k, v in line["input"].items() if k not in self._columns}:
            more["input"] = others
        own = [line["input"].get(name) for name in self._columns]
        return self._record([*own, *map(found.get, _RESULTS), more, line.get("error")])

    def _record(self, cells: list[Any]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerow(map(as_cell, cells))
        return _bytes(text.getvalue())


def choose_writer(output: Path | None, columns: list[str]) -> Writer:
    suffix = output.suffix.lower() if output else ""
    if suffix in (".csv", ".tsv"):
        return TableWriter("," if suffix == ".csv" else "\t", columns)
    return TextWriter() if suffix == ".txt" else Writer()


def as_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it. An apostrophe makes it text, and a number needs none.
    is_number = value[1:].replace(".", "", 1).replace(",", "", 1).isdecimal() and value[0] == "-"
    return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number else value


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # for a lone surrogate, JSON's own escape
