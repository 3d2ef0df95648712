"""The drill's faults that are around the server and not in it: its log, its disk and its memory.

Each is a context manager that lasts for its block, so that the soak can overlap them with others.
"""

import contextlib
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from seqserve.commands.drill.target import PRESSURE_FILE, PrivateServer

FAULT_SECONDS = 1.5
PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.1
_DOCUMENT = "".join(f"The house number {number} is small.\n\n" for number in range(60))


@contextlib.contextmanager
def stuck_log(target: PrivateServer) -> Iterator[None]:
    """Stop reading the server's log, as a collector that hangs does."""
    with target.log_reading:
        yield


@contextlib.contextmanager
def full_disk(target: PrivateServer) -> Iterator[None]:
    """Make every write to a file fail in the front, by a limit on the size of its files."""
    limits = resource.prlimit(target.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(target.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        _restore_file_limit(target.pid, limits)


def _restore_file_limit(pid: int, limits: tuple[int, int]) -> None:
    """Restore it in the process's descendants too, since any that began meanwhile inherited it."""
    with contextlib.suppress(OSError):  # the process has ended
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        for path in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if f"PPid:\t{pid}\n" in path.read_text():
                    _restore_file_limit(int(path.parent.name), limits)


@contextlib.contextmanager
def memory_pressure(target: PrivateServer) -> Iterator[None]:
    """Have the server's stand-in cgroup say that something else has filled the container."""
    (target.folder / PRESSURE_FILE).touch()
    try:
        yield
    finally:
        (target.folder / PRESSURE_FILE).unlink()


FAULTS: tuple[Callable[[PrivateServer], contextlib.AbstractContextManager[None]], ...] = (
    stuck_log,
    full_disk,
    memory_pressure,
)


def answers_with_stuck_log(target: PrivateServer, _stage: str) -> bool:
    """Return whether it answers more requests than the log's pipe has room for."""
    with stuck_log(target):
        return all(target.predict("hi", max_new_tokens=1).is_success for _ in range(50))


def document_outlasts_full_disk(target: PrivateServer, _stage: str) -> bool:
    """Return whether a document is translated whole, though the disk fills while it runs."""
    handle = target.upload(_DOCUMENT)
    with full_disk(target):
        time.sleep(FAULT_SECONDS)
    return is_translated(target, handle)


def is_translated(target: PrivateServer, handle: dict[str, str]) -> bool:
    """Wait for an uploaded document's end, and return whether it succeeded."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (status := target.document_status(handle)) in ("queued", "translating"):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return status == "done"


def blames_nothing_for_pressure(target: PrivateServer, _stage: str) -> bool:
    """Return whether a large request is only delayed or put off while memory is short."""
    limits = target.status()["limits"]
    texts = [f"count from {number} to ten" for number in range(min(16, limits["max_instances"]))]
    parameters = {"num_beams": limits["max_beams"], "do_sample": False}
    parameters["max_new_tokens"] = min(8, limits["max_output_tokens"])
    with memory_pressure(target):
        status = target.predict(*texts, **parameters).status_code
    return status in (200, 503) and target.predict(*texts, **parameters).is_success
