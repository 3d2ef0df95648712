"""A cache of small texts in the user's cache folder, which saves a later start some work.

An entry is a file, named by the hash of its key, in a folder for its kind. Any entry may be lost or
unwritable, so neither reading nor writing ever fails.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from seqserve.formats.atomic import write_atomically

_VERSION = 1  # of the entries' format


def read_cached(kind: str, key: bytes) -> str | None:
    """Return the text that is cached under this kind and key, or None."""
    try:
        return _entry_path(kind, key).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None


def write_cached(kind: str, key: bytes, text: str) -> None:
    """Cache a text if that is possible. The write is atomic, as replicas may share the folder."""
    path = _entry_path(kind, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())


def _entry_path(kind: str, key: bytes) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "seqserve", f"{kind}-{_VERSION}", hashlib.sha256(key).hexdigest())
