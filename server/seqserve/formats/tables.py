"""Reads rows from plain text, CSV, TSV, JSON Lines and workbooks.

The readers accept files as people and spreadsheets save them: with a byte order mark, a title
above the header, or semicolons for commas. A line that cannot be read does not stop them. It
becomes a `Row` with a `problem`, so that the caller can name it and go on.
"""

import codecs
import contextlib
import csv
import gzip
import itertools
import json
import re
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from seqserve.contract.errors import StartError, one_line

STDIN = Path("-")
DELIMITERS = ",\t;"
HEADER_SEARCH_LINES = 20  # The header must be among this many first lines.
_MAX_HEADER_CHARS = 10_000  # that an error message looks at
# `surrogateescape` turns a byte that it cannot decode into one of these surrogates. A NUL is the
# sign of UTF-16 read as UTF-8.
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-Fa-f])_")  # as a workbook stores a carriage return
_NOT_UTF8 = "it is not UTF-8. Save the file as UTF-8, or name its --encoding, such as cp1252"

_NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class Row:
    """One row of an input file, or the reason why it could not be read."""

    line: int  # the line on which it starts, counted from 1
    cells: dict[str, Any] = field(default_factory=dict)  # by the name of their column
    problem: str | None = None  # a clause such as "it is not UTF-8"
    blank: str | None = None  # the white space of a blank line of plain text
    file: str | None = None  # its file, if the input has several
    # For a row of Parquet, the Arrow batch that holds it and its index in that batch.
    arrow_batch: Any = field(default=None, compare=False)
    arrow_index: int = field(default=0, compare=False)


def column_key(name: str) -> str:
    """Return the form in which column names are compared, without case or outer spaces."""
    return name.strip().casefold()


def format_suffix(path: Path) -> str:
    """Return the suffix that gives the file's format: ".csv" for both a.CSV and a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_json_lines(path: Path) -> bool:
    """Return whether the file's name says that it holds JSON Lines."""
    return format_suffix(path) in (".jsonl", ".ndjson", ".json")


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    """Open a text file, a gzipped one, a workbook (as CSV), or stdin for the path `-`.

    Bytes that cannot be decoded are kept as surrogates, so that a reader can name their row.
    Raises StartError if the file cannot be opened or the encoding is unknown.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook_as_csv(path)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    source = 0 if path == STDIN else path
    try:
        file: IO[str] = opener(source, "rt", encoding=_codec(encoding), errors="surrogateescape")
    except OSError as error:
        raise StartError(f"Cannot read {path}: {error.strerror}") from None
    return file


def _codec(encoding: str | None) -> str:
    """Return the codec for an encoding's name. The one for UTF-8 skips a byte order mark."""
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        "a".encode(codec)  # This raises for a codec that is not of text, such as hex.
    except LookupError:
        raise StartError(
            f"--encoding {encoding} is unknown. Try cp1252, latin-1 or utf-16"
        ) from None
    return "utf-8-sig" if codec == "utf-8" else codec


def _workbook_as_csv(path: Path) -> IO[str]:
    """Return a temporary CSV file of the open sheet, with each formula's last result."""
    import openpyxl

    file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115, returned
    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(workbook):
            sheet = workbook.active
            sheet.reset_dimensions()  # Some programs write wrong ones.
            writer = csv.writer(file, lineterminator="\r\n")  # It quotes a cell with either.
            for cells in sheet.iter_rows(values_only=True):
                writer.writerow(map(_as_displayed, cells))
    except Exception as error:
        file.close()
        raise StartError(f"Cannot read {path} as a workbook: {one_line(error)}") from None
    file.seek(0)
    return file


def _as_displayed(cell: Any) -> Any:
    """Return a cell as a spreadsheet shows it: a date with no 00:00:00, and 7 for 7.0."""
    if isinstance(cell, str):
        return _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), cell)
    if isinstance(cell, datetime) and cell.time() == datetime.min.time():
        return cell.date()
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell


def text_rows(lines: Iterable[str], keep_blanks: bool = False) -> Iterator[Row]:
    """Yield a row with one cell, `text`, for each line. Blank lines are skipped by default."""
    for number, line in enumerate(lines, 1):
        if _UNDECODED.search(line):
            yield Row(number, problem=_NOT_UTF8)
        elif line.strip():
            yield Row(number, {"text": line.removesuffix("\n")})
        elif keep_blanks:
            yield Row(number, blank=line.removesuffix("\n"))


def json_rows(lines: Iterable[str]) -> Iterator[Row]:
    """Yield a row for each line of JSON Lines that is not blank."""
    for row in text_rows(lines):
        if row.problem:
            yield row
            continue
        try:
            value = json.loads(row.cells["text"])
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict):
            yield Row(row.line, value)
        else:
            yield Row(row.line, problem="it is not a JSON object on one line")


