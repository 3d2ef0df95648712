"""Stores an uploaded document in a folder of its own, `documents/ID/`. Every call here blocks.

    job.json     the job's state. The document exists once this file does.
    input        the upload, until the job ends
    terms.json   its glossary's entries, until the job ends
    work/        its texts and their translations so far, while it runs
    output       the translation
    fetched      an empty file, made at the first download
    lock         locked by the replica that is translating the document

An id begins with its owner's id. To read a document, a caller also needs its secret key.
"""

import contextlib
import hashlib
import hmac
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, Self

from seqserve.api.uploads.folder import (
    OWNER_ID_CHARS,
    StateFolder,
    parse_versioned,
    try_lock,
)
from seqserve.formats.atomic import write_atomically
from seqserve.request.errors import NotFoundError, OverloadedError

FORMAT_VERSION = 1
MAX_DOCUMENTS = 1000  # of one owner
MAX_OWNER_BYTES = 1 << 30  # of all the documents of one owner
KEEP_SECONDS = 24 * 3600  # after its last change
KEEP_FETCHED_SECONDS = 600  # after its first download, so that a broken one can be tried again
ID_CHARS = 32
KEY_BYTES = 32
_DOCUMENT_ID = re.compile(rf"[0-9a-f]{{{ID_CHARS}}}")


@dataclass
class DocumentJob:
    """The state of a document's translation. Its fields' names are the keys of `job.json`."""

    name: str  # the uploaded file's name. It is never part of a path, only of a reply's header.
    source: str | None  # a language, or None to detect it
    target: str
    caller: str
    key_name: str  # the name of the caller's API key
    key_digest: str = ""  # a hash of the document's secret key
    status: Literal["queued", "translating", "done", "error"] = "queued"
    starts: int = 0  # how often it has been started, not counting runs ended by a clean shutdown
    characters: int = 0  # how many there are to translate
    done: int = 0  # how many of those characters are translated
    seconds: float = 0  # how long they took
    error: str = ""
    warnings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        """True if the job has succeeded or failed."""
        return self.status in ("done", "error")


def no_such_document() -> NotFoundError:
    """Return the one error for a document that is missing, expired, or not the caller's."""
    return NotFoundError("There is no such document, or it has been deleted.")


