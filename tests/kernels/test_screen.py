"""A screened head makes the choices of the plain one, in each instruction set."""

import numpy as np
import pytest

from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.stages.ops.sampler import (
    BANNED,
    LOGITS,
    LOGPROBS,
    RENORMALISED,
    SamplerInput,
    SamplingParams,
    mask_without,
)

VOCABULARY, WIDTH, ROWS = 1500, 200, 18


def random_head(seed):
    """Return a weight, a bias and inputs, with outliers and tokens that int16 cannot tell apart."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.standard_normal(WIDTH, np.float32))
    weight = rng.standard_normal((VOCABULARY, WIDTH), np.float32) / sizes
    weight[VOCABULARY // 2 :] = weight[: VOCABULARY // 2] * rng.normal(
        1, 2e-5, (VOCABULARY // 2, WIDTH)
    )
    x = rng.standard_normal((ROWS, WIDTH), np.float32) * sizes / 4
    return weight, rng.standard_normal(VOCABULARY, np.float32) if seed % 2 else None, x


def choices_for(logits, rows, top_count=5):
    """Return a choice for each of these rows of `logits`, as if they were the only rows."""
    choices = SamplerInput(top_count)
    for index, row in enumerate(rows):
        best = np.argsort(-logits[row]).tolist()
        edits = {best[0]: BANNED, best[2]: (0.0, 1.5, 0.5), best[900]: (99.0, 1.0, 1.0)}
        kinds_of_choice = [
            {},
            {"edits": edits},
            {"mask": mask_without(best[:700], VOCABULARY)},
            {"forced_token": 7},
            {"sampling": SamplingParams(1.0, top_k=9), "noise": row},
            {"score_kind": RENORMALISED},
        ]
        options = {"score_kind": LOGPROBS if row // 6 % 2 else LOGITS} | kinds_of_choice[row % 6]
        choices.add(index, **options)
    return choices


@pytest.mark.parametrize("seed", range(4))
def test_tokens_are_the_plain_heads_and_logprobs_are_near(kernels, seed):
    weight, bias, x = random_head(seed)
    ops, head = KernelOps(kernels), kernels.screened_head(weight, bias)
    logits = ops.linear(weight, bias, False)(x)
    choices = choices_for(logits, range(ROWS))
    choices.exact_rows = [3, 10]

    expected, actual = ops.sample(logits, choices), ops.sample(head(x), choices)

    assert (actual.tokens, actual.argmax) == (expected.tokens, expected.argmax)
    np.testing.assert_allclose(actual.logprobs, expected.logprobs, atol=1e-4)
    assert actual.logprobs != expected.logprobs
    assert [actual.logprobs[row] for row in (3, 10)] == [expected.logprobs[row] for row in (3, 10)]
    assert np.array_equal(head.rows(np.arange(VOCABULARY, dtype=np.int32)), weight)


def test_a_row_ignores_its_batch_and_what_was_chosen_before(kernels):
    weight, bias, x = random_head(1)
    ops, head = KernelOps(kernels), kernels.screened_head(weight, bias)
    logits, screened = ops.linear(weight, bias, False)(x), head(x)
    ops.sample(screened, choices_for(logits, range(ROWS), top_count=200))
    together = ops.sample(screened, choices_for(logits, range(ROWS)))
    for row in range(ROWS):
        alone = ops.sample(head(x[row : row + 1]), choices_for(logits, [row]))
        assert [field[0] for field in alone] == [field[row] for field in together]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_is_reported(kernels, value):
    weight, _, x = random_head(0)
    x[1, 5], x[2] = value, 0
    choices = SamplerInput()
    choices.add_unprocessed(range(3), 1)
    best = KernelOps(kernels).sample(kernels.screened_head(weight, None)(x), choices).argmax
    assert best[0] in np.argsort(weight @ x[0])[-2:]
    assert best[1:] == [-1, 0]
