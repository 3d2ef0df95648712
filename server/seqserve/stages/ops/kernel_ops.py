"""The operators as compiled kernels, on NumPy arrays. A worker that has them needs no torch."""

import importlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqserve.contract.errors import StartError
from seqserve.stages.ops.base import Array, Attention, Floats, Heads, Ints, Linear, Norm
from seqserve.stages.ops.choices import Choices, Chosen

# Pages that are a power of two apart would compete for the same lines of a CPU's cache.
_PAGE_PADDING = 64  # bytes
MIN_SCREENED = 4096  # tokens. In a smaller vocabulary, too many would be computed twice.

try:
    compiled: Any = importlib.import_module(f"{__package__}._kernels")
except ImportError:
    compiled = None


def find_kernels(name: str) -> Any:
    """None if they are off or were not built."""
    found = {kernels.name: kernels for kernels in compiled.supported()} if compiled else {}
    if name not in ("auto", "off", *found):
        raise StartError(f"kernels is {name}, and this install has {', '.join(found) or 'none'}")
    return next(iter(found.values()), None) if name == "auto" else found.get(name)


class KernelOps:
    """A dtype narrows what is stored. Sums and activations stay in float32."""

    def __init__(self, kernels: Any, dtype: str = "float32") -> None:
        self._kernels = kernels
        self._dtype = dtype

    def array(self, values: NDArray[Any]) -> Array:
        return values

    def host(self, values: Array) -> Floats:
        return np.asarray(values, np.float32)

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        linear: Linear = self._kernels.linear(self._rounded(weight), bias, quantise)
        return linear

    def head(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        if quantise or len(weight) < MIN_SCREENED or not self._kernels.has_fast_int16:
            return self.linear(weight, bias, quantise)
        head: Linear = self._kernels.screened_head(self._rounded(weight), bias)
        return head

    def activate(self, x: Array, activation: int) -> Array:
        return self._kernels.activate(x, activation)

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        norm: Norm = self._kernels.norm(weight, bias, epsilon)
        return norm

    def pool(self, pages: int, width: int) -> Array:
        """It takes memory only as pages are first written."""
        kind = np.dtype(np.float32 if self._dtype == "float32" else np.float16)
        stride = width * kind.itemsize + _PAGE_PADDING
        memory = mmap.mmap(-1, pages * stride, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        return np.ndarray((pages, width), kind, memory, strides=(stride, kind.itemsize))

    def store(self, pool: Array, pages: Array, x: Array) -> None:
        self._kernels.store(pool, pages, x)

    def attention(
        self, heads: Heads, spans: Ints, table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        attention: Attention = self._kernels.attention(*heads, spans, table, is_causal)
        return attention

    def choose(self, logits: Array, choices: Choices) -> Chosen:
        if isinstance(logits, np.ndarray):
            logits = compiled.Logits(logits)
        exact = np.array(choices.exact_rows, np.int32)
        found = self._kernels.choose(logits, *choices.arrays(), choices.count, exact)
        return Chosen(*(part.tolist() for part in found))

    def _rounded(self, weight: Floats) -> Floats:
        if self._dtype == "float16":
            return weight.astype(np.float16).astype(np.float32)
        if self._dtype == "bfloat16":
            bits = weight.view(np.uint32)
            return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
        return weight
