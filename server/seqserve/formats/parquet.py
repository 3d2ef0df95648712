"""Reads Parquet files as Arrow batches or as rows, and fits several files to one schema.

This module needs the `parquet` extra. Its errors speak of the file as "it", and the caller puts
the file's name in front.
"""

import base64
import math
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.tables import Row

BATCH_ROWS = 1024
_BUFFER_BYTES = 1 << 20  # Without a buffer, a row group's whole column is read at once.


def open_parquet(source: Any) -> Any:
    """Return the `ParquetFile` of a path or an open file. Raises StartError."""
    try:
        return pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise StartError(f"it cannot be read as Parquet: {one_line(error)}") from None


def read_batches(
    file: Any, batch_rows: int = BATCH_ROWS, row_groups: list[int] | None = None
) -> Iterator[Any]:
    """Yield the Arrow batches of these row groups, or of all. Raises StartError at any damage."""
    try:
        yield from file.iter_batches(batch_rows, row_groups, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise StartError(f"it is damaged: {one_line(error)}") from None


def parquet_rows(file: Any) -> Iterator[Row]:
    """Yield the file's rows, numbered from 1."""
    rows_before = 0
    for batch in read_batches(file):
        for index, cells in enumerate(cells_by_row(batch)):
            yield Row(rows_before + index + 1, cells, arrow_batch=batch, arrow_index=index)
        rows_before += len(batch)


def cells_by_row(table: Any, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
    """Return each row's cells, in all columns or the named ones, as values that JSON can hold."""
    names = list(table.schema.names if names is None else names)
    columns = [_json_cells(table.column(name)) for name in names]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def common_schema(schemas_by_file: dict[str, Any]) -> Any:
    """Return a schema that holds every file's rows. Raises StartError if a file does not fit."""
    first_schema, *_ = schemas_by_file.values()
    common = first_schema.remove_metadata()
    for file_name, schema in schemas_by_file.items():
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise StartError(
                f"{file_name} does not fit the files before it: {one_line(error)}"
            ) from None
    if len(schemas_by_file) == 1:
        return common
    return pa.schema(field.with_nullable(True) for field in common)  # A file may lack a column.


def cast_to_schema(batch: Any, schema: Any) -> Any:
    """Return the batch as a table of that schema, with nulls in the columns that it lacks."""
    present = set(batch.schema.names)
    columns = []
    for field in schema:
        if field.name in present:
            columns.append(batch.column(field.name).cast(field.type))
        else:
            columns.append(pa.nulls(len(batch), field.type))
    return pa.table(columns, schema=schema)


def take_rows(table: Any, indexes: list[int]) -> Any:
    """Return these rows of a batch or a table, as a table."""
    table = pa.table(table)
    try:
        return table.take(indexes)
    except pa.ArrowNotImplementedError:  # as for a column of type string_view
        return pa.concat_tables([table.slice(0, 0), *(table.slice(index, 1) for index in indexes)])


def _json_cells(column: Any) -> list[Any]:
    # Times become text in Arrow, because Python's have no nanoseconds.
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    try:
        cells: list[Any] = column.to_pylist()
    except UnicodeDecodeError:
        # Keep the bad bytes as surrogates, so that only their row fails.
        raw_cells = column.cast(pa.binary()).to_pylist()
        return [raw and raw.decode(errors="surrogateescape") for raw in raw_cells]
    if pa.types.is_string(column.type) or pa.types.is_integer(column.type):
        return cells
    return list(map(_json_value, cells))


def _json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _json_value(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, str | int | None):
        return value
    return str(value)
