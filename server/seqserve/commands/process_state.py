"""Puts back what a command changes in its process, for a program that calls `main(argv)`.

A command sets signal handlers, logging, variables and limits as though the process were its own.
Only tracing cannot be undone, since its exporters last until the process exits.
"""

import contextlib
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Iterator

_HANDLED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Restore the process's state at the end of the block. Call it on the main thread."""
    with contextlib.ExitStack() as on_exit:
        for number in _HANDLED_SIGNALS:
            on_exit.callback(signal.signal, number, signal.getsignal(number))
        for logger in (logging.getLogger(), logging.getLogger("seqserve")):
            on_exit.callback(logger.setLevel, logger.level)
            on_exit.callback(setattr, logger, "handlers", list(logger.handlers))
        on_exit.callback(_restore_variables, dict(os.environ))
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        on_exit.callback(resource.setrlimit, resource.RLIMIT_NOFILE, open_files)
        if gc.isenabled():
            on_exit.callback(gc.enable)
        yield


def open_closed_streams() -> None:
    """Put /dev/null in the place of a closed standard stream, or a socket would get its number."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # it takes the lowest number
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def _restore_variables(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
