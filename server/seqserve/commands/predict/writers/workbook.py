"""Writes an Excel workbook for a person to read.

The chunks are spooled as JSON Lines. The spool is then read twice: first to choose the columns,
their widths and their types, and then to write the cells.
"""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import IO, Any, Literal

import xlsxwriter

from seqserve.batch.results import (
    MENTION_COLUMNS,
    SOURCE_COLUMNS,
    RowResult,
    as_text,
    unique_names,
    warning_codes,
)
from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.writers.base import LARGE_CHUNK_ROWS
from seqserve.commands.predict.writers.text import JsonLinesWriter, looks_like_formula
from seqserve.contract.errors import StartError

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_UNITS = 32_767  # of UTF-16
MIN_WIDTH, MAX_WIDTH = 8, 60  # of a column, in characters
MAX_WRAPPED_LINES = 10  # A longer text is not wrapped, since its row would fill the screen.
_MAX_NUMBER = 1e300  # A larger float, or one that is not finite, is written as text.
_TRUNCATION_NOTE = " … [the whole text is in the sheet Long cells]"

# The numbers that Excel would show unchanged. It keeps 15 digits, and drops the zeros of 007.
_NUMBER = re.compile(r"(?=(?:\D*\d){1,15}$)-?(?:0|[1-9]\d*)(?:\.(?P<decimals>\d+))?", re.ASCII)
_DATE = re.compile(r"(?:19|20)\d\d-\d\d-\d\d", re.ASCII)

# The catalog's fields of a mention go between these two groups of columns.
_FIRST_RESULT_COLUMNS = (
    "redacted",
    "answer",
    "unsure_answer",
    "other_answers",
    "probability",
    "is_correct",
    "detected_language",
    "entities",
    "entity_ids",
    "unlinked_names",
    *MENTION_COLUMNS,
)
_LAST_RESULT_COLUMNS = ("warnings", "logprob", "error", *SOURCE_COLUMNS)

# Where a column's cells come from, and its name there. A "field" is one of a mention's catalog row.
_ColumnKey = tuple[Literal["input", "result", "field"], str]


@dataclass
class _SheetColumn:
    """What the first pass learns of a column."""

    # Whether its texts are written as numbers and dates. A CSV's cells are all text, so this holds
    # for a column of the input or the catalog until some text in it is neither.
    converts_text: bool
    width: int = 0

    def observe(self, cell: Any) -> None:
        text = f"{cell:.3f}" if isinstance(cell, float) else as_text(cell) or ""
        self.width = max(self.width, min(len(text), MAX_WIDTH))
        if isinstance(cell, str) and not _NUMBER.fullmatch(cell) and not _parse_date(cell):
            self.converts_text = False


class WorkbookWriter(JsonLinesWriter):
    """Writes all the input's columns, and those of the results that some row fills."""

    format_name = "xlsx"
    chunk_rows = LARGE_CHUNK_ROWS
    is_spooled = True

    def __init__(self, inputs: InputRows, entity_rows: bool) -> None:
        super().__init__(inputs, entity_rows)
        if (
            len(inputs.cell_types) + len(_FIRST_RESULT_COLUMNS + _LAST_RESULT_COLUMNS)
            > MAX_SHEET_COLUMNS
        ):
            raise _too_many_columns()

    def convert_spool(self, spool: IO[bytes], file: IO[bytes]) -> None:
        columns = self._choose_columns(spool)
        if len(columns) > MAX_SHEET_COLUMNS:
            raise _too_many_columns()
        with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as workbook:
            sheets = _Sheets(workbook, _titles(list(columns)), list(columns.values()))
            for cells in _read_spool(spool):
                sheets.add_row([cells.get(key) for key in columns])
            sheets.print_notes()

    def _choose_columns(self, spool: IO[bytes]) -> dict[_ColumnKey, _SheetColumn]:
        """Return the sheet's columns from left to right."""
        seen: dict[_ColumnKey, _SheetColumn] = {
            ("input", name): _SheetColumn(converts_text=True) for name in self._inputs.cell_types
        }
        for cells in _read_spool(spool):
            for key, cell in cells.items():
                if key not in seen:
                    seen[key] = _SheetColumn(converts_text=key[0] != "result")
                seen[key].observe(cell)
        order = [key for key in seen if key[0] == "input"]
        order += [("result", name) for name in _FIRST_RESULT_COLUMNS]
        order += [key for key in seen if key[0] == "field"]
        order += [("result", name) for name in _LAST_RESULT_COLUMNS]
        return {key: seen[key] for key in order if key in seen}


