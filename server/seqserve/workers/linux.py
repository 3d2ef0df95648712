"""Controls and inspects processes through Linux's prctl and /proc."""

import contextlib
import ctypes
import os
import signal
import threading
from pathlib import Path
from typing import Iterator, NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37

_adoption_lock = threading.Lock()
_adoptions = 0  # the `adopting` blocks that are running, on any thread
_was_subreaper = ctypes.c_int()  # before the first of those


class MemoryUse(NamedTuple):
    """A process's memory, in bytes."""

    resident: int
    anonymous: int  # the part of `resident` that no file backs


def _prctl(option: int, value: object) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def adopt_orphans() -> None:
    """Make this process a subreaper, so that it can wait for all that a worker has started.

    This lasts, so it is only for a process of seqserve's own. See `adopting` for any other.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


@contextlib.contextmanager
def adopting() -> Iterator[None]:
    """Be a subreaper while the block runs, and so the parent of a worker that is forked in it.

    The setting is then restored, since a program that embeds seqserve would not expect to reap its
    own children's orphans.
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
    """Make this process the OOM killer's first choice, since a worker can be replaced."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def return_free_memory() -> None:
    """Give freed memory back to the kernel. glibc would keep what loading a model has freed."""
    with contextlib.suppress(AttributeError):  # another libc has no malloc_trim
        ctypes.CDLL(None).malloc_trim(0)


def is_single_threaded() -> bool:
    """Return whether this process has one thread, counting those of native libraries too."""
    return len(os.listdir("/proc/self/task")) == 1


def memory(pid: int) -> MemoryUse:
    """Return a process's memory, or zeros if it has gone. This is cheap enough to poll."""
    try:
        statm = Path(f"/proc/{pid}/statm").read_text()
    except OSError:
        return MemoryUse(0, 0)
    _, resident_pages, file_pages, *_ = map(int, statm.split())
    page_bytes = os.sysconf("SC_PAGE_SIZE")
    return MemoryUse(resident_pages * page_bytes, (resident_pages - file_pages) * page_bytes)


def machine_memory() -> int:
    """Return the machine's memory, in bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def is_stopped(pid: int) -> bool:
    """Return whether a signal or a debugger has stopped a process."""
    return _stat_fields(pid)[:1] in ([b"T"], [b"t"])


def cpu_ticks(pid: int) -> int:
    """Return the CPU time that a process has used, in the kernel's ticks, or 0 if it has gone."""
    return sum(map(int, _stat_fields(pid)[11:13]))  # in user mode, and in the kernel


def _stat_fields(pid: int) -> "list[bytes]":
    """Return the fields of /proc/PID/stat from the state on, or none if the process has gone."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return []
    # The line is "pid (name) state ...", and the name may itself have brackets.
    return stat.rpartition(b") ")[2].split()


def oom_kills() -> int:
    """Return how many processes the OOM killer has ended on the whole machine, or 0 if unknown."""
    with contextlib.suppress(OSError, IndexError):
        _, _, after_key = Path("/proc/vmstat").read_text().partition("oom_kill ")
        return int(after_key.split()[0])
    return 0
