"""Sends rows to the Service, as many at a time as keep it full, and writes what comes back."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from seqserve.batch.instances import Columns
from seqserve.batch.lines import Line, warning_codes
from seqserve.commands.predict.output import Output
from seqserve.commands.predict.writers import Done, Writer
from seqserve.commands.progress import progress
from seqserve.contract.errors import StartError
from seqserve.formats.tables import Row
from seqserve.front.bulk import answer_each, renamed
from seqserve.front.concurrency import map_in_order, read_on_a_thread
from seqserve.request.errors import InvalidRequestError

if TYPE_CHECKING:
    from seqserve.front.service import Service

CHUNK_SECONDS = 5  # the most work that a kill can cost


@dataclass(frozen=True)
class Run:
    service: "Service"
    parameters: dict[str, Any]
    columns: Columns

    async def answer(self, rows: list[Row], name: str | None = None) -> list[Line]:
        """Each row's line of output, from one request. An error calls a row by `name`."""
        instances = [not row.problem and self.columns.instance(row) for row in rows]
        sent = await answer_each(self.service, list(filter(None, instances)), self.parameters)
        answers, lines = iter(sent), list[Line]()
        for row, instance in zip(rows, instances, strict=True):
            own = name or f"Row {row.line}{f' of {row.file}' if row.file else ''}"
            if row.blank is not None:
                lines.append({"blank": row.blank})
                continue
            line = next(answers) if instance else self._refusal(row)
            if "error" in line:
                line = {"row": row.line} | renamed(line, own)
            lines.append(line | {"input": row.cells})
        return lines

    def _refusal(self, row: Row) -> Line:
        problem = row.problem or f"it has no {self.columns}"
        return dict(InvalidRequestError(f"Instance 0: {problem}.").refusal())

    async def each(
        self,
        rows: Iterable[Row],
        deliver: Callable[[Row, Line], Awaitable[None]],
        total: int | None = None,
        is_quiet: bool = False,
    ) -> None:
        """In order, with a progress bar."""

        async def answer(some: list[Row]) -> list[Done]:
            return list(zip(some, await self.answer(some), strict=True))

        async def count(done: list[Done]) -> None:
            for row, line in done:
                await deliver(row, line)
            bar.update(len(done))

        # A generator's rows end one by one, and a pipe's come so. Others are cheaper together.
        is_bulk = total and not self.service.model.settings.generates
        size = (
            max(1, min(self.service.capacity // 4, self.service.max_instances())) if is_bulk else 1
        )
        left = iter(rows)
        groups = iter(lambda: list(islice(left, size)), [])
        with progress(total=total, unit=" rows", leave=False, disable=is_quiet) as bar:
            weighed = read_on_a_thread((some, len(some)) for some in groups)
            await map_in_order(weighed, answer, count, self.service.capacity)

    async def write_all(
        self, rows: Iterator[Row], writer: Writer, output: Output, total: int | None
    ) -> int:
        """Returns the exit code."""
        began, answered, cut, failed, first_error = time.monotonic(), 0, 0, 0, ""
        if output.progress.rows:
            print(f"Going on after {output.progress.rows} rows.", file=sys.stderr)
        if output.progress.size:
            writer.follow(output.first_bytes())
        else:
            output.write(writer.head())
        warned, codes, pending, written_at = 0, Counter[str](), list[Done](), time.monotonic()

        def write(done: list[Done]) -> None:
            bad = sum("error" in line for _, line in done)
            output.write(writer.chunk(done), [row for row, _ in done], bad)

        async def flush() -> None:
            nonlocal pending, written_at
            done, pending, written_at = pending, [], time.monotonic()
            if done:  # on a thread, since a full pipe must not stop the supervisor
                await asyncio.to_thread(write, done)

        async def deliver(row: Row, line: Line) -> None:
            nonlocal answered, cut, failed, first_error, warned
            pending.append((row, line))
            if len(pending) >= writer.chunk_rows or time.monotonic() > written_at + CHUNK_SECONDS:
                await flush()
            answered += "answer" in line
            cut += line.get("finish_reason") == "length"
            failed += "error" in line
            if own := warning_codes(line):
                warned += 1
                codes.update(own)
                if writer.kind == "text":  # it has no place for a mark
                    tqdm.write(f"Row {row.line}: {', '.join(own)}.", sys.stderr)
            first_error = first_error or line.get("error", "")

        await self.each(rows, deliver, total and total - output.progress.rows, output.file.isatty())
        await flush()
        summary = f"{answered} answered, {failed} failed, in {time.monotonic() - began:.1f} s."
        if warned:
            kinds = ", ".join(f"{count} {code}" for code, count in codes.most_common())
            summary += f" {warned} have warnings: {kinds}."
        if cut:
            summary += " For answers that were cut, raise --max_new_tokens."
        print(f"{summary} {first_error}".rstrip(), file=sys.stderr)
        return int(output.progress.failed > 0)


def show(line: dict[str, Any]) -> None:
    """One answer, for a person."""
    if "error" in line:
        raise StartError(line["error"])
    for candidate in line.get(
        "candidates", [line] if line["usage"]["input_tokens"] or line["answer"] else []
    ):
        scores = {"probability": candidate.get("probability")} | candidate["score"]
        print(candidate["answer"], *(f"({n} {v:.2f})" for n, v in scores.items() if v is not None))
    for entity in line["entities"]:
        link = f" -> {entity['id']} {entity['title'] or ''}".rstrip() if entity["id"] else ""
        types = f" ({', '.join(entity['types'])})" if entity["types"] else ""
        print(f"  {entity['text']}{link}{types}, probability {entity['probability']:.2f}")
    warnings = (one for one in line.get("warnings", ()) if one["code"] != "unreadable")
    for message in dict.fromkeys(warning["message"] for warning in warnings):
        print(message, file=sys.stderr)
    if dropped := sum(line.get("truncated", {}).values()):
        print(f"{dropped} tokens of the input were dropped.", file=sys.stderr)
    if lost := dict.fromkeys(one["text"] for one in line.get("unreadable", ())):
        print(f"The model cannot read {', '.join(map(repr, lost))}.", file=sys.stderr)
