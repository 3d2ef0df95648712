"""`BatchPredictor`: a model as a function of batches, for Ray's and Spark's workers."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqserve.batch.instances import Columns
from seqserve.batch.lines import Line, free_names
from seqserve.contract.errors import PredictionError, require_extra
from seqserve.formats.tables import Row
from seqserve.runner import Runner, load
from seqserve.settings import DEFAULT_MODEL

# Spark unpickles a function for each task, and Ray for each call, in processes that last longer.
_runners: dict[bytes, Runner] = {}
_loading = threading.Lock()


class BatchPredictor:
    """It can be pickled, and loads at its first call, once in a process."""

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
        self._model, self._parameters = os.fspath(model), dict(parameters or {})
        self._columns = (text_column, context_column, question_column, target_column)
        self._settings = settings
        self.__name__ = "seqserve"  # Ray names a step after its function

    def __call__(self, batch: Any) -> Any:
        """The same kind of batch, with the prediction's columns. A bad row gets an `error`.

        It takes an Arrow table or batch, a pandas or Polars frame, a dict of columns, or, as Spark
        gives, an iterator of those.
        """
        import pyarrow as pa

        from seqserve.batch import arrow
        from seqserve.formats.parquet import records

        if isinstance(batch, Iterator):
            return map(self, batch)
        is_arrow = isinstance(batch, pa.Table | pa.RecordBatch)
        names = list(batch.schema.names if is_arrow else getattr(batch, "columns", batch))
        used = self._used([name for name in names if isinstance(name, str)])
        if is_arrow:
            return arrow.with_results(batch, self.lines(records(batch, used)), arrow.PREDICTION)
        rows = [
            dict(zip(used, row, strict=True))
            for row in zip(*(_listed(batch[n]) for n in used), strict=True)
        ]
        results = arrow.with_results(pa.table({}), self.lines(rows), arrow.PREDICTION)
        return _joined(batch, results.rename_columns(free_names(map(str, names), arrow.PREDICTION)))

    def schema(self, schema: Any) -> Any:
        """That of its results, for batches of this Arrow or Spark schema. It loads nothing."""
        from seqserve.batch import arrow

        if hasattr(schema, "names") and hasattr(schema, "jsonValue"):
            from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

            added = from_arrow_schema(arrow.widened(to_arrow_schema(schema), arrow.PREDICTION))
            return type(schema)([*schema, *added[len(schema) :]])
        return arrow.widened(schema, arrow.PREDICTION)

    def close(self) -> None:
        """Ends its workers in this process. They also end with it, however it ends."""
        if runner := _runners.pop(self._key(), None):
            runner.close()

    def lines(self, rows: Sequence[dict[str, Any]]) -> list[Line]:
        if not rows:
            return []
        columns = Columns(*self._columns, placeholders=self.runner().placeholders)
        instances = [columns.instance(Row(0, row)) for row in rows]
        return self.runner().answer_batch(instances, self._parameters)

    def runner(self) -> Runner:
        with _loading:
            if (key := self._key()) not in _runners:
                _runners[key] = load(self._model, **_allowance() | self._settings)
            return _runners[key]

    def _key(self) -> bytes:
        return pickle.dumps((os.getpid(), self._model, repr(sorted(self._settings.items()))))

    def _used(self, names: list[str]) -> list[str]:
        """A wrong column is named before the model loads."""
        if not (columns := Columns(*self._columns)).suits(names):
            raise PredictionError(
                f"The batch has no {columns}. Its columns are {', '.join(names)}. Set text_column.",
                "invalid_request",
            )
        return Columns(*self._columns, placeholders=self.runner().placeholders).used(names)


def _allowance() -> dict[str, Any]:
    """The settings that keep it to what Ray or Spark has given this process."""
    found: dict[str, Any] = {}
    memory = int(os.environ.get("PYSPARK_EXECUTOR_MEMORY_MB", 0)) << 20
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():  # both set it
        found["threads"] = max(1, int(threads))
    ray, spark = sys.modules.get("ray"), sys.modules.get("pyspark")
    if ray and ray.is_initialized() and ray.get_runtime_context().get_task_id():
        given = ray.get_runtime_context().get_assigned_resources()
        found["threads"], memory = max(1, int(given.get("CPU", 1))), int(given.get("memory", 0))
        found |= {} if given.get("GPU") else {"devices": "cpu"}
    elif spark and (task := spark.TaskContext.get()):
        cards = task.resources()["gpu"].addresses if "gpu" in task.resources() else []
        found |= {"threads": task.cpus(), "devices": [f"cuda:{one}" for one in cards] or "cpu"}
    if memory > 0:
        found |= {"max_model_memory": memory, "max_worker_memory": memory // 2}
    return {
        name: own for name, own in found.items() if f"SEQSERVE_{name.upper()}" not in os.environ
    }


def _listed(column: Any) -> list[Any]:
    """pandas and NumPy have several ways to say that a cell is empty."""
    import pandas

    convert = next(
        (getattr(column, n) for n in ("to_pylist", "tolist") if hasattr(column, n)), None
    )
    return [
        None if pandas.isna(cell) is True else cell for cell in (convert() if convert else column)
    ]


def _joined(batch: Any, results: Any) -> Any:
    import pandas

    if isinstance(batch, pandas.DataFrame):
        own = results.to_pandas(types_mapper=pandas.ArrowDtype).set_axis(batch.index)
        return batch.assign(**{name: own[name].array for name in own})
    if hasattr(batch, "hstack"):
        return batch.hstack(sys.modules["polars"].from_arrow(results))
    return {**batch, **dict(zip(results.column_names, results.columns, strict=True))}
