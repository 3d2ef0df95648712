"""The folder that the setting `state_dir` names.

Replicas that share it coordinate by file locks, which are released when their process ends.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter

from seqserve.request.api_keys import parse_keys
from seqserve.request.context import current_key_name
from seqserve.request.errors import InternalError, InvalidRequestError, UnavailableError
from seqserve.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
OWNER_ID_CHARS = 12
_adapter_for: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class StateFolder:
    """The `state_dir`. The value "none" disables it, and by default it is under XDG_STATE_HOME."""

    def __init__(self, settings: Settings) -> None:
        state_dir = settings.state_dir
        self._keys, self._former_keys = (
            parse_keys(setting.get_secret_value()) if setting else {"": ""}
            for setting in (settings.api_key, settings.former_api_key)
        )
        self._is_default = state_dir is None
        state_home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self.is_enabled = state_dir != "none"
        self.root = Path(state_dir or Path(state_home, "seqserve")).expanduser().absolute()

    def owner_ids(self, key_name: str | None = None) -> list[str]:
        """Return the ids whose uploads a key may open, beginning with the one that it stores under.

        The key is the current request's by default. One that this server lacks has no ids. An id
        is a hash of the key itself, so another server on this folder cannot open what the key
        guards. The last id is a hash of its name alone. That one is all there is with no key, and
        for a named key in a folder that the operator has named, and it has all the older uploads.
        """
        name = current_key_name() if key_name is None else key_name
        if name not in self._keys:
            return []
        by_name = hashlib.sha256(name.encode()).hexdigest()[:OWNER_ID_CHARS]
        if not self._keys[name] or (name and not self._is_default):
            return [by_name]
        keys = (self._keys[name], self._former_keys.get(name))
        return [*(_key_id(name, key) for key in keys if key), by_name]

    def changed_owners(self) -> list[tuple[str, str]]:
        """Return the id of each key that has changed, with that of its former key."""
        names = (name for name in self._keys if self.is_enabled and self._former_keys.get(name))
        all_ids = (self.owner_ids(name)[:-1] for name in names)
        return [(ids[0], ids[1]) for ids in all_ids if len(set(ids)) == 2]

    @contextlib.contextmanager
    def locked(self, section: str, subfolder: str = "") -> Iterator[Path]:
        """Create the folder `section/subfolder`, lock it against other writers, and yield its path.

        This blocks, so call it on a thread. Raises InvalidRequestError if the folder is disabled,
        and for any OSError, even one from inside the `with` block, UnavailableError if the disk is
        full and otherwise InternalError.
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
            message = f"The server cannot write to state_dir: {error.strerror}."
            if error.errno in DISK_FULL:
                raise UnavailableError(f"{message} Try again.") from None
            raise InternalError(message) from None


@functools.cache
def _key_id(name: str, key: str) -> str:
    """A download link shows the id, so the hash is a slow one."""
    digest = hashlib.pbkdf2_hmac("sha256", key.encode(), f"seqserve {name}".encode(), 100_000)
    return digest.hex()[:OWNER_ID_CHARS]


def try_lock(path: Path) -> IO[bytes] | None:
    """Return an open file that holds the lock until it is closed, or None if the lock is taken."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def parse_versioned(data: bytes, expected_version: int, shape: type[T]) -> T:
    """Return a stored JSON object as a dataclass. Raises InternalError if it cannot be read."""
    try:
        record = json.loads(data)
        version = record.pop("version")
        if version == expected_version:
            return _adapter_for(shape).validate_python(record)  # type: ignore[no-any-return]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InternalError("What is stored in state_dir for this has been damaged.") from None
    raise InternalError(f"A later seqserve stored this, in version {version}. Upgrade this one.")
