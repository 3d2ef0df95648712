"""A workbook for a person. Until its last row, a run's chunks are JSON Lines."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import IO, Any

import xlsxwriter

from seqserve.batch.lines import MENTION, SOURCE, Line, as_text, free_names, warning_codes
from seqserve.commands.predict.writers import CHUNK_ROWS, FORMULA_STARTS, Writer

MAX_ROWS = 1_048_576
MAX_UNITS = 32_767  # of UTF-16, in a cell
NARROWEST, WIDEST = 8, 60
_CUT = " … [the whole text is in the sheet Long cells]"
# Excel keeps 15 digits, and would drop the zeros of 007.
_NUMBER = re.compile(r"(?=(?:\D*\d){1,15}$)-?(?:0|[1-9]\d*)(?:\.(\d+))?", re.ASCII)
_DAY = re.compile(r"(?:19|20)\d\d-\d\d-\d\d", re.ASCII)
_RESULTS = """answer unsure_answer other_answers probability is_correct detected_language entities
entity_ids unlinked_names""".split()

Key = tuple[str, str]  # input, result or field, and a name


@dataclass
class _Column:
    width: int = 0
    is_read: bool = True  # all of its texts are numbers or dates, as a CSV's may be

    def note(self, cell: Any) -> None:
        text = f"{cell:.3f}" if isinstance(cell, float) else as_text(cell) or ""
        self.width = max(self.width, min(len(text), WIDEST))
        self.is_read &= not isinstance(cell, str) or bool(_NUMBER.fullmatch(cell) or _as_date(cell))


class WorkbookWriter(Writer):
    kind, chunk_rows, is_spooled = "xlsx", CHUNK_ROWS, True

    def finish(self, spool: IO[bytes], file: IO[bytes]) -> None:
        """It has the input's columns, and those of ours that some row fills."""
        columns = {("input", name): _Column() for name in self._inputs.kinds}
        for cells in _rows(spool):
            for key, cell in cells.items():
                columns.setdefault(key, _Column(is_read=key[0] != "result")).note(cell)
        last = ("warnings", "logprob", "error", *SOURCE)
        order = [("result", name) for name in (*_RESULTS, *MENTION)]
        order += [*(key for key in columns if key[0] == "field"), *(("result", n) for n in last)]
        own, added = (
            [key for key in columns if key[0] == "input"],
            [k for k in order if k in columns],
        )
        names = [name for _, name in own]
        names += free_names(names, (f"entity_{n}" if kind == "field" else n for kind, n in added))
        with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
            sheets = _Sheets(book, names, [columns[key] for key in (*own, *added)])
            for cells in _rows(spool):
                sheets.add([cells.get(key) for key in (*own, *added)])
            sheets.finish()


