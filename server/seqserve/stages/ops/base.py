"""What a model may ask of a device.

The tokens of all sequences lie in one flat list, with no padding, so x is always [tokens, width].
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput

Array = Any  # on the device: NumPy's for the compiled kernels, and otherwise torch's
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]

LINEAR, RELU, GELU, GELU_TANH, SILU = range(5)  # the activations, as the C++ kernels number them
ACTIVATIONS = {  # by transformers' names
    "relu": RELU,
    "gelu": GELU,
    "gelu_new": GELU_TANH,
    "gelu_pytorch_tanh": GELU_TANH,
    "silu": SILU,
    "swish": SILU,
}


class Heads(NamedTuple):
    """The shape of a layer's attention."""

    num_heads: int
    head_dim: int
    scale: float  # multiplies the scores

    @property
    def width(self) -> int:
        """The width of one token's queries, over all heads."""
        return self.num_heads * self.head_dim

    @property
    def kv_width(self) -> int:
        """The width of one token's keys and values together."""
        return 2 * self.width


class Linear(Protocol):
    """A matrix product, fused with what usually follows it."""

    def __call__(
        self, x: Array, activation: int = LINEAR, times: Array = None, plus: Array = None
    ) -> Array:
        """Return activation(x @ weight.T + bias) * times + plus."""

    def rows(self, ids: Array) -> Array:
        """Return these rows of the weight, so that a tied embedding needs no second copy."""


class Norm(Protocol):
    """Normalises each row of x."""

    def __call__(self, x: Array, /) -> Array: ...


class Attention(Protocol):
    """The attention of one pass, which every layer calls with its own tensors."""

    def __call__(self, x: Array, kv_buffer: Array, bias: Array, /) -> Array:
        """Return [tokens, heads * head_dim].

        Each row of x begins with a token's queries. If `kv_buffer` is None, the token's keys and
        values follow them. `bias` is None, or [heads, 2 * max_distance + 1], indexed by a key's
        position minus the query's.
        """


class Ops(Protocol):
    """Builds the operators of one device, in one dtype."""

    def array(self, values: NDArray[Any]) -> Array:
        """Return the values on the device."""

    def host(self, values: Array) -> Floats:
        """Return the values on the host, in float32. This waits for the device."""

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        """Return the product with `weight`, which is [outputs, inputs], in int8 if `quantise`."""

    def head(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        """Return a `linear` whose result goes only to `sample`, which may compute less of it."""

    def activate(self, x: Array, activation: int) -> Array:
        """Return activation(x). It may overwrite x."""

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        """Return a layer norm, or an RMS norm if there is no bias."""

    def kv_buffer(self, num_blocks: int, width: int) -> Array:
        """Return [num_blocks, width] for one layer of a KV cache. A block holds one token."""

    def store_kv(self, kv_buffer: Array, slot_mapping: Array, x: Array) -> None:
        """Write the last columns of each row of x to that row's block in `slot_mapping`."""

    def attention(
        self, heads: Heads, spans: Ints, block_table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        """Return the attention for every layer of one pass.

        `spans` is [spans, 2]. Each says how many of the next queries attend to how many of the next
        keys. `block_table` has the block of each of those keys, span after span. Without it, a span
        attends to itself. If `is_causal`, a span's queries are the last tokens among its keys.
        """

    def sample(self, logits: Array, sampler_input: SamplerInput) -> SamplerOutput:
        """Choose tokens from [rows, vocabulary]. Nothing else in a step waits for the device."""
