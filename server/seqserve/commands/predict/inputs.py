"""Joins the files, folders and patterns that `--input` names into one stream of rows.

Each file is read through once before any model loads. That names a damaged file at once, and it
gives the number of rows and the columns' types, which the output needs before its first row.
"""

import glob
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self

from seqserve.batch.reader import RowReader, peek_columns
from seqserve.contract.errors import StartError
from seqserve.formats.tables import STDIN, Row, format_suffix

_DATA_SUFFIXES = (".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".tsv", ".txt", ".xlsx")
_IGNORED_PREFIXES = (".", "_", "~$")  # of hidden files, Spark's _SUCCESS, and Excel's lock files
# A column that also has fractions is stored as doubles, which hold only smaller integers exactly.
_MAX_EXACT_INTEGER = 1 << 53


@dataclass
class InputRows:
    """The input's rows, which can be iterated once, and what is known of them beforehand."""

    paths: list[Path]
    rows: Iterator[Row]
    has_sources: bool = False  # whether each row names its file, as it does unless one was given
    total: int | None = None  # unknown for a pipe
    cell_types: dict[str, set[type]] = field(default_factory=dict)  # by column, for every column
    first_row_columns: list[str] = field(default_factory=list)
    arrow_schema: Any = None  # only if every file is Parquet
    are_redacted: bool = False  # so the output has a column for the redacted text

    @classmethod
    def open(cls, names: list[str], reader: RowReader) -> Self:
        """Open and scan what `--input` names. Raises StartError for a bad file, or for no rows."""
        paths = _find_files(names)
        has_sources = paths != [Path(names[0])]

        def read(path: Path) -> Iterator[Row]:
            if not has_sources:
                return reader.read(path)
            rows = reader.read(path, may_be_empty=True)
            return (replace(row, file=str(path)) for row in rows)

        if any(path == STDIN or not path.is_file() for path in paths):
            # A pipe can be read only once. A file that is missing raises here.
            streams = [read(path) for path in paths]
            return cls.from_stream(itertools.chain(*streams), paths, has_sources)

        inputs = cls(paths, itertools.chain.from_iterable(map(read, paths)), has_sources)
        if all(map(reader.is_parquet, paths)):
            for path in paths:
                read(path)  # This checks the file's columns.
            inputs._scan_parquet()
        else:
            inputs._scan_rows(row for path in paths for row in read(path))
        if not inputs.total:
            raise StartError(f"{', '.join(names)} has no rows")
        return inputs

    @classmethod
    def from_stream(cls, rows: Iterator[Row], paths: list[Path], has_sources: bool = False) -> Self:
        """Wrap rows that cannot be scanned first. The columns are the first row's, as text."""
        names, rows = peek_columns(rows)
        return cls(paths, rows, has_sources, cell_types={name: {str} for name in names})

    @property
    def csv_columns(self) -> list[str]:
        """The input's columns that a CSV or TSV output repeats.

        For a single file these are its first row's. The output has any other cells under `more`.
        """
        if self.first_row_columns and not self.has_sources:
            return self.first_row_columns
        return list(self.cell_types)

    def _scan_rows(self, rows: Iterable[Row]) -> None:
        """Count the rows, and note the types of each column's cells."""
        self.total = 0
        for row in rows:
            self.total += 1
            if not self.first_row_columns:
                self.first_row_columns = list(row.cells)
            for name, cell in row.cells.items():
                types = self.cell_types.setdefault(name, set())
                if type(cell) is int and abs(cell) >= _MAX_EXACT_INTEGER:
                    types.add(str)
                elif cell is not None:
                    types.add(type(cell))

    def _scan_parquet(self) -> None:
        """Count the rows by reading them, which finds any damage, and unify the files' schemas."""
        from seqserve.formats import parquet

        self.total = 0
        schemas_by_file = {}
        for path in self.paths:
            with parquet.open_parquet(path) as file:
                schemas_by_file[str(path)] = file.schema_arrow
                try:
                    self.total += sum(map(len, parquet.read_batches(file)))
                except StartError as error:
                    raise StartError(f"{path}: {error}") from None
        self.arrow_schema = parquet.common_schema(schemas_by_file)
        self.cell_types = {name: set() for name in self.arrow_schema.names}


def is_data_file(path_in_folder: PurePath) -> bool:
    """Return whether a file that is found in an input folder should be read as rows."""
    if any(part.startswith(_IGNORED_PREFIXES) for part in path_in_folder.parts):
        return False
    return format_suffix(Path(path_in_folder)) in _DATA_SUFFIXES


def _find_files(names: list[str]) -> list[Path]:
    """Return the files that the names stand for, in order. A file named twice is listed once."""
    paths_by_real_path = {path.resolve(): path for name in names for path in _expand(name)}
    return list(paths_by_real_path.values())


def _expand(name: str) -> list[Path]:
    """Return a folder's data files, a pattern's matches, or else the name itself."""
    path = Path(name)
    if path.is_dir():
        matches = [match for match in path.rglob("*") if is_data_file(match.relative_to(path))]
    elif glob.has_magic(name) and not path.exists():
        matches = list(map(Path, glob.glob(name, recursive=True)))
    else:
        return [path]
    files = sorted(match for match in matches if match.is_file())
    if not files:
        raise StartError(f"--input {name} has no files of rows")
    return files
