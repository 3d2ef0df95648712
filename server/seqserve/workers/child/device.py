"""A worker's dealings with torch. A stage that has not imported torch never pays for it."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from seqserve.contract.devices import ranks
from seqserve.contract.errors import StartError
from seqserve.contract.messages import THREAD_VARIABLES, Ready, Start

_WAY_OUT = "Use the cuda126 image or torch's build for CUDA 12.6, or set devices to cpu"
_OUT_OF_MEMORY = re.compile("DefaultCPUAllocator|out of memory|_STATUS_ALLOC_FAILED")


# A worker is a process, so it has one of each. Its stage reads the first, and adds to the second.
placement = Start("cpu", 1)
report = Ready()


def _cuda() -> Any:
    """`torch.cuda`, if this process has a context."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def has_context() -> bool:
    return _cuda() is not None


def select(start: Start) -> None:
    global placement
    placement, device, threads = start, start.device, start.threads
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))  # for libraries yet to load
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(threads)
        if len(ranks(device)) == 1:  # a group's ranks must fork first
            use(device)


def use(device: str) -> None:
    """Raises StartError if this build of torch cannot run on that GPU."""
    if device == "cpu":
        return
    torch = sys.modules["torch"]
    try:
        torch.cuda.set_device(device)
        major, minor = torch.cuda.get_device_capability(device)
    except RuntimeError as error:
        if "driver" not in str(error).lower():
            raise
        raise StartError(
            f"the driver is too old for CUDA {torch.version.cuda}. {_WAY_OUT}"
        ) from None
    built = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
    if 10 * major + minor < min(built, default=0):
        raise StartError(
            f"the card's compute capability, {major}.{minor}, is too old for CUDA "
            f"{torch.version.cuda}. {_WAY_OUT}"
        )


def free_bytes(device: str) -> int:
    _cuda().empty_cache()
    return int(_cuda().mem_get_info(device)[0])


def others_bytes(device: str) -> int:
    """What other processes hold on that GPU."""
    if device == "cpu" or not has_context():
        return 0
    free, total = _cuda().mem_get_info(device)
    return int(total - free - reserved_bytes())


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
        or (isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error))))
    )


def reserved_bytes() -> int:
    return int(_cuda().memory_reserved()) if has_context() else 0


def card_bytes() -> int:
    return int(_cuda().mem_get_info()[1]) if has_context() else 0


def count_gpus() -> int:
    """Asked in a throwaway fork: asking can initialise CUDA, which spoils every later fork."""
    torch = sys.modules["torch"]  # None where its CPU build is kept out
    if torch is None or not torch.backends.cuda.is_built():
        return 0
    pid = os.fork()
    if pid == 0:
        count = 0
        try:
            count = torch.cuda.device_count()
        finally:
            os._exit(count)
    return os.WEXITSTATUS(os.waitpid(pid, 0)[1])
