"""Turns rows into instances, has the driver answer them, and gives back each row's result."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from seqserve.batch.columns import InputColumns
from seqserve.batch.results import AnsweredRow, RowResult, error_result
from seqserve.commands.progress import progress_bar
from seqserve.concurrency import map_in_order, read_on_a_thread
from seqserve.formats.tables import Row
from seqserve.front.driver import Outcome, answer_instances
from seqserve.request.errors import InvalidRequestError, RequestError

if TYPE_CHECKING:  # It is slow to import, and a command first checks its flags and files.
    from seqserve.front.service import Service

REQUESTS_AT_CAPACITY = 4  # When rows go in groups, this many groups fill the service.


@dataclass(frozen=True)
class RowAnswerer:
    """Answers the rows of a command's input, all with the same parameters."""

    service: "Service"
    parameters: dict[str, Any]
    columns: InputColumns

    async def answer(self, rows: list[Row], subject: str | None = None) -> list[RowResult]:
        """Return each row's result. An error calls its row `subject`, by default as in "Row 7"."""
        # A row that could not be read, or that lacks a column, has an empty instance.
        instances = [{} if row.problem else self.columns.instance(row.cells) for row in rows]
        sendable = [instance for instance in instances if instance]
        outcomes = iter(await answer_instances(self.service, sendable, self.parameters))
        redacts = self.service.model.settings.redacts(self.parameters)
        results: list[RowResult] = []
        for row, instance in zip(rows, instances, strict=True):
            if row.blank is not None:
                results.append({"blank": row.blank})
                continue
            row_name = subject or _row_name(row)
            outcome: Outcome
            if instance:
                outcome = next(outcomes)
            else:
                problem = row.problem or f"it has no {self.columns.describe()}"
                outcome = InvalidRequestError(f"{row_name}: {problem}.")
            result: RowResult
            if isinstance(outcome, RequestError):
                result = {"row": row.line, **error_result(outcome, row_name), "input": row.cells}
            else:
                result = {**outcome, "input": row.cells}
            if redacts:
                result["input"] = row.cells | self.columns.redacted_cells(row.cells, result)
            results.append(result)
        return results

    async def answer_in_order(
        self,
        rows: Iterable[Row],
        deliver: Callable[[Row, RowResult], Awaitable[None]],
        total: int | None,
        show_progress: bool = True,
    ) -> None:
        """Keep the service full of rows, and call `deliver` with each result in the input's order.

        `total` counts the rows. It is None for a pipe.
        """

        async def answer_group(group: list[Row]) -> list[AnsweredRow]:
            return list(zip(group, await self.answer(group), strict=True))

        async def deliver_group(answered_rows: list[AnsweredRow]) -> None:
            for row, result in answered_rows:
                await deliver(row, result)
            bar.update(len(answered_rows))

        groups = _groups(rows, self._group_size(total))
        with progress_bar(total=total, unit=" rows", leave=False, disable=not show_progress) as bar:
            weighted_groups = read_on_a_thread((group, len(group)) for group in groups)
            await map_in_order(weighted_groups, answer_group, deliver_group, self.service.capacity)

    def _group_size(self, total: int | None) -> int:
        """Return how many rows to send in one request.

        A pipe's rows arrive one by one, and generated answers end one by one, so such rows are
        sent alone. Rows that are only annotated are cheaper together.
        """
        service = self.service
        if not total or service.model.settings.generates:
            return 1
        return max(1, min(service.capacity // REQUESTS_AT_CAPACITY, service.max_instances()))


def _row_name(row: Row) -> str:
    return f"Row {row.line} of {row.file}" if row.file else f"Row {row.line}"


def _groups(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    remaining_rows = iter(rows)
    while group := list(islice(remaining_rows, size)):
        yield group