class _Sheets:
    def __init__(self, book: Any, names: list[str], columns: list[_Column]) -> None:
        self._book, self._names, self._columns = book, names, columns
        self._formats: dict[tuple[Any, ...], Any] = {}
        self._sheets: list[Any] = []
        self._row = MAX_ROWS
        self._long: Any = None
        self._long_row = self._cut = 0

    def add(self, cells: list[Any]) -> None:
        if self._row == MAX_ROWS:
            name = f"Predictions {len(self._sheets) + 1}".removesuffix(" 1")
            self._sheets.append(self._sheet(name, self._names, [c.width for c in self._columns]))
            self._row = 1
        for at, cell in enumerate(cells):
            if cell is not None:
                self._write(self._sheets[-1], at, cell, self._columns[at].is_read)
        self._sheets[-1].autofilter(0, 0, self._row, len(cells) - 1)
        self._row += 1

    def finish(self) -> None:
        if len(self._sheets) > 1:
            print(
                f"A sheet has {MAX_ROWS:,} rows, so there are {len(self._sheets)}.", file=sys.stderr
            )
        if self._cut:
            print(
                f"{self._cut} cell(s) are over Excel's {MAX_UNITS:,} characters. "
                "Each is whole, in parts, in the sheet Long cells.",
                file=sys.stderr,
            )

    def _sheet(self, name: str, header: list[str], widths: list[int]) -> Any:
        sheet = self._book.add_worksheet(name)
        sheet.freeze_panes(1, 0)
        for at, (title, width) in enumerate(zip(header, widths, strict=True)):
            sheet.set_column(at, at, min(WIDEST, max(NARROWEST, width + 2, len(title) + 4)))
            sheet.write_string(0, at, _literal(title), self._format(bold=True))
        return sheet

    def _write(self, sheet: Any, at: int, cell: Any, is_read: bool) -> None:
        place, text = (self._row, at), as_text(cell) or ""
        if isinstance(cell, bool):
            sheet.write_boolean(*place, cell)
        elif isinstance(cell, float) and abs(cell) < 1e300:
            digits = "General" if is_read else "0.000"
            sheet.write_number(*place, cell, self._format(num_format=digits))
        elif (is_read or isinstance(cell, int)) and (number := _NUMBER.fullmatch(text)):
            digits = f"0.{'0' * len(number[1] or '')}".removesuffix(".")
            sheet.write_number(*place, float(text), self._format(num_format=digits))
        elif is_read and (day := _as_date(text)):
            sheet.write_datetime(*place, day, self._format(num_format="yyyy-mm-dd"))
        else:
            if len(text.encode("utf-16-le")) > 2 * MAX_UNITS:
                text = self._keep_whole(sheet, at, text)
            self._write_text(sheet, place, text)

    def _write_text(self, sheet: Any, place: tuple[int, int], text: str) -> None:
        """With the prefix, it stays text even when somebody edits its cell."""
        wraps, is_risky = (
            WIDEST < len(text) < 10 * WIDEST,
            text.lstrip(" ").startswith(FORMULA_STARTS),
        )
        sheet.write_string(
            *place, _literal(text), self._format(text_wrap=wraps, quote_prefix=is_risky)
        )

    def _keep_whole(self, sheet: Any, at: int, text: str) -> str:
        """Returns its start."""
        header, size = ["sheet", "row", "column", "text"], MAX_UNITS // 2 - len(_CUT)
        self._long = self._long or self._sheet("Long cells", header, [14, 8, 16, WIDEST])
        self._cut += 1
        for start in range(0, len(text), size):
            self._long_row += 1
            self._long.write_row(self._long_row, 0, [sheet.name, self._row + 1])
            self._write_text(self._long, (self._long_row, 2), self._names[at])
            self._write_text(self._long, (self._long_row, 3), text[start : start + size])
        return text[:size] + _CUT

    def _format(self, **properties: Any) -> Any:
        if (key := tuple(properties.items())) not in self._formats:
            self._formats[key] = self._book.add_format(properties | {"valign": "top"})
        return self._formats[key]


def _literal(text: str) -> str:
    """XlsxWriter would take this for its own markup of rich text, and write it unescaped."""
    return f"{text} " if text.startswith("<r>") and text.endswith("</r>") else text


def _as_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if _DAY.fullmatch(text) else None
    except ValueError:
        return None


def _rows(spool: IO[bytes]) -> Iterator[dict[Key, Any]]:
    spool.seek(0)
    for line in map(json.loads, spool):
        cells = {("input", name): cell for name, cell in line["input"].items()}
        cells |= {("field", name): cell for name, cell in (line.get("entity_fields") or {}).items()}
        cells |= {("result", name): cell for name, cell in _results(line).items()}
        yield {key: cell for key, cell in cells.items() if cell is not None and cell != ""}


def _results(line: Line) -> dict[str, Any]:
    entities = line.get("entities", ())
    linked = {one["id"]: one["title"] or one["text"] for one in entities if one["id"]}
    return {
        **line,
        **line.get("score", {}),
        "other_answers": "\n".join(one["answer"] for one in line.get("candidates", ())[1:]),
        "entities": "; ".join(linked.values()),
        "entity_ids": "; ".join(linked),
        "unlinked_names": "; ".join(dict.fromkeys(e["text"] for e in entities if not e["id"])),
        "entity_fields": None,
        "warnings": ", ".join(warning_codes(line)),
        "logprob": line.get("logprob") or None,
    }
