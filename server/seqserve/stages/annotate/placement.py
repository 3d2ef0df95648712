"""Builds a network once in the template for a CPU, and in each worker for a GPU."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from seqserve.contract.devices import is_cpu
from seqserve.contract.messages import THREAD_VARIABLES
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.base import Ops

N = TypeVar("N")


def uses_gpu(config: dict[str, Any], gpus: int) -> bool:
    return bool(gpus) and not all(map(is_cpu, config.get("devices", ["auto"])))


class Placed(Generic[N]):
    def __init__(self, build: Callable[[Ops], N], config: dict[str, Any], gpus: int) -> None:
        self.kernels = kernel_ops.find_kernels(config.get("kernels", "auto"))
        self.on_cpu = build(kernel_ops.KernelOps(self.kernels) if self.kernels else _torch("cpu"))
        self._build = build if uses_gpu(config, gpus) else None  # it holds the checkpoint

    def on(self, device: str) -> N:
        if device != "cpu" and self._build:
            return self._build(_torch(device))
        if self.kernels:
            kernel_ops.compiled.set_threads(int(os.environ.get(THREAD_VARIABLES[0], 1)))
        return self.on_cpu


def _torch(device: str) -> Ops:
    from seqserve.stages.ops.torch_ops import TorchOps

    return TorchOps(device)
