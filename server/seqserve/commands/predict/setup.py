"""What every command that runs a file does first: read its flags, and load the model."""

import argparse
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from seqserve.batch.instances import Columns
from seqserve.commands.cli import parameter_flags
from seqserve.commands.predict.run import Run
from seqserve.contract.errors import StartError
from seqserve.request.context import current_caller
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.schema import Request, parse_json
from seqserve.request.shape import given, validate
from seqserve.settings import Settings, load_batch_settings
from seqserve.settings.listing import first_model
from seqserve.text.prompt import placeholders


@dataclass
class Setup:
    settings: Settings
    parameters: dict[str, Any]
    columns: Columns

    @classmethod
    def read(cls, args: argparse.Namespace, flags: dict[str, Any]) -> "Setup":
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # half an output must not look like a success
        flagged = parameter_flags(flags)
        settings = first_model(load_batch_settings(**flags))
        columns = Columns(
            args.text_column,
            args.context_column,
            args.question_column,
            placeholders=placeholders(settings.prompt),
        )
        if columns.text and (columns.context or columns.question):
            raise StartError("--text_column cannot go with --context_column or --question_column")
        try:
            parameters = given(validate(Parameters, parse_json(os.fsencode(args.parameters))))
        except RequestError as error:
            raise StartError(f"--parameters: {error.message}") from None
        try:
            parameters |= given(validate(Parameters, flagged))
        except RequestError as error:
            raise StartError(f"--{error.message}") from None
        return cls(settings, parameters, columns)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Run]:
        from seqserve.front.service import Service

        print(f"Loading {self.settings.source}.", file=sys.stderr)
        async with Service(self.settings) as service:
            try:
                model = service.model
                await model.prepare(model.plan(Request([], self.parameters)), current_caller())
            except RequestError as error:
                raise StartError(error.message) from None
            yield Run(service, self.parameters, self.columns)
