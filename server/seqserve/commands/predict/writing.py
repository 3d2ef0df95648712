"""Writes results to the output in chunks as they come, and prints a summary at the end."""

import asyncio
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from tqdm import tqdm

from seqserve.batch.results import AnsweredRow, RowResult, warning_codes
from seqserve.commands.predict.answering import RowAnswerer
from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.output import OutputFile
from seqserve.commands.predict.writers.base import Writer
from seqserve.formats.tables import Row

MAX_CHUNK_SECONDS = 5  # the most work that a kill can cost


async def answer_and_write(
    answerer: RowAnswerer, inputs: InputRows, writer: Writer, output: OutputFile
) -> None:
    """Answer the rows that remain in `inputs`, and append their results to the output."""
    summary = _RunSummary()
    resumed_rows = output.progress.rows
    if resumed_rows:
        print(f"Going on after {resumed_rows} rows.", file=sys.stderr)
    if output.progress.size:
        writer.match_existing(output.read_start())
    else:
        output.write(writer.header())
    buffer = _ChunkBuffer(writer, output)

    async def deliver(row: Row, result: RowResult) -> None:
        await buffer.add(row, result)
        summary.count(result)
        if not writer.holds_warnings and (codes := warning_codes(result)):
            tqdm.write(f"Row {row.line}: {', '.join(codes)}.", sys.stderr)

    remaining = None if inputs.total is None else inputs.total - resumed_rows
    is_on_terminal = output.file.isatty()  # There a progress bar would garble the results.
    await answerer.answer_in_order(
        inputs.rows, deliver, total=remaining, show_progress=not is_on_terminal
    )
    await buffer.flush()
    print(summary.describe(), file=sys.stderr)


class _ChunkBuffer:
    """Holds results until they fill one of the writer's chunks, or have waited too long."""

    def __init__(self, writer: Writer, output: OutputFile) -> None:
        self._writer = writer
        self._output = output
        self._answered_rows: list[AnsweredRow] = []
        self._last_flush = time.monotonic()

    async def add(self, row: Row, result: RowResult) -> None:
        self._answered_rows.append((row, result))
        is_full = len(self._answered_rows) >= self._writer.chunk_rows
        if is_full or time.monotonic() > self._last_flush + MAX_CHUNK_SECONDS:
            await self.flush()

    async def flush(self) -> None:
        chunk, self._answered_rows = self._answered_rows, []
        self._last_flush = time.monotonic()
        if chunk:
            # A write to a full pipe blocks, and the event loop also supervises the workers.
            await asyncio.to_thread(self._write, chunk)

    def _write(self, chunk: list[AnsweredRow]) -> None:
        rows = [row for row, _ in chunk]
        failed = sum("error" in result for _, result in chunk)
        self._output.write(self._writer.encode(chunk), rows, failed)


@dataclass
class _RunSummary:
    """Counts of this run's rows, without those of a run that it resumed."""

    started: float = field(default_factory=time.monotonic)
    answered: int = 0
    failed: int = 0
    cut_short: int = 0
    warned: int = 0
    warnings_by_code: Counter[str] = field(default_factory=Counter)
    first_error: str = ""

    def count(self, result: RowResult) -> None:
        if "answer" in result:
            self.answered += 1
        if "error" in result:
            self.failed += 1
            self.first_error = self.first_error or result["error"]
        if result.get("finish_reason") == "length":
            self.cut_short += 1
        if codes := warning_codes(result):
            self.warned += 1
            self.warnings_by_code.update(codes)

    def describe(self) -> str:
        seconds = time.monotonic() - self.started
        sentences = [f"{self.answered} answered, {self.failed} failed, in {seconds:.1f} s."]
        if self.warned:
            counts = (f"{count} {code}" for code, count in self.warnings_by_code.most_common())
            sentences.append(f"{self.warned} have warnings: {', '.join(counts)}.")
        if self.cut_short:
            sentences.append("For answers that were cut, raise --max_new_tokens.")
        if self.first_error:
            sentences.append(self.first_error)
        return " ".join(sentences)
