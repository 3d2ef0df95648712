"""`BatchPredictor` makes a model a function of batches, for the workers of Ray and Spark."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seqserve.batch.columns import InputColumns
from seqserve.batch.resources import task_resource_settings
from seqserve.batch.results import RowResult, error_result, unique_names
from seqserve.contract.errors import PredictionError, require_extra
from seqserve.request.errors import RequestError
from seqserve.runner import Runner, load
from seqserve.settings import DEFAULT_MODEL

_RunnerKey = tuple[int, str, str]  # a process id, a model, and its settings

# Spark unpickles a function for each task, and Ray for each call, in processes that last longer.
# So a loaded model belongs to the process, and not to a BatchPredictor.
_runners: dict[_RunnerKey, Runner] = {}
_loading_lock = threading.Lock()


class BatchPredictor:
    """A function from a batch of rows to the same batch with the predictions' columns added.

    It can be pickled. The model is loaded at the first call, and only once in a process.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        parameters: Mapping[str, Any] | None = None,
        *,
        text_column: str | None = None,
        context_column: str | None = None,
        question_column: str | None = None,
        target_column: str | None = None,
        **settings: Any,
    ) -> None:
        require_extra("pyarrow", "parquet", "BatchPredictor")
        self._model = os.fspath(model)
        self._parameters = dict(parameters or {})
        self._named_columns = InputColumns(
            text=text_column, context=context_column, question=question_column, target=target_column
        )
        self._settings = settings
        self.__name__ = "seqserve"  # Ray names a step after its function.

    def __call__(self, batch: Any) -> Any:
        """Return the same kind of batch with the predictions' columns. A bad row gets an `error`.

        The batch is an Arrow table or record batch, a pandas or Polars frame, a dict of columns,
        or an iterator of those, as Spark gives. Raises PredictionError if it lacks a needed column.
        """
        import pyarrow as pa

        if isinstance(batch, Iterator):
            return map(self, batch)
        if isinstance(batch, pa.Table | pa.RecordBatch):
            return self._predict_arrow(batch)
        return self._predict_frame(batch)

    def schema(self, schema: Any) -> Any:
        """Return the schema of the output for batches of this Arrow or Spark schema.

        This does not load the model.
        """
        from seqserve.batch.arrow import PREDICTION_COLUMNS, extend_schema

        is_spark_schema = hasattr(schema, "names") and hasattr(schema, "jsonValue")
        if not is_spark_schema:
            return extend_schema(schema, PREDICTION_COLUMNS)

        from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

        extended = from_arrow_schema(extend_schema(to_arrow_schema(schema), PREDICTION_COLUMNS))
        return type(schema)([*schema, *extended[len(schema) :]])

    def close(self) -> None:
        """End the model's workers in this process. They also end with it, however it ends."""
        if runner := _runners.pop(self._runner_key(), None):
            runner.close()

    def answer_rows(self, rows: Sequence[Mapping[str, Any]]) -> list[RowResult]:
        """Return the result for each row, which is given as its cells by column name."""
        if not rows:
            return []
        columns = self._columns()
        instances = [columns.instance(cells) for cells in rows]
        return [
            error_result(outcome, "The row") if isinstance(outcome, RequestError) else dict(outcome)
            for outcome in self.runner().answer_batch(instances, self._parameters)
        ]

    @property
    def redacts(self) -> bool:
        """True if the rows' texts are redacted. This loads the model."""
        return self.runner().redacts(self._parameters)

    def redacted_cells(
        self, rows: Sequence[Mapping[str, Any]], results: Sequence[RowResult]
    ) -> list[dict[str, Any]]:
        """Return the cells that take the place of each row's texts. Most often there are none."""
        if not rows or not self.redacts:
            return [{} for _ in rows]
        return list(map(self._columns().redacted_cells, rows, results))

    def runner(self) -> Runner:
        """Return this process's runner of the model, and load it if there is none yet."""
        key = self._runner_key()
        with _loading_lock:
            if key not in _runners:
                settings = task_resource_settings() | self._settings
                _runners[key] = load(self._model, **settings)
            return _runners[key]

    def _runner_key(self) -> _RunnerKey:
        return os.getpid(), self._model, repr(sorted(self._settings.items()))

    def _predict_arrow(self, table: Any) -> Any:
        from seqserve.batch.arrow import PREDICTION_COLUMNS, append_results, replace_cells
        from seqserve.formats.parquet import cells_by_row

        rows = cells_by_row(table, self._select_columns(table.schema.names))
        results = self.answer_rows(rows)
        table = replace_cells(table, self.redacted_cells(rows, results))
        return append_results(table, results, PREDICTION_COLUMNS)

    def _predict_frame(self, frame: Any) -> Any:
        """Answer a pandas or Polars frame, or a dict of columns."""
        import pyarrow as pa

        from seqserve.batch.arrow import PREDICTION_COLUMNS, append_results

        all_names = list(getattr(frame, "columns", frame))
        names = self._select_columns([name for name in all_names if isinstance(name, str)])
        columns = [_python_cells(frame[name]) for name in names]
        rows = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
        answers = self.answer_rows(rows)
        new_cells = self.redacted_cells(rows, answers)
        for name in {name for cells in new_cells for name in cells}:
            texts = [cells.get(name) for cells in new_cells]
            frame = _with_column(frame, name, texts)
        results = append_results(pa.table({}), answers, PREDICTION_COLUMNS)
        result_names = unique_names(map(str, all_names), PREDICTION_COLUMNS)
        return _append_columns(frame, results.rename_columns(result_names))

    def _select_columns(self, names: list[str]) -> list[str]:
        """Return the columns that instances are made from. A missing one raises before any load."""
        if not self._named_columns.are_in(names):
            raise PredictionError(
                f"The batch has no {self._named_columns.describe()}. "
                f"Its columns are {', '.join(names)}. Set text_column.",
                "invalid_request",
            )
        return self._columns().select(names)

    def _columns(self) -> InputColumns:
        """Return the named columns and the prompt's placeholders. This loads the model."""
        return replace(self._named_columns, placeholders=self.runner().placeholders)


def _python_cells(column: Any) -> list[Any]:
    """Return a column's cells, with None for each of pandas' and NumPy's kinds of empty cell."""
    import pandas

    if hasattr(column, "to_pylist"):
        column = column.to_pylist()
    elif hasattr(column, "tolist"):
        column = column.tolist()
    # For a cell that is itself a list, `isna` gives an array.
    return [None if pandas.isna(cell) is True else cell for cell in column]


def _with_column(frame: Any, name: str, cells: list[str | None]) -> Any:
    """Return a pandas frame, a Polars frame or a dict with one column's cells replaced."""
    if hasattr(frame, "assign"):
        return frame.assign(**{name: cells})
    if hasattr(frame, "with_columns"):
        polars = sys.modules["polars"]
        return frame.with_columns(polars.Series(name, cells, dtype=polars.String))
    return {**frame, name: cells}


def _append_columns(frame: Any, table: Any) -> Any:
    """Return a pandas frame, a Polars frame or a dict with an Arrow table's columns added."""
    import pandas

    if isinstance(frame, pandas.DataFrame):
        new_columns = table.to_pandas(types_mapper=pandas.ArrowDtype).set_axis(frame.index)
        return frame.assign(**{name: new_columns[name].array for name in new_columns})
    if hasattr(frame, "hstack"):
        return frame.hstack(sys.modules["polars"].from_arrow(table))
    return {**frame, **dict(zip(table.column_names, table.columns, strict=True))}
