"""An entry of `devices`: one device, or several joined by `+` that share one copy of the model."""

from __future__ import annotations


def ranks(device: str) -> list[str]:
    return device.split("+")


def is_cpu(device: str) -> bool:
    return ranks(device)[0] == "cpu"
