"""What `--input` names, as one run of rows: files, folders and patterns."""

import glob
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from seqserve.batch.instances import Columns, first_columns, is_parquet, read_rows
from seqserve.contract.errors import StartError
from seqserve.formats.tables import STDIN, Row, suffix

_IN_A_FOLDER = (".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".tsv", ".txt", ".xlsx")
EXACT_INTEGERS = 1 << 53  # in a column that also has fractions


def is_data(path: PurePath) -> bool:
    """Of a path within a folder. Spark's _SUCCESS, and a hidden or a lock file, are not."""
    is_hidden = any(part.startswith((".", "_", "~$")) for part in path.parts)
    return not is_hidden and suffix(Path(path)) in _IN_A_FOLDER


def _files(name: str) -> list[Path]:
    if (path := Path(name)).is_dir():
        found = [one for one in path.rglob("*") if one.is_file() and is_data(one.relative_to(path))]
    elif path.exists() or not glob.has_magic(name):
        return [path]
    else:
        found = [one for own in glob.glob(name, recursive=True) if (one := Path(own)).is_file()]
    if not found:
        raise StartError(f"--input {name} has no files of rows")
    return sorted(found)


@dataclass
class Inputs:
    """Each file is read through once before any model loads, so a bad one is named then."""

    paths: list[Path]
    rows: Iterator[Row]
    total: int | None = None
    kinds: dict[str, set[type]] = field(default_factory=dict)  # each column's types of cell
    schema: Any = None  # Arrow's, if they are all Parquet
    has_sources: bool = False  # each row says where it came from
    _first: list[str] = field(default_factory=list)

    @property
    def first_columns(self) -> list[str]:
        """A lone file's are those of its first row, and a CSV has any others under `more`."""
        return list(self.kinds) if self.has_sources or not self._first else self._first

    @classmethod
    def of(cls, rows: Iterator[Row], paths: list[Path]) -> "Inputs":
        """For what can be read only once."""
        names, rows = first_columns(rows)
        return cls(paths, rows, kinds={name: {str} for name in names})

    @classmethod
    def open(
        cls,
        names: list[str],
        kind: str | None,
        columns: Columns,
        blanks: bool,
        encoding: str | None,
    ) -> "Inputs":
        paths = list({path.resolve(): path for name in names for path in _files(name)}.values())
        has_sources = list(map(Path, names[:1])) != paths

        def read(path: Path) -> Iterator[Row]:
            rows = read_rows(path, kind, columns, blanks, encoding, may_be_empty=has_sources)
            return (replace(row, file=str(path)) for row in rows) if has_sources else rows

        if not all(path != STDIN and path.is_file() for path in paths):  # a pipe, or none at all
            found = cls.of(itertools.chain(*map(read, paths)), paths)
            return replace(found, has_sources=has_sources)
        rows = itertools.chain.from_iterable(map(read, paths))
        found = cls(paths, rows, has_sources=has_sources)
        if all(is_parquet(path, kind) for path in paths):
            for path in paths:
                read(path)
            found._survey_parquet()
        else:
            found._survey(row for path in paths for row in read(path))
        if not found.total:
            raise StartError(f"{', '.join(names)} has no rows")
        return found

    def _survey(self, rows: Iterator[Row]) -> None:
        self.total = 0
        for self.total, row in enumerate(rows, 1):
            self._first = self._first or list(row.cells)
            for name, cell in row.cells.items():
                is_huge = type(cell) is int and abs(cell) >= EXACT_INTEGERS
                own = self.kinds.setdefault(name, set())
                own.update(() if cell is None else [str if is_huge else type(cell)])

    def _survey_parquet(self) -> None:
        from seqserve.formats import parquet

        schemas, self.total = {}, 0
        for path in self.paths:
            with parquet.open_parquet(path) as file:
                schemas[str(path)] = file.schema_arrow
                try:
                    self.total += sum(map(len, parquet.batches(file)))
                except StartError as error:
                    raise StartError(f"{path}: {error}") from None
        self.schema = parquet.common_schema(schemas)
        self.kinds = {name: set() for name in self.schema.names}
