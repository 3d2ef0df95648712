"""Each kernel against torch's operator, on this device and at one model's sizes."""

import numpy as np
import torch
from torch import Tensor

from seqserve.stages.ops.base import Floats, Heads
from seqserve.stages.ops.choices import BANNED, RENORMALISED, Choices, Sampling, mask_without
from seqserve.stages.ops.torch_ops import TorchOps
from seqserve.stages.ops.triton.ops import PendingSum, TritonOps

# Of the largest value. The twin works in float32, on the same rounded inputs.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
PAGES = 400
# Queries and keys: a lone token, beams or drafts, and more than a tile and a block.
SPANS = np.array([(1, 1), (1, 131), (5, 70), (19, 19)], np.int32)


class WrongKernelError(Exception):
    pass


class Proof:
    def __init__(self, ops: TritonOps) -> None:
        self._ops, self._twin = ops, TorchOps(ops.device)
        self._random = np.random.default_rng(0)

    def attention(self, heads: Heads, reach: int, spans: np.ndarray = SPANS) -> None:
        inner = heads.number * heads.size
        heads = heads._replace(scale=heads.size**-0.5)  # T5's weights have it, and these do not
        bias = self._ops.array(self._values(heads.number, 2 * reach + 1)) if reach else None
        table = self._random.integers(1, PAGES, spans[:, 1].sum(), dtype=np.int32)
        pool = self._ops.array(self._values(PAGES, 2 * inner))
        pool[0] = torch.nan  # a masked read must not take it in
        whole = spans[:, [1, 1]]
        for name, width, own, pages, is_causal, added in (
            ("self-attention", 3 * inner, spans, table, True, bias),
            ("cross-attention", inner, spans, table, False, None),
            ("the encoder's attention", 3 * inner, whole, None, False, bias),
        ):
            x = self._ops.array(self._values(own[:, 0].sum(), width))
            inputs = (x, None if pages is None else pool, added)
            found = self._ops.attention(heads, own, pages, is_causal)(*inputs)
            wide = (one if one is None else one.float() for one in inputs)
            self._compare(name, found, self._twin.attention(heads, own, pages, is_causal)(*wide))

    def norm(self, width: int) -> None:
        weight = self._values(width)
        for bias in (None, self._values(width)):
            x, residual = (self._ops.array(self._values(3, width)) for _ in range(2))
            norm, twin = (ops.norm(weight, bias, 1e-5) for ops in (self._ops, self._twin))
            self._compare("the norm", norm(x), twin(x.float()))
            expected = x.float() + residual.float()
            self._compare("the norm", norm(PendingSum(x, residual)), twin(expected))
            self._compare("the residual", x, expected)

    def store(self, width: int) -> None:
        pages, x = self._ops.array(np.array([7, 2, 4])), self._ops.array(self._values(3, width + 8))
        pool = self._ops.array(self._values(9, width))
        expected = pool.clone()
        self._ops.store(pool, pages, x)
        self._twin.store(expected, pages, x)
        self._compare("the KV cache's write", pool, expected.float())

    def choose(self, vocabulary: int) -> None:
        values = self._values(3, vocabulary).clip(-2, 2)
        # The leaders differ even in 16 bits, so that no tie is broken another way.
        for row in values:
            leaders = self._random.choice(vocabulary, min(vocabulary, 24), replace=False)
            row[leaders] = 20 - np.arange(len(leaders)) / 4
        first, second, third = np.argsort(-values[0])[:3].tolist()
        values[2, vocabulary // 2] = np.nan
        choices = Choices()
        choices.add_plain(range(2), 3)
        choices.add(1, given=vocabulary - 1)
        choices.add(0, edits={first: BANNED, second: (0.0, 1.3, 0.9)}, scale=RENORMALISED)
        choices.add(0, mask=mask_without([first, third], vocabulary))
        choices.add(1, sampling=Sampling(0.7, top_k=9, top_p=0.9), noise=2**63 + 5)
        choices.add(1, sampling=Sampling(1.5, min_p=0.1), noise=77)
        choices.add(2)
        logits = self._ops.array(values)
        found, expected = (ops.choose(logits, choices) for ops in (self._ops, self._twin))
        is_real = np.isfinite(expected.scores[:-1])
        agrees = found.best == expected.best and all(
            np.allclose(np.array(own)[:-1][is_real], np.array(other)[:-1][is_real], 0, 2e-3)
            for own, other in zip(found[:3], expected[:3], strict=True)
        )
        if not agrees:
            raise WrongKernelError("the kernel that chooses tokens differs from torch's operators")

    def _values(self, *shape: int) -> Floats:
        return self._random.standard_normal(shape, np.float32)

    def _compare(self, name: str, found: Tensor, expected: Tensor) -> None:
        error = float((found.float() - expected).abs().max() / expected.abs().max())
        if not error <= TOLERANCES[self._ops.dtype]:
            raise WrongKernelError(f"the kernel for {name} differs from torch's by {error:.1e}")
