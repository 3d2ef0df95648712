"""Attention, norms and the write to the KV cache. All sums are in float32.

Loops over a run-time bound use `while`, since Triton's interpreter fails on `range` there.
"""

import triton
import triton.language as tl


@triton.jit
def attend(
    queries: tl.tensor,  # [tokens, query_stride]: each row begins with its heads' queries
    kv: tl.tensor,  # [pages, kv_stride]: each row has its heads' keys, and then their values
    out: tl.tensor,  # [tokens, heads * size]
    tiles: tl.tensor,  # [tiles, 5], as `ops.tiles` makes them
    table: tl.tensor,  # the page of each key. Without `is_paged`, a key's place is its page
    bias: tl.tensor,  # [heads, 2 * reach + 1], if `reach` is over 0
    query_stride: tl.constexpr,
    kv_stride: tl.constexpr,
    heads: tl.constexpr,
    size: tl.constexpr,
    scale: tl.constexpr,
    reach: tl.constexpr,
    is_paged: tl.constexpr,
    is_causal: tl.constexpr,
    block_queries: tl.constexpr,
    block_keys: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    """One head of one tile of queries, with an online softmax over keys that are read in place."""
    tile, head = tiles + 5 * tl.program_id(0), tl.program_id(1)
    first_query, count = tl.load(tile), tl.load(tile + 1)
    first_key, keys, position = tl.load(tile + 2), tl.load(tile + 3), tl.load(tile + 4)
    own, lanes = tl.arange(0, block_queries), tl.arange(0, block_size)
    rows, columns = (first_query + own).to(tl.int64)[:, None], (head * size + lanes)[None, :]
    is_real = (own < count)[:, None] & (lanes < size)[None, :]
    q = tl.load(queries + rows * query_stride + columns, is_real, 0.0)
    peak = tl.full([block_queries], float("-inf"), tl.float32)
    total = tl.zeros([block_queries], tl.float32)
    found = tl.zeros([block_queries, block_size], tl.float32)
    start = keys * 0
    while start < keys:
        places = start + tl.arange(0, block_keys)
        is_key = places < keys
        pages = tl.load(table + first_key + places, is_key, 0) if is_paged else first_key + places
        at = kv + pages.to(tl.int64)[:, None] * kv_stride + columns
        is_read = is_key[:, None] & (lanes < size)[None, :]  # another's page could hold NaN
        k = tl.load(at, is_read, 0.0)
        v = tl.load(at + heads * size, is_read, 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        offsets = places[None, :] - (position + own)[:, None]
        if reach > 0:
            nearest = tl.minimum(tl.maximum(offsets, -reach), reach)
            scores += tl.load(bias + head * (2 * reach + 1) + reach + nearest).to(tl.float32)
        scores = tl.where(is_key[None, :], scores, float("-inf"))
        if is_causal:
            scores = tl.where(offsets <= 0, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))  # finite, as every query sees the first key
        weights, kept = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = total * kept + tl.sum(weights, 1)
        found = found * kept[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        peak = higher
        start += block_keys
    found = found / tl.maximum(total, 1e-30)[:, None]
    tl.store(out + rows * (heads * size) + columns, found.to(out.dtype.element_ty), is_real)


@triton.jit
def normalise(
    x: tl.tensor,  # [tokens, width]. With a residual, it becomes the sum
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    epsilon: tl.constexpr,
    has_residual: tl.constexpr,
    has_bias: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """A layer norm of one row, or with no bias an RMS norm."""
    lanes = tl.arange(0, block)
    at, is_real = tl.program_id(0).to(tl.int64) * width + lanes, lanes < width
    values = tl.load(x + at, is_real, 0.0).to(tl.float32)
    if has_residual:
        values += tl.load(residual + at, is_real, 0.0).to(tl.float32)
        tl.debug_barrier()  # in a narrow row, several warps read each value
        tl.store(x + at, values.to(x.dtype.element_ty), is_real)
    if has_bias:
        values = tl.where(is_real, values - tl.sum(values, 0) / width, 0.0)
    values = values / tl.sqrt(tl.sum(values * values, 0) / width + epsilon)
    values *= tl.load(weight + lanes, is_real, 0.0).to(tl.float32)
    if has_bias:
        values += tl.load(bias + lanes, is_real, 0.0).to(tl.float32)
    tl.store(out + at, values.to(out.dtype.element_ty), is_real)


@triton.jit
def store(
    pool: tl.tensor,  # [pages, width]
    slot_mapping: tl.tensor,  # [tokens]
    x: tl.tensor,  # [tokens, stride], whose last `width` columns are written
    stride: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, lanes = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    values = tl.load(x + row * stride + (stride - width) + lanes, lanes < width)
    page = tl.load(slot_mapping + row).to(tl.int64)
    tl.store(pool + page * width + lanes, values, lanes < width)
