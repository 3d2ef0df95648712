"""Runs a command's `main` in the test's own process, which saves starting Python for it."""

import contextlib
import os
import subprocess
import sys
import tempfile
from unittest import mock


def call_main(main, arguments, *, input="", cwd=".", env=None):
    """Call `main(arguments)`, and return what `subprocess.run` would for it, in text mode.

    `env` is the whole environment, as it is for a process. An exception reaches the test, where a
    process would have printed its traceback.
    """
    arguments = list(map(str, arguments))
    with (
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
            returncode = main(arguments)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, returncode, stdout.read(), stderr.read())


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
