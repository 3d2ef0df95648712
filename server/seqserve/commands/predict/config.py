"""Reads the flags that `predict`, `evaluate` and `calibrate` share, and loads their model."""

import argparse
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from seqserve.batch.columns import InputColumns
from seqserve.commands.cli import take_parameter_flags
from seqserve.commands.predict.answering import RowAnswerer
from seqserve.contract.errors import StartError
from seqserve.request.context import current_caller
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.schema import parse_json
from seqserve.request.shape import non_null_fields, validate
from seqserve.settings import Settings, load_batch_settings
from seqserve.settings.listing import first_model
from seqserve.text.prompt import placeholders


@dataclass(frozen=True)
class RunConfig:
    """The model's settings, the parameters of every request, and the columns to read."""

    settings: Settings
    parameters: dict[str, Any]
    columns: InputColumns
    shown_name: str | None = None  # of the model, in place of its own

    @classmethod
    def from_flags(cls, args: argparse.Namespace, flags: dict[str, Any]) -> Self:
        """Check the arguments, of which `flags` are the settings. Raises StartError.

        This also makes SIGTERM kill the command, so that half an output never looks like a success.
        """
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        flagged_parameters = take_parameter_flags(flags)  # This removes them from `flags`.
        settings = first_model(load_batch_settings(**flags))
        columns = InputColumns(
            text=args.text_column,
            context=args.context_column,
            question=args.question_column,
            placeholders=placeholders(settings.prompt),
        )
        if columns.text and (columns.context or columns.question):
            raise StartError("--text_column cannot go with --context_column or --question_column")
        return cls(settings, _check_parameters(args.parameters, flagged_parameters), columns)

    @asynccontextmanager
    async def load_model(self) -> AsyncIterator[RowAnswerer]:
        """Run a Service for the length of the block.

        Raises StartError if the model cannot load, or if it refuses the parameters.
        """
        from seqserve.front.service import Service

        print(f"Loading {self.shown_name or self.settings.source}.", file=sys.stderr)
        async with Service(self.settings) as service:
            try:
                await service.model.check_parameters(self.parameters, current_caller())
            except RequestError as error:
                raise StartError(error.message) from None
            yield RowAnswerer(service, self.parameters, self.columns)


def _check_parameters(json_text: str, flagged_parameters: dict[str, Any]) -> dict[str, Any]:
    """Merge `--parameters` with the parameters' own flags, which win."""
    try:
        parameters = non_null_fields(validate(Parameters, parse_json(os.fsencode(json_text))))
    except RequestError as error:
        raise StartError(f"--parameters: {error.message}") from None
    try:
        return parameters | non_null_fields(validate(Parameters, flagged_parameters))
    except RequestError as error:  # Its message starts with the parameter's name.
        raise StartError(f"--{error.message}") from None


def exit_code(args: argparse.Namespace, rows: int, failed: int) -> int:
    """Return the exit code of a finished run, whose counts include those of any run it resumed."""
    is_allowed = args.allow_failed_rows and failed < rows
    return 1 if failed and not is_allowed else 0
