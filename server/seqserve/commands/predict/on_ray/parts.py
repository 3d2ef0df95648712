"""What runs on the cluster. A part's file is named by its first row, so a repeat is harmless."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from seqserve.batch import arrow
from seqserve.batch.instances import Columns, is_parquet, read_rows
from seqserve.batch.lines import Line, by_mention
from seqserve.batch.predictor import BatchPredictor
from seqserve.commands.predict.on_ray.locations import Location
from seqserve.commands.predict.parquet_writer import as_stream
from seqserve.contract.errors import SeqserveError, StartError
from seqserve.formats import parquet

ABOUT = b"seqserve"  # the key of a part's metadata


class Split(NamedTuple):
    """What one task reads: a row group, or a whole file of text."""

    file: int
    group: int = 0
    first: int = 0  # of the file's rows
    rows: int | None = None

    def part(self, offset: int) -> str:
        return f"part-{self.file:05}-{self.first + offset:012}.parquet"


@dataclass
class Job:
    files: list[Location]
    output: Location
    schema: Any  # of the input
    part_rows: int
    kind: str | None
    columns: Columns
    encoding: str | None
    entity_rows: bool
    predictor: BatchPredictor
    revision: str | None = None  # of the weights that wrote its earlier parts


def read(item: dict[str, Any], job: Job) -> Iterator[dict[str, Any]]:
    """Each part that is not done, as one of Ray's rows, which Ray never cuts."""
    split, done = Split(*json.loads(item["split"])), set(json.loads(item["done"]))
    try:
        for number, (table, lines) in enumerate(_tables(split, job)):
            if (name := split.part(number * job.part_rows)) not in done:
                yield {
                    "name": name,
                    "table": as_stream(table),
                    "lines": json.dumps(lines),
                    "fatal": "",
                }
    except StartError as error:
        problem = f"{job.files[split.file].path}: {str(error).split(': ', 1)[-1]}"
        yield {"name": "", "table": b"", "lines": "", "fatal": problem}


def _tables(split: Split, job: Job) -> Iterator[tuple[Any, list[Line]]]:
    """With a line for each row, which has its source and anything that the table cannot hold."""
    source = job.files[split.file]
    if is_parquet(source.name, job.kind):
        file, first = parquet.open_parquet(source.system.open_input_file(source.path)), split.first
        pending = job.schema.empty_table()
        for batch in _then_none(parquet.batches(file, job.part_rows, [split.group])):
            if batch is not None:
                pending = pa.concat_tables([pending, parquet.conformed(batch, job.schema)])
            while len(pending) >= (1 if batch is None else job.part_rows):
                table, pending = pending[: job.part_rows], pending[job.part_rows :]
                numbers = range(first + 1, (first := first + len(table)) + 1)
                yield table, [{"source_file": source.path, "source_row": n} for n in numbers]
        return
    with source.local() as path:
        rows = read_rows(path, job.kind, job.columns, False, job.encoding, may_be_empty=True)
        while some := list(islice(rows, job.part_rows)):
            lines = [
                {"source_file": source.path, "source_row": row.line, "input": row.cells}
                | ({"error": f"{row.problem.capitalize()}."} if row.problem else {})
                for row in some
            ]
            yield arrow.table_of([row.cells for row in some], job.schema), lines


def _then_none(items: Iterator[Any]) -> Iterator[Any]:
    yield from items
    yield None


class Answer:
    """An actor."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._fatal = ""
        try:
            status = job.predictor.runner().status()
        except SeqserveError as error:
            self._fatal = str(error)
            return
        self._revision = status["revision"] or ""
        if job.revision not in (None, self._revision):
            self._fatal = (
                "The parts so far came from other weights. To replace them, give --overwrite"
            )

    def __call__(self, part: dict[str, Any]) -> dict[str, Any]:
        found = {
            "name": part["name"],
            "rows": 0,
            "failed": 0,
            "seconds": 0.0,
            "fatal": part["fatal"] or self._fatal,
        }
        try:
            return found if found["fatal"] else found | self._answer(part)
        except SeqserveError as error:
            return found | {"fatal": str(error)}

    def _answer(self, part: dict[str, Any]) -> dict[str, float]:
        began = time.monotonic()
        job, table, known = (
            self._job,
            pa.ipc.open_stream(part["table"]).read_all(),
            json.loads(part["lines"]),
        )
        cells = parquet.records(table, job.columns.used(table.schema.names))
        answers = job.predictor.lines(
            [one.get("input", own) for one, own in zip(known, cells, strict=True)]
        )
        lines = [
            one | {"code": "invalid_request"} if "error" in one else one | answer
            for one, answer in zip(known, answers, strict=True)
        ]
        counts = {"rows": len(lines), "failed": sum("error" in line for line in lines)}
        if job.entity_rows:
            each = [(number, own) for number, line in enumerate(lines) for own in by_mention(line)]
            table, lines = table.take([number for number, _ in each]), [own for _, own in each]
        table = arrow.with_results(table, lines, arrow.added_columns(job.entity_rows))
        about = {ABOUT: json.dumps(counts | {"revision": self._revision})}
        pq.write_table(
            table.replace_schema_metadata(about),
            sink := pa.BufferOutputStream(),
            compression="zstd",
        )
        (job.output / part["name"]).write_whole(sink.getvalue())
        return counts | {"seconds": time.monotonic() - began}
