"""Matrix products, with their activation or residual, in the form that suits each device."""

import platform
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

# By transformers' names: torch's function, and oneDNN's name and algorithm.
ACTIVATIONS: dict[str | None, tuple[Callable[[Tensor], Tensor], str, str]] = {
    None: (lambda x: x, "none", ""),
    "relu": (torch.relu_, "relu", ""),
    "gelu": (functional.gelu, "gelu", "none"),
    "gelu_new": (partial(functional.gelu, approximate="tanh"), "gelu", "tanh"),
}
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
_TYPICAL_ROWS = 32


class Linear:
    """`weight` is [outputs, inputs], and is the Linear's own. `x` is [rows, inputs]."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str | None) -> None:
        self._weight = weight
        self._bias = bias
        self._activate, self._fused, self._algorithm = ACTIVATIONS[activation]

    def __call__(self, x: Tensor) -> Tensor:
        return self._activate(functional.linear(x, self._weight, self._bias))

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return self(x).add_(residual)


class PackedLinear(Linear):
    """In oneDNN's layout, a few rows cost little more than one. That is what makes drafts pay."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str | None) -> None:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        super().__init__(packed, bias, activation)
        self._plain = torch.ops.mkldnn._linear_pointwise.default
        self._binary = torch.ops.mkldnn._linear_pointwise.binary

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self._plain(x, self._weight, self._bias, self._fused, [], self._algorithm)
        return y

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        y: Tensor = self._binary(x, residual, self._weight, self._bias, "add")
        return y


class Int8Linear(Linear):
    """Each row of the weights and of `x` has its own scale, so a row ignores its neighbours."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str | None) -> None:
        scales = weight.abs().amax(dim=1).clamp_(min=1e-12) / 127
        whole = weight.div_(scales[:, None]).round_()
        shape = [_TYPICAL_ROWS, weight.shape[1]]
        super().__init__(torch.ops.onednn.qlinear_prepack(whole.char(), shape), bias, activation)
        # Without VNNI, two products are summed in 16 bits, which 8-bit inputs can overflow.
        self._levels = 127 if _has_vnni() else 63
        self._scales = scales / self._levels
        self._zeros = torch.zeros(len(scales), dtype=torch.long)
        # The kernel is fast only for unsigned inputs. The shift is taken out again as a bias.
        self._shift = torch.tensor(self._levels + 1.5)
        self._unshift = -(self._levels + 1) * whole.sum(dim=1) * self._scales
        self._product = torch.ops.onednn.qlinear_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        peaks = x.abs().amax(dim=1, keepdim=True)
        shifted = torch.addcdiv(self._shift, x, peaks, value=self._levels).byte()
        weights = (self._weight, self._scales, self._zeros, self._unshift)
        y = self._product(shifted, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], "")
        y = y.mul_(peaks) if self._bias is None else torch.addcmul(self._bias, y, peaks, out=y)
        return self._activate(y)


def _has_vnni() -> bool:
    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_vnni") or found.get("avx_vnni"))


def linear_for(device: str, dtype: str) -> type[Linear]:
    if device != "cpu" or not HAS_ONEDNN:
        return Linear
    if dtype == "int8":
        return Int8Linear
    packs = dtype == "float32" or (
        dtype == "bfloat16" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return PackedLinear if packs else Linear
