"""The journal beside an output, `.NAME.resume`, which lets `--resume` go on after a kill.

It is one short JSON record, which a single write replaces after each chunk of the output. It holds
the run's identity, its progress, and digests of the rows read and of the bytes written so far.
Version 2 lacks the digests of catalogs and the like, and version 1 does not say if it finished.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqserve.formats.tables import Row

JOURNAL_VERSION = 3
_RECORD_BYTES = 2048  # A record is padded to this, so that it wholly covers the one before it.


@dataclass
class RunProgress:
    """How much of the output is written. The journal stores these fields by name."""

    rows: int = 0
    failed: int = 0  # of those rows
    size: int = 0  # of the output, in bytes


class Journal:
    """Tracks a run's progress, and saves it to a file from `open` until `close`."""

    def __init__(self) -> None:
        self.progress = RunProgress()
        self.input_digest = hashlib.sha256()
        self.output_digest = hashlib.sha256()
        # Parameters that the run has only so that it goes on as an older release began it.
        self.inherited: dict[str, Any] = {}
        self.converted_digest: str | None = None  # of the output that was made from a spool
        self._identity: dict[str, str] = {}
        self._descriptor: int | None = None

    def open(self, path: Path, identity: dict[str, str]) -> None:
        """Start to save the progress of the run that has this identity."""
        self._identity = identity
        # The run goes on with no journal if there can be none, as beside /dev/stdout. A later
        # `--resume` then says that it is missing.
        with contextlib.suppress(OSError):
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        self.save()

    def close(self) -> None:
        """Stop saving. The file keeps its last record."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def digest_rows(self, rows: Iterable[Row]) -> None:
        """Add rows to the input's digest."""
        for row in rows:
            # This text is part of the journal's format, so it must not follow changes to `Row`.
            text = (
                f"Row(line={row.line}, cells={row.cells!r}, problem={row.problem!r}, "
                f"blank={row.blank!r}){row.file or ''}"
            )
            self.input_digest.update(text.encode(errors="surrogateescape"))

    def save(self, is_finished: bool = False) -> None:
        """Replace the file's record, if the journal is open."""
        if self._descriptor is None:
            return
        record = {
            "version": JOURNAL_VERSION,
            "run": self._identity,
            "progress": vars(self.progress),
            "read": self.input_digest.hexdigest(),
            "written": self.output_digest.hexdigest(),
            "finished": is_finished,
            "converted": self.converted_digest,
            "inherited": self.inherited,
        }
        os.pwrite(self._descriptor, json.dumps(record).encode().ljust(_RECORD_BYTES), 0)


def journal_path(output_path: Path) -> Path:
    """Return where an output's journal is kept."""
    return output_path.with_name(f".{output_path.name}.resume")


def read_journal(output_path: Path) -> dict[str, Any] | None:
    """Return the record that an earlier run saved for this output, or None if there is none."""
    try:
        record = json.loads(journal_path(output_path).read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and "progress" in record else None
