"""An uploaded document's folder, `documents/ID/`. Every call here blocks.

It has `job.json`, and `input` and `terms.json` until they have given `output`. Whoever holds its
`lock` is translating it.
"""

import contextlib
import hashlib
import hmac
import json
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from seqserve.api.uploads.folder import OWNER_CHARS, StateFolder, owner, try_lock, versioned
from seqserve.formats.atomic import write_whole
from seqserve.request.errors import NotFoundError, OverloadedError

VERSION = 1
MAX_DOCUMENTS, MAX_BYTES = 1000, 1 << 30  # of one owner
KEPT_SECONDS = 24 * 3600  # after its last change
FETCHED_SECONDS = 600  # so that a broken download can be tried again
ID_CHARS = 32
_ID = re.compile(rf"[0-9a-f]{{{ID_CHARS}}}")


@dataclass
class Job:
    name: str  # the upload's, which is only ever sent back in a header
    source: str | None
    target: str
    caller: str
    key_name: str
    key_digest: str = ""
    status: Literal["queued", "translating", "done", "error"] = "queued"
    starts: int = 0  # that never ended
    characters: int = 0
    done: int = 0  # of those
    seconds: float = 0  # that they took
    error: str = ""
    warnings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return self.status in ("done", "error")


@dataclass(frozen=True)
class DocumentFiles:
    path: Path

    @classmethod
    def create(
        cls, folder: StateFolder, job: Job, data: bytes, terms: Mapping[str, str]
    ) -> "tuple[DocumentFiles, str, IO[bytes]]":
        """With its key, and its lock. It counts as there once it has its job.json."""
        key, prefix = secrets.token_hex(32), owner()
        job.key_digest, entries = _digest(key), json.dumps(terms).encode()
        with folder.changing("documents") as root:
            own = list(root.glob(f"{prefix}*"))
            if len(own) >= MAX_DOCUMENTS or sum(map(_size, own)) + len(data + entries) > MAX_BYTES:
                raise OverloadedError(
                    f"A caller may keep {MAX_DOCUMENTS} documents, of {MAX_BYTES >> 20} MiB in "
                    f"all. Each is deleted {FETCHED_SECONDS // 60} minutes after it is fetched."
                )
            files = cls(root / (prefix + secrets.token_hex((ID_CHARS - OWNER_CHARS) // 2)))
            files.path.mkdir()
            with contextlib.ExitStack() as undo:
                undo.callback(files.delete)
                lock = files.take()
                assert lock is not None
                undo.callback(lock.close)
                write_whole(files.path / "input", data)
                write_whole(files.path / "terms.json", entries)
                files.save(job)
                undo.pop_all()
        return files, key, lock

    @classmethod
    def find(cls, folder: StateFolder, id_: str, key: str) -> "tuple[DocumentFiles, Job]":
        if folder.is_on and _ID.fullmatch(id_ := id_.lower()):
            files = cls(folder.root / "documents" / id_)
            job = files.job()
            is_its_key = job and hmac.compare_digest(job.key_digest, _digest(key.lower()))
            if job and is_its_key and not files.has_expired():
                return files, job
        raise NotFoundError("There is no such document, or it has been deleted.")

    @classmethod
    def all(cls, folder: StateFolder) -> "Iterator[DocumentFiles]":
        paths = folder.root.glob("documents/*") if folder.is_on else ()
        return (cls(path) for path in paths if _ID.fullmatch(path.name))

    def job(self) -> Job | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return Job(**versioned((self.path / "job.json").read_bytes(), VERSION))
        return None

    def save(self, job: Job) -> None:
        write_whole(self.path / "job.json", json.dumps({"version": VERSION} | asdict(job)).encode())

    def take(self) -> IO[bytes] | None:
        return try_lock(self.path / "lock")

    def read(self) -> tuple[bytes, dict[str, str]]:
        return (self.path / "input").read_bytes(), json.loads(
            (self.path / "terms.json").read_text()
        )

    def end(self, job: Job, output: bytes | None) -> None:
        if output is not None:
            write_whole(self.path / "output", output)
        self.save(job)
        for name in ("input", "terms.json"):
            (self.path / name).unlink(missing_ok=True)

    def fetch(self) -> bytes:
        data = (self.path / "output").read_bytes()
        with contextlib.suppress(OSError):
            (self.path / "fetched").touch(exist_ok=False)
        return data

    def is_unfinished(self) -> bool:
        return (self.path / "input").exists()

    def has_expired(self) -> bool:
        for path, seconds in ((self.path / "fetched", FETCHED_SECONDS), (self.path, KEPT_SECONDS)):
            with contextlib.suppress(FileNotFoundError):
                return time.time() - path.stat().st_mtime > seconds
        return True

    def delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def _size(folder: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # it has just ended, or expired
        return sum(path.stat().st_size for path in folder.iterdir())
    return 0
