"""A row's result, and the ways to flatten it into the cells of a table.

A result is a dict, as `seqserve predict` writes it in JSON Lines. It has either a prediction's keys
or `error`, `code` and `details`. The row's own cells may be under `input`.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from seqserve.formats.tables import Row, column_key
from seqserve.request.errors import RequestError

RowResult = dict[str, Any]
AnsweredRow = tuple[Row, RowResult]

SOURCE_COLUMNS = ("source_file", "source_row")
_MENTION_KEYS = "text start end id title types probability catalog fields".split()
MENTION_COLUMNS = tuple(f"entity_{key}" for key in _MENTION_KEYS)
# These keys are spread over other columns or left out, so they never go under `more`.
_NOT_UNDER_MORE = ("usage", "score", "input", "code", "details", "row")


def error_result(error: RequestError, subject: str) -> RowResult:
    """Return the result of a row that failed. Its message calls the row `subject`, as in "Row 7".

    The instance's index within its request is left out, since it means nothing in the table.
    """
    details = [
        {key: value for key, value in detail.items() if key != "instance"} for detail in error.items
    ]
    return {"error": error.message_about(subject), "code": error.code, "details": details}


def split_by_mention(result: RowResult) -> Iterator[RowResult]:
    """Yield a copy of the result for each mention, with the mention in `MENTION_COLUMNS`.

    A result with no mention is yielded once, with those columns empty.
    """
    shared = {key: value for key, value in result.items() if key != "entities"}
    for entity in result.get("entities") or [{}]:
        mention = entity | {"types": " | ".join(entity.get("types", ())) or None}
        cells = map(mention.get, _MENTION_KEYS)
        yield shared | dict(zip(MENTION_COLUMNS, cells, strict=True))


def flatten(
    result: RowResult, result_columns: Collection[str], input_columns: Collection[str]
) -> dict[str, Any]:
    """Return a result's cells by column, with the keys of `usage` and `score` at the top level.

    The cell `more` gathers every key, and every input cell, for which the table has no column.
    """
    more = {
        key: value
        for key, value in result.items()
        if value and key not in result_columns and key not in _NOT_UNDER_MORE
    }
    input_cells = result.get("input", {})
    extra_cells = {name: cell for name, cell in input_cells.items() if name not in input_columns}
    if extra_cells:
        more["input"] = extra_cells
    return {
        **result,
        **result.get("usage", {}),
        **result.get("score", {}),
        "more": more,
        "error_code": result.get("code"),
    }


def unique_names(input_columns: Iterable[str], new_columns: Iterable[str]) -> list[str]:
    """Return the new columns' names, with `seqserve_` before any name that is already taken."""
    taken_keys = set(map(column_key, input_columns))
    names = []
    for name in new_columns:
        while column_key(name) in taken_keys:
            name = f"seqserve_{name}"
        taken_keys.add(column_key(name))
        names.append(name)
    return names


def warning_codes(result: RowResult) -> list[str]:
    """Return the codes of a result's warnings, in order and each once."""
    return list(dict.fromkeys(warning["code"] for warning in result.get("warnings", ())))


def as_text(value: Any) -> str | None:
    """Return a cell as valid Unicode text. None stays, and any other value becomes its JSON."""
    text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
    if not text or text.isascii():
        return text
    return text.encode(errors="backslashreplace").decode()  # This escapes lone surrogates.
