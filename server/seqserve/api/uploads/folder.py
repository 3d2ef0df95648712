"""The folder that the setting `state_dir` names.

Replicas that share it coordinate by file locks, which are released when their process ends.
"""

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

OWNER_ID_CHARS = 12


class StateFolder:
    """The `state_dir`. The value "none" disables it, and by default it is under XDG_STATE_HOME."""

    def __init__(self, state_dir: str | None) -> None:
        state_home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self.is_enabled = state_dir != "none"
        self.root = Path(state_dir or Path(state_home, "seqserve")).expanduser().absolute()

    @contextlib.contextmanager
    def locked(self, section: str, subfolder: str = "") -> Iterator[Path]:
        """Create the folder `section/subfolder`, lock it against other writers, and yield its path.

        This blocks, so call it on a thread. Raises InvalidRequestError if the folder is disabled,
        and InternalError for any OSError, even one from inside the `with` block.
        """
        if not self.is_enabled:
            raise InvalidRequestError(
                "This server keeps no glossaries or documents. Its operator can set state_dir."
            )
        path = self.root / section / subfolder
        try:
            (self.root / section).mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(exist_ok=True)
            with (path / ".lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield path
        except OSError as error:
            log.error("Cannot write to state_dir, %s: %s.", self.root, error.strerror)
            raise InternalError(
                f"The server cannot write to state_dir: {error.strerror}."
            ) from None


def current_owner_id() -> str:
    """Return the id under which the current request's uploads are filed.

    It is a hash of the name of the request's API key. All callers with no named key share one id.
    """
    return hashlib.sha256(current_key_name().encode()).hexdigest()[:OWNER_ID_CHARS]


def try_lock(path: Path) -> IO[bytes] | None:
    """Return an open file that holds the lock until it is closed, or None if the lock is taken."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def parse_versioned(data: bytes, expected_version: int) -> dict[str, Any]:
    """Return a stored JSON object without its `version`. Raises InternalError if that differs."""
    record: dict[str, Any] = json.loads(data)
    version = record.pop("version")
    if version != expected_version:
        raise InternalError(
            f"A later seqserve stored this, in version {version}. Upgrade this one."
        )
    return record
