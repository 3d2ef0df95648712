"""Tests each Triton kernel against torch's operator, on this device and at one model's sizes.

Every worker on a GPU does this at its start, and runs on torch's operators if a kernel is wrong.
"""

import numpy as np
import torch
from torch import Tensor

from seqserve.stages.ops.base import Floats, Heads, Ints
from seqserve.stages.ops.sampler import (
    BANNED,
    RENORMALISED,
    SamplerInput,
    SamplerOutput,
    SamplingParams,
    mask_without,
)
from seqserve.stages.ops.torch_ops import TorchOps
from seqserve.stages.ops.triton.ops import PendingSum, TritonOps

# Errors, as a share of the largest value. The reference takes the same rounded inputs, in float32.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
SAMPLER_TOLERANCE = 2e-3  # absolute
NUM_BLOCKS = 400
# Queries and keys: a first token, a later one, beams or drafts, and more than a tile of each.
SPANS = np.array([(1, 1), (1, 131), (5, 70), (19, 19)], np.int32)


class WrongKernelError(Exception):
    """A kernel's result differs from torch's."""


class KernelSelfTest:
    """Each `check_` method tests one kernel on random inputs, and may raise WrongKernelError."""

    def __init__(self, ops: TritonOps) -> None:
        self._ops = ops
        self._reference = TorchOps(ops.device)
        self._random = np.random.default_rng(0)

    def check_attention(self, heads: Heads, max_distance: int, spans: Ints = SPANS) -> None:
        """Test all three uses of attention. A `max_distance` above 0 adds a position bias."""
        # T5 has the usual scale in its weights, so random queries need it too.
        query_scale = heads.head_dim**-0.5 / heads.scale
        bias = None
        if max_distance:
            bias = self._random_tensor(heads.num_heads, 2 * max_distance + 1)
        block_table = self._random.integers(1, NUM_BLOCKS, spans[:, 1].sum(), dtype=np.int32)
        kv_buffer = self._random_tensor(NUM_BLOCKS, heads.kv_width)
        kv_buffer[0] = torch.nan  # masked reads point at this block, and must not take it in

        def check(
            name: str,
            spans: Ints,
            x_width: int,
            bias: Tensor | None,
            is_paged: bool,
            is_causal: bool = False,
        ) -> None:
            table, kv = (block_table, kv_buffer) if is_paged else (None, None)
            x = self._random_tensor(spans[:, 0].sum(), x_width)
            x[:, : heads.width] *= query_scale
            actual = self._ops.attention(heads, spans, table, is_causal)(x, kv, bias)
            reference = self._reference.attention(heads, spans, table, is_causal)
            self._compare(name, actual, reference(x.float(), _as_float(kv), _as_float(bias)))

        qkv_width = heads.width + heads.kv_width
        square_spans = spans[:, [1, 1]]
        check("self-attention", spans, qkv_width, bias, is_paged=True, is_causal=True)
        check("cross-attention", spans, heads.width, bias=None, is_paged=True)
        check("the encoder's attention", square_spans, qkv_width, bias, is_paged=False)

    def check_norm(self, width: int) -> None:
        """Test the RMS norm and the layer norm, each with and without a residual."""
        weight = self._random_values(width)
        for bias in (None, self._random_values(width)):
            x, residual = self._random_tensor(3, width), self._random_tensor(3, width)
            norm = self._ops.norm(weight, bias, epsilon=1e-5)
            reference = self._reference.norm(weight, bias, epsilon=1e-5)
            self._compare("the norm", norm(x), reference(x.float()))
            expected_sum = x.float() + residual.float()
            self._compare("the norm", norm(PendingSum(x, residual)), reference(expected_sum))
            self._compare("the residual", x, expected_sum)

    def check_store_kv(self, width: int) -> None:
        """Test that three tokens' keys and values reach their blocks, and change no others."""
        slot_mapping = self._ops.array(np.array([7, 2, 4]))
        x = self._random_tensor(3, width + 8)  # only the last `width` columns are stored
        actual = self._random_tensor(9, width)
        expected = actual.clone()
        self._ops.store_kv(actual, slot_mapping, x)
        self._reference.store_kv(expected, slot_mapping, x)
        self._compare("the KV cache's write", actual, expected.float())

    def check_sampler(self, vocabulary: int) -> None:
        """Test each kind of choice that the kernel makes, and a row that has a NaN."""
        values = self._random_values(3, vocabulary).clip(-2, 2)
        for row in values:
            # The best tokens differ even in 16 bits, so that no tie can be broken another way.
            best_tokens = self._random.choice(vocabulary, min(vocabulary, 24), replace=False)
            row[best_tokens] = 20 - np.arange(len(best_tokens)) / 4
        first, second, third = np.argsort(-values[0])[:3].tolist()
        values[2, vocabulary // 2] = np.nan

        choices = SamplerInput()
        choices.add_unprocessed(range(2), top_count=3)
        choices.add(1, forced_token=vocabulary - 1)
        choices.add(0, edits={first: BANNED, second: (0.0, 1.3, 0.9)}, score_kind=RENORMALISED)
        choices.add(0, mask=mask_without([first, third], vocabulary))
        choices.add(1, sampling=SamplingParams(0.7, top_k=9, top_p=0.9), noise=2**63 + 5)
        choices.add(1, sampling=SamplingParams(1.5, min_p=0.1), noise=77)
        choices.add(2)  # the row with the NaN comes last
        logits = self._ops.array(values)
        actual = self._ops.sample(logits, choices)
        if not _samplers_agree(actual, self._reference.sample(logits, choices)):
            raise WrongKernelError("the kernel that chooses tokens differs from torch's operators")

    def _random_values(self, *shape: int) -> Floats:
        return self._random.standard_normal(shape, np.float32)

    def _random_tensor(self, *shape: int) -> Tensor:
        return self._ops.array(self._random_values(*shape))

    def _compare(self, name: str, actual: Tensor, expected: Tensor) -> None:
        compare(f"the kernel for {name}", actual, expected)


def compare(name: str, actual: Tensor, expected: Tensor, leniency: float = 1) -> None:
    """Raise WrongKernelError unless the two agree, as far as the type of `actual` allows."""
    error = float((actual.float() - expected).abs().max() / expected.abs().max())
    if not error <= leniency * TOLERANCES[actual.dtype]:  # written so that NaN fails
        raise WrongKernelError(f"{name} differs from torch's by {error:.1e}")


def _samplers_agree(actual: SamplerOutput, expected: SamplerOutput) -> bool:
    """Compare the tokens that are allowed. Of the last choice, only the argmax has a meaning."""
    is_allowed = np.isfinite(expected.scores[:-1])

    def agrees(field: str) -> bool:
        actual_values = np.array(getattr(actual, field))[:-1][is_allowed]
        expected_values = np.array(getattr(expected, field))[:-1][is_allowed]
        return np.allclose(actual_values, expected_values, rtol=0, atol=SAMPLER_TOLERANCE)

    return actual.argmax == expected.argmax and all(map(agrees, ("tokens", "scores", "logprobs")))


def _as_float(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()
