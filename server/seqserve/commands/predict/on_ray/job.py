"""Plans a Ray job from the flags: its input files, their splits, and the size of its parts.

A split is what one task reads. It is cut into parts, and each part becomes one file of the output.
A part's file is named by its first row, so it is harmless to run a part twice.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from seqserve.batch import arrow
from seqserve.batch.predictor import BatchPredictor
from seqserve.batch.reader import RowReader, peek_columns
from seqserve.commands.predict.config import RunConfig
from seqserve.commands.predict.on_ray.locations import IO_THREADS, Location
from seqserve.contract.errors import StartError
from seqserve.contract.parameters import CONSTRAINTS
from seqserve.formats import parquet

PART_PREFIX = "part-"
TARGET_PARTS = 256  # enough to share out, if the input has the rows for them
MIN_PART_ROWS = 64
MAX_PART_ROWS = 16_384
TEXT_ROW_BYTES = 200  # a guess, by which a text file's rows are counted to size the parts


class InputSplit(NamedTuple):
    """A row group of a Parquet file, or the whole of a text file."""

    file_index: int  # in the job's `files`
    row_group: int = 0
    first_row: int = 0  # the index of its first row within its file
    rows: int | None = None  # unknown for a text file

    def part_name(self, offset: int) -> str:
        """Return the file name of the part that starts `offset` rows into this split."""
        return f"{PART_PREFIX}{self.file_index:05}-{self.first_row + offset:012}.parquet"


def file_index_of(part_name: str) -> int:
    """Return the index of the input file that a part comes from."""
    return int(part_name.split("-")[1])


@dataclass(frozen=True)
class RayJob:
    """All that the tasks need to know. It is pickled and sent to each."""

    files: list[Location]
    reader: RowReader
    input_schema: Any  # Arrow's
    predictor: BatchPredictor
    output: Location
    part_rows: int
    entity_rows: bool
    revision: str | None = None  # of the weights that wrote its earlier parts, if it is resumed
    digests: dict[str, str] = field(default_factory=dict)  # of that run's other files and its dtype


def plan_job(args: argparse.Namespace, config: RunConfig) -> tuple[RayJob, list[InputSplit]]:
    """List and check the input files, and return the job with its splits. Raises StartError."""
    output = Location.parse(args.output)
    files = _list_input_files(args.input)
    if any(output.contains(file) for file in files):
        raise StartError("--output holds an input, which would be lost. Name another folder")
    reader = RowReader(config.columns, args.format, config.settings.encoding)
    are_parquet = [reader.is_parquet(file.name) for file in files]
    if any(are_parquet) and not all(are_parquet):
        raise StartError("With --ray, the input should be all Parquet, or have none")

    inspect = _inspect_parquet_file if all(are_parquet) else _inspect_text_file
    schemas_by_file = {}
    splits = []
    with ThreadPoolExecutor(IO_THREADS) as pool:
        inspected = pool.map(partial(inspect, reader), files, range(len(files)))
        for file, (schema, file_splits) in zip(files, inspected, strict=True):
            schemas_by_file[file.path] = schema
            splits += file_splits
    job = RayJob(
        files=files,
        reader=reader,
        predictor=_make_predictor(config),
        input_schema=parquet.common_schema(schemas_by_file),
        output=output,
        part_rows=_choose_part_rows(files, splits),
        entity_rows=args.entity_rows,
    )
    return job, splits


def _list_input_files(names: list[str]) -> list[Location]:
    files: list[Location] = []
    for name in names:
        matches = Location.parse(name).data_files()
        if not matches:
            raise StartError(f"--input {name} has no files of rows")
        files += [file for file in matches if file not in files]
    return files


def _inspect_parquet_file(
    reader: RowReader, file: Location, file_index: int
) -> tuple[Any, list[InputSplit]]:
    """Return the file's schema, and a split for each of its row groups."""
    try:
        parquet_file = file.open_parquet()
        reader.check_parquet_schema(parquet_file.schema_arrow)
    except StartError as error:
        raise StartError(f"{file.path}: {error}") from None
    splits = []
    first_row = 0
    for row_group in range(parquet_file.num_row_groups):
        rows = parquet_file.metadata.row_group(row_group).num_rows
        splits.append(InputSplit(file_index, row_group, first_row, rows))
        first_row += rows
    return parquet_file.schema_arrow, splits


def _inspect_text_file(
    reader: RowReader, file: Location, file_index: int
) -> tuple[Any, list[InputSplit]]:
    """Return a schema with the first row's columns as strings, and one split for the whole file."""
    with file.local_copy() as path:
        names, _ = peek_columns(reader.read(path, may_be_empty=True, shown_name=file.path))
    return arrow.infer_schema({name: {str} for name in names}), [InputSplit(file_index)]


def _choose_part_rows(files: list[Location], splits: list[InputSplit]) -> int:
    estimated_rows = sum(
        files[split.file_index].size // TEXT_ROW_BYTES if split.rows is None else split.rows
        for split in splits
    )
    return min(MAX_PART_ROWS, max(MIN_PART_ROWS, estimated_rows // TARGET_PARTS))


def _make_predictor(config: RunConfig) -> BatchPredictor:
    # A constraint may have been given as a file that only this machine has, so send what it holds.
    constraints = config.settings.model_dump(include={*CONSTRAINTS}, exclude_none=True)
    settings = config.settings.from_operator | constraints
    settings.pop("_env_prefix", None)
    return BatchPredictor(
        parameters=config.parameters,
        text_column=config.columns.text,
        context_column=config.columns.context,
        question_column=config.columns.question,
        target_column=config.columns.target,
        **settings,
    )