def _too_many_columns() -> StartError:
    return StartError(
        f"A sheet has {MAX_SHEET_COLUMNS:,} columns, which is too few for the input's and the "
        "results'. Name a .csv, .parquet or .jsonl as --output"
    )


def _titles(keys: list[_ColumnKey]) -> list[str]:
    """Return the columns' titles. The input's columns come first, and keep their names."""
    input_names = [name for origin, name in keys if origin == "input"]
    new_names = [
        f"entity_{name}" if origin == "field" else name for origin, name in keys[len(input_names) :]
    ]
    return input_names + unique_names(input_names, new_names)


def _read_spool(spool: IO[bytes]) -> Iterator[dict[_ColumnKey, Any]]:
    """Yield each row's cells that are not empty, from the start of the spool."""
    spool.seek(0)
    for result in map(json.loads, spool):
        catalog_fields = result.get("entity_fields") or {}
        cells: dict[_ColumnKey, Any] = {}
        cells |= {("input", name): cell for name, cell in result["input"].items()}
        cells |= {("field", name): cell for name, cell in catalog_fields.items()}
        cells |= {("result", name): cell for name, cell in _readable_cells(result).items()}
        yield {key: cell for key, cell in cells.items() if cell is not None and cell != ""}


def _readable_cells(result: RowResult) -> dict[str, Any]:
    """Return a result's cells, with its lists joined into text that a person can read."""
    entities = result.get("entities", ())
    titles_by_id = {
        entity["id"]: entity["title"] or entity["text"] for entity in entities if entity["id"]
    }
    unlinked_names = dict.fromkeys(entity["text"] for entity in entities if not entity["id"])
    other_candidates = result.get("candidates", ())[1:]
    return {
        **result,
        **result.get("score", {}),
        "other_answers": "\n".join(candidate["answer"] for candidate in other_candidates),
        "entities": "; ".join(titles_by_id.values()),
        "entity_ids": "; ".join(titles_by_id),
        "unlinked_names": "; ".join(unlinked_names),
        "entity_fields": None,  # Each has a column of its own.
        "warnings": ", ".join(warning_codes(result)),
        "logprob": result.get("logprob") or None,  # It is 0 if nothing was generated.
    }


