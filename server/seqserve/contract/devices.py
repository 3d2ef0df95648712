"""Reads an entry of the `devices` setting.

An entry is one device, such as `cuda:0`, or a group such as `cuda:0+cuda:1`, over which one copy of
the model is split. Each device of a group is a rank, and has a process of its own.
"""

from __future__ import annotations

CUDA_CONTEXT_BYTES = 600 << 20  # what CUDA takes for each process, beside what torch reserves


def ranks(device: str) -> list[str]:
    """Return the devices of an entry, in order of rank."""
    return device.split("+")


def is_cpu(device: str) -> bool:
    """Return whether an entry is the CPU or a group on the CPU."""
    return ranks(device)[0] == "cpu"
