"""Reads the flags, loads the model, and answers one sentence or every row."""

import argparse
import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvloop

from seqserve.commands.predict.instances import Columns, first_columns, read_rows
from seqserve.commands.predict.output import Output
from seqserve.commands.predict.run import show
from seqserve.commands.predict.setup import Setup
from seqserve.commands.predict.writers import Writer, choose_writer
from seqserve.contract.start_error import StartError
from seqserve.formats.tables import STDIN, Row

if TYPE_CHECKING:
    from seqserve.front.service import Service

# These change how fast the answers come, and not what they are. A run may resume with others.
_ABOUT_SPEED = """api_key cors_origins devices drafts enable_grpc grpc_port host http_port
int8_drafts log_format max_batch_size max_batch_tokens max_queue max_worker_memory model_name
playground request_timeout root_path stall_timeout standby start_timeout threads""".split()


def predict(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    setup = Setup.read(args, flags)
    setup.columns = replace(setup.columns, target=args.target_column)
    source = args.input or STDIN
    output = None if args.output == STDIN else args.output
    if args.resume and not output:
        raise StartError("--resume needs --output, the file to go on with")
    if args.text is not None:
        rows, setup.columns = iter([Row(1, {"text": args.text})]), Columns()
    elif args.input is None and os.isatty(0):
        raise StartError("give a sentence, or --input with a file")
    else:
        keeps_blanks = output is not None and output.suffix.lower() == ".txt"
        how = (args.format, setup.columns, keeps_blanks, setup.settings.encoding)
        rows = read_rows(source, *how)
        if source != STDIN and source.is_file():  # a pipe can be read only once
            setup.total = sum(1 for _ in read_rows(source, *how))
    names, rows = first_columns(rows)
    writer = choose_writer(output, names)
    try:
        if output:
            _check_output(output, None if args.text is not None else source)
        return uvloop.run(_answer(args, setup, rows, writer))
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
    args: argparse.Namespace, setup: Setup, rows: Iterator[Row], writer: Writer
) -> int:
    async with setup.running() as run:
        if args.text is not None and args.output is None:
            show(await run.answer(next(rows), "The text"))
            return 0
        identity = _identity(run.service) | {"set of parameters": sorted(setup.parameters.items())}
        identity |= {"choice of columns": setup.columns, "format": writer.kind}
        output = Output(None if args.output == STDIN else args.output, identity)
        if args.resume:
            output.skip_answered(rows)
        try:
            with output:
                return await run.write_all(rows, writer, output, setup.total)
        except (asyncio.CancelledError, KeyboardInterrupt):
            again = " Add --resume to go on." if args.output not in (None, STDIN) else ""
            print(f"Stopped, with {output.progress.rows} rows written.{again}", file=sys.stderr)
            raise


def _identity(service: "Service") -> dict[str, Any]:
    settings = service.settings
    others = settings.model_dump(exclude={*_ABOUT_SPEED, "model", "generator"})
    return {"model": service.model.revision, "prompt": settings.prompt, "setting": others}
