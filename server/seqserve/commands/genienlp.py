"""`seqserve-genienlp`: genienlp's `kfserver` and `server`, with their flags and their defaults."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqserve.commands import cli
from seqserve.contract.errors import StartError
from seqserve.settings import Settings, load_settings
from seqserve.workers.importing import importing

_PASS_FLAGS = {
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
_OPTION_FLAGS = {
    "max_output_length": int,
    "min_output_length": int,
    "src_locale": str,
    "tgt_locale": str,
}


def _add_flags(parser: argparse.ArgumentParser) -> None:
    cli.add_settings(parser)
    group = parser.add_argument_group("genienlp's flags", argument_default=argparse.SUPPRESS)
    group.add_argument("--path", dest="model", help="The model's folder.")
    group.add_argument("--inference_name", dest="model_name", help="In URLs. Default: nlp")
    group.add_argument("--devices", nargs="+", help="Numbers mean auto. Or cpu, or cuda:0,cuda:1.")
    group.add_argument("--stdin", action="store_true", default=False, help="Read lines from stdin.")
    group.add_argument("--port", type=int, default=8401, help="For lines over TCP. Default: 8401")
    group.add_argument("--calibrator_paths", nargs="+", default=[], help="Only a .json is read.")
    group.add_argument("--embeddings", help="Ignored: HF_HOME names the cache.")
    group.add_argument("--seed", type=int, help="Ignored: a request can have its own.")
    for name, kind in _PASS_FLAGS.items():
        group.add_argument(f"--{name}", type=kind, nargs="+", help="One for each decoding pass.")
    for name, kind in _OPTION_FLAGS.items():
        group.add_argument(f"--{name}", type=kind)


def _settings(args: argparse.Namespace) -> Settings:
    from seqserve.genie.rules import warn_of_calibrators

    own = {*_PASS_FLAGS, "seed"}  # settings have these names too
    flags = {name: value for name, value in cli.settings_flags(args).items() if name not in own}
    if "model" not in flags and not os.environ.get("SEQSERVE_MODEL"):
        raise StartError("--path is required")
    devices = flags.pop("devices", [])
    if not all(device.lstrip("-").isdigit() for device in devices):
        flags["devices"] = ",".join(devices)
    first = load_settings(**flags)
    options = {n: v for n, v in vars(args).items() if n in _PASS_FLAGS | _OPTION_FLAGS}
    options = (first.genie_options or {}) | options
    defaults: dict[str, Any] = {
        "model_name": "nlp",
        "on_error": "partial",  # the Node client fails every user's call on one refusal
        "max_beams": max(first.max_beams, *vars(args).get("num_beams", [1])),
        "max_return_sequences": max(
            first.max_return_sequences, sum(vars(args).get("num_outputs", []))
        ),
    }
    unset = {name: value for name, value in defaults.items() if name not in first.model_fields_set}
    paths = [Path(path) for path in args.calibrator_paths]
    warn_of_calibrators([path.stem for path in paths if path.suffix != ".json"])
    if fitted := [path for path in paths if path.suffix == ".json"]:
        unset["calibration"] = fitted[0]
    return load_settings(**unset | flags | {"genie_options": options})


def _serve(args: argparse.Namespace) -> None:
    cli.ignore_early_reloads()
    settings = _settings(args)
    with importing():
        from seqserve.api import lines
        from seqserve.api.server import Server
        from seqserve.front.service import Service

    if args.protocol == "kfserver":
        Server(Service(settings)).run()
    else:
        lines.serve(Service(settings), None if args.stdin else args.port)


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser(prog="genienlp", description="seqserve, with genienlp's command line.")
    commands = parser.add_subparsers(required=True, dest="protocol", metavar="COMMAND")
    about = {"kfserver": "Serve KServe's protocols.", "server": "Serve JSON lines, with no HTTP."}
    for name, text in about.items():
        _add_flags(commands.add_parser(name, help=text, conflict_handler="resolve"))
    parser.set_defaults(command=_serve)
    return cli.run_command_line(parser, argv)
