"""The output of `seqserve predict`: locks it, appends to it, and resumes it from its journal.

A format that cannot be appended to, such as Parquet, is spooled. Its chunks gather in the hidden
file `.NAME.rows`, and the real file is made from that after the last row.
"""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from seqserve.commands.predict.journal import (
    JOURNAL_VERSION,
    Journal,
    RunProgress,
    journal_path,
    read_journal,
)
from seqserve.contract.errors import StartError
from seqserve.formats.atomic import open_atomically
from seqserve.formats.tables import STDIN, Row

_READ_BYTES = 1 << 20

# The release that wrote version 1 of the journal had these as its defaults.
VERSION_1_PARAMETERS = {"split": "off", "protect": False}

# Gives the run's identity in the form that a version of the journal records.
IdentityByVersion = Callable[[int], dict[str, str]]


class OutputFile:
    """A run's output, which is stdout if `path` is None.

    Entering it locks the file for this run, and raises StartError if another run has it or if it is
    one of the inputs. Whatever the file holds stays as it is until `begin`.
    """

    file: IO[bytes]  # what chunks are appended to: the output itself, or its spool

    def __init__(
        self, path: Path | None, input_paths: Sequence[Path], is_spooled: bool = False
    ) -> None:
        self._path = path
        self._spool_path = path.with_name(f".{path.name}.rows") if path and is_spooled else None
        self._input_paths = input_paths
        self._journal = Journal()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            if self._path:
                self.file = cleanup.enter_context(open(self._spool_path or self._path, "ab"))
            else:
                self.file = cleanup.enter_context(open(1, "wb", closefd=False))
            if self._is_regular_file:
                self._lock()
                cleanup.callback(self._remove_empty_spool)
                self._refuse_if_input()
            cleanup.callback(self._journal.close)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def progress(self) -> RunProgress:
        """What has been written so far, by this run and by any that it resumed."""
        return self._journal.progress

    @property
    def inherited_parameters(self) -> dict[str, Any]:
        """What a resumed run must add to its parameters, so that its rows run as the first did."""
        return self._journal.inherited

    def refuse_to_replace(self, input_rows: int | None) -> None:
        """Raise StartError unless the file is empty, or is a finished output that is untouched."""
        if not self._path:
            return
        record = read_journal(self._path)
        if record and self._has_content:
            rows = record["progress"]["rows"]
            is_finished = record.get("finished", rows == input_rows)  # Version 1 lacks the key.
            if rows and not is_finished:
                raise StartError(
                    f"{self._path} has {rows} rows of a run that did not finish. "
                    "Add --resume to go on with it, or --overwrite to replace it"
                )
        if self._path.is_file() and self._path.stat().st_size and not self._is_as_written(record):
            reason = "has been changed since it was written" if record else "exists"
            raise StartError(f"{self._path} {reason}. Add --overwrite, or name another file")

    def refuse_if_files_are_newer(self, files_by_kind: dict[str, list[str]]) -> None:
        """Raise StartError if a file has changed since a journal that has no digest of it."""
        record = read_journal(self._path) if self._path and self.progress.rows else None
        if self._path and record and record["version"] < 3:
            saved_at = journal_path(self._path).stat().st_mtime
            for kind, paths in files_by_kind.items():
                if any(Path(path).expanduser().stat().st_mtime > saved_at for path in paths):
                    raise self._cannot_resume(f"its {kind} has changed since")

    def resume(self, rows: Iterator[Row], identity: IdentityByVersion) -> bool:
        """Take over an earlier run's progress, and consume the `rows` that it answered.

        Returns True if a spooled output is already complete, so that nothing is left to do. Raises
        StartError, with no file changed, if the earlier run differs from this one.
        """
        assert self._path is not None
        record = read_journal(self._path)
        if self._has_content:
            record = self._restore_progress(record, rows, identity)
            self._check_written_bytes(record)
            return False
        if not self._spool_path or not self._path.exists():
            return False  # There was no earlier run.
        if record and not record.get("finished"):
            return False  # The earlier run wrote no row, and the output is older than that run.
        self._restore_progress(record, rows, identity)
        if next(rows, None):
            raise self._cannot_resume("it came from another input")
        return True

    def begin(self, identity: IdentityByVersion) -> None:
        """Cut the file back to what was resumed, which may be nothing, and start the journal."""
        if self._path and self._is_regular_file:
            self.file.truncate(self.progress.size)
            if self._spool_path:  # The last run's output stays until this one has finished.
                self._journal.converted_digest = (read_journal(self._path) or {}).get("converted")
            self._journal.open(journal_path(self._path), identity(JOURNAL_VERSION))

    def write(self, data: bytes, rows: Sequence[Row] = (), failed: int = 0) -> None:
        """Append `data`, which holds the results of `rows`, and then record it in the journal."""
        self.file.write(data)
        self.file.flush()
        self._journal.output_digest.update(data)
        self._journal.digest_rows(rows)
        self.progress.size += len(data)
        self.progress.rows += len(rows)
        self.progress.failed += failed
        self._journal.save()

    def read_start(self) -> bytes:
        """Return the first bytes that an earlier run wrote, which are enough to hold a header."""
        with open(self.file.name, "rb") as file:
            return file.read(_READ_BYTES)

    def finish(self, convert_spool: Callable[[IO[bytes], IO[bytes]], None]) -> None:
        """Mark the run as finished. If it is spooled, first `convert_spool(spool, output)`."""
        if self._path and self._spool_path:
            with (
                self._spool_path.open("rb") as spool,
                open_atomically(self._path.resolve()) as file,
            ):
                convert_spool(spool, file)
            self._journal.converted_digest = _file_digest(self._path)
        self._journal.save(is_finished=True)
        if self._spool_path:
            self.file.truncate(0)

    def _restore_progress(
        self, record: dict[str, Any] | None, rows: Iterator[Row], identity: IdentityByVersion
    ) -> dict[str, Any]:
        """Check that the journal's record is of this run and of these rows, and return it."""
        assert self._path is not None
        if record is None:
            raise self._cannot_resume(f"its journal, {journal_path(self._path).name}, is missing")
        if record.get("version") not in range(1, JOURNAL_VERSION + 1):
            raise self._cannot_resume("its journal is of a later version")
        for aspect, digest in identity(record["version"]).items():
            if record["run"].get(aspect) != digest:
                raise self._cannot_resume(f"it came from a run with another {aspect}")
        self._journal.progress = RunProgress(**record["progress"])
        self._journal.inherited = record.get("inherited", {})
        if record["version"] == 1:
            self._journal.inherited = dict(VERSION_1_PARAMETERS)
        self._journal.digest_rows(islice(rows, self.progress.rows))
        if self._journal.input_digest.hexdigest() != record["read"]:
            raise self._cannot_resume("it came from another input")
        return record

    def _check_written_bytes(self, record: dict[str, Any]) -> None:
        """Check the file up to its recorded size. A kill may have left part of a chunk after it."""
        digest = self._journal.output_digest
        with open(self.file.name, "rb") as file:
            while block := file.read(min(_READ_BYTES, self.progress.size - file.tell())):
                digest.update(block)
            has_more = bool(file.read(1))
        if digest.hexdigest() != record["written"] or (has_more and record.get("finished")):
            raise self._cannot_resume("it has been changed since")

    def _is_as_written(self, record: dict[str, Any] | None) -> bool:
        """Return whether the output is exactly what the run of this journal left."""
        assert self._path is not None
        if record is None:
            return False
        if not self._spool_path:
            return bool(_file_digest(self._path) == record["written"])
        if record["version"] >= 3:
            return bool(_file_digest(self._path) == record.get("converted"))
        is_older = self._path.stat().st_mtime <= journal_path(self._path).stat().st_mtime
        return bool(record.get("finished") and is_older)

    def _cannot_resume(self, reason: str) -> StartError:
        return StartError(
            f"Cannot resume {self._path}: {reason}. To replace it, give --overwrite for --resume"
        )

    @property
    def _is_regular_file(self) -> bool:
        """Whether chunks go to a file on disk, and not to stdout, a pipe or a device."""
        appended_path = self._spool_path or self._path
        return appended_path is not None and appended_path.is_file()

    @property
    def _has_content(self) -> bool:
        return self._is_regular_file and os.fstat(self.file.fileno()).st_size > 0

    def _lock(self) -> None:
        """Take a lock that the kernel releases when this process ends, however it ends."""
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(
                f"Another run is writing {self._path}. Wait for it, or name another file"
            ) from None

    def _refuse_if_input(self) -> None:
        if not self._path or not self._path.exists():
            return
        output_stat = self._path.stat()
        for input_path in self._input_paths:
            input_stat = os.stat(0 if input_path == STDIN else input_path)
            if os.path.samestat(output_stat, input_stat):
                raise StartError("--output is the input, which would be lost. Name another file")

    def _remove_empty_spool(self) -> None:
        if self._spool_path and not self._has_content:
            self._spool_path.unlink(missing_ok=True)


def _file_digest(path: Path) -> str | None:
    """Return the SHA-256 of a regular file, or None for a pipe or a device."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
