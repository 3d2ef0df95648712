"""Opens what the `catalog` setting names: a table, a stored index, or a Bootleg entity database."""

from collections.abc import Iterable
from pathlib import Path

from seqserve.catalog.columns import CatalogColumns
from seqserve.catalog.entity import Catalog, CatalogEntity
from seqserve.catalog.entity_db import EntityDb
from seqserve.catalog.index import build_index_in_memory
from seqserve.catalog.store import MANIFEST, open_index
from seqserve.catalog.table import read_table
from seqserve.contract.errors import StartError
from seqserve.formats.entity_db_folder import find_entity_db

MAX_TABLE_MIB = 64  # a table is read again at every start, and stays in memory


def open_catalog(path: Path, columns: str | None = None, encoding: str | None = None) -> Catalog:
    """Return the catalog at `path`. A table is indexed in memory.

    `columns` is the `catalog_columns` setting. Raises StartError if the catalog cannot be used.
    """
    if columns and path.is_dir():
        raise StartError(f"catalog_columns is for a table, and {path} is a folder")
    if (path / MANIFEST).exists():
        return open_index(path)
    if database := find_entity_db(path):
        return EntityDb(database)
    if path.is_dir():
        raise StartError(f"{path} is neither an index nor a Bootleg entity_db")
    if path.is_file() and path.stat().st_size > MAX_TABLE_MIB * 2**20:
        raise StartError(f"{path} is over {MAX_TABLE_MIB} MiB. Use `seqserve catalog build` first")
    return build_index_in_memory(read_table(path, CatalogColumns.parse(columns), encoding))


def read_entities(
    path: Path, columns: str | None = None, encoding: str | None = None
) -> Iterable[CatalogEntity]:
    """Return the entities of any catalog. A table is read a row at a time, so it has no limit."""
    if path.is_dir():
        return open_catalog(path, columns)
    return read_table(path, CatalogColumns.parse(columns), encoding)
