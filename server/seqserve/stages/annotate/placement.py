"""Puts an annotator's network on a worker's device.

The network for a CPU is built once, in the template, so that all workers share its memory. The
template must not touch CUDA, so a worker on a GPU builds its own.
"""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from seqserve.contract.devices import is_cpu
from seqserve.contract.messages import THREAD_VARIABLES
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.base import Ops

NetworkT = TypeVar("NetworkT")


def uses_gpu(config: dict[str, Any], gpus: int) -> bool:
    """Return whether the machine has a GPU, and the config's `devices` let a worker use it."""
    return gpus > 0 and not all(map(is_cpu, config.get("devices", ["auto"])))


class NetworkPlacement(Generic[NetworkT]):
    """Holds the network that `build` makes for a CPU, and can build another for a GPU."""

    def __init__(self, build: Callable[[Ops], NetworkT], config: dict[str, Any], gpus: int) -> None:
        kernels = kernel_ops.find_kernels(config.get("kernels", "auto"))
        self.has_kernels = bool(kernels)
        self.on_cpu = build(kernel_ops.KernelOps(kernels) if kernels else _torch_ops("cpu"))
        # `build` keeps the checkpoint in memory, so it is dropped unless a GPU will need it.
        self._build_for_gpu = build if uses_gpu(config, gpus) else None

    def start_on(self, device: str) -> NetworkT:
        """Return the network for a worker's device. On a CPU, also set the kernels' threads."""
        if device != "cpu" and self._build_for_gpu:
            return self._build_for_gpu(_torch_ops(device))
        if self.has_kernels:
            kernel_ops.compiled.set_threads(int(os.environ.get(THREAD_VARIABLES[0], 1)))
        return self.on_cpu


def _torch_ops(device: str) -> Ops:
    from seqserve.stages.ops.torch_ops import TorchOps  # only now is torch imported

    return TorchOps(device)
