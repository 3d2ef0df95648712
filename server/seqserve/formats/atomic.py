"""Writes a file whole or not at all, by writing a temporary file beside it and renaming that."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def write_atomically(path: Path, data: bytes, overwrites: bool = True) -> None:
    """Write `data` to `path` atomically. Raises OSError, as `replacing` does."""
    with open_atomically(path, overwrites) as file:
        file.write(data)


@contextlib.contextmanager
def open_atomically(path: Path, overwrites: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` when the block ends without an error.

    If the process is killed, it leaves at most a hidden file whose name ends in .part. Raises
    OSError, which is FileExistsError if `path` exists and `overwrites` is false.
    """
    temporary = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not overwrites and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "File exists", str(path))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
