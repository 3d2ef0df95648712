"""Writes a file whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def write_whole(path: Path, data: bytes, overwrites: bool = True) -> None:
    with replacing(path, overwrites) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: Path, overwrites: bool = True) -> Iterator[IO[bytes]]:
    """A kill leaves at most a hidden file that ends in .part. Raises OSError."""
    scratch = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not overwrites and os.path.lexists(path):
            raise FileExistsError(17, "File exists", str(path))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
