"""A worker's device: choosing it, checking it and measuring its memory.

torch is looked up in `sys.modules` and never imported here, so a stage that does not use it never
pays for it.
"""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from seqserve.contract.devices import ranks
from seqserve.contract.errors import StartError
from seqserve.contract.messages import THREAD_VARIABLES, Ready, Start

_ADVICE = "Use the cuda126 image or torch's build for CUDA 12.6, or set devices to cpu"
# The last is what torch says on a MIG slice, where it fails to describe the shortage.
_OUT_OF_MEMORY = re.compile(
    "DefaultCPUAllocator|out of memory|_STATUS_ALLOC_FAILED|NVML_SUCCESS == r INTERNAL ASSERT"
)

# These are globals because a process is only ever one worker.
placement = Start("cpu", threads=1)  # what the supervisor asked for, which the stage reads
report = Ready()  # what the supervisor will be told, which the stage adds to while it starts


def _cuda() -> Any:
    """Return `torch.cuda` if this process has a CUDA context, and otherwise None."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def has_context() -> bool:
    """Return whether this process has initialised CUDA."""
    return _cuda() is not None


def select(start: Start) -> None:
    """Set a new worker's threads and device. Raises StartError as `use` does."""
    global placement
    placement = start
    for variable in THREAD_VARIABLES:  # for the libraries that have yet to load
        os.environ[variable] = str(start.threads)
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(start.threads)
        if len(ranks(start.device)) == 1:  # a group must fork its ranks before it touches CUDA
            use(start.device)


def use(device: str) -> None:
    """Make `device` torch's current one. Raises StartError if this build cannot run on it."""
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
            f"the driver is too old for CUDA {torch.version.cuda}. {_ADVICE}"
        ) from None
    # A name such as sm_75 or sm_90a stands for the capability 7.5 or 9.0.
    capabilities = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
    if 10 * major + minor < min(capabilities, default=0):
        raise StartError(
            f"the card's compute capability, {major}.{minor}, is too old for CUDA "
            f"{torch.version.cuda}. {_ADVICE}"
        )


def free_bytes(device: str) -> int:
    """Return a GPU's free memory, after torch has given back what it holds in its cache."""
    _cuda().empty_cache()
    free, _total = _cuda().mem_get_info(device)
    return int(free)


def others_bytes(device: str) -> int:
    """Return the memory that other processes hold on a GPU, or 0 for the CPU."""
    if device == "cpu" or not has_context():
        return 0
    free, total = _cuda().mem_get_info(device)
    return int(total - free - reserved_bytes())


def check(device: str) -> None:
    """Run a small operation, which raises if the CUDA context is broken.

    The type or text of an earlier exception does not tell that reliably.
    """
    if device != "cpu" and has_context():
        _cuda().empty_cache()
        sys.modules["torch"].ones(1, device=device).add(1).item()
        _cuda().synchronize(device)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error from Python, torch or a CUDA library means that memory ran out."""
    torch = sys.modules.get("torch")
    return (
        isinstance(error, MemoryError)
        or (torch is not None and isinstance(error, torch.cuda.OutOfMemoryError))
        or (isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error))))
    )


def reserved_bytes() -> int:
    """Return the GPU memory that torch holds in this process, or 0 on the CPU."""
    return int(_cuda().memory_reserved()) if has_context() else 0


def card_bytes() -> int:
    """Return the whole memory of this worker's GPU, or 0 on the CPU."""
    if not has_context():
        return 0
    _free, total = _cuda().mem_get_info()
    return int(total)


def has_bfloat16() -> bool:
    """Return whether this worker has a GPU that computes in bfloat16."""
    return has_context() and bool(_cuda().is_bf16_supported(including_emulation=False))


def count_gpus() -> int:
    """Return how many GPUs torch sees.

    Asking can initialise CUDA, which would spoil every later fork. So a throwaway fork asks, and
    gives the answer as its exit code.
    """
    torch = sys.modules["torch"]  # None where a stage keeps torch's CPU build from being imported
    if torch is None or not torch.backends.cuda.is_built():
        return 0
    pid = os.fork()
    if pid == 0:
        count = 0
        try:
            count = torch.cuda.device_count()
        finally:
            os._exit(count)
    _, status = os.waitpid(pid, 0)
    return os.WEXITSTATUS(status)
