"""Attention by torch's fused kernel, which needs rectangular tensors.

The spans of a pass are grouped by length, and each group is padded to its longest span. So a long
span never makes the short ones pay for its length.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from seqserve.stages.ops.base import Heads, Ints

MAX_PADDING_PER_GROUP = 512  # so many keys of padding cost as much as attending to another group


class PaddedAttention:
    """The attention of one group of spans, all padded to the same numbers of queries and keys."""

    def __init__(
        self, heads: Heads, key_rows: Tensor, query_positions: Tensor, visible_keys: Tensor
    ) -> None:
        self._heads = heads
        self._key_rows = key_rows  # [spans, keys]: each key's row in the `kv` of a call
        self._query_positions = query_positions  # [spans, queries]
        self._key_positions = torch.arange(key_rows.shape[1], device=key_rows.device)  # [keys]
        # `visible_keys` is [spans, queries or 1], and counts the keys that a query may see.
        is_hidden = self._key_positions >= visible_keys[:, :, None]
        self._is_hidden = is_hidden[:, None]  # [spans, 1, queries or 1, keys]
        # Layers mostly share their bias, so the mask that was made from the last one is kept.
        self._mask: Tensor | None = None
        self._mask_bias: Tensor | None = None

    def __call__(self, queries: Tensor, kv: Tensor, bias: Tensor | None) -> Tensor:
        """`queries` and the result are [spans * queries, heads * head_dim]."""
        num_heads, head_dim, scale = self._heads
        spans = len(self._key_rows)
        q = queries.view(spans, -1, num_heads, head_dim).transpose(1, 2)
        gathered = torch.embedding(kv, self._key_rows).view(spans, -1, 2, num_heads, head_dim)
        k, v = gathered.permute(2, 0, 3, 1, 4).unbind()  # each [spans, heads, keys, head_dim]
        if self._mask is None or self._mask_bias is not bias:
            self._mask, self._mask_bias = self._additive_mask(bias, queries.dtype), bias
        attended = scaled_dot_product_attention(q, k, v, self._mask, scale=scale)
        return attended.transpose(1, 2).reshape(-1, num_heads * head_dim)

    def _additive_mask(self, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        lowest = torch.finfo(dtype).min
        if bias is None:
            return self._is_hidden.to(dtype) * lowest
        max_distance = bias.shape[1] // 2
        offsets = self._key_positions - self._query_positions[:, :, None]  # [spans, queries, keys]
        columns = offsets.clamp(-max_distance, max_distance) + max_distance
        biases = bias[:, columns].transpose(0, 1)  # [spans, heads, queries, keys]
        return torch.where(self._is_hidden, lowest, biases).contiguous()


class GroupedAttention:
    """The `Attention` of `TorchOps`. See `Ops.attention` for the arguments."""

    def __init__(
        self,
        to_device: Callable[[NDArray[Any]], Tensor],
        heads: Heads,
        spans: Ints,
        block_table: Ints | None,
        is_causal: bool,
    ) -> None:
        self._query_width = heads.width
        self._groups: list[tuple[Tensor, PaddedAttention]] = []  # each with its queries' rows of x
        starts = spans.cumsum(axis=0) - spans  # [spans, 2]: each span's first query and first key
        result_rows = np.empty(spans[:, 0].sum(), np.int64)  # of each query, in the padded results
        padded_queries = 0
        for members in _group_by_length(spans[:, 1].tolist()):
            # These four are [members, 1].
            num_queries, num_keys = spans[members, :1], spans[members, 1:]
            first_query, first_key = starts[members, :1], starts[members, 1:]
            # A span is padded by repeating its last query and key. Another span's could be NaN,
            # which no mask hides.
            query_indices = np.minimum(np.arange(num_queries.max()), num_queries - 1)
            key_rows = first_key + np.minimum(np.arange(num_keys.max()), num_keys - 1)
            if block_table is not None:
                key_rows = block_table[key_rows]
            query_positions = query_indices + num_keys - num_queries
            visible_keys = query_positions + 1 if is_causal else num_keys
            attention = PaddedAttention(
                heads, to_device(key_rows), to_device(query_positions), to_device(visible_keys)
            )
            query_rows = (first_query + query_indices).ravel()
            self._groups.append((to_device(query_rows), attention))
            result_rows[query_rows] = padded_queries + np.arange(len(query_rows))
            padded_queries += len(query_rows)
        self._result_rows = to_device(result_rows)

    def __call__(self, x: Tensor, kv_buffer: Tensor | None, bias: Tensor | None) -> Tensor:
        queries = x[:, : self._query_width]
        kv = x[:, self._query_width :] if kv_buffer is None else kv_buffer
        results = [attend(queries[query_rows], kv, bias) for query_rows, attend in self._groups]
        return torch.cat(results).index_select(0, self._result_rows)


def _group_by_length(lengths: list[int]) -> list[list[int]]:
    """Return groups of indices, longest first. A group ends once its padding is too costly."""
    groups: list[list[int]] = []
    longest = padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padding += longest - lengths[index]
        if not groups or padding > MAX_PADDING_PER_GROUP:
            groups.append([])
            longest, padding = lengths[index], 0
        groups[-1].append(index)
    return groups
