"""The `seqserve` command. Heavy imports wait until the flags have been read."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from seqserve import __version__
from seqserve.settings import Settings, load_settings
from seqserve.startup import StartError

INTERRUPTED = 128 + signal.SIGINT


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.allow_abbrev = False

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See --help.\n")


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings, also read from SEQSERVE_NAME and seqserve.toml")
    for name, field in Settings.model_fields.items():
        default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        group.add_argument(
            *(["--model", "--model_dir"] if name == "model" else [f"--{name}"]),
            default=argparse.SUPPRESS,
            metavar="VALUE",
            help=f"{field.description}{'' if default is None else f' Default: {default}'}",
        )


def settings_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in Settings.model_fields}


def serve(args: argparse.Namespace) -> None:
    settings = load_settings(**settings_flags(args))
    from seqserve.api.server import Server
    from seqserve.predictor import Predictor

    Server(Predictor(settings)).run()


def predict(args: argparse.Namespace) -> int:
    from seqserve.predict.command import predict

    return predict(args, settings_flags(args))


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="One sentence. Its answer is shown for a person.")
    source.add_argument("--input", type=Path, help="A file of instances. Default: stdin.")
    parser.add_argument("--output", type=Path, help="For the JSON lines. Default: stdout.")
    parser.add_argument(
        "--format", choices=("text", "jsonl", "csv", "tsv"), help="Default: by the file's name."
    )
    for name in ("text", "context", "question"):
        parser.add_argument(f"--{name}_column", metavar="NAME", help=f"Default: {name}")
    parser.add_argument(
        "--parameters", metavar="JSON", default="{}", help='As in a request: {"num_beams": 4}'
    )


def drill(args: argparse.Namespace) -> int:
    from seqserve.drill.command import drill

    return drill(settings_flags(args))


def build_catalog(args: argparse.Namespace) -> None:
    from seqserve.catalog.command import build

    build(args.source, args.folder)


def run(command: Callable[[], int | None]) -> NoReturn:
    """What every entry point shares: logging, and an end with one line and no traceback."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the cores are the workers'
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("seqserve").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until there is something to drain
    try:
        sys.exit(command())
    except StartError as error:
        sys.exit(f"seqserve: {str(error).rstrip('.')}.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    parser = Parser(prog="seqserve", description="Serve a seq2seq model, with entities, on KServe.")
    parser.add_argument("--version", action="version", version=f"seqserve {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serving = commands.add_parser("serve", help="Run the server.")
    serving.set_defaults(command=serve)
    add_settings(serving)
    predicting = commands.add_parser("predict", help="Answer a sentence or a file, with no port.")
    predicting.set_defaults(command=predict)
    _add_predict_flags(predicting)
    add_settings(predicting)
    drilling = commands.add_parser("drill", help="Inject each fault into a private server.")
    drilling.set_defaults(command=drill)
    add_settings(drilling)
    catalog = commands.add_parser("catalog", help="Index an entity table.")
    building = catalog.add_subparsers(required=True).add_parser("build", help="Write an index.")
    building.set_defaults(command=build_catalog)
    building.add_argument("source", type=Path, help="CSV, TSV or JSON Lines, or an entity_db.")
    building.add_argument("folder", type=Path, help="A new folder, or an index to replace.")
    args = parser.parse_args(argv)
    run(lambda: args.command(args))
