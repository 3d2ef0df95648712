"""Reads the flags, loads the model, and answers one sentence or every row."""

import argparse
import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import uvloop

from seqserve.commands.predict.identity import identity
from seqserve.commands.predict.instances import Columns, first_columns, read_rows
from seqserve.commands.predict.output import Output
from seqserve.commands.predict.run import show
from seqserve.commands.predict.setup import Setup
from seqserve.commands.predict.writers import Writer, choose_writer
from seqserve.contract.errors import StartError
from seqserve.formats.tables import STDIN, Row


def predict(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    setup = Setup.read(args, flags)
    setup.columns = replace(setup.columns, target=args.target_column)
    source = args.input or STDIN
    output = None if args.output == STDIN else args.output
    if args.resume and not output:
        raise StartError("--resume needs --output, the file to go on with")
    if args.resume and args.overwrite:
        raise StartError("--resume cannot go with --overwrite")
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
        with Output(output, None if args.text is not None else source) as taken:
            if not args.resume and not args.overwrite:
                taken.refuse_if_unfinished(setup.total)
            return uvloop.run(_answer(args, setup, rows, writer, taken))
    except BrokenPipeError:  # as after `| head`
        return 128 + signal.SIGPIPE
    except OSError as error:
        raise StartError(f"Cannot write {output or 'stdout'}: {error.strerror}") from None


async def _answer(
    args: argparse.Namespace, setup: Setup, rows: Iterator[Row], writer: Writer, output: Output
) -> int:
    async with setup.running() as run:
        if args.text is not None and args.output is None:
            show(await run.answer(next(rows), "The text"))
            return 0
        own = partial(identity, setup=setup, model=run.service.model, kind=writer.kind)
        if args.resume:
            output.skip_answered(rows, own)
        output.begin(own)
        try:
            code = await run.write_all(rows, writer, output, setup.total)
        except (asyncio.CancelledError, KeyboardInterrupt):
            again = " Add --resume to go on." if args.output not in (None, STDIN) else ""
            print(f"Stopped, with {output.progress.rows} rows written.{again}", file=sys.stderr)
            raise
        output.finish()
        return code
