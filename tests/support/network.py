"""A network of a test's own, for programs that listen on every address or on a fixed port."""

import contextlib
import ctypes
import os
import subprocess

import pytest

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def loopback_only():
    """Put this thread, and whatever it starts, in a network namespace that has only loopback."""
    with open("/proc/thread-self/ns/net") as outside:
        if _libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"A network namespace needs root: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert _libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
