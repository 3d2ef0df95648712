"""The operators as compiled CPU kernels, on NumPy arrays. A worker that has them needs no torch.

The kernels' C++ is in `kernels/`, at the root of the repository.
"""

import importlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqserve.contract.errors import StartError
from seqserve.stages.ops.base import Array, Attention, Floats, Heads, Ints, Linear, Norm
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput

# Blocks that are a power of two apart would compete for the same lines of a CPU's cache.
_BLOCK_PADDING_BYTES = 64
# A screened head bounds every logit in int16, and computes in float32 only those that could win.
# In a smaller vocabulary than this, too large a share would be computed twice.
MIN_SCREENED_VOCABULARY = 4096

try:
    compiled: Any = importlib.import_module(f"{__package__}._kernels")
except ImportError:  # seqserve was installed without a compiler
    compiled = None


def find_kernels(name: str) -> Any:
    """Return the kernels that the setting `kernels` names, or None if they are off or not built.

    Raises StartError if this install or this CPU lacks the named instruction set.
    """
    supported = compiled.supported() if compiled else []  # the best first
    by_name = {kernels.name: kernels for kernels in supported}
    if name == "auto":
        return supported[0] if supported else None
    if name != "off" and name not in by_name:
        raise StartError(f"kernels is {name}, and this install has {', '.join(by_name) or 'none'}")
    return by_name.get(name)


class KernelOps:
    """The `Ops` of a CPU. A dtype narrows what is stored. Sums and activations stay float32."""

    def __init__(self, kernels: Any, dtype: str = "float32") -> None:
        self._kernels = kernels
        self._dtype = dtype

    def array(self, values: NDArray[Any]) -> Array:
        return values

    def host(self, values: Array) -> Floats:
        return np.asarray(values, np.float32)

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        linear: Linear = self._kernels.linear(self._round_to_dtype(weight), bias, quantise)
        return linear

    def head(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        if quantise or len(weight) < MIN_SCREENED_VOCABULARY or not self._kernels.has_fast_int16:
            return self.linear(weight, bias, quantise)
        head: Linear = self._kernels.screened_head(self._round_to_dtype(weight), bias)
        return head

    def activate(self, x: Array, activation: int) -> Array:
        return self._kernels.activate(x, activation)

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        norm: Norm = self._kernels.norm(weight, bias, epsilon)
        return norm

    def kv_buffer(self, num_blocks: int, width: int) -> Array:
        """The buffer is an anonymous mapping, so a block takes memory only once it is written."""
        dtype = np.dtype(np.float32 if self._dtype == "float32" else np.float16)
        stride = width * dtype.itemsize + _BLOCK_PADDING_BYTES
        memory = mmap.mmap(-1, num_blocks * stride, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        return np.ndarray((num_blocks, width), dtype, memory, strides=(stride, dtype.itemsize))

    def store_kv(self, kv_buffer: Array, slot_mapping: Array, x: Array) -> None:
        self._kernels.store(kv_buffer, slot_mapping, x)

    def attention(
        self, heads: Heads, spans: Ints, block_table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        attention: Attention = self._kernels.attention(
            heads.num_heads, heads.head_dim, heads.scale, spans, block_table, is_causal
        )
        return attention

    def sample(self, logits: Array, sampler_input: SamplerInput) -> SamplerOutput:
        if isinstance(logits, np.ndarray):  # a screened head's result is a Logits already
            logits = compiled.Logits(logits)
        choices, edits, masks = sampler_input.to_arrays()
        exact_rows = np.array(sampler_input.exact_rows, np.int32)
        tokens, scores, logprobs, argmax = self._kernels.choose(
            logits, choices, edits, masks, sampler_input.top_count, exact_rows
        )
        return SamplerOutput(tokens.tolist(), scores.tolist(), logprobs.tolist(), argmax.tolist())

    def _round_to_dtype(self, weight: Floats) -> Floats:
        """Return float32 values that fit the dtype, which the kernels then store in 16 bits."""
        if self._dtype == "float16":
            return weight.astype(np.float16).astype(np.float32)
        if self._dtype == "bfloat16":  # keep the upper 16 bits, and round a tie to even
            bits = weight.view(np.uint32)
            is_odd = (bits >> 16) & 1
            return ((bits + 0x7FFF + is_odd) & 0xFFFF0000).view(np.float32)
        return weight
