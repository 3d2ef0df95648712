"""Cross-attention for word alignment: one more pass of the decoder, over a finished output."""

from collections.abc import Iterable

import numpy as np

from seqserve.contract.generation import AttentionMap
from seqserve.stages.ops.base import Floats

WEAKEST = 0.01  # a smaller weight is left out


def as_maps(heads: Iterable[Floats], is_apart: bool) -> list[AttentionMap]:
    """Each head is [1 + tokens, source]. A token's row is that of the step which reads it."""
    weights = np.stack(list(heads))
    # The last token is never read, so it has the row of the step that wrote it.
    weights = np.concatenate([weights[:, 1:], weights[:, -1:]], axis=1)
    found = []
    for head in weights if is_apart else [weights.mean(0)]:
        rows: AttentionMap = [[] for _ in head]
        is_kept = head >= WEAKEST
        values = head[is_kept].astype(float).round(3).tolist()
        for (row, column), weight in zip(np.argwhere(is_kept).tolist(), values, strict=True):
            rows[row].append((column, weight))
        found.append(rows)
    return found
