"""Declares each subcommand of `seqserve`, with its help and the flags that only it has.

The flags that are settings are declared in `settings/` and `contract/parameters.py`.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqserve.commands import cli
from seqserve.commands.parser import Parser
from seqserve.contract.declaration import Command

DEFAULT_BASE_MODEL = "google-t5/t5-small"  # for `train`


def add_serve(seqserve: Parser) -> Parser:
    """Add `seqserve serve`, and return its parser."""
    parser = seqserve.add_command(
        "serve",
        "Run the server.",
        usage="%(prog)s [MODEL] [flags]",
        description="Serve a model over REST and gRPC. A flag that is also a request's parameter,\n"
        "such as --num_beams, sets that parameter's default.\n\n"
        "  seqserve serve google-t5/t5-small --target_language de",
    )
    parser.usual_flags.add_argument("name", nargs="?", metavar="MODEL", help="The same as --model.")
    cli.add_settings(parser, Command.SERVE)
    return parser


def add_predict(seqserve: Parser) -> Parser:
    """Add `seqserve predict`, and return its parser."""
    parser = seqserve.add_command(
        "predict",
        "Answer a sentence or a file, with no port.",
        usage="%(prog)s [TEXT | --input FILE ...] [--output FILE] [flags]",
        description="Answer one sentence, or every row of a file, without opening a port.\n\n"
        '  seqserve predict "Meryl Streep flew to Lisbon."\n'
        "  seqserve predict --input rows.csv --output answers.csv",
    )
    source = parser.usual_flags.add_mutually_exclusive_group()
    source.add_argument(
        "text", nargs="?", metavar="TEXT", help="One sentence. Its answer is shown for a person."
    )
    source.add_argument(
        "--input",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="Files, folders or quoted patterns. Default: stdin.",
    )
    parser.usual_flags.add_argument(
        "--output",
        metavar="FILE",
        help="A .jsonl, .jsonl.gz, .csv, .tsv, .parquet, .xlsx or .txt. Default: stdout.",
    )

    rows = _add_row_flags(parser)
    rows.add_argument(
        "--target_column", metavar="NAME", help="Score this column's text, and generate nothing."
    )
    rows.add_argument(
        "--allow_failed_rows",
        action="store_true",
        help="Exit with 0 though some rows have an error, unless they all have.",
    )
    rows.add_argument("--entity_rows", action="store_true", help="Write a row for each mention.")

    long_runs = parser.add_argument_group("long runs")
    long_runs.add_argument("--resume", action="store_true", help="Go on with an unfinished output.")
    long_runs.add_argument(
        "--overwrite",
        action="store_true",
        help="Replace an output that is unfinished, edited or not ours.",
    )
    long_runs.add_argument(
        "--ray", metavar="ADDRESS", help="Run on Ray: a cluster's address, auto, or local."
    )
    _add_parameters_and_settings(parser, Command.PREDICT)
    return parser


def add_translate(seqserve: Parser) -> Parser:
    """Add `seqserve translate`, and return its parser."""
    parser = seqserve.add_command(
        "translate",
        "Translate files, each in its own format.",
        usage="%(prog)s FILE [FILE ...] --to LANGUAGES [flags]",
        description="Translate files, and write each result in its source's format.\n\n"
        "  seqserve translate guide.md messages.po --to de,fr",
    )
    usual = parser.usual_flags
    usual.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="Pages, an app's strings, subtitles or Word files, or folders of them.",
    )
    usual.add_argument(
        "--to",
        required=True,
        action="append",
        metavar="LANGUAGES",
        help="One language or several, as in de, or de,fr.",
    )
    usual.add_argument(
        "--from",
        dest="source",
        metavar="LANGUAGE",
        help="The files' language. Default: the one that a file declares, or else detected.",
    )
    usual.add_argument(
        "--output",
        metavar="PATH",
        help="A file, a folder, or a path with {lang}, {path}, {name} and {ext}. Default: as the "
        "file's framework names it, such as de.json or guide.de.md.",
    )
    # This is the parameter's flag, but only this command lets it name a file.
    usual.add_argument(
        "--glossary",
        default=argparse.SUPPRESS,
        help="Terms with their translations: a file, JSON, or the name of one of `glossaries`.",
    )
    updating = parser.add_argument_group("existing translations")
    mode = updating.add_mutually_exclusive_group()
    mode.add_argument("--overwrite", action="store_true", help="Replace results that exist.")
    mode.add_argument(
        "--update", action="store_true", help="Translate only what is new or changed, in place."
    )
    updating.add_argument(
        "--check",
        dest="only_checks",  # and not the parameter `check`
        action="store_true",
        help="Write nothing, and fail if a result is not up to date.",
    )
    updating.add_argument("--strict", action="store_true", help="Fail if there was a warning.")
    updating.add_argument(
        "--memory",
        action="append",
        metavar="FILE",
        help="Translations to reuse: gettext, XLIFF or TMX. It may be given several times.",
    )
    _add_parameters_and_settings(parser, Command.TRANSLATE)
    return parser


def add_evaluate(seqserve: Parser) -> Parser:
    """Add `seqserve evaluate`, and return its parser."""
    parser = seqserve.add_command(
        "evaluate",
        "Score the answers to a labelled file.",
        usage="%(prog)s --input FILE [--target_column NAME] [flags]",
        description="Answer every row of a labelled file, and report how good the answers are.\n\n"
        "  seqserve evaluate --model ./parser --input test.csv --target_column gold",
    )
    _add_labelled_input(parser, needs_targets=False)
    report = parser.add_argument_group("report")
    report.add_argument(
        "--against", type=Path, metavar="FILE", help="An earlier output of predict to compare with."
    )
    report.add_argument("--json", action="store_true", help="Print one JSON object.")
    report.add_argument(
        "--plot", type=Path, metavar="FILE", help="A PNG, SVG or PDF of is_correct's reliability."
    )
    _add_row_flags(parser)
    _add_parameters_and_settings(parser, Command.EVALUATE)
    return parser


def add_calibrate(seqserve: Parser) -> Parser:
    """Add `seqserve calibrate`, and return its parser."""
    parser = seqserve.add_command(
        "calibrate",
        "Fit score.is_correct on a labelled file.",
        usage="%(prog)s --input FILE --target_column NAME --output FILE [flags]",
        description="Fit score.is_correct, the chance that an answer is right, on labelled rows\n"
        "that the model was not trained on.\n\n"
        "  seqserve calibrate --input dev.csv --target_column gold --output fit.json",
    )
    _add_labelled_input(parser, needs_targets=True)
    parser.usual_flags.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="The file to write, which `serve` takes as --calibration.",
    )
    _add_row_flags(parser)
    _add_parameters_and_settings(parser, Command.CALIBRATE)
    return parser


def add_train(seqserve: Parser) -> Parser:
    """Add `seqserve train`, and return its parser."""
    parser = seqserve.add_command(
        "train",
        "Fine-tune a model on labelled rows.",
        usage="%(prog)s --input FILE --target_column NAME --output FOLDER [flags]",
        description="Fine-tune a router, a parser or a translator, and write a folder that is\n"
        "ready to serve.\n\n"
        "  seqserve train --input messages.csv --target_column label --output router",
    )
    usual = parser.usual_flags
    usual.add_argument(
        "--input",
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE",
        help="Labelled rows, or translations in gettext, XLIFF or TMX files.",
    )
    usual.add_argument("--target_column", metavar="NAME", help="The column of the right answers.")
    usual.add_argument(
        "--output", type=Path, required=True, metavar="FOLDER", help="The new model's folder."
    )
    usual.add_argument(
        "--minutes",
        type=_positive(float),
        default=10,
        metavar="N",
        help="The most that the whole command may take. Default: 10",
    )
    usual.add_argument("--lora", action="store_true", help="Train a small LoRA adapter.")
    training = parser.add_argument_group("training")
    training.add_argument(
        "--validation", metavar="FILE", help="Rows to score on. Default: a tenth of the input's."
    )
    training.add_argument(
        "--epochs",
        type=_positive(float),
        metavar="N",
        help="The most passes over the rows. Default: 30, or 4 for a translator.",
    )
    training.add_argument(
        "--batch_size",
        type=_positive(int),
        metavar="N",
        help="Rows a step. Default: 32, or 16 for few rows.",
    )
    training.add_argument(
        "--learning_rate", type=_positive(float), metavar="X", help="Default: by the model."
    )
    mode = training.add_mutually_exclusive_group()
    mode.add_argument("--overwrite", action="store_true", help="Replace a model that exists.")
    mode.add_argument(
        "--resume", action="store_true", help="Only go on with a killed run, and never start anew."
    )
    _add_row_flags(parser)
    _add_parameters_and_settings(parser, Command.TRAIN, {"model": DEFAULT_BASE_MODEL})
    return parser


def add_drill(seqserve: Parser) -> Parser:
    """Add `seqserve drill`, and return its parser."""
    parser = seqserve.add_command(
        "drill",
        "Inject each fault into a private server.",
        usage="%(prog)s [flags]",
        description="Start a private server on loopback, keep it under load, and cause each\n"
        "fault in turn. It exits with 1 if a request was lost or an answer changed.\n\n"
        "  seqserve drill --model google-t5/t5-small",
    )
    cli.add_settings(parser, Command.DRILL, defaults={"dtype": "float32"})
    return parser


def add_catalog_build(seqserve: Parser) -> Parser:
    """Add `seqserve catalog build`, and return its parser."""
    catalog = seqserve.add_command("catalog", "Index an entity table.")
    parser = catalog.add_command(
        "build",
        "Write an index.",
        usage="%(prog)s SOURCE FOLDER [flags]",
        description="Index a table of entities once. --catalog then takes the index's folder.\n\n"
        "  seqserve catalog build companies.csv companies-index",
    )
    usual = parser.usual_flags
    usual.add_argument(
        "source", type=Path, metavar="SOURCE", help="CSV, TSV or JSON Lines, or an entity_db."
    )
    usual.add_argument(
        "folder", type=Path, metavar="FOLDER", help="A new folder, or an index to replace."
    )
    usual.add_argument(
        "--catalog_columns",
        metavar="COLUMNS",
        help="Which columns play which part, as in id=Symbol,title=Name.",
    )
    usual.add_argument("--encoding", help="The table's encoding, if it is not UTF-8.")
    usual.add_argument(
        "--link_model", metavar="MODEL", help="A sentence encoder, whose embeddings are stored."
    )
    return parser


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError
        return kind(text)

    return positive_number


class _StoreOnce(argparse.Action):
    """Refuses a second value, since the last would win and the others be left out unnoticed."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{flag} can be given only once. Join the files")
        setattr(namespace, self.dest, value)


