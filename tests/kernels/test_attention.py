"""Attention by the kernels and by torch's fused operator, against the plain formula."""

import numpy as np
import pytest

from seqserve.stages.ops.base import Heads
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.stages.ops.torch_ops import TorchOps

SPANS = np.array([(1, 1), (4, 16), (1, 33), (19, 50), (3, 700)], np.int32)
NUM_BLOCKS = 900
head_shapes = pytest.mark.parametrize(
    "heads", [Heads(3, 64, 0.125), Heads(2, 10, 1), Heads(1, 130, 0.1)]
)


def reference_attention(heads, queries, keys_and_values, bias, is_causal):
    """Attend within one span, in float64. A `bias` has a maximum distance of 20."""
    q = queries.astype(float).reshape(len(queries), heads.num_heads, -1)
    k, v = keys_and_values.reshape(-1, 2, heads.num_heads, heads.head_dim).swapaxes(0, 1)
    offsets = np.arange(len(k)) - np.arange(len(k) - len(q), len(k))[:, None]
    scores = np.einsum("qhd,khd->hqk", q, k) * heads.scale
    if bias is not None:
        scores += bias[:, offsets.clip(-20, 20) + 20]
    weights = np.exp(scores) * (offsets <= 0 if is_causal else 1)
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("hqk,khd->qhd", weights, v).reshape(len(q), -1)


def split_by_sizes(values, sizes):
    return np.split(values, np.cumsum(sizes)[:-1])


@head_shapes
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_over_blocks(kernels, heads, dtype, is_causal):
    rng, width = np.random.default_rng(0), heads.width
    stored = rng.standard_normal((NUM_BLOCKS, 3 * width), dtype=np.float32)
    x = rng.standard_normal((SPANS[:, 0].sum(), width), dtype=np.float32)
    bias = rng.standard_normal((heads.num_heads, 41), dtype=np.float32) if is_causal else None
    table = rng.integers(NUM_BLOCKS, size=SPANS[:, 1].sum(), dtype=np.int32)
    spans = zip(
        split_by_sizes(x, SPANS[:, 0]),
        split_by_sizes(stored[table, width:], SPANS[:, 1]),
        strict=True,
    )
    expected = np.concatenate(
        [reference_attention(heads, queries, kv, bias, is_causal) for queries, kv in spans]
    )
    for ops in (TorchOps("cpu"), KernelOps(kernels, dtype)):
        kv_buffer = ops.kv_buffer(NUM_BLOCKS, 2 * width)
        ops.store_kv(kv_buffer, ops.array(np.arange(NUM_BLOCKS, dtype=np.int32)), ops.array(stored))
        attend = ops.attention(heads, SPANS, table, is_causal)
        actual = attend(ops.array(x), kv_buffer, None if bias is None else ops.array(bias))
        np.testing.assert_allclose(actual, expected, atol=1e-5 if dtype == "float32" else 1e-2)

    # By the kernels, a query alone gives the same bits as among drafts or beams.
    keys = 699 if is_causal else 700
    alone = ops.attention(heads, np.array([(1, keys)], np.int32), table[-700:][:keys], is_causal)
    assert np.array_equal(alone(x[-2:-1], kv_buffer, bias), actual[-2:-1])


@head_shapes
@pytest.mark.parametrize("has_bias", [False, True])
def test_within_each_input(kernels, heads, has_bias):
    rng, width, lengths = np.random.default_rng(1), heads.width, [1, 7, 64, 131, 2]
    x = rng.standard_normal((sum(lengths), 3 * width), dtype=np.float32)
    x[-1] = np.nan  # which must stay in its own input
    bias = rng.standard_normal((heads.num_heads, 41), dtype=np.float32) if has_bias else None
    expected = [
        reference_attention(heads, qkv[:, :width], qkv[:, width:], bias, is_causal=False)
        for qkv in split_by_sizes(x, lengths)
    ]
    for ops in (TorchOps("cpu"), KernelOps(kernels)):
        attend = ops.attention(heads, np.array([lengths] * 2, np.int32).T)
        actual = attend(ops.array(x), None, None if bias is None else ops.array(bias))
        np.testing.assert_allclose(actual[:-2], np.concatenate(expected[:-1]), atol=1e-5)


def test_a_block_outside_the_buffer_is_an_exception(kernels):
    ops, x = KernelOps(kernels), np.zeros((1, 12), np.float32)
    kv_buffer, outside = ops.kv_buffer(5, 8), np.array([5], np.int32)
    with pytest.raises(IndexError):
        ops.store_kv(kv_buffer, outside, x)
    with pytest.raises(ValueError, match="outside the pool"):
        ops.attention(Heads(1, 4, 1), SPANS[:1], outside)(x, kv_buffer, None)
