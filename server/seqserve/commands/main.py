"""The `seqserve` command, with the flags and the help of each subcommand.

Each subcommand imports its code only once its flags have been read, so that help and errors come
at once. The flags that are settings are declared in `settings/` and `contract/parameters.py`.
"""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from seqserve.commands import cli
from seqserve.commands.parser import Parser
from seqserve.contract.declaration import Command
from seqserve.contract.errors import require_extra
from seqserve.contract.version import __version__
from seqserve.settings import load_settings
from seqserve.workers.importing import infrequent_gc

DEFAULT_BASE_MODEL = "google-t5/t5-small"  # for `train`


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
    _add_serve(parser)
    _add_predict(parser)
    _add_translate(parser)
    _add_evaluate(parser)
    _add_calibrate(parser)
    _add_train(parser)
    _add_drill(parser)
    _add_catalog(parser)
    return parser


def _add_serve(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "serve",
        "Run the server.",
        usage="%(prog)s [MODEL] [flags]",
        description="Serve a model over REST and gRPC. A flag that is also a request's parameter,\n"
        "such as --num_beams, sets that parameter's default.\n\n"
        "  seqserve serve google-t5/t5-small --target_language de",
    )
    parser.set_defaults(command=_serve)
    parser.usual_flags.add_argument("name", nargs="?", metavar="MODEL", help="The same as --model.")
    cli.add_settings(parser, Command.SERVE)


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


def _add_predict(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "predict",
        "Answer a sentence or a file, with no port.",
        usage="%(prog)s [TEXT | --input FILE ...] [--output FILE] [flags]",
        description="Answer one sentence, or every row of a file, without opening a port.\n\n"
        '  seqserve predict "Meryl Streep flew to Lisbon."\n'
        "  seqserve predict --input rows.csv --output answers.csv",
    )
    parser.set_defaults(command=_predict)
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


def _predict(args: argparse.Namespace) -> int:
    from seqserve.commands.predict.command import predict

    return predict(args, cli.settings_flags(args))


def _add_translate(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "translate",
        "Translate files, each in its own format.",
        usage="%(prog)s FILE [FILE ...] --to LANGUAGES [flags]",
        description="Translate files, and write each result in its source's format.\n\n"
        "  seqserve translate guide.md messages.po --to de,fr",
    )
    parser.set_defaults(command=_translate)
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


def _translate(args: argparse.Namespace) -> int:
    from seqserve.commands.translate.command import translate

    return translate(args, cli.settings_flags(args))


def _add_evaluate(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "evaluate",
        "Score the answers to a labelled file.",
        usage="%(prog)s --input FILE [--target_column NAME] [flags]",
        description="Answer every row of a labelled file, and report how good the answers are.\n\n"
        "  seqserve evaluate --model ./parser --input test.csv --target_column gold",
    )
    parser.set_defaults(command=_evaluate)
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


def _evaluate(args: argparse.Namespace) -> int:
    from seqserve.commands.evaluate.command import evaluate

    return evaluate(args, cli.settings_flags(args))


def _add_calibrate(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "calibrate",
        "Fit score.is_correct on a labelled file.",
        usage="%(prog)s --input FILE --target_column NAME --output FILE [flags]",
        description="Fit score.is_correct, the chance that an answer is right, on labelled rows\n"
        "that the model was not trained on.\n\n"
        "  seqserve calibrate --input dev.csv --target_column gold --output fit.json",
    )
    parser.set_defaults(command=_calibrate)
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


def _calibrate(args: argparse.Namespace) -> None:
    from seqserve.commands.evaluate.command import calibrate

    calibrate(args, cli.settings_flags(args))


def _add_train(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "train",
        "Fine-tune a model on labelled rows.",
        usage="%(prog)s --input FILE --target_column NAME --output FOLDER [flags]",
        description="Fine-tune a router, a parser or a translator, and write a folder that is\n"
        "ready to serve.\n\n"
        "  seqserve train --input messages.csv --target_column label --output router",
    )
    parser.set_defaults(command=_train)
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


def _train(args: argparse.Namespace) -> int:
    for module in ("accelerate", "peft", "tomli_w"):
        require_extra(module, "train", "Training")
    from seqserve.commands.train.command import train

    flags = cli.settings_flags(args)
    if "SEQSERVE_MODEL" not in os.environ:
        flags.setdefault("model", DEFAULT_BASE_MODEL)
    return train(args, flags)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError
        return kind(text)

    return positive_number


def _add_drill(seqserve: Parser) -> None:
    parser = seqserve.add_command(
        "drill",
        "Inject each fault into a private server.",
        usage="%(prog)s [flags]",
        description="Start a private server on loopback, keep it under load, and cause each\n"
        "fault in turn. It exits with 1 if a request was lost or an answer changed.\n\n"
        "  seqserve drill --model google-t5/t5-small",
    )
    parser.set_defaults(command=_drill)
    cli.add_settings(parser, Command.DRILL, defaults={"dtype": "float32"})


def _drill(args: argparse.Namespace) -> int:
    from seqserve.commands.drill.command import drill

    return drill(cli.settings_flags(args))


def _add_catalog(seqserve: Parser) -> None:
    catalog = seqserve.add_command("catalog", "Index an entity table.")
    parser = catalog.add_command(
        "build",
        "Write an index.",
        usage="%(prog)s SOURCE FOLDER [flags]",
        description="Index a table of entities once. --catalog then takes the index's folder.\n\n"
        "  seqserve catalog build companies.csv companies-index",
    )
    parser.set_defaults(command=_build_catalog)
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


def _build_catalog(args: argparse.Namespace) -> None:
    from seqserve.commands.catalog import build

    build(args.source, args.folder, args.catalog_columns, args.encoding, args.link_model)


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
