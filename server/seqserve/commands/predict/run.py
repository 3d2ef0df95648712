"""Sends rows to the Service, as many at a time as keep it full, and writes what comes back."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from seqserve.batch.instances import Columns
from seqserve.batch.lines import Line, warning_codes
from seqserve.commands.predict.output import Output
from seqserve.commands.predict.writers import Done, Writer
from seqserve.commands.progress import progress
from seqserve.contract.errors import StartError
from seqserve.formats.tables import Row
from seqserve.front.concurrency import map_in_order, read_on_a_thread
from seqserve.request.errors import InvalidRequestError, NotReadyError, RequestError

if TYPE_CHECKING:
    from seqserve.front.service import Service

CHUNK_SECONDS = 5  # the most work that a kill can cost


@dataclass(frozen=True)
class Run:
    service: "Service"
    parameters: dict[str, Any]
    columns: Columns

    async def answer(self, row: Row, name: str | None = None) -> dict[str, Any]:
        """The row's line of output. An error calls the row by `name`."""
        if row.blank is not None:
            return {"blank": row.blank}
        name = name or f"Row {row.line}{f' of {row.file}' if row.file else ''}"
        parameters = self.parameters | {"on_error": "fail"}
        try:
            if row.problem or not (instance := self.columns.instance(row)):
                problem = row.problem or f"it has no {self.columns}"
                raise InvalidRequestError(f"{name}: {problem}.")
            body = {"instances": [instance], "parameters": parameters}
            reply = await self.service.retry_until_admitted(lambda: self.service.predict(body))
            line: dict[str, Any] = dict(reply["predictions"][0])
        except NotReadyError:
            raise  # no later row would do better
        except RequestError as error:
            line = {
                "row": row.line,
                "error": error.message.replace("Instance 0", name),
                "code": error.code,
                "details": [{k: v for k, v in i.items() if k != "instance"} for i in error.items],
            }
        return line | {"input": row.cells}

    async def each(
        self,
        rows: Iterable[Row],
        deliver: Callable[[Row, Line], Awaitable[None]],
        total: int | None = None,
        is_quiet: bool = False,
    ) -> None:
        """In order, with a progress bar."""

        async def answer(row: Row) -> tuple[Row, Line]:
            return row, await self.answer(row)

        async def count(done: tuple[Row, Line]) -> None:
            await deliver(*done)
            bar.update()

        with progress(total=total, unit=" rows", leave=False, disable=is_quiet) as bar:
            weighed = read_on_a_thread((row, 1) for row in rows)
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
