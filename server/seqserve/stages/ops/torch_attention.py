"""Attention by torch's fused kernel, which wants rectangles."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from seqserve.stages.ops.base import Heads, Ints

PADDING_A_GROUP = 512  # keys of padding that cost as much as attending to another group


class PaddedAttention:
    """`keys` is [rows, keys] of pages. The other two are [rows, queries]."""

    def __init__(self, heads: Heads, keys: Tensor, positions: Tensor, visible: Tensor) -> None:
        self._heads = heads
        self._keys = keys
        self._positions = positions
        self._places = torch.arange(keys.shape[1], device=keys.device)
        self._hidden = (self._places >= visible[:, :, None])[:, None]  # [rows, 1, queries, keys]
        self._last: tuple[Tensor | None, Tensor] | None = None  # layers share their bias

    def __call__(self, x: Tensor, pool: Tensor, bias: Tensor | None) -> Tensor:
        """x is [rows * queries, width]."""
        (number, size, scale), rows = self._heads, len(self._keys)
        q = x[:, : number * size].view(rows, -1, number, size).transpose(1, 2)
        gathered = torch.embedding(pool, self._keys).view(rows, -1, 2, number, size)
        k, v = gathered.permute(2, 0, 3, 1, 4).unbind()
        if self._last is None or self._last[0] is not bias:
            self._last = bias, self._mask(bias, x.dtype)
        found = scaled_dot_product_attention(q, k, v, self._last[1], scale=scale)
        return found.transpose(1, 2).reshape(-1, number * size)

    def _mask(self, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        if bias is None:
            return self._hidden.to(dtype) * torch.finfo(dtype).min
        reach = bias.shape[1] // 2
        offsets = (self._places - self._positions[:, :, None]).clamp(-reach, reach) + reach
        found = bias[:, offsets].transpose(0, 1)
        return torch.where(self._hidden, torch.finfo(dtype).min, found).contiguous()


class GroupedAttention:
    """Spans of about one length attend together, so a long one pads no short one."""

    def __init__(
        self,
        array: Callable[[NDArray[Any]], Tensor],
        heads: Heads,
        spans: Ints,
        table: Ints | None,
        is_causal: bool,
    ) -> None:
        self._inner = heads.number * heads.size
        self._groups: list[tuple[Tensor, PaddedAttention]] = []
        starts = spans.cumsum(axis=0) - spans
        order = np.empty(spans[:, 0].sum(), np.int64)  # each query's place among the padded ones
        done = 0
        for members in _by_length(spans[:, 1].tolist()):
            queries, keys = spans[members, :1], spans[members, 1:]
            # A span is padded with its own: another's could be NaN, which no mask hides.
            own = np.minimum(np.arange(queries.max()), queries - 1)
            seen = starts[members, 1:] + np.minimum(np.arange(keys.max()), keys - 1)
            positions = own + keys - queries
            visible = positions + 1 if is_causal else keys
            shape = (seen if table is None else table[seen], positions, visible)
            tokens = (starts[members, :1] + own).ravel()
            self._groups.append((array(tokens), PaddedAttention(heads, *map(array, shape))))
            order[tokens] = np.arange(done, done := done + len(tokens))
        self._order = array(order)

    def __call__(self, x: Tensor, pool: Tensor | None, bias: Tensor | None) -> Tensor:
        queries, keys = x[:, : self._inner], x[:, self._inner :] if pool is None else pool
        found = [attend(queries[tokens], keys, bias) for tokens, attend in self._groups]
        return torch.cat(found).index_select(0, self._order)


def _by_length(lengths: list[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    longest = wasted = 0
    for span in sorted(range(len(lengths)), key=lambda span: -lengths[span]):
        wasted += longest - lengths[span]
        if not groups or wasted > PADDING_A_GROUP:
            groups.append([])
            longest, wasted = lengths[span], 0
        groups[-1].append(span)
    return groups