@dataclass(frozen=True)
class DocumentFiles:
    """The folder of one document."""

    path: Path

    @classmethod
    def create(
        cls, folder: StateFolder, job: DocumentJob, data: bytes, terms: Mapping[str, str]
    ) -> tuple[Self, str]:
        """Store a new document, and return its folder and its secret key.

        Raises OverloadedError if the owner has no room for it. A failure leaves nothing behind.
        """
        key = secrets.token_hex(KEY_BYTES)
        job.key_digest = _digest(key)
        owner_id = folder.owner_ids()[0]
        terms_json = json.dumps(terms).encode()
        with folder.locked("documents") as root:
            _check_quota(root, owner_id, len(data) + len(terms_json))
            random_part = secrets.token_hex((ID_CHARS - OWNER_ID_CHARS) // 2)
            files = cls(root / f"{owner_id}{random_part}")
            files.path.mkdir()
            with contextlib.ExitStack() as undo:
                undo.callback(files.delete)
                write_atomically(files.path / "input", data)
                write_atomically(files.path / "terms.json", terms_json)
                files.save_job(job)
                undo.pop_all()
        return files, key

    @classmethod
    def find(cls, folder: StateFolder, document_id: str, key: str) -> tuple[Self, DocumentJob]:
        """Return the document with this id and secret key, and its job. Raises NotFoundError."""
        document_id = document_id.lower()
        if not folder.is_enabled or not _DOCUMENT_ID.fullmatch(document_id):
            raise no_such_document()
        files = cls(folder.root / "documents" / document_id)
        job = files.load_job()
        if job is None or not hmac.compare_digest(job.key_digest, _digest(key.lower())):
            raise no_such_document()
        if files.has_expired() or not files.is_owned(folder, job):
            raise no_such_document()
        return files, job

    @classmethod
    def list_all(cls, folder: StateFolder) -> list[Self]:
        """Return the documents of every owner."""
        if not folder.is_enabled:
            return []
        paths = folder.root.glob("documents/*")
        return [cls(path) for path in paths if _DOCUMENT_ID.fullmatch(path.name)]

    @property
    def id(self) -> str:
        """The document's id, in lower case."""
        return self.path.name

    @property
    def input_path(self) -> Path:
        return self.path / "input"

    def is_owned(self, folder: StateFolder, job: DocumentJob) -> bool:
        """Return whether it belongs to one of this server's keys, and not to another server's."""
        return self.id[:OWNER_ID_CHARS] in folder.owner_ids(job.key_name)

    def load_job(self) -> DocumentJob | None:
        """Return the stored job, or None if the document does not exist, or not yet."""
        try:
            data = (self.path / "job.json").read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return parse_versioned(data, FORMAT_VERSION, DocumentJob)

    def save_job(self, job: DocumentJob) -> None:
        """Replace the stored job atomically. Raises OSError."""
        record = {"version": FORMAT_VERSION} | asdict(job)
        write_atomically(self.path / "job.json", json.dumps(record).encode())

    def try_lock(self) -> IO[bytes] | None:
        """Return the lock on translating this document, or None if it is already held."""
        return try_lock(self.path / "lock")

    def read_terms(self) -> dict[str, str]:
        """Return the entries of its glossary."""
        terms: dict[str, str] = json.loads((self.path / "terms.json").read_text())
        return terms

    def work_folder(self) -> Path:
        """Return the folder for its translation's own files, and make it if need be."""
        (self.path / "work").mkdir(exist_ok=True)
        return self.path / "work"

    def finish(self, job: DocumentJob, output: Path | None) -> None:
        """Store the ended job and its output, if any, and only then delete the input.

        Raises OSError, after which it can be called again.
        """
        if output and output.exists():
            with output.open("rb") as file:
                os.fsync(file.fileno())
            output.replace(self.path / "output")
        shutil.rmtree(self.path / "work", ignore_errors=True)
        self.save_job(job)
        for name in ("input", "terms.json"):
            (self.path / name).unlink(missing_ok=True)

    def fetch_output(self) -> Path:
        """Return the translation's path. The first call starts the countdown to its deletion."""
        with contextlib.suppress(OSError):
            (self.path / "fetched").touch(exist_ok=False)
        return self.path / "output"

    def is_unfinished(self) -> bool:
        """Return whether the document still has its input, without reading its job."""
        return self.input_path.exists()

    def has_expired(self) -> bool:
        """Return whether the document is due to be deleted, or has been."""
        with contextlib.suppress(FileNotFoundError):
            return _age_in_seconds(self.path / "fetched") > KEEP_FETCHED_SECONDS
        with contextlib.suppress(FileNotFoundError):
            return _age_in_seconds(self.path) > KEEP_SECONDS
        return True

    def delete(self) -> None:
        """Delete the folder, as far as that is possible. This raises nothing."""
        shutil.rmtree(self.path, ignore_errors=True)


def _check_quota(root: Path, owner_id: str, new_bytes: int) -> None:
    """Raise OverloadedError unless the owner has room for one more document of this size."""
    folders = list(root.glob(f"{owner_id}*"))
    if (
        len(folders) >= MAX_DOCUMENTS
        or sum(map(_folder_bytes, folders)) + new_bytes > MAX_OWNER_BYTES
    ):
        raise OverloadedError(
            f"A caller may keep {MAX_DOCUMENTS} documents, of {MAX_OWNER_BYTES >> 20} MiB in "
            f"all. Each is deleted {KEEP_FETCHED_SECONDS // 60} minutes after it is fetched."
        )


def _folder_bytes(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.iterdir())
    except FileNotFoundError:  # its job has just ended, or it has just expired
        return 0


def _age_in_seconds(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
