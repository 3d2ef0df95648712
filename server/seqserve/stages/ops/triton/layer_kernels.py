"""The Triton kernels of a layer: attention, norms, and the write to the KV cache.

All sums are in float32. A loop whose bound is known only at run time uses `while`, because Triton's
interpreter fails on `range` there.
"""

import triton
import triton.language as tl


@triton.jit
def attend(
    queries: tl.tensor,  # [tokens, query_stride]: a row begins with the queries of all heads
    kv: tl.tensor,  # [blocks, kv_stride]: a row has the keys of all heads, and then their values
    out: tl.tensor,  # [tokens, num_heads * head_dim]
    tiles: tl.tensor,  # [tiles, 5], from `attention_tiles`
    block_table: tl.tensor,  # each key's row of `kv`. Unless `is_paged`, a key's index is its row.
    bias: tl.tensor,  # [num_heads, 2 * max_distance + 1]. Unused if `max_distance` is 0.
    query_stride: tl.constexpr,
    kv_stride: tl.constexpr,
    num_heads: tl.constexpr,
    head_dim: tl.constexpr,
    scale: tl.constexpr,
    max_distance: tl.constexpr,
    is_paged: tl.constexpr,
    is_causal: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_keys: tl.constexpr,
    padded_head_dim: tl.constexpr,
) -> None:
    """Attend with one head of one tile of queries, by an online softmax over keys read in place."""
    tile = tiles + 5 * tl.program_id(0)
    head = tl.program_id(1)
    first_query, num_queries = tl.load(tile), tl.load(tile + 1)
    first_key, num_keys = tl.load(tile + 2), tl.load(tile + 3)
    first_position = tl.load(tile + 4)

    query_indices = tl.arange(0, tile_queries)
    dims = tl.arange(0, padded_head_dim)
    rows = (first_query + query_indices).to(tl.int64)[:, None]
    columns = (head * head_dim + dims)[None, :]
    query_mask = (query_indices < num_queries)[:, None] & (dims < head_dim)[None, :]
    q = tl.load(queries + rows * query_stride + columns, query_mask, 0.0)  # [queries, dims]

    running_max = tl.full([tile_queries], float("-inf"), tl.float32)
    running_sum = tl.zeros([tile_queries], tl.float32)
    accumulator = tl.zeros([tile_queries, padded_head_dim], tl.float32)
    start = num_keys * 0  # a 0 of the type that the loop gives it
    while start < num_keys:
        key_positions = start + tl.arange(0, tile_keys)
        is_key = key_positions < num_keys
        if is_paged:
            kv_rows = tl.load(block_table + first_key + key_positions, is_key, 0)
        else:
            kv_rows = first_key + key_positions
        key_pointers = kv + kv_rows.to(tl.int64)[:, None] * kv_stride + columns
        key_mask = is_key[:, None] & (dims < head_dim)[None, :]  # another job's block may hold NaN
        k = tl.load(key_pointers, key_mask, 0.0)  # [keys, dims]
        v = tl.load(key_pointers + num_heads * head_dim, key_mask, 0.0)

        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale  # [queries, keys]
        offsets = key_positions[None, :] - (first_position + query_indices)[:, None]
        if max_distance > 0:
            clamped = tl.minimum(tl.maximum(offsets, -max_distance), max_distance)
            head_bias = bias + head * (2 * max_distance + 1)
            scores += tl.load(head_bias + max_distance + clamped).to(tl.float32)
        scores = tl.where(is_key[None, :], scores, float("-inf"))
        if is_causal:
            scores = tl.where(offsets <= 0, scores, float("-inf"))

        # This is finite, since every query sees the first key.
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        weights = tl.exp(scores - new_max[:, None])
        rescale = tl.exp(running_max - new_max)
        running_sum = running_sum * rescale + tl.sum(weights, 1)
        accumulator = accumulator * rescale[:, None] + tl.dot(
            weights.to(v.dtype), v, input_precision="ieee"
        )
        running_max = new_max
        start += tile_keys
    attended = accumulator / tl.maximum(running_sum, 1e-30)[:, None]
    out_pointers = out + rows * (num_heads * head_dim) + columns
    tl.store(out_pointers, attended.to(out.dtype.element_ty), query_mask)


@triton.jit
def normalise(
    x: tl.tensor,  # [tokens, width]. If `has_residual`, it is overwritten with x + residual.
    residual: tl.tensor,  # [tokens, width]
    weight: tl.tensor,  # [width]
    bias: tl.tensor,  # [width]
    out: tl.tensor,  # [tokens, width]
    width: tl.constexpr,
    epsilon: tl.constexpr,
    has_residual: tl.constexpr,
    has_bias: tl.constexpr,
    padded_width: tl.constexpr,
) -> None:
    """Apply a layer norm to one row, or an RMS norm if there is no bias."""
    columns = tl.arange(0, padded_width)
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    in_row = columns < width
    values = tl.load(x + offsets, in_row, 0.0).to(tl.float32)
    if has_residual:
        values += tl.load(residual + offsets, in_row, 0.0).to(tl.float32)
        tl.debug_barrier()  # in a narrow row, several warps read each value before it is replaced
        tl.store(x + offsets, values.to(x.dtype.element_ty), in_row)
    if has_bias:
        values = tl.where(in_row, values - tl.sum(values, 0) / width, 0.0)
    values = values / tl.sqrt(tl.sum(values * values, 0) / width + epsilon)
    values *= tl.load(weight + columns, in_row, 0.0).to(tl.float32)
    if has_bias:
        values += tl.load(bias + columns, in_row, 0.0).to(tl.float32)
    tl.store(out + offsets, values.to(out.dtype.element_ty), in_row)


@triton.jit
def store_kv(
    kv_buffer: tl.tensor,  # [blocks, width]
    slot_mapping: tl.tensor,  # [tokens]
    x: tl.tensor,  # [tokens, stride], whose last `width` columns are the keys and values
    stride: tl.constexpr,
    width: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    """Copy one chunk of one token's keys and values to the token's block."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * chunk + tl.arange(0, chunk)
    values = tl.load(x + row * stride + (stride - width) + columns, columns < width)
    block = tl.load(slot_mapping + row).to(tl.int64)
    tl.store(kv_buffer + block * width + columns, values, columns < width)