def _add_labelled_input(parser: Parser, needs_targets: bool) -> None:
    parser.usual_flags.add_argument(
        "--input",
        type=Path,
        action=_StoreOnce,
        required=True,
        metavar="FILE",
        help="The labelled rows: a table, or JSON Lines.",
    )
    parser.usual_flags.add_argument(
        "--target_column",
        metavar="NAME",
        required=needs_targets,
        help="The column that has the right answers.",
    )


def _add_row_flags(parser: Parser) -> argparse._ArgumentGroup:
    """Add the flags that say how a file's rows are read, and return their group."""
    rows = parser.add_argument_group("rows and columns")
    formats = ("text", "jsonl", "csv", "tsv", "parquet")
    rows.add_argument(
        "--format",
        choices=formats,
        metavar="|".join(formats),
        help="The input's format. Default: by the file's name.",
    )
    for name in ("text", "context", "question"):
        rows.add_argument(
            f"--{name}_column", metavar="NAME", help=f"The column of the {name}. Default: {name}"
        )
    return rows


def _add_parameters_and_settings(
    parser: Parser, command: Command, defaults: dict[str, Any] | None = None
) -> None:
    """Add the settings of a command that sends its own requests, and last its --parameters."""
    cli.add_settings(parser, command, defaults)
    parser.usual_flags.add_argument(
        "--parameters",
        metavar="JSON",
        default="{}",
        help='A request\'s parameters, as in {"num_beams": 4}. Each is also a flag.',
    )
