"""Picks the output's format by the name of its file."""

from pathlib import Path

from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.writers.base import Writer
from seqserve.commands.predict.writers.text import (
    CsvWriter,
    GzipJsonLinesWriter,
    JsonLinesWriter,
    PlainTextWriter,
)
from seqserve.contract.errors import StartError, require_extra

# These promise a format that no writer has. Any other name, such as answers.de, gets JSON Lines.
_UNSUPPORTED_EXTENSIONS = """7z arrow avro br bson bz2 db doc docx duckdb feather gz h5 hdf5 htm
html ipc lz4 lzma md msgpack npy npz numbers ods odt orc parq pdf pickle pkl po rar rtf sql sqlite
sqlite3 srt tar tgz tmx toml vtt xlf xliff xls xlsb xlsm xml xz yaml yml zip zst""".split()


def choose_writer(path: Path | None, inputs: InputRows, entity_rows: bool) -> Writer:
    """Return the writer for this output, or for stdout if `path` is None. Raises StartError."""
    if path is None:
        return JsonLinesWriter(inputs, entity_rows)
    if path.name.lower().endswith((".jsonl.gz", ".ndjson.gz", ".json.gz")):
        return GzipJsonLinesWriter(inputs, entity_rows)
    suffix = path.suffix.lower()
    if suffix.removeprefix(".") in _UNSUPPORTED_EXTENSIONS:
        raise StartError(
            f"--output cannot be a {suffix} file. "
            "Name it .jsonl, .jsonl.gz, .csv, .tsv, .parquet, .xlsx or .txt"
        )
    if suffix in (".parquet", ".pq"):
        require_extra("pyarrow", "parquet", "Parquet")
        from seqserve.commands.predict.writers.parquet import ParquetWriter

        return ParquetWriter(inputs, entity_rows)
    if suffix == ".xlsx":
        from seqserve.commands.predict.writers.workbook import WorkbookWriter

        return WorkbookWriter(inputs, entity_rows)
    if suffix in (".csv", ".tsv"):
        return CsvWriter(inputs, entity_rows, delimiter="," if suffix == ".csv" else "\t")
    if suffix == ".txt":
        if entity_rows:
            raise StartError("--entity_rows needs an --output with columns, such as a .csv")
        return PlainTextWriter(inputs, entity_rows)
    return JsonLinesWriter(inputs, entity_rows)
