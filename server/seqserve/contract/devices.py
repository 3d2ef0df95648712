"""An entry of `devices`: one device, or several joined by `+` that share one copy of the model."""

from __future__ import annotations

CUDA_CONTEXT_BYTES = 600 << 20  # that CUDA takes for a process, beside what torch reserves


def ranks(device: str) -> list[str]:
    return device.split("+")


def is_cpu(device: str) -> bool:
    return ranks(device)[0] == "cpu"
