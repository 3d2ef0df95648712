"""The sizes that a scheduler works with: how large a job is, and how much work a step may do."""

from dataclasses import dataclass
from typing import NamedTuple

# An input of more tokens than this is encoded one layer a step, so that it holds up no other job.
LONG_INPUT = 128
# However large a job is, 1 / SPARE_DIVISOR of the cache is left for other jobs.
SPARE_DIVISOR = 8


class StepBudget(NamedTuple):
    """The most work that one step should do."""

    rows: int  # rows of logits, of which each sequence and each drafted token takes one
    prefill_tokens: int  # for encoding short inputs, and as many again for recomputing
    long_prefill_tokens: int  # for long inputs, which pass through only one layer
    quota: int  # the rows and tokens that one caller may use in every step without being throttled
    # The most decode steps that run back to back, with no admission or bookkeeping between them.
    steps_ahead: int = 1


CPU_BUDGET = StepBudget(rows=128, prefill_tokens=256, long_prefill_tokens=1024, quota=16)
GPU_BUDGET = StepBudget(
    rows=1024, prefill_tokens=4096, long_prefill_tokens=8192, quota=256, steps_ahead=16
)


@dataclass(frozen=True)
class JobSize:
    """Upper bounds on what a job keeps in the KV cache."""

    sequences: int  # beams or samples
    input_tokens: int
    output_tokens: int  # of each sequence
    extra_tokens: int = 0  # cached besides, such as the waiting branches of a tree search

    @property
    def tokens(self) -> int:
        """The most tokens that the job can have in the cache at once."""
        return self.input_tokens + self.sequences * self.output_tokens + self.extra_tokens