def table_rows(
    lines: Iterable[str],
    is_header: Callable[[set[str]], bool],
    wanted: str,
    default_delimiter: str = ",",
) -> Iterator[Row]:
    """Yield the rows of a CSV or TSV table, except those whose cells are all empty.

    The header is the first line whose column keys satisfy `is_header`, so a title may stand above
    it. The header also shows the delimiter, unless it has one column: then `default_delimiter` is
    used. Raises StartError if there is no header, with `wanted` as the columns that it should have.
    """
    numbered_lines = enumerate(lines, 1)
    names, delimiter = _read_header(numbered_lines, is_header, wanted, default_delimiter)
    for number, cells in _read_records(numbered_lines, delimiter, len(names)):
        if cells is None:
            yield Row(number, problem="a quotation mark is out of place, or a cell is too long")
        elif _UNDECODED.search("".join(cells)):
            readable = (_UNDECODED.sub("\N{REPLACEMENT CHARACTER}", cell) for cell in cells)
            pairs = zip(names, readable, strict=False)
            yield Row(number, {name: cell for name, cell in pairs if name}, problem=_NOT_UTF8)
        elif any(cell.strip() for cell in cells[len(names) :]):
            yield Row(number, problem=f"it has more cells than the header. Quote any {delimiter!r}")
        elif any(cell.strip() for cell in cells):
            padded_pairs = itertools.zip_longest(names, cells, fillvalue="")
            yield Row(number, {name: cell for name, cell in padded_pairs if name})


def likely_header(lines: list[str]) -> list[str]:
    """Guess a table's column names, for an error message that lists them.

    The guess is the first line that has more than half as many cells as the widest line.
    """
    candidates = []
    for line in lines:
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:_MAX_HEADER_CHARS]], delimiter=delimiter), [])
            candidates.append([cell.strip() for cell in cells if cell.strip()])
    widest = max(map(len, candidates), default=0)
    return next((names for names in candidates if 2 * len(names) > widest), [])


def _read_header(
    numbered_lines: Iterator[_NumberedLine],
    is_header: Callable[[set[str]], bool],
    wanted: str,
    default_delimiter: str,
) -> tuple[list[str], str]:
    """Consume the lines up to the header, and return its column names and its delimiter."""
    has_undecoded_bytes = False
    for number, line in itertools.islice(numbered_lines, HEADER_SEARCH_LINES):
        if _UNDECODED.search(line):
            has_undecoded_bytes = True
        for delimiter in default_delimiter + DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:  # No header has a cell that is so long.
                continue
            keys = [column_key(cell) for cell in cells if cell.strip()]
            if not is_header(set(keys)):
                continue
            if repeated := [key for key, count in Counter(keys).items() if count > 1]:
                raise StartError(f"line {number} has two columns named {repeated[0]}")
            names = [cell.strip() for cell in cells]
            while not names[-1]:
                names.pop()
            return names, delimiter
    if has_undecoded_bytes:
        raise StartError(_NOT_UTF8)
    raise StartError(f"its first {HEADER_SEARCH_LINES} lines have no header with {wanted}")


def _read_records(
    numbered_lines: Iterator[_NumberedLine], delimiter: str, columns: int
) -> Iterator[tuple[int, list[str] | None]]:
    """Yield the first line number and the cells of each record, or None for a malformed one.

    A stray quotation mark makes the CSV reader swallow the lines after it before it fails. Those
    lines are then read again, so that only the line with the mark is lost. In a TSV, a second
    stray mark can seem to close the first. That is known by every line having all the `columns`.
    """
    is_tsv = delimiter == "\t"
    record_lines: list[_NumberedLine] = []  # what the reader has taken for the current record
    lines_to_reread: deque[_NumberedLine] = deque()

    def feed_reader() -> Iterator[str]:
        while lines_to_reread:
            record_lines.append(lines_to_reread.popleft())
            yield record_lines[-1][1]
        for number, line in numbered_lines:
            record_lines.append((number, line))
            yield line

    while True:
        reader = csv.reader(
            feed_reader(), delimiter=delimiter, strict=True, skipinitialspace=not is_tsv
        )
        try:
            for cells in reader:
                first_number, _ = record_lines[0]
                tabs = (line.count("\t") for _, line in record_lines)
                if (
                    is_tsv
                    and len(record_lines) > 1
                    and all(count >= columns - 1 > 0 for count in tabs)
                ):
                    raise csv.Error
                yield first_number, cells
                record_lines.clear()
            return
        except csv.Error:
            (number, line), *swallowed = record_lines
            lines_to_reread.extendleft(reversed(swallowed))
            record_lines.clear()
            if is_tsv:  # Only spreadsheets quote a TSV's cells. Elsewhere the mark is just text.
                yield number, line.rstrip("\n").split("\t")
            else:
                yield number, None
