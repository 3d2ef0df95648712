"""seqserve.lock: for each result, hashes of what its units were last translated from.

It is JSON, sorted and with a line for each unit, so that it merges well. It is written once, at the
end of a run. Until then each result's record goes to a journal beside it, before the result itself
is written, so a run that is killed leaves the two in step.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.formats.atomic import write_atomically
from seqserve.translation.update.plan import Record, digest

LOCK_NAME, VERSION = "seqserve.lock", 1
_JOURNAL_NAME = ".seqserve.lock.journal"
_CONFLICT = re.compile(r"(?m)^(?:<{7}|={7}|>{7})")
_HASHES = re.compile(r"\S+ \S+")
_BLOCK = re.compile(r"\S+ \S+ \S \d+ \w+")


class Lock:
    """The lock of one folder, for results anywhere under it."""

    def __init__(self, folder: Path) -> None:
        """Read it, with what a killed run left in its journal. Raises StartError."""
        self._folder, self._journal = folder, folder / _JOURNAL_NAME
        self._path = folder / LOCK_NAME
        self._records = self._read() if self._path.exists() else {}
        self._has_changed = self._journal.exists()
        for line in self._journal.read_text().split("\n")[:-1] if self._has_changed else ():
            try:
                name, path, before, record = json.loads(line)
            except ValueError:  # a kill cut it short, so its result was not written
                continue
            result = folder / path
            if result.exists() and digest(result.read_bytes()) != before:
                self._records[name] = record

    @staticmethod
    def folder_for(result: Path) -> Path | None:
        """Return the nearest folder above a result that has a lock, within its repository."""
        for folder in result.parents:
            if (folder / LOCK_NAME).exists() or (folder / _JOURNAL_NAME).exists():
                return folder
            if (folder / ".git").exists():
                break
        return None

    def record_of(self, result: Path, language: str) -> Record:
        """Return a result's record, which is empty if it has none."""
        return self._records.get(self._name(result, language), {})

    def announce(self, result: Path, language: str, before: bytes | None, record: Record) -> None:
        """Note the record that a result will have, once it is no longer as it was `before`."""
        path = result.relative_to(self._folder).as_posix()
        entry = [self._name(result, language), path, digest(before or b""), record]
        with self._journal.open("a") as journal:
            journal.write(f"\n{json.dumps(entry)}\n")
            journal.flush()
            os.fsync(journal.fileno())
        self._has_changed = True

    def set(self, result: Path, language: str, record: Record) -> None:
        """Take a result's new record."""
        self._has_changed |= self.record_of(result, language) != record
        self._records[self._name(result, language)] = record

    def save(self) -> None:
        """Write the lock, if anything in it has changed. Raises OSError."""
        if self._has_changed:
            content = {"results": self._records, "version": VERSION}
            text = json.dumps(content, ensure_ascii=False, indent=1, sort_keys=True)
            write_atomically(self._path, f"{text}\n".encode(errors="backslashreplace"))
            self._journal.unlink(missing_ok=True)

    def _name(self, result: Path, language: str) -> str:
        return f"{result.relative_to(self._folder).as_posix()} ({language})"

    def _read(self) -> dict[str, Record]:
        try:
            text = self._path.read_text("utf-8-sig", "replace")
            if conflict := _CONFLICT.search(text):
                problem = "it has a merge conflict. Keep the side of each that its result has"
                raise self._error(text, conflict.start(), problem)
            content = json.loads(text)
        except OSError as error:
            raise StartError(f"Cannot read {self._path}: {error.strerror}") from None
        except json.JSONDecodeError as error:
            raise self._error(text, error.pos, f"it is broken: {error.msg}") from None
        if not isinstance(content, dict) or not isinstance(content.get("results"), dict):
            raise self._error(text, 0, "it is not a lock of seqserve's")
        if content.get("version") != VERSION:
            problem = f"its version is not {VERSION}. Upgrade seqserve"
            raise self._error(text, text.rfind('"version"'), problem)
        for name, record in content["results"].items():
            if not _is_record(record):
                raise self._error(text, text.find(name), f"the record of {name} is broken")
        return dict(content["results"])

    def _error(self, text: str, offset: int, problem: str) -> StartError:
        line = text.count("\n", 0, max(offset, 0)) + 1
        return StartError(f"{self._path}: line {line}: {problem}")


def _is_record(record: Any) -> bool:
    try:
        hashes = [*record.get("keys", {}).values(), record.get("whole", "- -")]
        blocks = record.get("blocks", ())
        return all(map(_HASHES.fullmatch, hashes)) and all(map(_BLOCK.fullmatch, blocks))
    except (AttributeError, TypeError):
        return False
