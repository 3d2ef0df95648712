"""Takes weights from a transformers model, for one device and dtype."""

import sys
from typing import Any

import torch
from torch import Tensor

from seqserve.stages.generate.native.linear import Linear, linear_for
from seqserve.stages.generate.native.network import Network, Stack


class Weights:
    """With `consume`, the model's layers are left unusable, and their memory is given back."""

    def __init__(self, device: str, dtype: str, consume: bool) -> None:
        self._device = device
        self._dtype = getattr(torch, "float32" if dtype == "int8" else dtype)
        self._linear = linear_for(device, dtype)
        self._consume = consume and sys.platform == "linux"
        self._tables: dict[int, Tensor] = {}

    def copy(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self._device, self._dtype, copy=True)

    def table(self, embedding: Any) -> Tensor:
        """One copy, however many modules share it. Ask before any `linear` that is tied to it."""
        address = embedding.weight.data_ptr()
        if address not in self._tables:
            stays = self._consume and embedding.weight.dtype == self._dtype
            self._tables[address] = embedding.weight if stays else self.copy(embedding.weight)
        return self._tables[address]

    def linear(self, *modules: Any, activation: str | None = None) -> Linear:
        """Several modules become one, with their outputs side by side."""
        weight = self._joined([module.weight for module in modules])
        bias = None if modules[0].bias is None else self._joined([m.bias for m in modules])
        if self._consume:
            for module in modules:
                if module.weight.data_ptr() not in self._tables:
                    module.weight.data = torch.empty(0)
        return self._linear(weight, bias, activation)

    def network(self, encoder: Stack, decoder: Stack, head: Any) -> Network:
        rows = len(head.weight)
        return Network(encoder, decoder, self.linear(head), rows, self._device, self._dtype)

    def _joined(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor.detach().to(self._device, self._dtype) for tensor in tensors])
