"""`seqserve catalog build`."""

import gc
from pathlib import Path

from seqserve.catalog.columns import Columns
from seqserve.catalog.sources import read_entities
from seqserve.catalog.store import write_index
from seqserve.commands.progress import progress
from seqserve.contract.errors import StartError


def build(source: Path, folder: Path, columns: str | None, encoding: str | None) -> None:
    try:
        Columns.parse(columns)
    except ValueError as error:
        raise StartError(f"--catalog_columns {error}") from None
    gc.disable()  # it would walk the millions of keys again and again, and there are no cycles
    try:
        entities = read_entities(source, columns, encoding)
        with progress(entities, desc="Indexing", unit=" entities", unit_scale=True) as bar:
            count = write_index(bar, folder)
    except OSError as error:
        raise StartError(f"Cannot write {folder}: {error.strerror}") from None
    print(f"Indexed {count} entities. Serve them with --catalog {folder}")
