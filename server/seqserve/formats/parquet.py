"""Parquet files as rows. It needs the `parquet` extra."""

import base64
import math
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.tables import Row

BATCH_ROWS = 1024
_BUFFER_BYTES = 1 << 20  # without it, a row group's whole column is read at once


def open_parquet(source: Any) -> Any:
    """A path or a file. Raises StartError."""
    try:
        return pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise StartError(f"it cannot be read as Parquet: {one_line(error)}") from None


def batches(file: Any, rows: int = BATCH_ROWS, groups: list[int] | None = None) -> Iterator[Any]:
    try:
        yield from file.iter_batches(rows, groups, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise StartError(f"it is damaged: {one_line(error)}") from None


def parquet_rows(file: Any) -> Iterator[Row]:
    number = 0
    for batch in batches(file):
        for index, cells in enumerate(records(batch)):
            yield Row(number := number + 1, cells, origin=(batch, index))


def records(table: Any, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
    """Each row's cells, or those under these `names`, as JSON can hold them."""
    names = list(table.schema.names if names is None else names)
    columns = [_cells(table.column(name)) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def common_schema(schemas: dict[str, Any]) -> Any:
    """By the names of their files. Raises StartError."""
    first, *_ = schemas.values()
    found = first.remove_metadata()
    for name, schema in schemas.items():
        try:
            found = pa.unify_schemas([found, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise StartError(
                f"{name} does not fit the files before it: {one_line(error)}"
            ) from None
    # A file may lack a column.
    return pa.schema(field.with_nullable(True) for field in found) if len(schemas) > 1 else found


def conformed(batch: Any, schema: Any) -> Any:
    """As a table of that schema."""
    own = set(batch.schema.names)
    columns = [
        batch.column(f.name).cast(f.type) if f.name in own else pa.nulls(len(batch), f.type)
        for f in schema
    ]
    return pa.table(columns, schema=schema)


def _cells(column: Any) -> list[Any]:
    kind = column.type
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):  # Python has no nanoseconds
        column = column.cast(pa.string())
    try:
        found: list[Any] = column.to_pylist()
    except UnicodeDecodeError:  # its row then fails alone
        own = column.cast(pa.binary()).to_pylist()
        return [cell and cell.decode(errors="surrogateescape") for cell in own]
    is_plain = pa.types.is_string(column.type) or pa.types.is_integer(kind)
    return found if is_plain else list(map(_plain, found))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, str | int | None) else str(value)
