"""Reads the flags, loads the model, and answers one sentence or every row."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvloop

from seqserve.commands.predict.instances import Columns, read_rows
from seqserve.commands.predict.run import Run, show
from seqserve.contract.start_error import StartError
from seqserve.formats.tables import STDIN, Row
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.schema import Request, parse_json
from seqserve.request.shape import given, validate
from seqserve.settings import Settings, load_settings

NO_DEADLINE = 86400  # seconds. Rows wait behind each other, and nobody is waiting on one.


def predict(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # half an output must not look like a success
    settings = load_settings(**flags)
    if "request_timeout" not in settings.model_fields_set:
        settings = load_settings(**flags, request_timeout=NO_DEADLINE)
    columns = Columns(args.text_column, args.context_column, args.question_column)
    if columns.text and (columns.context or columns.question):
        raise StartError("--text_column cannot go with --context_column or --question_column")
    try:
        parameters = given(validate(Parameters, parse_json(os.fsencode(args.parameters))))
    except RequestError as error:
        raise StartError(f"--parameters: {error.message}") from None
    source = args.input or STDIN
    if args.text is not None:
        rows, columns = iter([Row(1, {"text": args.text})]), Columns()
    elif args.input is None and os.isatty(0):
        raise StartError("give a sentence, or --input with a file")
    else:
        rows = read_rows(source, args.format, columns)
    output = None if args.output == STDIN else args.output
    try:
        if output:
            _check_output(output, None if args.text is not None else source)
        for_a_person = args.text is not None and args.output is None
        return uvloop.run(_answer(settings, parameters, rows, columns, output, for_a_person))
    except BrokenPipeError:  # as after `| head`
        return 128 + signal.SIGPIPE
    except OSError as error:
        raise StartError(f"Cannot write {output or 'stdout'}: {error.strerror}") from None


def _check_output(output: Path, source: Path | None) -> None:
    """An old output is left whole until the model has loaded."""
    with output.open("ab") as file:
        read = source and os.stat(0 if source == STDIN else source)
        if read and output.is_file() and os.path.samestat(os.fstat(file.fileno()), read):
            raise StartError("--output is the input, which would be lost. Name another file")


async def _answer(
    settings: Settings,
    parameters: dict[str, Any],
    rows: Iterator[Row],
    columns: Columns,
    output: Path | None,
    for_a_person: bool,
) -> int:
    from seqserve.front.service import Service

    print(f"Loading {settings.generator or settings.model}.", file=sys.stderr)
    async with Service(settings) as service:
        try:
            service.check_ready().plan(Request([], parameters))
        except RequestError as error:
            raise StartError(error.message) from None
        run = Run(service, parameters, columns)
        if for_a_person:
            show(await run.answer(next(rows), "The text"))
            return 0
        with open(output or 1, "wb", closefd=output is not None) as file:
            return await run.write_all(rows, file)
