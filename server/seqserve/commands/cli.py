"""What every command line shares: the settings' flags, logging, and how it ends."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from seqserve.contract.start_error import StartError
from seqserve.settings import Settings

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
