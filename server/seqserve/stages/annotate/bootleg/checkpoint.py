"""Reads Bootleg's checkpoint without running code from it. torch's own safe loader refuses it.

A checkpoint is a zip archive, with a pickle and a file for each tensor's storage. The pickle may
name only the classes and functions in `_ALLOWED_GLOBALS`. Every public function here raises
StartError if it names another, or if the file is no checkpoint.
"""

from __future__ import annotations

import collections
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from seqserve.contract.errors import StartError, one_line

_MODULES_KEYS = ("model", "module_pool")  # they lead to a dict of each module's weights


def read_encoders(path: Path) -> dict[str, dict[str, torch.Tensor]]:
    """Return the weights of each module of a 1.1.0 checkpoint, such as `context_encoder`."""
    modules = dict(_load(path, _RestrictedUnpickler, _MODULES_KEYS))
    if "context_encoder" not in modules:
        raise StartError(f"{path} is from Bootleg 1.0.x, and its config is from 1.1.0")
    return modules


def module_names(path: Path) -> list[str]:
    """Return the names of a checkpoint's modules. This also checks that it is safe to unpickle."""
    return list(_load(path, _WeightlessUnpickler, _MODULES_KEYS))


def check_harmless(path: Path) -> None:
    """Check that a `.pt` or `.pth` file is safe for the package to unpickle. Other files pass."""
    if path.suffix in (".pt", ".pth"):
        _load(path, _WeightlessUnpickler, keys=())


class _IgnoredObject:
    """Takes the place of an object that we do not need, such as a NumPy scalar among metrics."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _rebuild_tensor(
    storage: torch.Tensor, offset: int, size: Any, stride: Any, *_: object
) -> torch.Tensor:
    return storage.as_strided(size, stride, offset)


# Each name that a pickle may use, with what it gets. A storage class becomes its dtype.
_ALLOWED_GLOBALS: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "builtins.list": list,
    "__builtin__.list": list,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.BoolStorage": torch.bool,
    "numpy.core.multiarray.scalar": _IgnoredObject,
    "numpy._core.multiarray.scalar": _IgnoredObject,
    "numpy.dtype": _IgnoredObject,
    "_codecs.encode": _IgnoredObject,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads an archive that `torch.save` wrote, with only the allowed globals."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._top_folder = archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{self._top_folder}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name not in _ALLOWED_GLOBALS:
            raise StartError(f"it names {full_name}, and loading that could run code")
        return _ALLOWED_GLOBALS[full_name]

    def persistent_load(self, storage_id: Any) -> torch.Tensor:
        """Return one storage, as a flat tensor."""
        _, dtype, key, *_ = storage_id
        data = bytearray(self._archive.read(f"{self._top_folder}/data/{key}"))
        return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


class _WeightlessUnpickler(_RestrictedUnpickler):
    """Loads the structure of a checkpoint, and reads none of its tensors."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = super().find_class(module, name)
        return _IgnoredObject if allowed is _rebuild_tensor else allowed

    def persistent_load(self, storage_id: Any) -> Any:
        return None


def _load(path: Path, unpickler: type[_RestrictedUnpickler], keys: tuple[str, ...]) -> Any:
    """Unpickle a checkpoint, and return the value under these nested keys."""
    try:
        with zipfile.ZipFile(path) as archive:
            value = unpickler(archive).load()
        for key in keys:
            value = value[key]
    except Exception as error:
        raise StartError(f"{path} is refused as a Bootleg checkpoint: {one_line(error)}") from error
    return value
