"""Process controls, by Linux's prctl and /proc."""

import contextlib
import ctypes
import os
import signal
import threading
from pathlib import Path
from typing import Iterator

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37

_adoption_lock = threading.Lock()
_adoptions = 0  # under way
_was_subreaper = ctypes.c_int()


def _prctl(option: int, value: object) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def adopt_orphans() -> None:
    """For good, in a process of seqserve's own. It can then wait for all that a worker started."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


@contextlib.contextmanager
def adopting() -> Iterator[None]:
    """Become the parent of a worker that is forked meanwhile, and then be as before.

    A program that embeds seqserve would not reap its own children's orphans.
    """
    global _adoptions
    with _adoption_lock:
        if not _adoptions:
            _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(_was_subreaper))
            adopt_orphans()
        _adoptions += 1
    try:
        yield
    finally:
        with _adoption_lock:
            _adoptions -= 1
            if not _adoptions:
                _prctl(_PR_SET_CHILD_SUBREAPER, _was_subreaper.value)


def die_with(parent: int) -> None:
    """Have the kernel kill this process, even a stopped or busy one, when its parent goes."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it went before the call took effect
        os._exit(1)


def volunteer_for_oom_kill() -> None:
    """Where the kernel kills one process for memory, it should be one that can be replaced."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def return_free_memory() -> None:
    """glibc would keep what loading has freed."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def is_single_threaded() -> bool:
    return len(os.listdir("/proc/self/task")) == 1


def memory(pid: int) -> "tuple[int, int]":
    """Resident and anonymous bytes. Reads counters only, so it is cheap enough to poll."""
    try:
        _, resident, files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except OSError:
        return 0, 0
    page = os.sysconf("SC_PAGE_SIZE")
    return resident * page, (resident - files) * page


def is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] in (b"T", b"t")
    return False


def oom_kills() -> int:
    """On the whole machine."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/vmstat").read_text().partition("oom_kill ")[2].split()[0])
    return 0
