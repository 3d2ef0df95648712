"""Reads the flags, loads the model, and answers one sentence or every row."""

import argparse
import asyncio
import os
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from seqserve.batch.instances import Columns
from seqserve.commands.predict.identity import identity
from seqserve.commands.predict.inputs import Inputs
from seqserve.commands.predict.output import Output
from seqserve.commands.predict.run import show
from seqserve.commands.predict.setup import Setup
from seqserve.commands.predict.writers import Writer, choose_writer
from seqserve.contract.errors import StartError, require_extra
from seqserve.formats.tables import STDIN, Row


def predict(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    setup = Setup.read(args, flags)
    setup.columns = replace(setup.columns, target=args.target_column)
    output = None if args.output in (None, "-") else Path(args.output)
    if args.resume and not output:
        raise StartError("--resume needs --output, the file to go on with")
    if args.resume and args.overwrite:
        raise StartError("--resume cannot go with --overwrite")
    if args.ray:
        if not args.input or not output:
            raise StartError("--ray needs --input, and a folder as --output")
        if args.ray == "local" or args.ray.startswith(("127.", "localhost:")):
            # Ray reads this on import, on every system. Without it, its ports are open to the
            # network, and it takes a loopback address to mean this machine's public one.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        require_extra("ray", "ray", "--ray")
        from seqserve.commands.predict.on_ray.job import predict_on_ray

        return predict_on_ray(args, setup)
    if remote := next(
        (name for name in (*(args.input or ()), args.output or "") if "://" in name), None
    ):
        raise StartError(
            f"{remote.partition(':')[0]}:// needs --ray. For this machine, add --ray local"
        )
    if args.text is not None:
        inputs, setup.columns = Inputs.of(iter([Row(1, {"text": args.text})]), []), Columns()
    elif args.input is None and os.isatty(0):
        raise StartError("give a sentence, or --input with a file")
    else:
        keeps_blanks = output is not None and output.suffix.lower() == ".txt"
        how = (args.format, setup.columns, keeps_blanks, setup.settings.encoding)
        inputs = Inputs.open(args.input or [str(STDIN)], *how)
    writer = choose_writer(output, inputs, args.entity_rows)
    try:
        with Output(output, inputs.paths, writer.is_spooled) as taken:
            if not args.resume and not args.overwrite:
                taken.refuse_if_unfinished(inputs.total)
            return uvloop.run(_answer(args, setup, inputs, writer, taken))
    except BrokenPipeError:  # as after `| head`
        return 128 + signal.SIGPIPE
    except OSError as error:
        raise StartError(f"Cannot write {output or 'stdout'}: {error.strerror}") from None


async def _answer(
    args: argparse.Namespace, setup: Setup, inputs: Inputs, writer: Writer, output: Output
) -> int:
    async with setup.running() as run:
        if args.text is not None and args.output is None and not args.entity_rows:
            show(*await run.answer(list(inputs.rows), "The text"))
            return 0
        own = partial(identity, setup=setup, model=run.service.model, kind=writer.identity)
        if args.resume and output.skip_answered(inputs.rows, own):
            print(f"{args.output} has all its {output.progress.rows} rows.", file=sys.stderr)
            return int(output.progress.failed > 0)
        output.begin(own)
        try:
            code = await run.write_all(inputs.rows, writer, output, inputs.total)
        except (asyncio.CancelledError, KeyboardInterrupt):
            again = " Add --resume to go on." if args.output not in (None, "-") else ""
            print(f"Stopped, with {output.progress.rows} rows written.{again}", file=sys.stderr)
            raise
    output.finish(writer.finish)
    return code
