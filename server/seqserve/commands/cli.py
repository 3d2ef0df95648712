"""What every command line shares: the settings' flags, logging, and how it ends.

pydantic-settings' own parser has no place for genienlp's flags, or for a hint at a wrong one.
"""

import argparse
import difflib
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from seqserve.commands import process_state
from seqserve.contract.errors import StartError
from seqserve.contract.parameters import DECLARED, FIELDS
from seqserve.request.parameters import from_text
from seqserve.settings import PARAMETER_DEFAULTS, Settings
from seqserve.workers import linux

INTERRUPTED = 128 + signal.SIGINT
_SWITCHES = {f"--{name}" for name in DECLARED if FIELDS[name].type is bool}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.allow_abbrev = False

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """A flag may have hyphens for its underscores, and a wrong one gets the nearest."""
        words = list(sys.argv[1:] if args is None else args)
        end = words.index("--") if "--" in words else len(words)
        words[:end] = [_underscored(word) for word in words[:end]]
        for at, word in enumerate(words[:end]):  # a switch needs no value
            following = "".join(words[at + 1 : at + 2]).lower()
            if word in _SWITCHES and following not in ("true", "false"):
                words[at] += "=true"
        found, unknown = self.parse_known_args(words, namespace)
        if unknown:
            known = list(self._flags(words))
            flag = unknown[0].partition("=")[0]
            near = [one for one in known if flag[2:] and one.endswith(f"_{flag[2:]}")]
            near = near or difflib.get_close_matches(flag, known, 1)
            hint = f" Did you mean {near[0]}?" if near and flag.startswith("-") else ""
            self.exit(2, f"{self.prog}: {flag} is not a known argument.{hint} See --help.\n")
        return found

    def _flags(self, words: list[str]) -> Iterator[str]:
        """Its own, and those of the command that `words` name."""
        for action in self._actions:
            yield from action.option_strings
            for name, command in action.choices.items() if isinstance(action.choices, dict) else ():
                yield from command._flags(words) if name in words else ()

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See --help.\n")


class Once(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if (
            getattr(namespace, self.dest) is not None
        ):  # the last would win, and the rest be left out
            parser.error(f"{flag} can be given only once. Join the files")
        setattr(namespace, self.dest, value)


class _Catalog(argparse.Action):
    """Of several, each takes the --catalog_columns that follows it."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        given = vars(namespace)
        pairs = given.setdefault("catalog_pairs", [{}])
        if self.dest in pairs[-1]:
            pairs.append({})
        pairs[-1][self.dest] = value
        for name in {name for pair in pairs for name in pair}:
            given[name] = [pair.get(name, "") for pair in pairs] if pairs[1:] else pairs[0][name]


def _underscored(word: str) -> str:
    flag, equals, value = word.partition("=")
    if not re.fullmatch(r"--[\w-]+", flag):
        return word
    return f"--{flag[2:].replace('-', '_')}{equals}{value}"


def parameter_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of the settings' `flags`, for a command that sends its own requests."""
    return {n: from_text(n, flags.pop(n)) for n in PARAMETER_DEFAULTS if n in flags}


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings, also read from SEQSERVE_NAME and seqserve.toml")
    for name, field in Settings.model_fields.items():
        default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        shown = "" if default in (None, "", {}) else f" Default: {default}"
        group.add_argument(
            *(["--model", "--model_dir"] if name == "model" else [f"--{name}"]),
            action=_Catalog if name in ("catalog", "catalog_columns") else "store",
            default=argparse.SUPPRESS,
            metavar="VALUE",
            help=f"{field.description}{shown}",
        )


def settings_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in Settings.model_fields}


def ignore_early_reloads() -> None:
    """A server takes SIGHUP to mean reload. Until it has a model, that must not end it."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def run_command_line(parser: Parser, argv: Sequence[str] | None) -> int:
    """Run the `command` that the arguments select, and return its exit code.

    Without `argv`, the arguments are the process's own, and the command may change the process
    for good. With `argv`, another program is calling, and gets its process back as it was.
    """
    owns_process = argv is None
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
    except StartError as error:
        print(f"seqserve: {str(error).rstrip('.')}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("seqserve").setLevel(logging.INFO)
