"""Reads rows from text, CSV, TSV or JSON Lines, as people and spreadsheets save them."""

import codecs
import contextlib
import csv
import gzip
import itertools
import json
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from seqserve.contract.errors import StartError, one_line

STDIN = Path("-")
DELIMITERS = ",\t;"
HEADER_WITHIN = 20  # lines
_UNDECODED = re.compile("[\udc80-\udcff\0]")
NOT_UTF8 = "it is not UTF-8. Save the file as UTF-8, or name its --encoding, such as cp1252"


@dataclass(frozen=True)
class Row:
    line: int  # where it starts, from 1
    cells: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    blank: str | None = None  # a line of plain text that has only white space
    file: str | None = None  # where the input has several
    origin: Any = field(default=None, compare=False)  # an Arrow batch, and its place in that


def column_key(name: str) -> str:
    return name.strip().casefold()


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_json_lines(path: Path) -> bool:
    return suffix(path) in (".jsonl", ".ndjson", ".json")


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    """`-` is stdin. Bytes that are not UTF-8 are kept, so that their row can be named."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _sheet_as_csv(path)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        file: IO[str] = opener(
            0 if path == STDIN else path, "rt", encoding=_codec(encoding), errors="surrogateescape"
        )
    except OSError as error:
        raise StartError(f"Cannot read {path}: {error.strerror}") from None
    return file


def _codec(name: str | None) -> str:
    try:
        found = codecs.lookup(name or "utf-8").name
        "a".encode(found)  # hex and its like are codecs, and not of text
    except LookupError:
        raise StartError(f"--encoding {name} is unknown. Try cp1252, latin-1 or utf-16") from None
    return "utf-8-sig" if found == "utf-8" else found


def _sheet_as_csv(path: Path) -> IO[str]:
    """The workbook's open sheet, with each formula's last result."""
    import openpyxl

    file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115, returned
    try:
        with contextlib.closing(
            openpyxl.load_workbook(path, read_only=True, data_only=True)
        ) as book:
            book.active.reset_dimensions()  # some programs write wrong ones
            rows = book.active.iter_rows(values_only=True)
            csv.writer(file, lineterminator="\n").writerows(map(_as_shown, row) for row in rows)
    except Exception as error:
        file.close()
        raise StartError(f"Cannot read {path} as a workbook: {one_line(error)}") from None
    file.seek(0)
    return file


def _as_shown(cell: Any) -> Any:
    if isinstance(cell, datetime) and cell.time() == datetime.min.time():
        return cell.date()
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def text_rows(lines: Iterable[str], keeps_blanks: bool = False) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if _UNDECODED.search(line):
            yield Row(number, problem=NOT_UTF8)
        elif line.strip():
            yield Row(number, {"text": line.removesuffix("\n")})
        elif keeps_blanks:
            yield Row(number, blank=line.removesuffix("\n"))


def json_rows(lines: Iterable[str]) -> Iterator[Row]:
    for row in text_rows(lines):
        try:
            value = json.loads(row.cells.get("text", ""))
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict):
            yield Row(row.line, value)
        else:
            yield Row(row.line, problem=row.problem or "it is not a JSON object on one line")


def table_rows(
    lines: Iterable[str], is_header: Callable[[set[str]], bool], wanted: str, usual: str = ","
) -> Iterator[Row]:
    """The header is the first line whose column keys satisfy `is_header`. A title may be above.

    A header of one column shows no delimiter, so it is taken to be the `usual` one.
    """
    numbered = enumerate(lines, 1)
    names, delimiter = _header(numbered, is_header, wanted, usual)
    for number, cells in _records(numbered, delimiter):
        if cells is None:
            yield Row(number, problem="a quotation mark is out of place, or a cell is too long")
        elif _UNDECODED.search("".join(cells)):
            readable = (_UNDECODED.sub("\N{REPLACEMENT CHARACTER}", cell) for cell in cells)
            yield Row(number, {n: c for n, c in zip(names, readable, strict=False) if n}, NOT_UTF8)
        elif any(cell.strip() for cell in cells[len(names) :]):
            yield Row(number, problem=f"it has more cells than the header. Quote any {delimiter!r}")
        elif any(cell.strip() for cell in cells):
            pairs = itertools.zip_longest(names, cells, fillvalue="")
            yield Row(number, {name: cell for name, cell in pairs if name})


def likely_header(lines: list[str]) -> list[str]:
    """For a message: the cells of the first line that has about as many as any."""
    readers = (csv.reader([line[:10_000]], delimiter=d) for line in lines for d in DELIMITERS)
    found = ([cell.strip() for cell in next(reader, []) if cell.strip()] for reader in readers)
    rows = [cells for cells in found if cells]
    widest = max(map(len, rows), default=0)
    return next((cells for cells in rows if 2 * len(cells) > widest), [])


def _header(
    numbered: Iterator[tuple[int, str]],
    is_header: Callable[[set[str]], bool],
    wanted: str,
    usual: str,
) -> tuple[list[str], str]:
    undecoded = False
    for number, line in itertools.islice(numbered, HEADER_WITHIN):
        undecoded |= bool(_UNDECODED.search(line))
        for delimiter in usual + DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            keys = [column_key(cell) for cell in cells if cell.strip()]
            if is_header(set(keys)):
                if twice := [key for key in keys if keys.count(key) > 1]:
                    raise StartError(f"line {number} has two columns named {twice[0]}")
                names = [cell.strip() for cell in cells]
                while not names[-1]:
                    names.pop()
                return names, delimiter
    raise StartError(
        NOT_UTF8 if undecoded else f"its first {HEADER_WITHIN} lines have no header with {wanted}"
    )


def _records(
    numbered: Iterator[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, list[str] | None]]:
    """A stray quotation mark costs its own line, not the lines that it would have swallowed."""
    taken: list[tuple[int, str]] = []
    again: deque[tuple[int, str]] = deque()

    def feed() -> Iterator[str]:
        while pair := again.popleft() if again else next(numbered, None):
            taken.append(pair)
            yield pair[1]

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
            ):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error:
            (number, line), *swallowed = taken
            again.extendleft(reversed(swallowed))
            taken.clear()
            # Only spreadsheets quote the cells of a TSV. Elsewhere a quotation mark is text.
            yield number, line.rstrip("\n").split("\t") if delimiter == "\t" else None
