"""What a model may ask of a device. Tokens lie in one flat list: x is always [tokens, width]."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seqserve.stages.ops.choices import Choices, Chosen

Array = Any  # NumPy's with the kernels, and else torch's
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]

LINEAR, RELU, GELU, GELU_TANH, SILU = range(5)
ACTIVATIONS = {  # by transformers' names
    "relu": RELU,
    "gelu": GELU,
    "gelu_new": GELU_TANH,
    "gelu_pytorch_tanh": GELU_TANH,
    "silu": SILU,
    "swish": SILU,
}


class Heads(NamedTuple):
    number: int
    size: int
    scale: float  # of the scores


class Linear(Protocol):
    def __call__(
        self, x: Array, activation: int = LINEAR, times: Array = None, plus: Array = None
    ) -> Array:
        """activation(x @ weight.T + bias) * times + plus"""

    def rows(self, ids: Array) -> Array:
        """Of the weight, so that a tied embedding needs no second copy."""


class Norm(Protocol):
    def __call__(self, x: Array, /) -> Array: ...


class Attention(Protocol):
    def __call__(self, x: Array, pool: Array, bias: Array, /) -> Array:
        """A row of x begins with its query. With no pool, its key and its value follow.

        `bias` is None, or [heads, 2 * reach + 1] by key position minus query position.
        """


class Ops(Protocol):
    def array(self, values: NDArray[Any]) -> Array: ...

    def host(self, values: Array) -> Floats:
        """It waits for the device."""

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        """`weight` is [outputs, inputs]."""

    def head(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        """A `linear` whose result goes only to `choose`, which may then compute less of it."""

    def activate(self, x: Array, activation: int) -> Array: ...

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        """A layer norm, or with no bias an RMS norm."""

    def pool(self, pages: int, width: int) -> Array:
        """Room for one layer's keys and values. A page holds one token's."""

    def store(self, pool: Array, pages: Array, x: Array) -> None:
        """Writes the last columns of each row of x to its page."""

    def attention(
        self, heads: Heads, spans: Ints, table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        """For every layer of one pass. `spans` is [spans, 2]: so many queries see so many keys.

        `table` has the page of each span's keys in turn. With none, a span attends to itself.
        If causal, a span's queries are the last of its keys.
        """

    def choose(self, logits: Array, choices: Choices) -> Chosen:
        """The only operator of a step that makes the host wait for the device."""
