"""Reads instances from what a notebook holds: pandas and Polars frames, and Arrow's containers.

Each is recognised by its methods, so that none of these libraries has to be imported.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from seqserve.contract.parameters import INSTANCE_PARAMETERS
from seqserve.formats.tables import column_key
from seqserve.request.schema import FIELD_NAMES

ARROW_SLICE_ROWS = 1024  # rows that are converted to Python objects at a time
_INSTANCE_KEYS = ("id", *FIELD_NAMES, *INSTANCE_PARAMETERS)


def iterate_instances(container: Any, placeholders: tuple[str, ...]) -> Iterable[Any]:
    """Return an instance for each row of a table, or else the container's own elements.

    The prompt's `placeholders` are filled from the columns of those names.
    """
    rows: Iterable[dict[Any, Any]]
    if hasattr(container, "to_pylist"):
        if not hasattr(container, "schema"):  # an Arrow array
            return _arrow_elements(container)
        rows = _arrow_elements(container)
    elif hasattr(container, "iter_rows"):  # a Polars frame
        rows = container.iter_rows(named=True)
    elif hasattr(container, "columns"):  # a pandas frame
        rows = container.to_dict("records")
    else:
        elements: Iterable[Any] = container
        return elements
    return (_instance_from_row(row, placeholders) for row in rows)


def _arrow_elements(container: Any) -> Iterator[Any]:
    for start in range(0, len(container), ARROW_SLICE_ROWS):
        yield from container[start : start + ARROW_SLICE_ROWS].to_pylist()


def _instance_from_row(row: dict[Any, Any], placeholders: tuple[str, ...]) -> dict[str, Any]:
    """Build an instance from the columns that it can use, whose names may be in any case."""
    cells = {column_key(str(name)): cell for name, cell in row.items() if not _is_nan(cell)}
    instance = {key: cells[key] for key in _INSTANCE_KEYS if key in cells}
    instance["fields"] = {}
    for placeholder in placeholders:
        cell = cells.get(column_key(placeholder))
        if cell is not None:
            instance["fields"][placeholder] = str(cell)
    return instance


def _is_nan(cell: Any) -> bool:
    # NaN differs from itself. If the cell is an array, the comparison gives an array.
    return (cell != cell) is True
