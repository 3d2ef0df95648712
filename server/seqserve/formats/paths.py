"""Resolves a path's symbolic links, without leaving another container's file system."""

import os
import re
from pathlib import Path

_PROCESS_ROOT = re.compile(r"/proc/\d+/root")


def real_path(path: Path) -> Path:
    """Return the absolute path with its links followed, as `Path.resolve` would, but for one kind.

    KServe gives an oci:// model as a link into a sidecar's /proc/PID/root. That reads as a link to
    "/", though opening it leads to the sidecar's own root. A path that goes through it is kept as
    it is, so it also outlasts a restart of the sidecar, which changes the PID.
    """
    absolute = path.absolute()
    return absolute if _enters_another_process(absolute, links_left=40) else absolute.resolve()


def _enters_another_process(path: Path, links_left: int) -> bool:
    for step in (*reversed(path.parents), path):
        if _PROCESS_ROOT.fullmatch(str(step)):
            return True
        if links_left and os.path.islink(step):
            target = step.parent / os.readlink(step) / path.relative_to(step)
            return _enters_another_process(target, links_left - 1)
    return False
