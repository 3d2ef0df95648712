"""LoRA adapters, each of which adds x @ down.T @ up.T to the output of some linear layers.

An adapter is either merged into the weights, or applied to the rows of a batch that ask for it.
"""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from seqserve.formats.adapter_folder import MERGE_FIRST, AdapterFolder
from seqserve.stages.layers import checkpoint
from seqserve.stages.layers.checkpoint import Checkpoint
from seqserve.stages.ops.base import LINEAR, Array, Floats, Linear, Ops

_PEFT_KEY = re.compile(r"base_model\.model\.(?P<module>.+)\.lora_(?P<half>[AB])\.weight")

# The indices of the rows of a batch that use each adapter, by the adapter's name.
AdapterRows = dict[str, Array]
# A CUDA graph needs fixed shapes, so it runs all adapters side by side, under this name. Its entry
# in AdapterRows is then [rows, 1], and has each row's adapter by its number from 1, or 0 for none.
STACKED = ""


class LoraFactors(NamedTuple):
    """What an adapter adds to one module."""

    down: Floats  # [rank, inputs]
    up: Floats  # [outputs, rank], with the adapter's scale multiplied in


Adapter = dict[str, LoraFactors]  # by the module's name in a Checkpoint


@dataclass(slots=True)
class Projection:
    """A linear layer, with what each adapter adds to it."""

    base: Linear
    ops: Ops
    adapters: dict[str, tuple[Linear, Linear]] = field(default_factory=dict)  # down and up
    stacked_numbers: Array = None  # [rank of STACKED]: the adapter that each of its ranks is from

    def __call__(
        self,
        x: Array,
        adapter_rows: AdapterRows,
        residual: Array = None,
        activation: int = LINEAR,
        gate: Array = None,
    ) -> Array:
        """Return activation(linear(x)) * gate + residual. x is [tokens, inputs]."""
        if not adapter_rows or self.adapters.keys().isdisjoint(adapter_rows):
            return self.base(x, activation, gate, residual)
        y = self.base(x)
        for name in self.adapters.keys() & adapter_rows.keys():
            down, up = self.adapters[name]
            rows = adapter_rows[name]
            if name == STACKED:
                # Other adapters' ranks are masked. They could overflow, and inf * 0 is not 0.
                y = y + up(down(x).masked_fill(rows != self.stacked_numbers, 0))
            else:
                y[rows] += up(down(x[rows]))
        if activation != LINEAR:
            y = self.ops.activate(y, activation)
        if gate is not None:
            y = y * gate
        return y if residual is None else y + residual


def read_adapter(folder: AdapterFolder, base: Checkpoint) -> Adapter:
    """Read an adapter that PEFT saved. Raise the folder's refusal if it does not fit `base`."""
    halves_by_module: dict[str, dict[str, Floats]] = {}
    for key, read_tensor in _open_tensors(folder).items():
        match = _PEFT_KEY.fullmatch(key)
        if not match or match["module"].endswith("lm_head"):
            part = key.removeprefix("base_model.model.")
            problem = f"changes {part}. Only the layers' projections are supported"
            raise folder.refusal(f"{problem}. {MERGE_FIRST}")
        halves_by_module.setdefault(match["module"], {})[match["half"]] = read_tensor()

    adapter = {}
    for module, halves in halves_by_module.items():
        name = checkpoint.without_model_prefix(module)
        if halves.keys() != {"A", "B"} or f"{name}.weight" not in base:
            raise folder.refusal(f"is for another base: this model has no {module}")
        down, up = halves["A"], halves["B"]
        if base[f"{name}.weight"]().shape != (len(up), down.shape[1]):
            raise folder.refusal(f"is for another base: its {module} is of another size")
        rank = len(down)
        adapter[name] = LoraFactors(down, up * np.float32(folder.scale(module, rank)))
    return adapter


def merge(base: Checkpoint, adapter: Adapter) -> Checkpoint:
    """Return a checkpoint whose weights have the adapter added in as they are read."""

    def read_merged(read_weight: Callable[[], Floats], factors: LoraFactors) -> Floats:
        return read_weight() + factors.up @ factors.down

    merged = dict(base)
    for module, factors in adapter.items():
        name = f"{module}.weight"
        merged[name] = partial(read_merged, base[name], factors)
    return merged


def checksum(adapters: dict[str, Adapter], base_checksum: int) -> int:
    """Return the CRC-32 of the base's weights, continued over the adapters'."""
    crc = base_checksum
    for adapter in adapters.values():
        for down, up in adapter.values():
            crc = zlib.crc32(down.tobytes() + up.tobytes(), crc)
    return crc


def fuse(module_factors: list[LoraFactors | None], output_sizes: list[int]) -> LoraFactors:
    """Return the factors of modules that were fused into one, such as the query, key and value.

    A module that the adapter leaves alone has None. The result's `up` is block diagonal.
    """
    down = np.concatenate([factors.down for factors in module_factors if factors])
    up = np.zeros((sum(output_sizes), len(down)), np.float32)
    row = column = 0
    for factors, outputs in zip(module_factors, output_sizes, strict=True):
        if factors:
            rank = len(factors.down)
            up[row : row + outputs, column : column + rank] = factors.up
            column += rank
        row += outputs
    return LoraFactors(down, up)


def _open_tensors(folder: AdapterFolder) -> Checkpoint:
    if (path := folder.path / "adapter_model.safetensors").exists():
        return checkpoint.from_safetensors_file(path)
    if (path := folder.path / "adapter_model.bin").exists():
        import torch

        return checkpoint.from_tensors(torch.load(path, map_location="cpu", weights_only=True))
    raise folder.refusal("has no adapter_model.safetensors")
