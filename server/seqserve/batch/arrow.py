"""Predictions as Arrow columns, in one schema whatever the rows hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from seqserve.batch.lines import Line, as_text, cells_of, free_names

_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int64()
_SPAN = [("start", _COUNT), ("end", _COUNT)]
_LINK = [("id", _TEXT), ("title", _TEXT), ("types", pa.list_(_TEXT)), ("probability", _NUMBER)]
_LINK += [("catalog", _TEXT), ("fields", pa.map_(_TEXT, _TEXT))]
_IN_THE_ANSWER = [("answer_start", _COUNT), ("answer_end", _COUNT)]
_ENTITY = pa.struct([("text", _TEXT), ("field", _TEXT), *_SPAN, *_LINK, *_IN_THE_ANSWER])
PREDICTION = {
    "answer": _TEXT,
    "probability": _NUMBER,
    "is_correct": _NUMBER,
    "finish_reason": _TEXT,
    "logprob": _NUMBER,
    "entities": pa.list_(_ENTITY),
    "input_tokens": _COUNT,
    "output_tokens": _COUNT,
    "warnings": pa.list_(pa.struct([("code", _TEXT), ("message", _TEXT), *_SPAN])),
    "more": _TEXT,
    "error": _TEXT,
    "error_code": _TEXT,
}
SOURCE = {"source_file": _TEXT, "source_row": _COUNT}
_MENTION = {f"entity_{name}": kind for name, kind in [("text", _TEXT), *_SPAN, *_LINK]}
_MENTION["entity_types"] = _TEXT


def added_columns(entity_rows: bool) -> dict[str, Any]:
    """Those of a file, which says where each row came from."""
    own = {n: kind for n, kind in PREDICTION.items() if not (entity_rows and n == "entities")}
    return own | (_MENTION if entity_rows else {}) | SOURCE


def widened(schema: Any, added: Mapping[str, Any]) -> Any:
    names = free_names(schema.names, added)
    return pa.schema([*schema, *zip(names, added.values(), strict=True)])


def with_results(table: Any, lines: Sequence[Line], added: Mapping[str, Any]) -> Any:
    """A table or a batch, with a line for each row."""
    inputs = set(table.schema.names)
    rows = [cells_of(line, added, inputs) for line in lines]
    for row in rows:
        row["more"], row["error"] = as_text(row["more"] or None), as_text(row.get("error"))
        row.setdefault("warnings", None if row["error"] else [])
    columns = [pa.array([row.get(name) for row in rows], kind) for name, kind in added.items()]
    return type(table).from_arrays([*table.columns, *columns], schema=widened(table.schema, added))


def schema_of(kinds: Mapping[str, set[type]]) -> Any:
    """For columns whose cells are of these Python types. A mixed one holds text."""

    def arrow(own: set[type]) -> Any:
        is_number = own and own <= {int, float}
        return (
            _COUNT
            if own == {int}
            else _NUMBER
            if is_number
            else pa.bool_()
            if own == {bool}
            else _TEXT
        )

    return pa.schema((as_text(name), arrow(own)) for name, own in kinds.items())


def table_of(rows: Sequence[Mapping[str, Any]], schema: Any) -> Any:
    def column(name: str, kind: Any) -> Any:
        cells = [row.get(name) for row in rows]
        return pa.array(map(as_text, cells) if kind == _TEXT else cells, kind)

    return pa.table([column(field.name, field.type) for field in schema], schema=schema)
