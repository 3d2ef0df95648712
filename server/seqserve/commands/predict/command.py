"""Checks the flags of `seqserve predict`, opens its input and output, and runs it.

Everything that can be checked without the model is checked before the model loads.
"""

import argparse
import asyncio
import contextlib
import os
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from seqserve.batch.columns import InputColumns
from seqserve.batch.reader import RowReader
from seqserve.commands.predict.answering import RowAnswerer
from seqserve.commands.predict.config import RunConfig, exit_code
from seqserve.commands.predict.display import print_result
from seqserve.commands.predict.identity import run_identity
from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.output import OutputFile
from seqserve.commands.predict.writers.base import Writer
from seqserve.commands.predict.writers.choose import choose_writer
from seqserve.commands.predict.writing import answer_and_write
from seqserve.contract.errors import StartError, require_extra
from seqserve.formats.tables import STDIN, Row
from seqserve.front.models.head_start import head_start

BROKEN_PIPE_EXIT_CODE = 128 + signal.SIGPIPE


def predict(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    """Run the command, and return its exit code, which is 1 if any row failed.

    `flags` are the settings among the arguments. Raises StartError.
    """
    if args.text is not None and "SEQSERVE_INT8_DRAFTS" not in os.environ:
        flags = {"int8_drafts": False} | flags  # The copy takes longer to make than one text saves.
    config = RunConfig.from_flags(args, flags)
    config = replace(config, columns=replace(config.columns, target=args.target_column))
    output_path = None if args.output in (None, "-") else Path(args.output)
    if args.resume and not output_path:
        raise StartError("--resume needs --output, the file to go on with")
    if args.resume and args.overwrite:
        raise StartError("--resume cannot go with --overwrite")
    if not args.ray:
        return _predict_locally(args, config, output_path)
    if not args.input or not output_path:
        raise StartError("--ray needs --input, and a folder as --output")
    return _predict_on_ray(args, config)


def _predict_on_ray(args: argparse.Namespace, config: RunConfig) -> int:
    if args.ray == "local" or args.ray.startswith(("127.", "localhost:")):
        # Ray reads this on import, on every system. Without it, its ports are open to the
        # network, and it takes a loopback address to mean this machine's public one.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    require_extra("ray", "ray", "--ray")
    from seqserve.commands.predict.on_ray.command import predict_on_ray

    return predict_on_ray(args, config)


def _predict_locally(args: argparse.Namespace, config: RunConfig, output_path: Path | None) -> int:
    for name in (*(args.input or ()), args.output or ""):
        if "://" in name:
            scheme = name.partition(":")[0]
            raise StartError(f"{scheme}:// needs --ray. For this machine, add --ray local")
    if args.text is not None:
        config = replace(config, columns=InputColumns())  # A sentence has no columns to name.
        inputs = InputRows.from_stream(iter([Row(1, {"text": args.text})]), paths=[])
    else:
        inputs = _open_input_files(args, config, output_path)
    inputs.are_redacted = config.settings.redacts(config.parameters)
    writer = choose_writer(output_path, inputs, args.entity_rows)
    try:
        with OutputFile(output_path, inputs.paths, writer.is_spooled) as output:
            if not args.resume and not args.overwrite:
                output.refuse_to_replace(inputs.total)
            with head_start(config.settings) if args.owns_process else contextlib.nullcontext():
                return uvloop.run(_load_and_answer(args, config, inputs, writer, output))
    except BrokenPipeError:  # as after `| head`
        return BROKEN_PIPE_EXIT_CODE
    except OSError as error:
        raise StartError(f"Cannot write {output_path or 'stdout'}: {error.strerror}") from None


def _open_input_files(
    args: argparse.Namespace, config: RunConfig, output_path: Path | None
) -> InputRows:
    if args.input is None and os.isatty(0):
        raise StartError("give a sentence, or --input with a file")
    # A plain text output matches its input line for line, blank lines included.
    is_text_output = output_path is not None and output_path.suffix.lower() == ".txt"
    reader = RowReader(
        config.columns, args.format, config.settings.encoding, keep_blanks=is_text_output
    )
    return InputRows.open(args.input or [str(STDIN)], reader)


def _with_inherited(
    answerer: RowAnswerer, config: RunConfig, inherited: dict[str, Any]
) -> RowAnswerer:
    """Add the parameters that make a resumed run go on as it began, where it does not set them."""
    settings = config.settings
    only_annotates = (settings.parameter_defaults | config.parameters).get("entities_only")
    if only_annotates or not settings.generates:
        return answerer
    unset = {
        name: value for name, value in inherited.items() if name not in settings.model_fields_set
    }
    return replace(answerer, parameters=unset | config.parameters)


async def _load_and_answer(
    args: argparse.Namespace,
    config: RunConfig,
    inputs: InputRows,
    writer: Writer,
    output: OutputFile,
) -> int:
    async with config.load_model() as answerer:
        if args.text is not None and args.output is None and not args.entity_rows:
            (result,) = await answerer.answer(list(inputs.rows), subject="The text")
            print_result(result)
            return 0
        identity = partial(run_identity, config, answerer.service.model, writer.identity)
        if args.resume:
            is_complete = output.resume(inputs.rows, identity)
            if is_complete:
                print(f"{args.output} has all its {output.progress.rows} rows.", file=sys.stderr)
                return exit_code(args, output.progress.rows, output.progress.failed)
            output.refuse_if_files_are_newer(answerer.service.model.data_files)
            answerer = _with_inherited(answerer, config, output.inherited_parameters)
        output.begin(identity)
        try:
            await answer_and_write(answerer, inputs, writer, output)
        except (asyncio.CancelledError, KeyboardInterrupt):
            hint = "" if args.output in (None, "-") else " Add --resume to go on."
            print(f"Stopped, with {output.progress.rows} rows written.{hint}", file=sys.stderr)
            raise
    output.finish(writer.convert_spool)
    return exit_code(args, output.progress.rows, output.progress.failed)
