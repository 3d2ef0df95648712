"""A labelled file's rows, with this run's answers or an earlier one's."""

import argparse
import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqserve.batch.instances import Columns, read_rows
from seqserve.batch.lines import Line
from seqserve.commands.predict.run import Run
from seqserve.commands.predict.setup import Setup
from seqserve.commands.predict.writers import as_cell
from seqserve.contract.errors import StartError
from seqserve.formats import tables
from seqserve.formats.tables import Row, column_key


@dataclass
class Example:
    row: Row
    instance: dict[str, Any]
    target: str | None
    ids: set[str] | None  # of its mentions
    line: Line = field(default_factory=dict)

    @property
    def answer(self) -> str:
        """Empty if it failed."""
        return str(self.line.get("answer", "")).strip()

    @property
    def is_right(self) -> bool:
        return "error" not in self.line and self.answer == self.target


def read_examples(args: argparse.Namespace, setup: Setup) -> list[Example]:
    name, examples = args.target_column, []
    columns = replace(setup.columns, also=(name,) if name else ())
    for row in read_rows(args.input, args.format, columns, encoding=setup.settings.encoding):
        cells = {column_key(key): cell for key, cell in row.cells.items()}
        target = cells.get(column_key(name)) if name else None
        try:
            if row.problem or (name and target is None):
                raise ValueError(row.problem or f"it has no {name}")
            ids = _ids(cells.get("mentions"))
            if not name and ids is None:
                raise ValueError("it has no mentions. Name the right answers with --target_column")
        except ValueError as error:
            raise StartError(f"{args.input}: line {row.line}: {error}") from None
        text = target if isinstance(target, str | None) else json.dumps(target, ensure_ascii=False)
        examples.append(Example(row, columns.instance(row), text and text.strip(), ids))
    return examples


async def answer_all(run: Run, examples: list[Example]) -> None:
    left = iter(examples)

    async def keep(_: Row, line: Line) -> None:
        next(left).line = line

    await run.each((example.row for example in examples), keep, len(examples))
    if errors := [example.line["error"] for example in examples if "error" in example.line]:
        print(f"{len(errors)} of {len(examples)} rows failed. {errors[0]}", file=sys.stderr)


def read_earlier(path: Path, examples: list[Example], columns: Columns) -> list[Example]:
    """The same examples, with the answers of an output of `seqserve predict`."""
    is_table = tables.suffix(path) in (".csv", ".tsv")
    with tables.open_text(path) as file:
        try:
            found = (
                tables.table_rows(file, lambda keys: "answer" in keys, "answer")
                if is_table
                else tables.json_rows(file)
            )
            rows = list(found)
        except StartError as error:
            raise StartError(f"{path}: {error}") from None
    if len(rows) != len(examples):
        raise StartError(f"{path} has {len(rows)} rows, and the input has {len(examples)}")
    earlier = []
    for row, example in zip(rows, examples, strict=True):
        line, expected = row.cells, example.instance
        if is_table:
            answer = line.get("seqserve_answer", line.get("answer", ""))
            is_escaped = answer.startswith("'") and as_cell(answer[1:]) == answer
            line = {"input": line, "answer": answer[1:] if is_escaped else answer}
            expected = {name: as_cell(value) for name, value in expected.items()}
        own = line.get("input")
        if not isinstance(own, dict) or columns.instance(Row(0, own)) != expected:
            raise StartError(
                f"{path}: line {row.line} does not answer the input's line {example.row.line}"
            )
        earlier.append(replace(example, line=line))
    return earlier


def _ids(mentions: Any) -> set[str] | None:
    if mentions is None:
        return None
    try:
        listed = json.loads(mentions or "[]") if isinstance(mentions, str) else mentions
        return {str(mention["id"]) for mention in listed if mention["id"] is not None}
    except (KeyError, TypeError, ValueError):
        raise ValueError('its mentions should be a list of {"id": ...}') from None
