"""Adds results to an Arrow table as new columns, whose types never depend on what the rows hold.

This module needs the `parquet` extra.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from seqserve.batch.results import RowResult, as_text, flatten, unique_names

ColumnTypes = Mapping[str, Any]  # the Arrow type of each column, by name

_STRING = pa.string()
_FLOAT = pa.float64()
_INTEGER = pa.int64()

_SPAN_FIELDS = {"start": _INTEGER, "end": _INTEGER}
_LINK_FIELDS = {
    "id": _STRING,
    "title": _STRING,
    "types": pa.list_(_STRING),
    "probability": _FLOAT,
    "catalog": _STRING,
    "fields": pa.map_(_STRING, _STRING),
}
_ENTITY = pa.struct(
    {
        "text": _STRING,
        "field": _STRING,
        **_SPAN_FIELDS,
        **_LINK_FIELDS,
        "answer_start": _INTEGER,
        "answer_end": _INTEGER,
    }
)
_WARNING = pa.struct({"code": _STRING, "message": _STRING, **_SPAN_FIELDS})

PREDICTION_COLUMNS = {
    "answer": _STRING,
    "probability": _FLOAT,
    "is_correct": _FLOAT,
    "finish_reason": _STRING,
    "logprob": _FLOAT,
    "entities": pa.list_(_ENTITY),
    "input_tokens": _INTEGER,
    "output_tokens": _INTEGER,
    "warnings": pa.list_(_WARNING),
    "more": _STRING,
    "error": _STRING,
    "error_code": _STRING,
}
# In a row for one mention, its types are joined into one string.
_MENTION_FIELDS = {"text": _STRING} | _SPAN_FIELDS | _LINK_FIELDS | {"types": _STRING}
_SOURCE_COLUMNS = {"source_file": _STRING, "source_row": _INTEGER}


def output_file_columns(entity_rows: bool, redacts: bool = False) -> ColumnTypes:
    """Return the columns that an output file adds: the prediction's, and each row's source.

    With `entity_rows`, the columns of one mention take the place of `entities`.
    """
    columns = dict(PREDICTION_COLUMNS)
    if redacts:
        columns = {"redacted": _STRING} | columns
    if entity_rows:
        del columns["entities"]
        columns |= {f"entity_{name}": arrow_type for name, arrow_type in _MENTION_FIELDS.items()}
    return columns | _SOURCE_COLUMNS


def extend_schema(schema: Any, new_columns: ColumnTypes) -> Any:
    """Return the schema with the new columns at its end, renamed where a name is taken."""
    names = unique_names(schema.names, new_columns)
    return pa.schema([*schema, *zip(names, new_columns.values(), strict=True)])


def append_results(table: Any, results: Sequence[RowResult], new_columns: ColumnTypes) -> Any:
    """Return the table or record batch with the new columns, filled from each row's result."""
    input_columns = set(table.schema.names)
    rows = [flatten(result, new_columns, input_columns) for result in results]
    for cells in rows:
        cells["more"] = as_text(cells["more"] or None)
        cells["error"] = as_text(cells.get("error"))
        cells.setdefault("warnings", None if cells["error"] else [])
    arrays = [
        pa.array([cells.get(name) for cells in rows], arrow_type)
        for name, arrow_type in new_columns.items()
    ]
    schema = extend_schema(table.schema, new_columns)
    return type(table).from_arrays([*table.columns, *arrays], schema=schema)


def replace_cells(table: Any, new_cells: Sequence[Mapping[str, str | None]]) -> Any:
    """Return the table with some of each row's cells replaced, by the names of their columns.

    A column keeps its type. If it cannot hold its new texts, as one of numbers, they become null.
    """
    columns = list(table.columns)
    for name in {name for cells in new_cells for name in cells} & set(table.schema.names):
        index = table.schema.get_field_index(name)
        old_cells = columns[index].to_pylist()
        cells = [row.get(name, old) for row, old in zip(new_cells, old_cells, strict=True)]
        arrow_type = table.schema.field(index).type
        try:
            columns[index] = pa.array(cells, arrow_type)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            same = [
                old if str(old) == str(new) else None
                for old, new in zip(old_cells, cells, strict=True)
            ]
            columns[index] = pa.array(same, arrow_type)
    return type(table).from_arrays(columns, schema=table.schema)


def infer_schema(cell_types: Mapping[str, set[type]]) -> Any:
    """Return the schema for columns whose cells have these Python types."""
    return pa.schema((as_text(name), _arrow_type(types)) for name, types in cell_types.items())


def _arrow_type(cell_types: set[type]) -> Any:
    if cell_types == {int}:
        return _INTEGER
    if cell_types in ({float}, {int, float}):
        return _FLOAT
    if cell_types == {bool}:
        return pa.bool_()
    return _STRING  # Any other mixture is written as text.


def build_table(rows: Sequence[Mapping[str, Any]], schema: Any) -> Any:
    """Return a table of the rows' cells. A cell that a row lacks is null."""
    arrays = []
    for column in schema:
        name = column.name
        cells = [row.get(name) for row in rows]
        if column.type == _STRING:
            cells = list(map(as_text, cells))
        arrays.append(pa.array(cells, column.type))
    return pa.table(arrays, schema=schema)


def serialize(table: Any) -> bytes:
    """Return the table as a compressed Arrow IPC stream, which `pa.ipc.open_stream` reads."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write(table)
    return bytes(sink.getvalue())
