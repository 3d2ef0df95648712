"""The operators in torch: for a GPU, and for a CPU where the kernels were not built."""

import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from seqserve.stages.ops import base, torch_choose
from seqserve.stages.ops.base import Attention, Floats, Heads, Ints, Linear, Norm
from seqserve.stages.ops.choices import Choices, Chosen
from seqserve.stages.ops.torch_attention import GroupedAttention

HAS_INT8 = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    base.LINEAR: lambda x: x,
    base.RELU: torch.relu_,
    base.GELU: functional.gelu,
    base.GELU_TANH: partial(functional.gelu, approximate="tanh"),
    base.SILU: functional.silu,
}


class TorchOps:
    def __init__(self, device: str, dtype: str = "float32") -> None:
        self.device = device
        self.dtype: torch.dtype = getattr(torch, "float32" if dtype == "int8" else dtype)

    def array(self, values: NDArray[Any]) -> Tensor:
        kind = {"f": self.dtype, "b": torch.bool}.get(values.dtype.kind, torch.long)
        return self.upload(torch.from_numpy(values.copy()).to(kind))

    def host(self, values: Tensor) -> Floats:
        return values.float().cpu().numpy()

    def upload(self, values: Tensor) -> Tensor:
        return torch_choose.upload(values, torch.device(self.device))

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        kind = Int8Linear if quantise else FloatLinear
        return kind(self.array(weight), None if bias is None else self.array(bias))

    def head(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        return self.linear(weight, bias, quantise)

    def activate(self, x: Tensor, activation: int) -> Tensor:
        return _ACTIVATIONS[activation](x)

    def norm(self, weight: Floats, bias: Floats | None, epsilon: float) -> Norm:
        scale, shape = self.array(weight), [len(weight)]
        if bias is None:
            return lambda x: functional.rms_norm(x, shape, scale, epsilon)
        shift = self.array(bias)
        return lambda x: torch.layer_norm(x, shape, scale, shift, epsilon)

    def pool(self, pages: int, width: int) -> Tensor:
        return torch.empty((pages, width), dtype=self.dtype, device=self.device)

    def store(self, pool: Tensor, pages: Tensor, x: Tensor) -> None:
        pool.index_copy_(0, pages, x[:, -pool.shape[1] :])

    def attention(
        self, heads: Heads, spans: Ints, table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        return GroupedAttention(self.array, heads, spans, table, is_causal)

    def choose(self, logits: Tensor, choices: Choices) -> Chosen:
        return torch_choose.choose(logits, choices)


class FloatLinear:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = bias

    def __call__(
        self,
        x: Tensor,
        activation: int = base.LINEAR,
        times: Tensor | None = None,
        plus: Tensor | None = None,
    ) -> Tensor:
        y = _ACTIVATIONS[activation](self._product(x))
        y = y if times is None else y.mul_(times)
        return y if plus is None else y.add_(plus)

    def rows(self, ids: Tensor) -> Tensor:
        return self._weight.index_select(0, ids)

    def _product(self, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight, self._bias)


class Int8Linear(FloatLinear):
    """By oneDNN. Each row of the weights and of x has a scale, so a row ignores its neighbours."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._steps = weight.abs().amax(dim=1, keepdim=True).clamp_(min=1e-12) / 127
        whole = weight.div_(self._steps).round_()
        super().__init__(whole.char(), bias)
        self._packed = torch.ops.onednn.qlinear_prepack(self._weight, [32, weight.shape[1]])
        # Without VNNI, two products are summed in 16 bits, which 8-bit inputs can overflow.
        found = torch.cpu.get_capabilities()
        self._levels = 127 if found.get("avx512_vnni") or found.get("avx_vnni") else 63
        self._scales = self._steps[:, 0] / self._levels
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        # It is fast only for unsigned inputs. The shift is taken out again as a bias.
        self._shift = torch.tensor(self._levels + 1.5)
        self._unshift = -(self._levels + 1) * whole.sum(dim=1) * self._scales

    def rows(self, ids: Tensor) -> Tensor:
        return super().rows(ids) * self._steps[ids]

    def _product(self, x: Tensor) -> Tensor:
        peaks = x.abs().amax(dim=1, keepdim=True)
        shifted = torch.addcdiv(self._shift, x, peaks, value=self._levels).byte()
        weights = (self._packed, self._scales, self._zeros, self._unshift)
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            shifted, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(peaks) if self._bias is None else torch.addcmul(self._bias, y, peaks, out=y)
