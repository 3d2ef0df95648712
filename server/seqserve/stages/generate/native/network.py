"""An encoder-decoder transformer over a flat list of tokens: x is always [tokens, width]."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from seqserve.stages.generate.native.linear import Linear

Norm = Callable[[Tensor], Tensor]


@dataclass
class Sublayer:
    norm: Norm
    into: Linear  # queries, keys and values; queries alone; or the feed-forward's first half
    out: Linear
    norm_first: bool

    def __call__(self, x: Tensor, between: Callable[[Tensor], Tensor]) -> Tensor:
        if self.norm_first:
            return self.out.added_to(x, between(self.into(self.norm(x))))
        return self.norm(self.out.added_to(x, between(self.into(x))))


@dataclass
class Layer:
    attention: Sublayer
    feed_forward: Sublayer
    cross_attention: Sublayer | None = None
    cross_keys: Linear | None = None  # and values, from the encoder's output


def unchanged(x: Tensor) -> Tensor:
    return x


@dataclass
class Stack:
    embed: Callable[[Tensor, Tensor], Tensor]  # ids and positions
    layers: list[Layer]
    heads: int
    head_size: int
    scale: float  # of attention scores
    gate: Callable[[Tensor], Tensor] = unchanged  # between the feed-forward's halves
    finish: Norm = unchanged
    bias_by_offset: Tensor | None = None  # [heads, 2 * reach + 1], for key minus query position

    def attention_bias(self, offsets: Tensor, hidden: Tensor, dtype: torch.dtype) -> Tensor:
        """[rows, queries, keys], or shapes that broadcast to it -> [rows, heads, queries, keys]."""
        if self.bias_by_offset is None:
            return mask(hidden, dtype)
        reach = self.bias_by_offset.shape[1] // 2
        bias = self.bias_by_offset[:, offsets.clamp(-reach, reach) + reach].transpose(0, 1)
        return torch.where(hidden[:, None], torch.finfo(dtype).min, bias).contiguous()


def mask(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return hidden[:, None].to(dtype) * torch.finfo(dtype).min


@dataclass
class Network:
    encoder: Stack
    decoder: Stack
    head: Linear
    vocabulary: int
    device: str
    dtype: torch.dtype
