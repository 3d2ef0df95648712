"""LoRA: a module's output gains x @ down.T @ up.T, for a few rows or merged into its weight."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.stages.layers import checkpoint
from seqserve.stages.layers.checkpoint import Checkpoint
from seqserve.stages.ops.base import LINEAR, Array, Floats, Linear, Ops

_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")

Rows = dict[str, Array]  # of a pass, by their adapter's name
# Or under this key, for fixed shapes: [rows, 1] with each row's adapter from 1 on, or 0 for none.
STACKED = ""


class Factors(NamedTuple):
    down: Floats  # [rank, inputs]
    up: Floats  # [outputs, rank], scaled


Adapter = dict[str, Factors]  # by the module's name in a Checkpoint


@dataclass(slots=True)
class Projection:
    """A Linear, and what each adapter adds to it."""

    base: Linear
    ops: Ops
    adapters: dict[str, tuple[Linear, Linear]] = field(default_factory=dict)
    owners: Array = None  # of each rank of the STACKED adapter, which is all of them side by side

    def __call__(
        self,
        x: Array,
        rows: Rows,
        activation: int = LINEAR,
        times: Array = None,
        plus: Array = None,
    ) -> Array:
        if not rows or self.adapters.keys().isdisjoint(rows):
            return self.base(x, activation, times, plus)
        y = self.base(x)
        for name in self.adapters.keys() & rows.keys():
            (down, up), own = self.adapters[name], rows[name]
            if name == STACKED:  # not a product with 0, since another adapter could overflow
                y = y + up(down(x).masked_fill(own != self.owners, 0))
            else:
                y[own] += up(down(x[own]))
        y = y if activation == LINEAR else self.ops.activate(y, activation)
        y = y if times is None else y * times
        return y if plus is None else y + plus


def read(folder: AdapterFolder, base: Checkpoint) -> Adapter:
    """Refuses one that does not fit the base."""
    found: dict[str, dict[str, Floats]] = {}
    for key, tensor in _tensors(folder).items():
        if not (match := _KEY.fullmatch(key)) or match[1].endswith("lm_head"):
            part = key.removeprefix("base_model.model.")
            raise folder.refusal(f"changes {part}. Only the layers' projections are supported")
        found.setdefault(match[1], {})[match[2]] = tensor()
    adapter = {}
    for module, halves in found.items():
        name = checkpoint.short(module)
        if halves.keys() != {"A", "B"} or f"{name}.weight" not in base:
            raise folder.refusal(f"is for another base: this model has no {module}")
        down, up = halves["A"], halves["B"]
        if base[f"{name}.weight"]().shape != (len(up), down.shape[1]):
            raise folder.refusal(f"is for another base: its {module} is of another size")
        adapter[name] = Factors(down, up * np.float32(folder.scale(module, len(down))))
    return adapter


def merged(base: Checkpoint, adapter: Adapter) -> Checkpoint:
    def plus(weight: Callable[[], Floats], factors: Factors) -> Floats:
        return weight() + factors.up @ factors.down

    return base | {f"{n}.weight": partial(plus, base[f"{n}.weight"], f) for n, f in adapter.items()}


def checksum(adapters: dict[str, Adapter], value: int) -> int:
    for adapter in adapters.values():
        for down, up in adapter.values():
            value = zlib.crc32(down.tobytes() + up.tobytes(), value)
    return value


def side_by_side(parts: list[Factors | None], outputs: list[int]) -> Factors:
    """For modules that were made one. Each part of the output has its own part of the rank."""
    down = np.concatenate([part.down for part in parts if part])
    up, row, column = np.zeros((sum(outputs), len(down)), np.float32), 0, 0
    for part, size in zip(parts, outputs, strict=True):
        if part:
            up[row : row + size, column : column + len(part.down)] = part.up
            column += len(part.down)
        row += size
    return Factors(down, up)


def _tensors(folder: AdapterFolder) -> Checkpoint:
    if (path := folder.path / "adapter_model.safetensors").exists():
        return checkpoint.from_file(path)
    if (path := folder.path / "adapter_model.bin").exists():
        import torch

        return checkpoint.from_tensors(torch.load(path, map_location="cpu", weights_only=True))
    raise folder.refusal("has no adapter_model.safetensors")
