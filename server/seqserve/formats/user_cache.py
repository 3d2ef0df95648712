"""Notes that spare a later load some work. Any of them may be lost or unwritable."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

VERSION = 1


def read_note(kind: str, key: bytes) -> str | None:
    try:
        return _path(kind, key).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None


def write_note(kind: str, key: bytes, text: str) -> None:
    """Whole or not at all, since replicas may share the folder."""
    path = _path(kind, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, "note").write_text(text, encoding="utf-8")
            Path(scratch, "note").replace(path)


def _path(kind: str, key: bytes) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "seqserve", f"{kind}-{VERSION}", hashlib.sha256(key).hexdigest())
