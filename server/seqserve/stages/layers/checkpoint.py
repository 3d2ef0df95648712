"""Gives access to a model's tensors by name. Each is read, as float32, only when it is asked for.

Safetensors files are read here by hand. The safetensors library maps the whole file into memory,
and has no bfloat16 for NumPy.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqserve.stages.ops.base import Floats

# For each tensor's name, without a leading "model.", a function that reads the tensor.
Checkpoint = dict[str, Callable[[], Floats]]

_NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_LENGTH_BYTES = 8  # a safetensors file begins with the length of its JSON header


def from_tensors(state_dict: Mapping[str, Any]) -> Checkpoint:
    """Return a checkpoint that copies from torch's tensors."""
    return {
        without_model_prefix(name): partial(_copy_as_floats, tensor)
        for name, tensor in state_dict.items()
    }


def from_safetensors(folder: Path) -> Checkpoint:
    """Return the checkpoint in a model's folder, which is empty if it has no safetensors."""
    single_file = folder / "model.safetensors"
    if single_file.exists():
        return from_safetensors_file(single_file)
    checkpoint: Checkpoint = {}
    index = folder / "model.safetensors.index.json"
    if index.exists():
        for shard_name in set(json.loads(index.read_bytes())["weight_map"].values()):
            checkpoint |= from_safetensors_file(folder / shard_name)
    return checkpoint


def from_safetensors_file(path: Path) -> Checkpoint:
    """Return the checkpoint in one file. Only the file's header is read now."""
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        header = json.loads(file.read(min(header_length, path.stat().st_size)))
    header.pop("__metadata__", None)
    data_start = _LENGTH_BYTES + header_length
    return {
        without_model_prefix(name): partial(_read_tensor, path, data_start, entry)
        for name, entry in header.items()
    }


def without_model_prefix(name: str) -> str:
    """Return a tensor's or a module's name as a `Checkpoint` has it."""
    return name.removeprefix("model.")


def _copy_as_floats(tensor: Any) -> Floats:
    values: Floats = tensor.float().numpy().copy()
    return values


def _read_tensor(path: Path, data_start: int, entry: dict[str, Any]) -> Floats:
    dtype = np.dtype(_NUMPY_TYPES[entry["dtype"]])
    begin, end = entry["data_offsets"]
    count = (end - begin) // dtype.itemsize
    values = np.fromfile(path, dtype, count, offset=data_start + begin)
    if entry["dtype"] == "BF16":  # a bfloat16 is the upper half of a float32
        values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
    return values.astype(np.float32, copy=False).reshape(entry["shape"])
