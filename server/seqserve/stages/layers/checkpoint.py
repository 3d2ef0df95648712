"""A model's tensors by name, each read as float32 when it is asked for."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqserve.stages.ops.base import Floats

Checkpoint = dict[str, Callable[[], Floats]]

_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def from_tensors(state: Mapping[str, Any]) -> Checkpoint:
    return {short(name): partial(_as_floats, tensor) for name, tensor in state.items()}


def from_safetensors(folder: Path) -> Checkpoint:
    """Empty if it has none.

    The safetensors library maps the whole file, and has no bfloat16 for NumPy.
    """
    index = folder / "model.safetensors.index.json"
    files = [path for path in [folder / "model.safetensors"] if path.exists()]
    if not files and index.exists():
        files = [folder / name for name in {*json.loads(index.read_bytes())["weight_map"].values()}]
    return {name: tensor for path in files for name, tensor in from_file(path).items()}


def from_file(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, path.stat().st_size)))
    header.pop("__metadata__", None)
    return {short(name): partial(_read, path, 8 + size, at) for name, at in header.items()}


def short(name: str) -> str:
    return name.removeprefix("model.")


def _as_floats(tensor: Any) -> Floats:
    values: Floats = tensor.float().numpy().copy()
    return values


def _read(path: Path, start: int, entry: dict[str, Any]) -> Floats:
    kind, (begin, end) = np.dtype(_TYPES[entry["dtype"]]), entry["data_offsets"]
    values = np.fromfile(path, kind, (end - begin) // kind.itemsize, offset=start + begin)
    if entry["dtype"] == "BF16":
        values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
    return values.astype(np.float32, copy=False).reshape(entry["shape"])
