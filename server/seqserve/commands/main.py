"""The `seqserve` command. Heavy imports wait until the flags have been read."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqserve import __version__
from seqserve.commands.cli import (
    Once,
    Parser,
    add_settings,
    ignore_early_reloads,
    run_command_line,
    settings_flags,
)
from seqserve.settings import load_settings
from seqserve.workers.importing import importing


def serve(args: argparse.Namespace) -> None:
    ignore_early_reloads()
    settings = load_settings(**settings_flags(args) | ({"model": args.name} if args.name else {}))
    if args.owns_process:  # KServe imports pandas, which would load pyarrow for nothing
        sys.modules.setdefault("pyarrow", None)  # type: ignore[arg-type]
    with importing():
        from seqserve.api.server import Server
        from seqserve.front.service import Service

    Server(Service(settings)).run()


def predict(args: argparse.Namespace) -> int:
    from seqserve.commands.predict.command import predict

    return predict(args, settings_flags(args))


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="One sentence. Its answer is shown for a person.")
    source.add_argument(
        "--input", nargs="+", action="extend", help="Files, folders or patterns. Default: stdin."
    )
    parser.add_argument(
        "--output",
        help="A .jsonl, .jsonl.gz, .csv, .tsv, .parquet, .xlsx or .txt. Default: stdout.",
    )
    parser.add_argument("--entity_rows", action="store_true", help="Write a row for each mention.")
    parser.add_argument("--ray", metavar="ADDRESS", help="Run on Ray: a cluster's, auto, or local.")
    parser.add_argument("--resume", action="store_true", help="Go on with an unfinished output.")
    parser.add_argument(
        "--overwrite", action="store_true", help="Replace the output of a run that did not finish."
    )
    parser.add_argument(
        "--target_column", metavar="NAME", help="Score its text, and generate none."
    )
    _add_row_flags(parser)


def translate(args: argparse.Namespace) -> int:
    from seqserve.commands.translate import translate

    return translate(args, settings_flags(args))


def _add_translate_command(commands: Any) -> None:
    parser = commands.add_parser("translate", help="Translate files, each in its own format.")
    parser.set_defaults(command=translate)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument(
        "--to", required=True, action="append", metavar="LANGUAGES", help="As in de, or de,fr."
    )
    parser.add_argument("--from", dest="source", metavar="LANGUAGE", help="Default: detected.")
    parser.add_argument(
        "--output", help="A file for one result, or a folder. Default: beside each file."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace results that exist.")
    _add_parameters_flag(parser)
    add_settings(parser)


def evaluate(args: argparse.Namespace) -> int:
    from seqserve.commands.evaluate.command import evaluate

    return evaluate(args, settings_flags(args))


def calibrate(args: argparse.Namespace) -> None:
    from seqserve.commands.evaluate.command import calibrate

    calibrate(args, settings_flags(args))


def _add_labelled_commands(commands: Any) -> None:
    evaluating = commands.add_parser("evaluate", help="Score the answers to a labelled file.")
    evaluating.add_argument(
        "--against", type=Path, help="An earlier output of predict to compare with."
    )
    evaluating.add_argument("--json", action="store_true", help="Print one JSON object.")
    evaluating.add_argument(
        "--plot", type=Path, help="A PNG, SVG or PDF of is_correct's reliability."
    )
    calibrating = commands.add_parser("calibrate", help="Fit score.is_correct on a labelled file.")
    calibrating.add_argument(
        "--output", type=Path, required=True, help="For the calibration setting."
    )
    for parser, command in ((evaluating, evaluate), (calibrating, calibrate)):
        parser.set_defaults(command=command)
        parser.add_argument(
            "--input", type=Path, action=Once, required=True, help="A table, or JSON Lines."
        )
        parser.add_argument(
            "--target_column",
            metavar="NAME",
            required=parser is calibrating,
            help="The right answers.",
        )
        _add_row_flags(parser)
        add_settings(parser)


def _add_row_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=("text", "jsonl", "csv", "tsv", "parquet"),
        help="Default: by the file's name.",
    )
    for name in ("text", "context", "question"):
        parser.add_argument(f"--{name}_column", metavar="NAME", help=f"Default: {name}")
    _add_parameters_flag(parser)


def _add_parameters_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parameters", metavar="JSON", default="{}", help='As in a request: {"num_beams": 4}'
    )


def drill(args: argparse.Namespace) -> int:
    from seqserve.commands.drill.command import drill

    return drill(settings_flags(args))


def build_catalog(args: argparse.Namespace) -> None:
    from seqserve.commands.catalog import build

    build(args.source, args.folder, args.catalog_columns, args.encoding, args.link_model)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="seqserve", description="Serve a seq2seq model, with entities, on KServe.")
    parser.add_argument("--version", action="version", version=f"seqserve {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serving = commands.add_parser("serve", help="Run the server.")
    serving.set_defaults(command=serve)
    serving.add_argument("name", nargs="?", metavar="MODEL", help="As --model.")
    add_settings(serving)
    predicting = commands.add_parser("predict", help="Answer a sentence or a file, with no port.")
    predicting.set_defaults(command=predict)
    _add_predict_flags(predicting)
    add_settings(predicting)
    _add_translate_command(commands)
    _add_labelled_commands(commands)
    drilling = commands.add_parser("drill", help="Inject each fault into a private server.")
    drilling.set_defaults(command=drill)
    add_settings(drilling)
    catalog = commands.add_parser("catalog", help="Index an entity table.")
    building = catalog.add_subparsers(required=True).add_parser("build", help="Write an index.")
    building.set_defaults(command=build_catalog)
    building.add_argument("source", type=Path, help="CSV, TSV or JSON Lines, or an entity_db.")
    building.add_argument("folder", type=Path, help="A new folder, or an index to replace.")
    building.add_argument("--catalog_columns", metavar="PARTS", help="As in id=Symbol,title=Name.")
    building.add_argument("--encoding", metavar="NAME", help="The table's, if it is not UTF-8.")
    building.add_argument("--link_model", metavar="MODEL", help="Store this encoder's embeddings.")
    return run_command_line(parser, argv)
