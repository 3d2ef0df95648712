"""Knows the limits of the process on files, processes and memory, and names the one it met."""

import contextlib
import errno
import os
import resource
from pathlib import Path

from seqserve.contract.errors import StartError
from seqserve.workers.cgroup import Cgroup

# What the server leaves unused, so that it can always replace a worker and answer a probe.
RESERVED_DESCRIPTORS = 96
RESERVED_PROCESSES = 8
AT_PROCESS_LIMIT = "the server is at its limit of processes (ulimit -u, or the cgroup's pids.max)"


class ShortageError(StartError):
    """The process has met one of the system's limits. That may pass, and is no input's fault."""


def describe_shortage(error_number: int | None) -> str | None:
    """Return a clause that names the limit behind a failed system call, or None if it is none."""
    if error_number == errno.EMFILE:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return f"the server is at its limit of {limit} open files (ulimit -n)"
    if error_number == errno.ENFILE:
        return "the machine is at its limit of open files (fs.file-max)"
    if error_number == errno.EAGAIN:
        return AT_PROCESS_LIMIT
    if error_number == errno.ENOMEM:
        return "the machine has no memory for another process"
    return None


def start_error(error: OSError, attempt: str) -> StartError:
    """Return the error for a process that could not be made, as in `attempt`, "cannot fork"."""
    if shortage := describe_shortage(error.errno):
        return ShortageError(shortage)
    return StartError(f"{attempt}: {error.strerror or type(error).__name__}")


def raise_descriptor_limit() -> None:
    """Allow as many open files as the system does."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def spare_descriptors() -> int:
    """Return how many more files may be opened before the reserve is touched."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit - len(os.listdir("/proc/self/fd")) - RESERVED_DESCRIPTORS


def spare_processes(cgroup: Cgroup) -> int | None:
    """Return how many more processes or threads fit beside the reserve, or None for any number."""
    rooms = cgroup.process_rooms()
    limit, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    if limit != resource.RLIM_INFINITY and os.getuid() != 0:  # the limit does not bind root
        rooms.append(limit - _threads_of_user())
    return min(rooms) - RESERVED_PROCESSES if rooms else None


def _threads_of_user() -> int:
    threads = 0
    for tasks in Path("/proc").glob("[0-9]*/task"):
        with contextlib.suppress(OSError):  # the process has ended
            stat = tasks.stat()
            if stat.st_uid == os.getuid():
                threads += stat.st_nlink - 2  # a folder has two links, and one for each thread
    return threads
