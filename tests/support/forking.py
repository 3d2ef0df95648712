"""Runs a command in a fork of a process that has imported the front already."""

import importlib.metadata
import multiprocessing
import os
import sys
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "support.preloaded"])


class ForkedCommand:
    """One of the package's scripts with its arguments, behind a few of Popen's methods."""

    def __init__(self, command, env, cwd, log):
        log.touch()
        arguments = (command, dict(env), cwd, log)
        self._process = _context.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()
        return self._process.exitcode


def _run(command, env, cwd, log):
    os.setsid()
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    with log.open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = command
    scripts = importlib.metadata.distribution("seqserve").entry_points
    main = scripts[Path(command[0]).name].load()
    sys.exit(main())
