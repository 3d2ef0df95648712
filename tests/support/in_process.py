"""Runs a command's `main` in the test's own process, which saves starting Python for it."""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import subprocess
import sys
import tempfile
from unittest import mock

PR_SET_CHILD_SUBREAPER = 36
PR_GET_CHILD_SUBREAPER = 37


def call_main(main, arguments, *, input="", cwd=".", env=None):
    """Call `main(arguments)`, and return what `subprocess.run` would for it, in text mode.

    `env` is the whole environment, as it is for a process. An exception other than SystemExit
    reaches the test, where a process would have printed its traceback.
    """
    arguments = list(map(str, arguments))
    with (
        _process_state_restored(),
        mock.patch.dict(os.environ, env or {}, clear=env is not None),
        contextlib.chdir(cwd),
        tempfile.TemporaryFile("w+") as stdin,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        stdin.write(input)
        stdin.seek(0)
        with (
            _redirected("stdin", 0, stdin),
            _redirected("stdout", 1, stdout),
            _redirected("stderr", 2, stderr),
        ):
            returncode = _exit_code(main, arguments)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, returncode, stdout.read(), stderr.read())


def _exit_code(main, arguments):
    try:
        main(arguments)
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
            return 1
        return ending.code or 0
    return 0


@contextlib.contextmanager
def _redirected(name, descriptor, file):
    """Point a standard stream at `file`, both in `sys` and for the workers that inherit it."""
    original = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    mode = "r" if name == "stdin" else "w"
    errors = "backslashreplace" if name == "stderr" else "strict"
    try:
        with (
            open(descriptor, mode, buffering=1, errors=errors, closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@contextlib.contextmanager
def _process_state_restored():
    """Undo what a command sets for good, in the belief that the process is its own."""
    prctl = ctypes.CDLL(None).prctl
    was_subreaper = ctypes.c_int()
    prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(was_subreaper), 0, 0, 0)
    signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    handlers = {number: signal.getsignal(number) for number in signals}
    loggers = (logging.root, logging.getLogger("seqserve"))
    levels = {logger: logger.level for logger in loggers}
    try:
        # The command's logging.basicConfig does nothing while pytest's handlers are in place.
        with mock.patch.object(logging.root, "handlers", []):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        prctl(PR_SET_CHILD_SUBREAPER, was_subreaper.value, 0, 0, 0)
        gc.enable()  # `catalog build` turns it off
        if "pyarrow" in sys.modules and sys.modules["pyarrow"] is None:  # `serve` hides it
            del sys.modules["pyarrow"]
