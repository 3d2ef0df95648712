"""Attention over entries of a pool. One of these is set up for a step, and serves every layer.

`pool` is [entries, 2 * inner], `entries` [rows, keys], `bias` [rows, heads or 1, queries, keys].
Each takes queries of [rows, queries, inner], and gives [rows * queries, inner].
"""

import warnings

import torch
from torch import Tensor

from seqserve.stages.generate.native.network import Stack

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


class FusedAttention:
    """Gathers each row's keys and values, for torch's fused kernel."""

    def __init__(self, stack: Stack, entries: Tensor, bias: Tensor) -> None:
        self.rows = entries.shape[0]
        self._stack = stack
        self._entries = entries
        self._bias = bias

    def __call__(self, queries: Tensor, pool: Tensor) -> Tensor:
        heads, size, scale = self._stack.heads, self._stack.head_size, self._stack.scale
        q = queries.view(self.rows, -1, heads, size).transpose(1, 2)
        gathered = torch.embedding(pool, self._entries).view(self.rows, -1, 2, heads, size)
        k, v = gathered.permute(2, 0, 3, 1, 4).unbind()
        found = torch.nn.functional.scaled_dot_product_attention(q, k, v, self._bias, scale=scale)
        return found.transpose(1, 2).reshape(-1, heads * size)


class SparseAttention:
    """Reads keys and values where they lie, for rows of one query in float32.

    On a CPU the fused kernel spends most of a decode step on calls to tiny matrix products.
    """

    def __init__(self, stack: Stack, entries: Tensor, bias: Tensor, pool_size: int) -> None:
        self.rows, self._keys = entries.shape
        self._stack = stack
        heads = stack.heads
        # The pool is seen as [entries * 2 * heads, head_size]: a line for each head's key or value.
        self._lines = (entries[:, None] * (2 * heads) + torch.arange(heads)[:, None]).view(-1)
        self._starts = torch.arange(0, len(self._lines) + 1, self._keys)
        self._wanted = torch.sparse_csr_tensor(
            self._starts,
            self._lines,
            bias.expand(-1, heads, -1, -1).reshape(-1),
            (self.rows * heads, pool_size * 2 * heads),
            check_invariants=False,  # its columns are unsorted, which this product does not mind
        )

    def __call__(self, queries: Tensor, pool: Tensor) -> Tensor:
        stack = self._stack
        lines, q = pool.view(-1, stack.head_size), queries.reshape(-1, stack.head_size)
        scores = torch.sparse.sampled_addmm(self._wanted, q, lines.t(), alpha=stack.scale).values()
        weights = scores.view(-1, self._keys).softmax(dim=-1).view(-1)
        values = lines[stack.heads :]
        found = torch.embedding_bag(
            values, self._lines, self._starts, False, 0, False, weights, True
        )
        return found[0].view(self.rows, -1)


Attention = FusedAttention | SparseAttention
