"""Writers of the formats that can be appended to: JSON Lines, plain text, CSV and TSV."""

import codecs
import csv
import gzip
import io
import json
from collections.abc import Sequence
from typing import Any

from seqserve.batch.results import (
    MENTION_COLUMNS,
    SOURCE_COLUMNS,
    AnsweredRow,
    RowResult,
    flatten,
    unique_names,
    warning_codes,
)
from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.writers.base import LARGE_CHUNK_ROWS, Writer

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PREDICTION_COLUMNS = (
    "answer",
    "probability",
    "is_correct",
    "finish_reason",
    "logprob",
    "entities",
    "input_tokens",
    "output_tokens",
)
_LAST_COLUMNS = ("more", "error")


class JsonLinesWriter(Writer):
    """Writes each result whole, as one line of JSON."""

    format_name = "jsonl"

    def encode(self, chunk: Sequence[AnsweredRow]) -> bytes:
        lines = (json.dumps(result, ensure_ascii=False) for _, result in self._output_rows(chunk))
        return _utf8("".join(f"{line}\n" for line in lines))


class GzipJsonLinesWriter(JsonLinesWriter):
    """Writes each chunk as a whole gzip member, so that the file can be read after a kill."""

    format_name = "jsonl.gz"
    chunk_rows = LARGE_CHUNK_ROWS

    def encode(self, chunk: Sequence[AnsweredRow]) -> bytes:
        return gzip.compress(super().encode(chunk), compresslevel=6, mtime=0)


class PlainTextWriter(Writer):
    """Writes each answer alone on a line, or the redacted text if nothing was generated.

    The line of a row that failed is empty.
    """

    format_name = "text"
    holds_warnings = False

    def encode(self, chunk: Sequence[AnsweredRow]) -> bytes:
        lines = []
        for _, result in chunk:
            if "blank" in result:
                lines.append(result["blank"])
            else:
                was_generated = result.get("usage", {}).get("input_tokens")
                text = result.get("answer", "") or (
                    "" if was_generated else result.get("redacted", "")
                )
                lines.append(" ".join(text.splitlines()))
        return _utf8("".join(f"{line}\n" for line in lines))


class CsvWriter(Writer):
    """Writes a CSV or TSV table with the input's columns, and then the result's."""

    def __init__(self, inputs: InputRows, entity_rows: bool, delimiter: str) -> None:
        super().__init__(inputs, entity_rows)
        self.format_name = f"table{delimiter}"
        self._delimiter = delimiter
        self._input_columns = inputs.csv_columns
        self._result_columns = [*_PREDICTION_COLUMNS, "warnings"]
        if inputs.are_redacted:
            self._result_columns.insert(0, "redacted")
        if entity_rows:
            index = self._result_columns.index("entities")
            self._result_columns[index : index + 1] = MENTION_COLUMNS
        if inputs.has_sources:
            self._result_columns += SOURCE_COLUMNS

    def header(self) -> bytes:
        new_names = unique_names(self._input_columns, [*self._result_columns, *_LAST_COLUMNS])
        # Without a byte order mark, Excel takes UTF-8 for a Windows code page.
        return codecs.BOM_UTF8 + self._encode_cells([*self._input_columns, *new_names])

    def match_existing(self, start: bytes) -> None:
        if not start.startswith(self.header()):
            # A table whose journal is of version 1 has only these columns.
            self._result_columns = list(_PREDICTION_COLUMNS)

    def encode(self, chunk: Sequence[AnsweredRow]) -> bytes:
        return b"".join(self._encode_result(result) for _, result in self._output_rows(chunk))

    def _encode_result(self, result: RowResult) -> bytes:
        # The column `warnings` has only their codes, so the whole warnings go under `more`.
        whole_columns = {*self._result_columns, "error"} - {"warnings"}
        flat_result = flatten(result, whole_columns, self._input_columns)
        flat_result["warnings"] = ", ".join(warning_codes(result))
        input_cells = [result["input"].get(name) for name in self._input_columns]
        result_cells = [flat_result.get(name) for name in (*self._result_columns, *_LAST_COLUMNS)]
        return self._encode_cells(input_cells + result_cells)

    def _encode_cells(self, cells: list[Any]) -> bytes:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(map(as_csv_cell, cells))
        return _utf8(line.getvalue())


def as_csv_cell(value: Any) -> str:
    """Return a value as the text of a cell that is safe to open in a spreadsheet.

    A value that is not text becomes its JSON. Text that would run as a formula gets an apostrophe.
    """
    if not isinstance(value, str):
        return "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    if looks_like_formula(value) and not _is_negative_number(value):
        return f"'{value}"
    return value


def looks_like_formula(text: str) -> bool:
    """Return whether a spreadsheet might run this text if it were typed into a cell."""
    return text.lstrip(" ").startswith(_FORMULA_STARTS)


def _is_negative_number(text: str) -> bool:
    return text.startswith("-") and text[1:].replace(".", "", 1).replace(",", "", 1).isdecimal()


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A lone surrogate gets the escape that JSON has.
