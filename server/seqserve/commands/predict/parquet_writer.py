"""Parquet. Until its last row, a run's chunks are Arrow streams, one after another."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqserve.batch import arrow
from seqserve.commands.predict.inputs import Inputs
from seqserve.commands.predict.writers import CHUNK_ROWS, Done, Writer
from seqserve.formats.parquet import conformed

GROUP_ROWS, GROUP_BYTES = 32_768, 32 << 20


class ParquetWriter(Writer):
    kind, chunk_rows, is_spooled = "parquet", CHUNK_ROWS, True

    def __init__(self, inputs: Inputs, entity_rows: bool) -> None:
        super().__init__(inputs, entity_rows)
        self._schema = inputs.schema or arrow.schema_of(inputs.kinds)
        self._added = arrow.added_columns(entity_rows)

    @property
    def identity(self) -> str:
        return f"{super().identity} {self._schema}"

    def chunk(self, done: Sequence[Done]) -> bytes:
        rows, lines = zip(*self._lines(done), strict=True)
        if self._inputs.schema:
            runs = (list(run) for _, run in groupby(rows, lambda row: id(row.origin[0])))
            parts = (run[0].origin[0].take([row.origin[1] for row in run]) for run in runs)
            table = pa.concat_tables(conformed(part, self._schema) for part in parts)
        else:
            table = arrow.table_of([row.cells for row in rows], self._schema)
        lone = str(next(iter(self._inputs.paths), "-"))
        sources = ({"source_file": row.file or lone, "source_row": row.line} for row in rows)
        lines = tuple(line | source for line, source in zip(lines, sources, strict=True))
        return as_stream(arrow.with_results(table, lines, self._added))

    def finish(self, spool: IO[bytes], file: IO[bytes]) -> None:
        schema = arrow.widened(self._schema, self._added)
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for group in _groups(spool):
                writer.write_table(pa.concat_tables(group))


def as_stream(table: Any) -> bytes:
    sink, options = (
        pa.BufferOutputStream(),
        pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False),
    )
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write(table)
    return bytes(sink.getvalue())


def _groups(spool: Any) -> Iterator[list[Any]]:
    group, rows, size = [], 0, 0
    while spool.peek(1):
        group.append(table := pa.ipc.open_stream(spool).read_all())
        rows, size = rows + len(table), size + table.nbytes
        if rows >= GROUP_ROWS or size >= GROUP_BYTES or not spool.peek(1):
            yield group
            group, rows, size = [], 0, 0
