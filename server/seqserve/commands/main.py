"""The `seqserve` command, which reads the flags and runs a subcommand.

Each subcommand imports its code only once its flags have been read, so that help and errors come
at once. `subcommands.py` declares those flags.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from seqserve.commands import cli, subcommands
from seqserve.commands.parser import Parser
from seqserve.contract.errors import require_extra
from seqserve.contract.version import __version__
from seqserve.settings import load_settings
from seqserve.workers.importing import infrequent_gc


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, or the process's own, and return its exit code."""
    return cli.run_command_line(build_parser(), argv)


def build_parser() -> Parser:
    """Return the parser of `seqserve`. It sets `command` to the function that is to run."""
    parser = Parser(
        prog="seqserve",
        description="Serve a seq2seq model, with entities, on KServe.",
        epilog="`seqserve COMMAND --help` lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=f"seqserve {__version__}")
    subcommands.add_serve(parser).set_defaults(command=_serve)
    subcommands.add_predict(parser).set_defaults(command=_predict)
    subcommands.add_translate(parser).set_defaults(command=_translate)
    subcommands.add_evaluate(parser).set_defaults(command=_evaluate)
    subcommands.add_calibrate(parser).set_defaults(command=_calibrate)
    subcommands.add_train(parser).set_defaults(command=_train)
    subcommands.add_drill(parser).set_defaults(command=_drill)
    subcommands.add_catalog_build(parser).set_defaults(command=_build_catalog)
    return parser


def _serve(args: argparse.Namespace) -> None:
    cli.ignore_early_reloads()
    flags = cli.settings_flags(args)
    if args.name:
        flags["model"] = args.name
    settings = load_settings(**flags)
    if args.owns_process:  # KServe imports pandas, which would load pyarrow for nothing
        sys.modules.setdefault("pyarrow", None)  # type: ignore[arg-type]
    from seqserve.front.log_stream import queued_log
    from seqserve.front.models.head_start import head_start

    # The log comes first, since the model's processes inherit it.
    with queued_log(is_json=settings.log_format == "json"), head_start(settings):
        with infrequent_gc():
            from seqserve.api.server import Server
            from seqserve.front.service import Service

        Server(Service(settings)).run()


def _predict(args: argparse.Namespace) -> int:
    from seqserve.commands.predict.command import predict

    return predict(args, cli.settings_flags(args))


def _translate(args: argparse.Namespace) -> int:
    from seqserve.commands.translate.command import translate

    return translate(args, cli.settings_flags(args))


def _evaluate(args: argparse.Namespace) -> int:
    from seqserve.commands.evaluate.command import evaluate

    return evaluate(args, cli.settings_flags(args))


def _calibrate(args: argparse.Namespace) -> None:
    from seqserve.commands.evaluate.command import calibrate

    calibrate(args, cli.settings_flags(args))


def _train(args: argparse.Namespace) -> int:
    for module in ("accelerate", "peft", "tomli_w"):
        require_extra(module, "train", "Training")
    from seqserve.commands.train.command import train

    flags = cli.settings_flags(args)
    if "SEQSERVE_MODEL" not in os.environ:
        flags.setdefault("model", subcommands.DEFAULT_BASE_MODEL)
    return train(args, flags)


def _drill(args: argparse.Namespace) -> int:
    from seqserve.commands.drill.command import drill

    return drill(cli.settings_flags(args))


def _build_catalog(args: argparse.Namespace) -> None:
    from seqserve.commands.catalog import build

    build(args.source, args.folder, args.catalog_columns, args.encoding, args.link_model)