class _Sheets:
    """Adds rows to a workbook within Excel's limits.

    Rows past the end of a sheet go on in another. A text that is too long for a cell is cut, and
    kept whole in several rows of the sheet "Long cells".
    """

    def __init__(self, workbook: Any, titles: list[str], columns: list[_SheetColumn]) -> None:
        self._workbook = workbook
        self._titles = titles
        self._columns = columns
        self._formats: dict[tuple[Any, ...], Any] = {}
        self._sheet: Any = None  # the one that is being filled
        self._sheet_count = 0
        self._row = 0  # the index of its next row
        self._long_cells_sheet: Any = None
        self._long_cells_row = 1
        self._long_cell_count = 0

    def add_row(self, cells: list[Any]) -> None:
        if self._sheet is None or self._row == MAX_SHEET_ROWS:
            self._start_next_sheet()
        for column, cell in enumerate(cells):
            if cell is not None:
                self._write_cell(column, cell)
        self._sheet.autofilter(0, 0, self._row, len(cells) - 1)
        self._row += 1

    def print_notes(self) -> None:
        """Say on stderr which of Excel's limits were reached."""
        if self._sheet_count > 1:
            print(
                f"A sheet has {MAX_SHEET_ROWS:,} rows, so there are {self._sheet_count}.",
                file=sys.stderr,
            )
        if self._long_cell_count:
            print(
                f"{self._long_cell_count} cell(s) are over Excel's {MAX_CELL_UNITS:,} characters. "
                "Each is whole, in parts, in the sheet Long cells.",
                file=sys.stderr,
            )

    def _start_next_sheet(self) -> None:
        self._sheet_count += 1
        name = "Predictions" if self._sheet_count == 1 else f"Predictions {self._sheet_count}"
        widths = [column.width for column in self._columns]
        self._sheet = self._add_sheet(name, self._titles, widths)
        self._row = 1

    def _add_sheet(self, name: str, titles: list[str], widths: list[int]) -> Any:
        """Return a new sheet with a bold header that stays in view."""
        sheet = self._workbook.add_worksheet(name)
        sheet.freeze_panes(1, 0)
        for column, (title, width) in enumerate(zip(titles, widths, strict=True)):
            # Text gets a margin, and a title also gets room for the filter's button.
            padded_width = max(MIN_WIDTH, width + 2, len(title) + 4)
            sheet.set_column(column, column, min(MAX_WIDTH, padded_width))
            sheet.write_string(0, column, _defuse_rich_text(title), self._format(bold=True))
        return sheet

    def _write_cell(self, column: int, cell: Any) -> None:
        """Write a cell of the current row as a boolean, a number, a date or text."""
        sheet, row = self._sheet, self._row
        converts_text = self._columns[column].converts_text
        text = as_text(cell) or ""
        if isinstance(cell, bool):
            sheet.write_boolean(row, column, cell)
        elif isinstance(cell, float) and abs(cell) < _MAX_NUMBER:
            number_format = "General" if converts_text else "0.000"
            sheet.write_number(row, column, cell, self._format(num_format=number_format))
        elif (converts_text or isinstance(cell, int)) and (number := _NUMBER.fullmatch(text)):
            decimals = number["decimals"]  # It is shown with as many, so that 1.50 stays 1.50.
            number_format = f"0.{'0' * len(decimals)}" if decimals else "0"
            sheet.write_number(row, column, float(text), self._format(num_format=number_format))
        elif converts_text and (day := _parse_date(text)):
            sheet.write_datetime(row, column, day, self._format(num_format="yyyy-mm-dd"))
        elif len(text.encode("utf-16-le")) > 2 * MAX_CELL_UNITS:
            self._write_long_text(column, text)
        else:
            self._write_text(sheet, row, column, text)

    def _write_text(self, sheet: Any, row: int, column: int, text: str) -> None:
        cell_format = self._format(
            text_wrap=MAX_WIDTH < len(text) < MAX_WRAPPED_LINES * MAX_WIDTH,
            quote_prefix=looks_like_formula(text),  # It then stays text if someone edits the cell.
        )
        sheet.write_string(row, column, _defuse_rich_text(text), cell_format)

    def _write_long_text(self, column: int, text: str) -> None:
        """Write the text's start in its own cell, and all of it in the sheet "Long cells"."""
        if self._long_cells_sheet is None:
            self._long_cells_sheet = self._add_sheet(
                "Long cells", ["sheet", "row", "column", "text"], widths=[14, 8, 16, MAX_WIDTH]
            )
        self._long_cell_count += 1
        part_chars = MAX_CELL_UNITS // 2 - len(_TRUNCATION_NOTE)  # A character may be two units.
        for start in range(0, len(text), part_chars):
            sheet, row = self._long_cells_sheet, self._long_cells_row
            sheet.write_row(row, 0, [self._sheet.name, self._row + 1])
            self._write_text(sheet, row, 2, self._titles[column])
            self._write_text(sheet, row, 3, text[start : start + part_chars])
            self._long_cells_row += 1
        self._write_text(self._sheet, self._row, column, text[:part_chars] + _TRUNCATION_NOTE)

    def _format(self, **properties: Any) -> Any:
        """Return the workbook's cell format with these properties, which is made only once."""
        key = tuple(properties.items())
        if key not in self._formats:
            self._formats[key] = self._workbook.add_format(properties | {"valign": "top"})
        return self._formats[key]


def _defuse_rich_text(text: str) -> str:
    """Add a space to a text that XlsxWriter would take for its own markup, and write unescaped."""
    return f"{text} " if text.startswith("<r>") and text.endswith("</r>") else text


def _parse_date(text: str) -> date | None:
    if not _DATE.fullmatch(text):
        return None
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None
