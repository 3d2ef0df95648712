"""A screened head makes the choices of the plain one, in each instruction set."""

import numpy as np
import pytest

from seqserve.stages.ops.choices import (
    BANNED,
    LOGITS,
    LOGPROBS,
    RENORMALISED,
    Choices,
    Sampling,
    mask_without,
)
from seqserve.stages.ops.kernel_ops import KernelOps

SIZE, WIDTH, ROWS = 1500, 200, 18


def model(seed):
    """With outliers, and with tokens so alike that int16 cannot tell them apart."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.standard_normal(WIDTH, np.float32))
    weight = rng.standard_normal((SIZE, WIDTH), np.float32) / sizes
    weight[SIZE // 2 :] = weight[: SIZE // 2] * rng.normal(1, 2e-5, (SIZE // 2, WIDTH))
    x = rng.standard_normal((ROWS, WIDTH), np.float32) * sizes / 4
    return weight, rng.standard_normal(SIZE, np.float32) if seed % 2 else None, x


def choices_for(logits, rows, count=5):
    choices = Choices()
    choices.count = count
    for at, row in enumerate(rows):
        best = np.argsort(-logits[row]).tolist()
        edits = {best[0]: BANNED, best[2]: (0.0, 1.5, 0.5), best[900]: (99.0, 1.0, 1.0)}
        ways = [{}, {"edits": edits}, {"mask": mask_without(best[:700], SIZE)}]
        ways += [
            {"given": 7},
            {"sampling": Sampling(1.0, 9), "noise": row},
            {"scale": RENORMALISED},
        ]
        choices.add(at, **{"scale": (LOGITS, LOGPROBS)[row // 6 % 2]} | ways[row % 6])
    return choices


@pytest.mark.parametrize("seed", range(4))
def test_tokens_are_the_plain_heads_and_logprobs_are_near(kernels, seed):
    weight, bias, x = model(seed)
    ops, head = KernelOps(kernels), kernels.screened_head(weight, bias)
    logits = ops.linear(weight, bias, False)(x)
    choices = choices_for(logits, range(ROWS))
    choices.exact_rows = [3, 10]

    expected, found = ops.choose(logits, choices), ops.choose(head(x), choices)

    assert (found.tokens, found.best) == (expected.tokens, expected.best)
    np.testing.assert_allclose(found.logprobs, expected.logprobs, atol=1e-4)
    assert found.logprobs != expected.logprobs
    assert [found.logprobs[row] for row in (3, 10)] == [expected.logprobs[row] for row in (3, 10)]
    assert np.array_equal(head.rows(np.arange(SIZE, dtype=np.int32)), weight)


def test_a_row_ignores_its_batch_and_what_was_chosen_before(kernels):
    weight, bias, x = model(1)
    ops, head = KernelOps(kernels), kernels.screened_head(weight, bias)
    logits, screened = ops.linear(weight, bias, False)(x), head(x)
    ops.choose(screened, choices_for(logits, range(ROWS), count=200))
    together = ops.choose(screened, choices_for(logits, range(ROWS)))
    for row in range(ROWS):
        alone = ops.choose(head(x[row : row + 1]), choices_for(logits, [row]))
        assert [part[0] for part in alone] == [part[row] for part in together]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_is_reported(kernels, value):
    weight, _, x = model(0)
    x[1, 5], x[2] = value, 0
    choices = Choices()
    choices.add_plain(range(3), 1)
    best = KernelOps(kernels).choose(kernels.screened_head(weight, None)(x), choices).best
    assert best[0] in np.argsort(weight @ x[0])[-2:]
    assert best[1:] == [-1, 0]
