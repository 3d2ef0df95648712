"""One rank's part of a model, in tensor parallelism as Megatron-LM does it.

A rank has some of the attention heads, and some of each feed-forward layer's width. The first
projection of a sublayer is split by its outputs. The last is split by its inputs, and summed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqserve.contract.errors import StartError
from seqserve.stages.layers.lora import AdapterRows, Projection
from seqserve.stages.ops.base import LINEAR, Array, Floats


class Shard(NamedTuple):
    """Which part of a model a process holds. By default, that is all of it."""

    rank: int = 0
    world_size: int = 1
    all_reduce: Callable[[Array], Array] = lambda x: x  # sums over the ranks

    def num_heads(self, total_heads: int) -> int:
        """Return how many heads each rank has. Raise StartError if they do not divide evenly."""
        if total_heads % self.world_size:
            raise StartError(
                f"its {total_heads} attention heads do not divide among {self.world_size} devices"
            )
        return total_heads // self.world_size

    def split(self, values: Floats, axis: int = 0) -> Floats:
        """Return this rank's slice of a tensor."""
        return np.ascontiguousarray(np.array_split(values, self.world_size, axis)[self.rank])


@dataclass(slots=True)
class RowParallelProjection(Projection):
    """A projection of which each rank has some inputs. Only rank 0 adds the bias and residual."""

    shard: Shard = Shard()  # noqa: RUF009, as it is a tuple

    def __call__(
        self,
        x: Array,
        adapter_rows: AdapterRows,
        residual: Array = None,
        activation: int = LINEAR,
        gate: Array = None,
    ) -> Array:
        """It ends a sublayer, so it never has an activation or a gate."""
        partial_sum = Projection.__call__(self, x, adapter_rows)  # slots rule out a bare super()
        if self.shard.rank == 0 and residual is not None:
            partial_sum = partial_sum + residual
        return self.shard.all_reduce(partial_sum)
