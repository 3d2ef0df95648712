"""`seqserve-genienlp`: genienlp's `kfserver` and `server`, with their flags and their defaults.

Each takes seqserve's settings as flags too. Where genienlp has a flag of the same name, as it has
--num_beams, that flag keeps genienlp's meaning.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqserve.commands import cli
from seqserve.commands.parser import Parser
from seqserve.contract.declaration import Command
from seqserve.contract.errors import StartError
from seqserve.settings import Settings, load_settings
from seqserve.workers.importing import infrequent_gc

# These flags give the defaults of a request's `options`. Each has a value for every decoding pass.
_PER_PASS_OPTIONS = {
    "num_outputs": int,
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "repetition_penalty": float,
    "num_beams": int,
    "num_beam_groups": int,
    "diversity_penalty": float,
    "no_repeat_ngram_size": int,
}
# So do these, with one value for all passes.
_SINGLE_OPTIONS = {
    "max_output_length": int,
    "min_output_length": int,
    "src_locale": str,
    "tgt_locale": str,
}
_DEFAULTS = {
    "model_name": "nlp",
    "on_error": "partial",  # Genie's Node client fails every user's call on one refusal
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, or the process's own, and return its exit code."""
    return cli.run_command_line(build_parser(), argv)


def build_parser() -> Parser:
    """Return the parser of `seqserve-genienlp`. It sets `command` to the function to run."""
    parser = Parser(
        prog="genienlp",
        description="seqserve, with genienlp's command line.",
        epilog="`genienlp COMMAND --help` lists a command's flags.",
    )
    kfserver = parser.add_command(
        "kfserver",
        "Serve KServe's protocols.",
        usage="%(prog)s --path FOLDER [flags]",
        description="Serve a genienlp model over KServe's protocols.",
    )
    kfserver.set_defaults(command=_serve_kserve)
    _add_flags(kfserver, Command.GENIENLP_KFSERVER)
    server = parser.add_command(
        "server",
        "Serve JSON lines, with no HTTP.",
        usage="%(prog)s --path FOLDER [--stdin | --port N] [flags]",
        description="Answer a line of JSON with a line of JSON, on stdin or over TCP.",
    )
    server.set_defaults(command=_serve_lines)
    _add_flags(server, Command.GENIENLP_SERVER)
    return parser


def _add_flags(parser: Parser, command: Command) -> None:
    """Add genienlp's flags, and then the settings. Both commands take all of genienlp's."""

    def help_in(listing_command: Command, text: str) -> str:
        """Hide a flag from the help of the command in which it does next to nothing."""
        return text if command is listing_command else argparse.SUPPRESS

    usual = parser.usual_flags
    usual.add_argument(
        "--path",
        dest="model",
        default=argparse.SUPPRESS,
        metavar="FOLDER",
        help="The model's folder.",
    )
    usual.add_argument(
        "--inference_name",
        dest="model_name",
        default=argparse.SUPPRESS,
        metavar="NAME",
        help=help_in(Command.GENIENLP_KFSERVER, "The model's name in URLs. Default: nlp"),
    )
    usual.add_argument(
        "--stdin",
        action="store_true",
        help=help_in(Command.GENIENLP_SERVER, "Read lines from stdin, and open no port."),
    )
    usual.add_argument(
        "--port",
        type=int,
        default=8401,
        metavar="N",
        help=help_in(Command.GENIENLP_SERVER, "The port for lines over TCP. Default: 8401"),
    )
    usual.add_argument(
        "--devices",
        nargs="+",
        default=argparse.SUPPRESS,
        metavar="DEVICE",
        help="cpu, or cuda:0,cuda:1. genienlp's bare numbers mean auto.",
    )

    options = parser.add_argument_group(
        "genienlp's decoding options",
        "These are the defaults of a request's `options`. A flag that takes several\n"
        "values has one for each decoding pass.",
        argument_default=argparse.SUPPRESS,
    )
    metavars = {int: "N", float: "NUMBER", str: "LOCALE"}
    for name, kind in _PER_PASS_OPTIONS.items():
        options.add_argument(f"--{name}", type=kind, nargs="+", metavar=metavars[kind])
    for name, single_kind in _SINGLE_OPTIONS.items():
        options.add_argument(f"--{name}", type=single_kind, metavar=metavars[single_kind])

    rest = parser.add_argument_group("genienlp's other flags", argument_default=argparse.SUPPRESS)
    rest.add_argument(
        "--calibrator_paths",
        nargs="+",
        default=[],
        metavar="FILE",
        help="Only a .json from `seqserve calibrate` is read.",
    )
    rest.add_argument("--embeddings", metavar="FOLDER", help="Ignored: HF_HOME names the cache.")
    rest.add_argument("--seed", type=int, metavar="N", help="Ignored: a request can have its own.")
    cli.add_settings(parser, command, defaults=_DEFAULTS)


def _serve_kserve(args: argparse.Namespace) -> None:
    cli.ignore_early_reloads()
    settings = _load_settings(args)
    with infrequent_gc():
        from seqserve.api.server import Server
        from seqserve.front.service import Service

    Server(Service(settings)).run()


def _serve_lines(args: argparse.Namespace) -> None:
    cli.ignore_early_reloads()
    settings = _load_settings(args)
    with infrequent_gc():
        from seqserve.api import lines
        from seqserve.front.service import Service

    lines.serve(Service(settings), None if args.stdin else args.port)


def _load_settings(args: argparse.Namespace) -> Settings:
    """Return the settings that the flags mean, with genienlp's defaults where nothing is set."""
    flags = _settings_flags(args)
    explicit = load_settings(**flags)
    options = {
        name: value
        for name, value in vars(args).items()
        if name in _PER_PASS_OPTIONS or name in _SINGLE_OPTIONS
    }
    # genienlp has no limits, so ours rise to what its flags ask for.
    defaults = _DEFAULTS | {
        "max_beams": max(explicit.max_beams, *options.get("num_beams", [1])),
        "max_return_sequences": max(
            explicit.max_return_sequences, sum(options.get("num_outputs", []))
        ),
    }
    added: dict[str, Any] = {
        name: value for name, value in defaults.items() if name not in explicit.model_fields_set
    }
    if calibration := _choose_calibration(args.calibrator_paths):
        added["calibration"] = calibration
    genie_options = (explicit.genie_options or {}) | options
    return load_settings(**added | flags | {"genie_options": genie_options})


def _settings_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that are seqserve's settings, without genienlp's of the same names."""
    flags = cli.settings_flags(args)
    for name in (*_PER_PASS_OPTIONS, "seed"):
        flags.pop(name, None)
    if "model" not in flags and not os.environ.get("SEQSERVE_MODEL"):
        raise StartError("--path is required")
    devices = flags.pop("devices", [])
    are_numbers = all(device.lstrip("-").isdigit() for device in devices)
    if not are_numbers:
        flags["devices"] = ",".join(devices)
    return flags


def _choose_calibration(calibrator_paths: list[str]) -> Path | None:
    """Return the first of seqserve's own calibrations, and warn of genienlp's, which hold code."""
    from seqserve.genie.rules import warn_of_calibrators

    paths = [Path(path) for path in calibrator_paths]
    warn_of_calibrators([path.stem for path in paths if path.suffix != ".json"])
    return next((path for path in paths if path.suffix == ".json"), None)
