"""What every command line shares: the settings as flags, and how a command starts and ends."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from seqserve.commands import process_state, setting_help
from seqserve.commands.parser import Parser
from seqserve.contract.declaration import Command, HelpGroup
from seqserve.contract.errors import LoggedStartError, StartError
from seqserve.request.parameters import parse_parameter_flag
from seqserve.settings import BATCH_DEFAULTS, DECLARATIONS, PARAMETER_DEFAULTS
from seqserve.settings.server import TEXT_LOG_FORMAT
from seqserve.workers import linux

INTERRUPTED = 128 + signal.SIGINT  # the exit code after Ctrl-C

_ABOUT_SETTINGS = """\
Flags such as --model are settings. A setting may also be a variable, such as
SEQSERVE_MODEL, or a key in the model's seqserve.toml. They win in that order.
A flag may be written with hyphens for its underscores."""
_GROUP_DESCRIPTIONS = {HelpGroup.DECODING: "The defaults come from the model's generation config."}


class _CatalogFlag(argparse.Action):
    """Collects --catalog and --catalog_columns, which pair up in the order that they are given.

    With one catalog, each setting is a string. With several, each is a list with an entry for every
    catalog, which is empty where a pair lacks that flag.
    """

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        pairs: list[dict[str, str]] = vars(namespace).setdefault("catalog_pairs", [{}])
        if self.dest in pairs[-1]:
            pairs.append({})
        pairs[-1][self.dest] = value
        for name in set().union(*pairs):
            values = [pair.get(name, "") for pair in pairs]
            setattr(namespace, name, values if len(pairs) > 1 else values[0])


def add_settings(
    parser: Parser, command: Command = Command.ALL, defaults: dict[str, Any] | None = None
) -> None:
    """Add a flag for each setting that applies to `command`, in its group of `--help`.

    A flag that the parser already has is left as it is. `defaults` are shown in the help, for a
    command that has some of its own. A flag that is not given is absent from the parsed arguments,
    so that it cannot outrank a variable.
    """
    defaults = defaults or {}
    if command in Command.BATCH:
        defaults = BATCH_DEFAULTS | defaults
    existing_flags = parser.flags()
    for group in HelpGroup:
        section = parser.add_argument_group(group.value, _GROUP_DESCRIPTIONS.get(group))
        for name, declared in DECLARATIONS.items():
            applies = bool(command & declared.commands)
            if declared.group is not group or not applies or f"--{name}" in existing_flags:
                continue
            listed_in = parser.usual_flags if command in declared.usual_in else section
            listed_in.add_argument(
                *_flags_of(name),
                action=_CatalogFlag if name in ("catalog", "catalog_columns") else "store",
                default=argparse.SUPPRESS,
                metavar=setting_help.metavar(name),
                help=setting_help.help_text(name, defaults),
            )
    parser.epilog = _ABOUT_SETTINGS


def _flags_of(name: str) -> list[str]:
    if name == "model":
        return ["--model", "--model_dir"]  # the second is what KServe's runtimes pass
    return [f"--{name}"]


def settings_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Return the settings among the parsed arguments."""
    return {name: value for name, value in vars(args).items() if name in DECLARATIONS}


def take_parameter_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the request parameters from the settings' `flags`, and return them parsed.

    It is for a command that sends its own requests, and puts these parameters in each.
    """
    return {
        name: parse_parameter_flag(name, flags.pop(name))
        for name in PARAMETER_DEFAULTS
        if name in flags
    }


def ignore_early_reloads() -> None:
    """Ignore SIGHUP, which means reload, until the server has a model and handles it."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def run_command_line(parser: Parser, argv: Sequence[str] | None) -> int:
    """Run the `command` that the arguments select, and return its exit code.

    Without `argv`, the arguments are the process's own, and the command may change the process
    for good. With `argv`, another program is calling, and gets its process back as it was.
    """
    owns_process = argv is None
    if owns_process:
        process_state.open_closed_streams()
    try:
        args = parser.parse_args(argv, argparse.Namespace(owns_process=owns_process))
    except SystemExit as stop:  # argparse has printed the help, the version or an error
        return int(stop.code or 0)
    if owns_process:
        return _exit_code(partial(args.command, args))
    with process_state.preserved():
        return _exit_code(partial(args.command, args))


def run(command: Callable[[], int | None]) -> NoReturn:
    """Run a script that reads its own arguments, and exit with its code."""
    sys.exit(_exit_code(command))


def _exit_code(command: Callable[[], int | None]) -> int:
    """Set the process up and run the command. A StartError is one line, with no traceback."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the cores are the workers'
    _log_to_stderr()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until there is something to drain
    try:
        with linux.adopting():  # so that it can wait for every process that a worker started
            return command() or 0
    except LoggedStartError:
        return 1
    except StartError as error:
        print(f"seqserve: {str(error).rstrip('.')}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.name = "seqserve"  # by which a server knows that it may put its queue in its place
    handler.setFormatter(logging.Formatter(TEXT_LOG_FORMAT))
    logging.getLogger().addHandler(handler)
    logging.getLogger("seqserve").setLevel(logging.INFO)
