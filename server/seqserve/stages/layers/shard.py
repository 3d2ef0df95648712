"""One rank's part of a model: some of the heads, and of each feed-forward layer's width."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqserve.contract.errors import StartError
from seqserve.stages.layers.lora import Projection, Rows
from seqserve.stages.ops.base import LINEAR, Array, Floats


class Shard(NamedTuple):
    rank: int = 0
    ranks: int = 1
    total: Callable[[Array], Array] = lambda x: x  # over the ranks

    def heads(self, count: int) -> int:
        if count % self.ranks:
            raise StartError(
                f"its {count} attention heads do not divide among {self.ranks} devices"
            )
        return count // self.ranks

    def part(self, values: Floats, axis: int = 0) -> Floats:
        return np.ascontiguousarray(np.array_split(values, self.ranks, axis)[self.rank])


@dataclass(slots=True)
class Summed(Projection):
    """Each rank has some of its inputs. The first adds the bias and the residual."""

    shard: Shard = Shard()  # noqa: RUF009, as it is a tuple

    def __call__(
        self,
        x: Array,
        rows: Rows,
        activation: int = LINEAR,
        times: Array = None,
        plus: Array = None,
    ) -> Array:
        own = Projection.__call__(self, x, rows)
        return self.shard.total(own if self.shard.rank or plus is None else own + plus)
