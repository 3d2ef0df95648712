"""The output file, and beside it the journal that lets `--resume` go on after a kill."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from seqserve.contract.start_error import StartError
from seqserve.formats.tables import Row

JOURNAL_VERSION = 1
_RECORD_BYTES = 1024


@dataclass
class Progress:
    rows: int = 0
    failed: int = 0
    size: int = 0  # of the output


class Output:
    """The journal is one short record, which a single write replaces after each row is out."""

    def __init__(self, path: Path | None, run: dict[str, Any]) -> None:
        """`run` has what decides the answers, by name."""
        self.progress = Progress()
        self._path = path
        self._run = {name: _digest(repr(value).encode()) for name, value in run.items()}
        self._read, self._written = hashlib.sha256(), hashlib.sha256()
        self._journal: IO[bytes] | None = None
        self._stack = contextlib.ExitStack()

    def skip_answered(self, rows: Iterator[Row]) -> None:
        """Takes the rows that an earlier run answered. A refusal changes nothing."""
        assert self._path is not None
        if not self._path.is_file() or not self._path.stat().st_size:
            return
        try:
            record = json.loads(self._journal_path().read_bytes())
        except (OSError, ValueError):
            raise self._refusal(f"its journal, {self._journal_path().name}, is missing") from None
        if record.get("version") != JOURNAL_VERSION:
            raise self._refusal("its journal is of another version")
        if changed := [name for name, own in self._run.items() if record["run"].get(name) != own]:
            raise self._refusal(f"it came from a run with another {changed[0]}")
        self.progress = Progress(**record["progress"])
        for _, row in zip(range(self.progress.rows), rows, strict=False):
            self._read.update(repr(row).encode())
        if self._read.hexdigest() != record["read"]:
            raise self._refusal("it came from another input")
        with self._path.open("rb") as file:
            while block := file.read(min(1 << 20, self.progress.size - file.tell())):
                self._written.update(block)
        if self._written.hexdigest() != record["written"]:
            raise self._refusal("it has been changed since")

    def __enter__(self) -> Self:
        self.file = self._stack.enter_context(
            open(self._path or 1, "ab" if self._path else "wb", closefd=bool(self._path))
        )
        if self._path and self._path.is_file():
            self.file.truncate(self.progress.size)
            with contextlib.suppress(OSError):  # such as for /dev/stdout. --resume then says so.
                descriptor = os.open(self._journal_path(), os.O_WRONLY | os.O_CREAT, 0o666)
                self._journal = self._stack.enter_context(open(descriptor, "wb", buffering=0))
            self._record()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def write(self, data: bytes, row: Row | None = None, has_failed: bool = False) -> None:
        self.file.write(data)
        self.file.flush()
        self._written.update(data)
        self.progress.size += len(data)
        if row:
            self._read.update(repr(row).encode())
            self.progress.rows += 1
            self.progress.failed += has_failed
        self._record()

    def _record(self) -> None:
        if self._journal:
            record = {"version": JOURNAL_VERSION, "run": self._run, "progress": vars(self.progress)}
            record |= {"read": self._read.hexdigest(), "written": self._written.hexdigest()}
            os.pwrite(self._journal.fileno(), json.dumps(record).encode().ljust(_RECORD_BYTES), 0)

    def _journal_path(self) -> Path:
        assert self._path is not None
        return self._path.with_name(f".{self._path.name}.resume")

    def _refusal(self, reason: str) -> StartError:
        return StartError(f"Cannot resume {self._path}: {reason}. Leave out --resume to replace it")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
