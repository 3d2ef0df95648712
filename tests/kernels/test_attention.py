"""Attention by the kernels and by torch's fused operator, against the plain formula."""

import numpy as np
import pytest

from seqserve.stages.ops.base import Heads
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.stages.ops.torch_ops import TorchOps

SPANS = np.array([(1, 1), (4, 16), (1, 33), (19, 50), (3, 700)], np.int32)
PAGES = 900
shapes = pytest.mark.parametrize(
    "heads", [Heads(3, 64, 0.125), Heads(2, 10, 1), Heads(1, 130, 0.1)]
)


def plain(heads, queries, keys_and_values, bias, is_causal):
    q = queries.astype(float).reshape(len(queries), heads.number, -1)
    k, v = keys_and_values.reshape(-1, 2, heads.number, heads.size).swapaxes(0, 1)
    offsets = np.arange(len(k)) - np.arange(len(k) - len(q), len(k))[:, None]
    scores = np.einsum("qhd,khd->hqk", q, k) * heads.scale
    if bias is not None:
        scores += bias[:, offsets.clip(-20, 20) + 20]
    weights = np.exp(scores) * (offsets <= 0 if is_causal else 1)
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v).reshape(
        len(q), -1
    )


def parts(values, sizes):
    return np.split(values, np.cumsum(sizes)[:-1])


@shapes
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_over_pages(kernels, heads, dtype, is_causal):
    rng, inner = np.random.default_rng(0), heads.number * heads.size
    stored = rng.standard_normal((PAGES, 3 * inner), dtype=np.float32)
    x = rng.standard_normal((SPANS[:, 0].sum(), inner), dtype=np.float32)
    bias = rng.standard_normal((heads.number, 41), dtype=np.float32) if is_causal else None
    table = rng.integers(PAGES, size=SPANS[:, 1].sum(), dtype=np.int32)
    pairs = zip(parts(x, SPANS[:, 0]), parts(stored[table, inner:], SPANS[:, 1]), strict=True)
    expected = np.concatenate([plain(heads, *pair, bias, is_causal) for pair in pairs])
    for ops in (TorchOps("cpu"), KernelOps(kernels, dtype)):
        pool = ops.pool(PAGES, 2 * inner)
        ops.store(pool, ops.array(np.arange(PAGES, dtype=np.int32)), ops.array(stored))
        attend = ops.attention(heads, SPANS, table, is_causal)
        found = attend(ops.array(x), pool, None if bias is None else ops.array(bias))
        np.testing.assert_allclose(found, expected, atol=1e-5 if dtype == "float32" else 1e-2)

    # By the kernels, a query alone gives the same bits as among drafts or beams.
    keys = 699 if is_causal else 700
    alone = ops.attention(heads, np.array([(1, keys)], np.int32), table[-700:][:keys], is_causal)
    assert np.array_equal(alone(x[-2:-1], pool, bias), found[-2:-1])


@shapes
@pytest.mark.parametrize("has_bias", [False, True])
def test_within_each_input(kernels, heads, has_bias):
    rng, inner, lengths = np.random.default_rng(1), heads.number * heads.size, [1, 7, 64, 131, 2]
    x = rng.standard_normal((sum(lengths), 3 * inner), dtype=np.float32)
    x[-1] = np.nan  # which must stay in its own input
    bias = rng.standard_normal((heads.number, 41), dtype=np.float32) if has_bias else None
    expected = [plain(heads, o[:, :inner], o[:, inner:], bias, False) for o in parts(x, lengths)]
    for ops in (TorchOps("cpu"), KernelOps(kernels)):
        attend = ops.attention(heads, np.array([lengths] * 2, np.int32).T)
        found = attend(ops.array(x), None, None if bias is None else ops.array(bias))
        np.testing.assert_allclose(found[:-2], np.concatenate(expected[:-1]), atol=1e-5)


def test_a_page_outside_the_pool_is_an_exception(kernels):
    ops, x = KernelOps(kernels), np.zeros((1, 12), np.float32)
    pool, outside = ops.pool(5, 8), np.array([5], np.int32)
    with pytest.raises(IndexError):
        ops.store(pool, outside, x)
    with pytest.raises(ValueError, match="outside the pool"):
        ops.attention(Heads(1, 4, 1), SPANS[:1], outside)(x, pool, None)
