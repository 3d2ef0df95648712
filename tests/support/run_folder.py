"""A temporary folder for one run of pytest, through which its xdist workers share their work.

The process that starts the run makes the folder, and its workers find it in their environment.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

VARIABLE = "TEST_RUN_FOLDER"


@contextlib.contextmanager
def created():
    with tempfile.TemporaryDirectory(prefix="seqserve-tests-") as folder:
        os.environ[VARIABLE] = folder
        yield Path(folder)


def path():
    return Path(os.environ[VARIABLE])


def built_once(build):
    """Return the folder that `build(folder)` filled, in whichever worker first needed it.

    The folder is named after the function. Every worker sees it, so copy it before changing it.
    """
    folder = path() / build.__name__
    is_complete = folder.with_suffix(".complete")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_complete.exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt left
            folder.mkdir()
            build(folder)
            is_complete.touch()
    return folder
