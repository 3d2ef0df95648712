"""The operators in torch. They run wherever the compiled or the Triton kernels cannot.

They are also the reference that each of those kernels is tested against.
"""

import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from seqserve.stages.ops import base, torch_sampler
from seqserve.stages.ops.base import Attention, Floats, Heads, Ints, Linear, Norm
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput
from seqserve.stages.ops.torch_attention import GroupedAttention

HAS_INT8 = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
_TYPICAL_ROWS = 32  # a hint to oneDNN, for the layout of packed weights
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    base.LINEAR: lambda x: x,
    base.RELU: torch.relu_,
    base.GELU: functional.gelu,
    base.GELU_TANH: partial(functional.gelu, approximate="tanh"),
    base.SILU: functional.silu,
}


class TorchOps:
    """The `Ops` of any device that torch supports. With int8, all but the weights is float32."""

    def __init__(self, device: str, dtype: str = "float32") -> None:
        self.device = device
        self.dtype: torch.dtype = getattr(torch, "float32" if dtype == "int8" else dtype)

    def array(self, values: NDArray[Any]) -> Tensor:
        dtype = {"f": self.dtype, "b": torch.bool}.get(values.dtype.kind, torch.long)
        return self._upload(torch.from_numpy(values.copy()).to(dtype))

    def host(self, values: Tensor) -> Floats:
        return values.float().cpu().numpy()

    def linear(self, weight: Floats, bias: Floats | None, quantise: bool) -> Linear:
        linear_class = Int8Linear if quantise else FloatLinear
        return linear_class(self.array(weight), self._optional_array(bias))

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

    def kv_buffer(self, num_blocks: int, width: int) -> Tensor:
        return torch.empty((num_blocks, width), dtype=self.dtype, device=self.device)

    def store_kv(self, kv_buffer: Tensor, slot_mapping: Tensor, x: Tensor) -> None:
        kv_buffer.index_copy_(0, slot_mapping, x[:, -kv_buffer.shape[1] :])

    def attention(
        self, heads: Heads, spans: Ints, block_table: Ints | None = None, is_causal: bool = False
    ) -> Attention:
        return GroupedAttention(self.array, heads, spans, block_table, is_causal)

    def sample(self, logits: Tensor, sampler_input: SamplerInput) -> SamplerOutput:
        return torch_sampler.sample(logits, sampler_input)

    def _optional_array(self, values: Floats | None) -> Tensor | None:
        return None if values is None else self.array(values)

    def _upload(self, values: Tensor) -> Tensor:
        return torch_sampler.upload(values, torch.device(self.device))


class FloatLinear:
    """A `Linear` in the dtype of its weight."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight  # [outputs, inputs]
        self._bias = bias

    def __call__(
        self,
        x: Tensor,
        activation: int = base.LINEAR,
        times: Tensor | None = None,
        plus: Tensor | None = None,
    ) -> Tensor:
        y = _ACTIVATIONS[activation](self._affine(x))
        if times is not None:
            y.mul_(times)
        if plus is not None:
            y.add_(plus)
        return y

    def rows(self, ids: Tensor) -> Tensor:
        return self._weight.index_select(0, ids)

    def _affine(self, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight, self._bias)


class Int8Linear(FloatLinear):
    """A `Linear` in int8, by oneDNN.

    Each row of the weight and each row of x has its own scale, so a token's result does not depend
    on the other tokens in its batch.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        outputs, inputs = weight.shape
        row_peaks = weight.abs().amax(dim=1, keepdim=True).clamp_(min=1e-12)
        self._weight_scales = row_peaks / 127  # [outputs, 1]
        quantised = weight.div_(self._weight_scales).round_()
        super().__init__(quantised.char(), bias)
        self._packed = torch.ops.onednn.qlinear_prepack(self._weight, [_TYPICAL_ROWS, inputs])
        self._zero_points = torch.zeros(outputs, dtype=torch.long)

        # x is quantised to integers from -x_levels to x_levels. Without VNNI, pairs of products are
        # summed in 16 bits, which a full 8 bits of x could overflow.
        capabilities = torch.cpu.get_capabilities()
        has_vnni = capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
        self._x_levels = 127 if has_vnni else 63
        self._output_scales = self._weight_scales[:, 0] / self._x_levels
        # oneDNN is fast only for unsigned inputs. So x is shifted up, and a bias takes that out.
        x_shift = self._x_levels + 1
        self._x_shift = torch.tensor(x_shift + 0.5)  # the half makes truncation round to nearest
        self._shift_correction = -x_shift * quantised.sum(dim=1) * self._output_scales

    def rows(self, ids: Tensor) -> Tensor:
        return super().rows(ids) * self._weight_scales[ids]

    def _affine(self, x: Tensor) -> Tensor:
        peaks = x.abs().amax(dim=1, keepdim=True)  # [tokens, 1]
        quantised = torch.addcdiv(self._x_shift, x, peaks, value=self._x_levels).byte()
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            quantised,
            1.0,  # x's scale, which is applied below for each row
            0,  # x's zero point
            self._packed,
            self._output_scales,
            self._zero_points,
            self._shift_correction,  # as the bias
            1.0,  # the output's scale
            0,  # the output's zero point
            torch.float32,
            "none",  # no fused operation, so no arguments and no algorithm for one
            [],
            "",
        )
        if self._bias is None:
            return y.mul_(peaks)
        return torch.addcmul(self._bias, y, peaks, out=y)
