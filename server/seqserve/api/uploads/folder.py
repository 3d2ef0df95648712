"""The `state_dir`. Replicas that share it agree by file locks, which end with their process."""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from seqserve.request.context import current_key_name
from seqserve.request.errors import InternalError, InvalidRequestError

log = logging.getLogger(__name__)

OWNER_CHARS = 12


class StateFolder:
    def __init__(self, setting: str | None) -> None:
        home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self.is_on = setting != "none"
        self.root = Path(setting or Path(home, "seqserve")).expanduser().absolute()

    @contextlib.contextmanager
    def changing(self, *parts: str) -> Iterator[Path]:
        """Makes a folder within it, and has it alone. It blocks, so call it on a thread."""
        if not self.is_on:
            raise InvalidRequestError(
                "This server keeps no glossaries or documents. Its operator can set state_dir."
            )
        try:
            (top := self.root / parts[0]).mkdir(0o700, parents=True, exist_ok=True)
            (path := top.joinpath(*parts[1:])).mkdir(exist_ok=True)
            with (path / ".lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield path
        except OSError as error:
            log.error("Cannot write to state_dir, %s: %s.", self.root, error.strerror)
            raise InternalError(
                f"The server cannot write to state_dir: {error.strerror}."
            ) from None


def owner() -> str:
    """The caller's part of a file's name. Those with no named key are all one owner."""
    return hashlib.sha256(current_key_name().encode()).hexdigest()[:OWNER_CHARS]


def try_lock(path: Path) -> IO[bytes] | None:
    """The lock is held until the file is closed. None if another has it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def versioned(line: bytes, version: int) -> dict[str, Any]:
    """A record, less its version."""
    record: dict[str, Any] = json.loads(line)
    if (own := record.pop("version")) != version:
        raise InternalError(f"A later seqserve stored this, in version {own}. Upgrade this one.")
    return record
