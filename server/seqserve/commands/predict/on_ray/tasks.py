"""The two steps that run on the cluster: tasks cut splits into parts, and actors answer the parts.

Ray Data passes rows between steps. A whole part travels as one such row, so Ray never cuts it. An
error that no retry would mend travels in the column `fatal`, and the driver stops when it sees one.
"""

import json
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from seqserve.batch import arrow
from seqserve.batch.results import RowResult, split_by_mention
from seqserve.commands.predict.on_ray.folder import write_part
from seqserve.commands.predict.on_ray.job import InputSplit, RayJob
from seqserve.contract.errors import SeqserveError, StartError
from seqserve.formats import parquet

# A part's table, and the start of each row's result: its source, and what the table cannot hold.
_PartRows = tuple[Any, list[RowResult]]


def split_task(split: InputSplit, finished_parts: list[str], rows_left: int) -> dict[str, Any]:
    """Return the row of Ray's that asks `read_parts` for a split's unfinished parts."""
    return {
        "split": json.dumps(split),
        "finished_parts": json.dumps(finished_parts),
        "rows_left": rows_left,
    }


def read_parts(task: dict[str, Any], job: RayJob) -> Iterator[dict[str, Any]]:
    """Yield a row of Ray's for each unfinished part of the split that `task` names."""
    split = InputSplit(*json.loads(task["split"]))
    finished_parts = set(json.loads(task["finished_parts"]))
    read = _read_text_parts if split.rows is None else _read_parquet_parts
    try:
        for index, (table, results) in enumerate(read(split, job)):
            name = split.part_name(index * job.part_rows)
            if name not in finished_parts:
                yield {
                    "name": name,
                    "table": arrow.serialize(table),
                    "results": json.dumps(results),
                    "fatal": "",
                }
    except StartError as error:
        yield {"name": "", "table": b"", "results": "", "fatal": str(error)}


def _read_parquet_parts(split: InputSplit, job: RayJob) -> Iterator[_PartRows]:
    file = job.files[split.file_index]
    first_number = split.first_row + 1
    try:
        batches = parquet.read_batches(file.open_parquet(), job.part_rows, [split.row_group])
        for table in _rebatch(batches, job.input_schema, job.part_rows):
            numbers = range(first_number, first_number + len(table))
            yield table, [{"source_file": file.path, "source_row": number} for number in numbers]
            first_number += len(table)
    except StartError as error:
        raise StartError(f"{file.path}: {error}") from None


def _rebatch(batches: Iterator[Any], schema: Any, rows: int) -> Iterator[Any]:
    """Yield tables of exactly so many rows, but for the last. Parquet's reader may give fewer."""
    pending = schema.empty_table()
    for batch in batches:
        pending = pa.concat_tables([pending, parquet.cast_to_schema(batch, schema)])
        while len(pending) >= rows:
            yield pending[:rows]
            pending = pending[rows:]
    if len(pending):
        yield pending


def _read_text_parts(split: InputSplit, job: RayJob) -> Iterator[_PartRows]:
    file = job.files[split.file_index]
    with file.local_copy() as path:
        remaining_rows = job.reader.read(path, may_be_empty=True, shown_name=file.path)
        while rows := list(islice(remaining_rows, job.part_rows)):
            results = []
            for row in rows:
                result = {"source_file": file.path, "source_row": row.line, "input": row.cells}
                if row.problem:
                    result["error"] = f"{row.problem[0].upper()}{row.problem[1:]}."
                    result["code"] = "invalid_request"
                results.append(result)
            yield arrow.build_table([row.cells for row in rows], job.input_schema), results


class PartActor:
    """A Ray actor that holds the model. It answers a part, writes its file, and reports on it."""

    def __init__(self, job: RayJob) -> None:
        self._job = job
        self._fatal = ""  # why it can answer no part, if it cannot
        try:
            status = job.predictor.runner().status()
        except SeqserveError as error:
            self._fatal = str(error)
            return
        self._revision = status["weights"] or ""
        if job.revision not in (None, self._revision):
            self._fatal = (
                "The parts so far came from other weights. To replace them, give --overwrite"
            )
        self._digests = status["digests"]
        for aspect, digest in job.digests.items():
            if self._digests.get(aspect) != digest:
                self._fatal = f"The parts so far came from another {aspect}. Give --overwrite"

    def __call__(self, part: dict[str, Any]) -> dict[str, Any]:
        """Return the report on a part from `read_parts`: its `rows`, `seconds` and any `fatal`."""
        if fatal := part["fatal"] or self._fatal:
            return {"rows": 0, "seconds": 0.0, "fatal": fatal}
        started = time.monotonic()
        try:
            rows = self._answer_and_write(part)
        except SeqserveError as error:
            return {"rows": 0, "seconds": 0.0, "fatal": str(error)}
        return {"rows": rows, "seconds": time.monotonic() - started, "fatal": ""}

    def _answer_and_write(self, part: dict[str, Any]) -> int:
        """Write the part's file, and return the number of its input's rows."""
        job = self._job
        table = pa.ipc.open_stream(part["table"]).read_all()
        table, results = self._answer(table, json.loads(part["results"]))
        rows = len(results)
        failed = sum("error" in result for result in results)
        if job.entity_rows:
            table, results = _row_for_each_mention(table, results)
        columns = arrow.output_file_columns(job.entity_rows, job.predictor.redacts)
        table = arrow.append_results(table, results, columns)
        write_part(
            job.output / part["name"],
            table,
            rows=rows,
            failed=failed,
            revision=self._revision,
            digests=self._digests,
        )
        return rows

    def _answer(self, table: Any, results: list[RowResult]) -> _PartRows:
        """Add each row's answer to its result, unless the row could not be read.

        The table is returned too, with any redacted texts in place of its own.
        """
        if "input" in results[0]:
            # A text file's table has only its first row's columns, and has them as strings.
            rows = [result["input"] for result in results]
        else:
            rows = parquet.cells_by_row(table, self._job.reader.columns.select(table.schema.names))
        answers = self._job.predictor.answer_rows(rows)
        results = [
            result if "error" in result else result | answer
            for result, answer in zip(results, answers, strict=True)
        ]
        new_cells = self._job.predictor.redacted_cells(rows, results)
        for result, cells in zip(results, new_cells, strict=True):
            result.get("input", {}).update(cells)
        return arrow.replace_cells(table, new_cells), results


def _row_for_each_mention(table: Any, results: list[RowResult]) -> _PartRows:
    row_indexes = []
    mention_results = []
    for row_index, result in enumerate(results):
        for mention_result in split_by_mention(result):
            row_indexes.append(row_index)
            mention_results.append(mention_result)
    return parquet.take_rows(table, row_indexes), mention_results
