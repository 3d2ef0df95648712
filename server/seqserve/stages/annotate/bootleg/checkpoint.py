"""Reads Bootleg's checkpoint without running code from it. torch's own safe loader refuses it."""

from __future__ import annotations

import collections
import functools
import operator
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from seqserve.contract.errors import StartError, one_line


class _Ignored:
    """Stands in for the NumPy scalars among a trainer's metrics."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _tensor(flat: torch.Tensor, offset: int, size: Any, stride: Any, *_: object) -> torch.Tensor:
    return flat.as_strided(size, stride, offset)


_ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "builtins.list": list,
    "__builtin__.list": list,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.BoolStorage": torch.bool,
    "numpy.core.multiarray.scalar": _Ignored,
    "numpy._core.multiarray.scalar": _Ignored,
    "numpy.dtype": _Ignored,
    "_codecs.encode": _Ignored,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._top = archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{self._top}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise StartError(f"it names {module}.{name}, and loading that could run code")
        return _ALLOWED[f"{module}.{name}"]

    def persistent_load(self, storage: Any) -> torch.Tensor:
        _, dtype, key, *_ = storage
        data = bytearray(self._archive.read(f"{self._top}/data/{key}"))
        return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


class _Inspector(_Unpickler):
    """It reads no weights."""

    def find_class(self, module: str, name: str) -> Any:
        return _Ignored if (found := super().find_class(module, name)) is _tensor else found

    def persistent_load(self, storage: Any) -> Any:
        return None


def _load(path: Path, reader: type[_Unpickler], *keys: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            return functools.reduce(operator.getitem, keys, reader(archive).load())
    except Exception as error:
        raise StartError(f"{path} is refused as a Bootleg checkpoint: {one_line(error)}") from error


def read_encoders(path: Path) -> dict[str, dict[str, torch.Tensor]]:
    """The weights of `context_encoder` and `entity_encoder`."""
    modules = dict(_load(path, _Unpickler, "model", "module_pool"))
    if "context_encoder" not in modules:
        raise StartError(f"{path} is from Bootleg 1.0.x, and its config is from 1.1.0")
    return modules


def module_names(path: Path) -> list[str]:
    """It is also a check, before the package unpickles whatever the file holds."""
    return list(_load(path, _Inspector, "model", "module_pool"))


def check_harmless(path: Path) -> None:
    if path.suffix in (".pt", ".pth"):
        _load(path, _Inspector)
