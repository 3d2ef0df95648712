"""A short name for a model's weights, which is the same wherever and however they are served."""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from seqserve.formats.user_cache import read_note, write_note

SETTLED_SECONDS = 1  # a file that changed more lately could change again, and keep its timestamps


@dataclass(frozen=True)
class WeightFiles:
    paths: tuple[Path, ...]

    @classmethod
    def of(cls, folders: Iterable[str], checkpoint: str | None = None) -> Self:
        patterns = (checkpoint or "*.safetensors", "*model*.bin")
        found = (
            next(filter(None, (sorted(Path(folder).glob(one)) for one in patterns)), [])
            for folder in folders
        )
        return cls(tuple(path for paths in found for path in paths))

    @cached_property
    def revision(self) -> str:
        """It covers every byte."""
        return hashlib.sha256("".join(map(_digest, self.paths)).encode()).hexdigest()[:12]

    @cached_property
    def are_narrow(self) -> bool:
        """Whether a sample from each file's middle is of float32s that 16 bits could hold."""
        for path in self.paths:
            with path.open("rb") as file:
                file.seek(path.stat().st_size // 8 * 4)
                sample = file.read(4096)
            if any(sample[::4]) or not any(sample):
                return False
        return True

    @cached_property
    def sampled_revision(self) -> str:
        """As version 1 of a calibration or a journal has it: of 512 blocks of each file."""
        digest = hashlib.sha256()
        for path in self.paths:
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                for start in range(0, size, max(4096, size // 512)):
                    file.seek(start)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:12]


def _digest(path: Path) -> str:
    """Read once. A note in the user's cache then stands for it, until the file is written to."""
    stat = path.stat()
    state = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    key = os.fsencode(path.resolve())
    then, _, digest = (read_note("revisions", key) or "").rpartition(" ")
    if then == state and len(digest) == 64:
        return digest
    is_settled = time.time() - stat.st_ctime > SETTLED_SECONDS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled:
        write_note("revisions", key, f"{state} {digest}")
    return digest
