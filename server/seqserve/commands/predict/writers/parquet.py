"""Writes Parquet. Each chunk is spooled as an Arrow stream, and the streams become row groups."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqserve.batch import arrow
from seqserve.batch.results import AnsweredRow, RowResult
from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.writers.base import LARGE_CHUNK_ROWS, Writer
from seqserve.formats.parquet import cast_to_schema, take_rows
from seqserve.formats.tables import Row

# A row group ends once it reaches either size.
ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 32 << 20


class ParquetWriter(Writer):
    """Writes the input's columns in their own types, and then the results in a fixed schema."""

    format_name = "parquet"
    chunk_rows = LARGE_CHUNK_ROWS
    is_spooled = True

    def __init__(self, inputs: InputRows, entity_rows: bool) -> None:
        super().__init__(inputs, entity_rows)
        self._input_schema = inputs.arrow_schema or arrow.infer_schema(inputs.cell_types)
        self._new_columns = arrow.output_file_columns(entity_rows, inputs.are_redacted)
        # The source of a row that does not name its file.
        self._only_file = str(inputs.paths[0]) if inputs.paths else "-"

    @property
    def identity(self) -> str:
        return f"{super().identity} {self._input_schema}"

    def encode(self, chunk: Sequence[AnsweredRow]) -> bytes:
        rows, results = [], []
        for row, result in self._output_rows(chunk):
            source = {"source_file": row.file or self._only_file, "source_row": row.line}
            rows.append(row)
            results.append(result | source)
        table = self._input_table(rows)
        if self._inputs.are_redacted:
            table = arrow.replace_cells(table, list(map(_changed_cells, rows, results)))
        return arrow.serialize(arrow.append_results(table, results, self._new_columns))

    def convert_spool(self, spool: IO[bytes], file: IO[bytes]) -> None:
        schema = arrow.extend_schema(self._input_schema, self._new_columns)
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for row_group in _row_groups(spool):
                writer.write_table(row_group)

    def _input_table(self, rows: list[Row]) -> Any:
        """Return the rows' own columns. Those from Parquet are copied, so they keep their types."""
        if not self._inputs.arrow_schema:
            return arrow.build_table([row.cells for row in rows], self._input_schema)
        tables = []
        for _, same_batch in groupby(rows, key=lambda row: id(row.arrow_batch)):
            batch_rows = list(same_batch)
            selected = take_rows(batch_rows[0].arrow_batch, [row.arrow_index for row in batch_rows])
            tables.append(cast_to_schema(selected, self._input_schema))
        return pa.concat_tables(tables)


def _changed_cells(row: Row, result: RowResult) -> dict[str, Any]:
    return {name: cell for name, cell in result["input"].items() if cell is not row.cells[name]}


def _row_groups(spool: Any) -> Iterator[Any]:
    """Read the spooled chunks, and yield them joined into tables of a row group's size."""
    tables, row_count, byte_count = [], 0, 0
    while spool.peek(1):
        table = pa.ipc.open_stream(spool).read_all()
        tables.append(table)
        row_count += len(table)
        byte_count += table.nbytes
        if row_count >= ROW_GROUP_ROWS or byte_count >= ROW_GROUP_BYTES:
            yield pa.concat_tables(tables)
            tables, row_count, byte_count = [], 0, 0
    if tables:
        yield pa.concat_tables(tables)
