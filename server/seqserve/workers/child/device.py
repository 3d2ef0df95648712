"""A worker's dealings with torch. A stage that has not imported torch never pays for it."""

from __future__ import annotations

import os
import sys
from typing import Any

from seqserve.contract.messages import THREAD_VARIABLES


def _cuda() -> Any:
    """`torch.cuda`, if this process has a context."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def has_context() -> bool:
    return _cuda() is not None


def select(device: str, threads: int) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))  # for libraries yet to load
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(threads)
        if device != "cpu":
            torch.cuda.set_device(device)


def check(device: str) -> None:
    """Raise if the CUDA context is broken. No exception's type or text tells that reliably."""
    if device != "cpu" and has_context():
        _cuda().empty_cache()
        sys.modules["torch"].ones(1, device=device).add(1).item()
        _cuda().synchronize(device)


def is_out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    return (
        isinstance(error, MemoryError)
        or (torch is not None and isinstance(error, torch.cuda.OutOfMemoryError))
        or (isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error))
    )


def reserved_bytes() -> int:
    return int(_cuda().memory_reserved()) if has_context() else 0


def count_gpus() -> int:
    """Asked in a throwaway fork: asking can initialise CUDA, which spoils every later fork."""
    torch = sys.modules["torch"]
    if not torch.backends.cuda.is_built():
        return 0
    pid = os.fork()
    if pid == 0:
        count = 0
        try:
            count = torch.cuda.device_count()
        finally:
            os._exit(count)
    return os.WEXITSTATUS(os.waitpid(pid, 0)[1])
