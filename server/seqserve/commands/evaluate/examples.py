"""Reads the rows of a labelled file as examples, and gives them this run's or an earlier answer."""

import argparse
import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqserve.batch.columns import InputColumns
from seqserve.batch.reader import RowReader
from seqserve.batch.results import RowResult
from seqserve.commands.predict.answering import RowAnswerer
from seqserve.commands.predict.config import RunConfig
from seqserve.commands.predict.writers.text import as_csv_cell
from seqserve.contract.errors import StartError
from seqserve.formats import tables
from seqserve.formats.tables import Row, column_key


@dataclass
class Example:
    """A labelled row, and its result once it has been answered."""

    row: Row
    instance: dict[str, Any]
    target: str | None  # the right answer, if there is a --target_column
    target_ids: set[str] | None  # the right entities, if the row has a column named mentions
    result: RowResult = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        """Whether the row got an error instead of an answer."""
        return "error" in self.result

    @property
    def answer(self) -> str:
        """The model's answer without outer spaces. It is empty if the row failed."""
        return str(self.result.get("answer", "")).strip()

    @property
    def is_right(self) -> bool:
        """Whether the answer is exactly the target."""
        return not self.has_failed and self.answer == self.target


def read_examples(args: argparse.Namespace, config: RunConfig) -> list[Example]:
    """Read `--input`. Raises StartError at the first row that is unreadable or has no label."""
    columns = replace(config.columns, reference=args.target_column)
    reader = RowReader(columns, args.format, config.settings.encoding)
    examples = []
    for row in reader.read(args.input):
        try:
            target, target_ids = _read_labels(row, args.target_column)
        except ValueError as error:
            raise StartError(f"{args.input}: line {row.line}: {error}") from None
        examples.append(Example(row, columns.instance(row.cells), target, target_ids))
    return examples


def _read_labels(row: Row, target_column: str | None) -> tuple[str | None, set[str] | None]:
    """Return a row's right answer and its right entity ids. Raises ValueError if it lacks them."""
    if row.problem:
        raise ValueError(row.problem)
    cells = {column_key(name): cell for name, cell in row.cells.items()}
    if not target_column:
        target_ids = _mention_ids(cells.get("mentions"))
        if target_ids is None:
            raise ValueError("it has no mentions. Name the right answers with --target_column")
        return None, target_ids
    target = cells.get(column_key(target_column))
    if target is None:
        raise ValueError(f"it has no {target_column}")
    if not isinstance(target, str):
        target = json.dumps(target, ensure_ascii=False)
    return target.strip(), _mention_ids(cells.get("mentions"))


def _mention_ids(mentions: Any) -> set[str] | None:
    """Return the ids in a `mentions` cell, which is a list or, in a table, that list's JSON."""
    if mentions is None:
        return None
    try:
        if isinstance(mentions, str):
            mentions = json.loads(mentions or "[]")
        return {str(mention["id"]) for mention in mentions if mention["id"] is not None}
    except (KeyError, TypeError, ValueError):
        raise ValueError('its mentions should be a list of {"id": ...}') from None


async def answer_examples(answerer: RowAnswerer, examples: list[Example]) -> None:
    """Fill in each example's result, and say on stderr how many failed."""
    unanswered = iter(examples)

    async def store_result(_: Row, result: RowResult) -> None:
        next(unanswered).result = result

    rows = (example.row for example in examples)
    await answerer.answer_in_order(rows, store_result, total=len(examples))
    if errors := [example.result["error"] for example in examples if example.has_failed]:
        print(f"{len(errors)} of {len(examples)} rows failed. {errors[0]}", file=sys.stderr)


def read_baseline(path: Path, examples: list[Example], columns: InputColumns) -> list[Example]:
    """Return copies of the examples with the results in an earlier output of `seqserve predict`.

    Raises StartError unless that output answers the same inputs, in the same order.
    """
    is_table = tables.format_suffix(path) in (".csv", ".tsv")
    rows = _read_output_rows(path, is_table)
    if len(rows) != len(examples):
        raise StartError(f"{path} has {len(rows)} rows, and the input has {len(examples)}")
    baseline = []
    for row, example in zip(rows, examples, strict=True):
        if is_table:
            result = _result_from_table_row(row.cells)
            expected = {name: as_csv_cell(value) for name, value in example.instance.items()}
        else:
            result = row.cells
            expected = example.instance
        input_cells = result.get("input")
        if not isinstance(input_cells, dict) or columns.instance(input_cells) != expected:
            raise StartError(
                f"{path}: line {row.line} does not answer the input's line {example.row.line}"
            )
        baseline.append(replace(example, result=result))
    return baseline


def _read_output_rows(path: Path, is_table: bool) -> list[Row]:
    with tables.open_text(path) as file:
        try:
            if is_table:
                return list(tables.table_rows(file, lambda keys: "answer" in keys, "answer"))
            return list(tables.json_rows(file))
        except StartError as error:
            raise StartError(f"{path}: {error}") from None


def _result_from_table_row(cells: dict[str, Any]) -> RowResult:
    """Rebuild a result from a CSV's row, less the apostrophe that keeps a formula from running."""
    answer = cells.get("seqserve_answer", cells.get("answer", ""))
    if answer.startswith("'") and as_csv_cell(answer[1:]) == answer:
        answer = answer[1:]
    return {"input": cells, "answer": answer}
