"""The output file, and beside it the journal that lets `--resume` go on after a kill."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from seqserve.contract.errors import StartError
from seqserve.formats.atomic import replacing
from seqserve.formats.tables import STDIN, Row

JOURNAL_VERSION = 2
_RECORD_BYTES = 1024

Identity = Callable[[int], dict[str, str]]  # of the run, as a version of the journal has it


@dataclass
class Progress:
    rows: int = 0
    failed: int = 0
    size: int = 0  # of the output


class Output:
    """The journal is one short record, which a single write replaces after each row is out.

    Entering takes the file for this run. What it held stays whole until `begin`.
    """

    def __init__(
        self, path: Path | None, sources: Sequence[Path], is_spooled: bool = False
    ) -> None:
        """With no `path` it is stdout. A spooled one's rows gather in .NAME.rows until the last."""
        self.progress = Progress()
        self._name = path
        self._path = path.with_name(f".{path.name}.rows") if path and is_spooled else path
        self._sources = sources
        self._run: dict[str, str] = {}
        self._read, self._written = hashlib.sha256(), hashlib.sha256()
        self._journal: IO[bytes] | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.file = stack.enter_context(
                open(self._path or 1, "ab" if self._path else "wb", closefd=bool(self._path))
            )
            if self._is_file:
                self._lock()
                stack.callback(self._drop_an_empty_spool)
                self._refuse_the_input()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def refuse_if_unfinished(self, total: int | None) -> None:
        """`total` counts the input's rows."""
        record = self._last_record() or {"progress": {"rows": 0}}
        rows = record["progress"]["rows"]
        if rows and not record.get("finished", rows == total):  # version 1 does not say
            raise StartError(
                f"{self._name} has {rows} rows of a run that did not finish. "
                "Add --resume to go on with it, or --overwrite to replace it"
            )

    def skip_answered(self, rows: Iterator[Row], identity: Identity) -> bool:
        """Takes the rows that an earlier run answered. A refusal changes nothing.

        True if a spooled file is already whole.
        """
        assert self._name is not None
        is_whole = not self._has_content and self._path != self._name and self._name.exists()
        if not self._has_content and not is_whole:
            return False
        record = self._last_record(is_whole)
        if is_whole and record and not record.get("finished"):  # its run had no row yet
            return False
        if record is None:
            raise self._refusal(f"its journal, {self._journal_path().name}, is missing")
        if record.get("version") not in range(1, JOURNAL_VERSION + 1):
            raise self._refusal("its journal is of a later version")
        then, now = record["run"], identity(record["version"])
        if changed := [name for name, own in now.items() if then.get(name) != own]:
            raise self._refusal(f"it came from a run with another {changed[0]}")
        self.progress = Progress(**record["progress"])
        for _, row in zip(range(self.progress.rows), rows, strict=False):
            self._note_read(row)
        if self._read.hexdigest() != record["read"] or (is_whole and next(rows, None)):
            raise self._refusal("it came from another input")
        if is_whole:
            return True
        with open(self.file.name, "rb") as file:
            while block := file.read(min(1 << 20, self.progress.size - file.tell())):
                self._written.update(block)
        if self._written.hexdigest() != record["written"]:
            raise self._refusal("it has been changed since")
        return False

    def begin(self, identity: Identity) -> None:
        self._run = identity(JOURNAL_VERSION)
        if self._is_file:
            self.file.truncate(self.progress.size)
            with contextlib.suppress(OSError):  # such as for /dev/stdout. --resume then says so.
                descriptor = os.open(self._journal_path(), os.O_WRONLY | os.O_CREAT, 0o666)
                self._journal = self._stack.enter_context(os.fdopen(descriptor, "wb", buffering=0))
            self._record()

    def write(self, data: bytes, rows: Sequence[Row] = (), failed: int = 0) -> None:
        self.file.write(data)
        self.file.flush()
        self._written.update(data)
        self.progress.size += len(data)
        for row in rows:
            self._note_read(row)
        self.progress.rows += len(rows)
        self.progress.failed += failed
        self._record()

    def first_bytes(self) -> bytes:
        assert self._path is not None
        with self._path.open("rb") as file:
            return file.read(1 << 20)

    def finish(self, convert: Callable[[IO[bytes], IO[bytes]], None]) -> None:
        """`convert` writes the file from its spool."""
        is_spooled = self._path != self._name
        if is_spooled and self._path and self._name:
            with self._path.open("rb") as spool, replacing(self._name.resolve()) as file:
                convert(spool, file)
        self._record(is_finished=True)
        if is_spooled:
            self.file.truncate(0)

    def _drop_an_empty_spool(self) -> None:
        if self._path and self._path != self._name and not self._has_content:
            self._path.unlink(missing_ok=True)

    @property
    def _is_file(self) -> bool:
        return bool(self._path and self._path.is_file())

    @property
    def _has_content(self) -> bool:
        return self._is_file and os.fstat(self.file.fileno()).st_size > 0

    def _refuse_the_input(self) -> None:
        own = self._name.stat() if self._name and self._name.exists() else None
        inputs = (os.stat(0 if source == STDIN else source) for source in self._sources)
        if own and any(os.path.samestat(own, read) for read in inputs):
            raise StartError("--output is the input, which would be lost. Name another file")

    def _lock(self) -> None:
        """The kernel lets go of it when this process ends, in whatever way."""
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(
                f"Another run is writing {self._name}. Wait for it, or name another file"
            ) from None

    def _last_record(self, is_whole: bool = False) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError):
            has_rows = is_whole or self._has_content
            record = json.loads(self._journal_path().read_bytes()) if has_rows else None
            return record if isinstance(record, dict) and "progress" in record else None
        return None

    def _note_read(self, row: Row) -> None:
        """This text is part of the journal's format."""
        cells, problem, blank = map(repr, (row.cells, row.problem, row.blank))
        text = f"Row(line={row.line}, cells={cells}, problem={problem}, blank={blank})"
        self._read.update(f"{text}{row.file or ''}".encode(errors="surrogateescape"))

    def _record(self, is_finished: bool = False) -> None:
        if self._journal:
            record = {"version": JOURNAL_VERSION, "run": self._run, "progress": vars(self.progress)}
            record |= {"read": self._read.hexdigest(), "written": self._written.hexdigest()}
            text = json.dumps(record | {"finished": is_finished})
            os.pwrite(self._journal.fileno(), text.encode().ljust(_RECORD_BYTES), 0)

    def _journal_path(self) -> Path:
        assert self._name is not None
        return self._name.with_name(f".{self._name.name}.resume")

    def _refusal(self, reason: str) -> StartError:
        return StartError(
            f"Cannot resume {self._name}: {reason}. To replace it, give --overwrite for --resume"
        )
