"""Turns the decoder's cross-attention into the sparse maps that the front aligns words with.

The weights come from one more pass of the decoder, over a finished output.
"""

import numpy as np

from seqserve.contract.generation import AttentionMap
from seqserve.stages.ops.base import Floats

MIN_WEIGHT = 0.01  # a map leaves out smaller weights


def to_attention_maps(heads: list[Floats], average: bool) -> list[AttentionMap]:
    """Return a map for each head, or if `average` is true, one map of their mean.

    Each head is [output tokens, input tokens], with a row for the start token and for every output
    token but the last. In a map, a token has the row of the step that reads it.
    """
    weights = np.stack(heads)  # [heads, output tokens, input tokens]
    # The last token is never read, so it gets the row of the step that wrote it.
    weights = np.concatenate([weights[:, 1:], weights[:, -1:]], axis=1)
    if average:
        return [_to_sparse(weights.mean(axis=0))]
    return [_to_sparse(head) for head in weights]


def _to_sparse(weights: Floats) -> AttentionMap:
    rows: AttentionMap = [[] for _ in weights]
    is_kept = weights >= MIN_WEIGHT
    kept_weights = weights[is_kept].astype(float).round(3).tolist()
    for (row, column), weight in zip(np.argwhere(is_kept).tolist(), kept_weights, strict=True):
        rows[row].append((column, weight))
    return rows
