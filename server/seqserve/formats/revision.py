"""Gives a model's weights a revision: a short hash that is the same wherever they are served.

Hashing gigabytes takes seconds, so each file's digest is cached until the file is written to.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from seqserve.formats.paths import real_path
from seqserve.formats.user_cache import read_cached, write_cached

# A file that changed less than this long ago could change again and keep the same timestamps.
SETTLED_SECONDS = 1
REVISION_CHARS = 12
_SHA256_CHARS = 64
_BLOCK_BYTES = 4096
_SAMPLED_BLOCKS = 512


@dataclass(frozen=True)
class WeightFiles:
    """The files that hold a model's weights."""

    paths: tuple[Path, ...]

    @classmethod
    def of(cls, folders: Iterable[str], checkpoint: str | None = None) -> Self:
        """Find each folder's `checkpoint` file or its safetensors, or failing that its pickles."""
        paths: list[Path] = []
        for folder in map(Path, folders):
            preferred = sorted(folder.glob(checkpoint or "*.safetensors"))
            paths += preferred or sorted(folder.glob("*model*.bin"))
        return cls(tuple(paths))

    @cached_property
    def revision(self) -> str:
        """A short hash of every byte of the files."""
        digests = "".join(map(file_digest, self.paths))
        return hashlib.sha256(digests.encode()).hexdigest()[:REVISION_CHARS]

    @cached_property
    def sampled_revision(self) -> str:
        """A short hash of 512 blocks of each file, as in version 1 of a calibration or journal."""
        digest = hashlib.sha256()
        for path in self.paths:
            size = path.stat().st_size
            stride = max(_BLOCK_BYTES, size // _SAMPLED_BLOCKS)
            with path.open("rb", buffering=0) as file:
                for start in range(0, size, stride):
                    file.seek(start)
                    digest.update(file.read(_BLOCK_BYTES))
        return digest.hexdigest()[:REVISION_CHARS]

    @cached_property
    def fit_in_16_bits(self) -> bool:
        """Whether the weights seem to be float32s that 16 bits could hold.

        It judges by one block from the middle of each file. The lowest byte of each such float is
        zero. A block that is all zeros proves nothing, and counts against.
        """
        for path in self.paths:
            middle = path.stat().st_size // 2
            with path.open("rb") as file:
                file.seek(middle - middle % 4)  # to the start of a float
                block = file.read(_BLOCK_BYTES)
            lowest_bytes = block[::4]
            if any(lowest_bytes) or not any(block):
                return False
        return True


def file_digest(path: Path) -> str:
    """Return the file's SHA-256, from the user's cache if the file has not changed since."""
    stat = path.stat()
    state = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    key = os.fsencode(real_path(path))
    cached_state, _, cached_digest = (read_cached("revisions", key) or "").rpartition(" ")
    if cached_state == state and len(cached_digest) == _SHA256_CHARS:
        return cached_digest

    is_settled = time.time() - stat.st_ctime > SETTLED_SECONDS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled:
        write_cached("revisions", key, f"{state} {digest}")
    return digest
