"""Matrix products and norms against torch, in each instruction set that this CPU has."""

import numpy as np
import pytest
import torch

from seqserve.stages.ops.base import ACTIVATIONS, LINEAR
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.stages.ops.torch_ops import TorchOps

TORCH = TorchOps("cpu", "float64")
SHAPES = [(1, 1), (5, 7), (64, 128), (130, 67), (70, 2100)]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def rounded(values, dtype):
    return torch.tensor(values).to(getattr(torch, dtype)).float().numpy()


@pytest.mark.parametrize("stored", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize(("outputs", "inputs"), SHAPES)
def test_a_product_equals_torchs_and_ignores_its_neighbours(kernels, stored, outputs, inputs):
    weight, bias = normal(outputs, inputs) / np.float32(inputs**0.5), normal(outputs)
    weight = weight if stored == "int8" else rounded(weight, stored)
    linear = KernelOps(kernels).linear(weight, bias, stored == "int8")
    x = normal(150, inputs)
    expected = TORCH.linear(weight, bias, False)(TORCH.array(x)).numpy()

    actual = linear(x)

    assert linear.format.name == stored
    assert np.abs(actual - expected).max() < (0.08 if stored == "int8" else 1e-5)
    for rows in (*range(14), 64):
        assert np.array_equal(linear(x[:rows]), actual[:rows])
    stored_rows = linear.rows(np.arange(outputs, dtype=np.int32))
    # A step of int8 is widest where eight weights of one sign must sum within 16 bits.
    assert np.abs(stored_rows - weight).max() <= (
        np.abs(weight).max() / 100 if stored == "int8" else 0
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_no_int8_sum_overflows(kernels, sign):
    weight, x = np.full((3, 256), sign, np.float32), np.ones((7, 256), np.float32)
    np.testing.assert_allclose(KernelOps(kernels).linear(weight, None, True)(x), 256 * sign, 0.01)


def test_int8_keeps_small_weights_that_meet_outliers(kernels):
    weight, x = normal(64, 128), normal(9, 128)
    weight[:, 5] /= 100
    x[:, 5] *= 100
    error = KernelOps(kernels).linear(weight, None, True)(x) - x @ weight.T
    assert error.std() < 0.06 * (x @ weight.T).std()


@pytest.mark.parametrize("activation", sorted({LINEAR, *ACTIVATIONS.values()}))
def test_activations_gates_and_residuals(kernels, activation):
    weight, times, plus = np.eye(37, dtype=np.float32), normal(9, 37), normal(9, 37) + 1
    x = normal(9, 37) * np.logspace(-3, 2, 9, dtype=np.float32)[:, None]
    actual = KernelOps(kernels).linear(weight, None, False)(x, activation, times, plus)
    x, times, plus = map(TORCH.array, (x, times, plus))
    expected = TORCH.linear(weight, None, False)(x, activation, times, plus)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (65504, "float16"),
        (65536, "float32"),
        (-3 * 2.0**-24, "float16"),
        (2.0**-25, "float32"),
        (1 + 2.0**-11, "float32"),
        (np.inf, "float32"),
    ],
)
def test_a_matrix_is_narrowed_only_if_no_value_changes(kernels, value, stored):
    weight = np.full((3, 5000), 1 + 2.0**-10, np.float32)
    weight[-1, -1] = value
    linear = KernelOps(kernels).linear(weight, None, False)
    assert linear.format.name == stored
    assert np.array_equal(linear.rows(np.arange(3, dtype=np.int32)), weight)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_dtype_rounds_as_torch_does(kernels, dtype):
    linear = KernelOps(kernels, dtype).linear(normal(9, 99), None, False)
    assert np.array_equal(linear.rows(np.arange(9, dtype=np.int32)), rounded(normal(9, 99), dtype))


@pytest.mark.parametrize("quantise", [False, True])
def test_nan_reaches_its_own_row_alone(kernels, quantise):
    x = normal(3, 200)
    x[1, 150] = np.nan
    actual = KernelOps(kernels).linear(normal(20, 200), None, quantise)(x, ACTIVATIONS["relu"])
    assert np.isnan(actual).mean(axis=1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("width", [1, 19, 512])
@pytest.mark.parametrize("is_rms", [False, True])
def test_norms(kernels, width, is_rms):
    x, weight = 3 * normal(40, width) + 2, normal(width)
    bias = None if is_rms else normal(width)
    expected = TORCH.norm(weight, bias, epsilon=1e-5)(TORCH.array(x))
    actual = KernelOps(kernels).norm(weight, bias, epsilon=1e-5)(x)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_wrong_shape_or_index_is_an_exception(kernels):
    linear = KernelOps(kernels).linear(normal(4, 6), None, False)
    for arguments in ([normal(2, 5)], [normal(2, 6), LINEAR, None, normal(1, 4)]):
        with pytest.raises(ValueError, match="rows"):
            linear(*arguments)
    for index in (-1, 4):
        with pytest.raises(IndexError):
            linear.rows(np.array([index], np.int32))
