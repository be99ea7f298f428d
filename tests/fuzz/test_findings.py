"""What the fuzzer has found, each cut down to its cause."""

import numpy as np
import pytest
from oracle import assert_same, check, jit


def whole(shape, dtype="f8"):
    return np.random.default_rng(0).integers(0, 7, shape).astype(dtype)


@pytest.mark.parametrize("shape", [(5, 7), (65, 67), (300, 129)])
def test_a_shifted_update_before_a_pass_over_rows(shape, device):
    def function(x):
        y = x * 2
        y[..., 1:] -= y[..., :-1]
        y = y + 0.5
        return y - y.sum(1, keepdims=True)

    check(function, lambda: [whole(shape)], device)


@pytest.mark.parametrize("rows", [9, 14])
def test_a_write_does_not_share_a_kernel_with_one_from_before_a_failed_check(rows, device):
    def function(x, y, index):
        y *= 2
        y[index] = 1
        x[:-1] += x[1:]
        return x - x.sum(1, keepdims=True)

    check(function, lambda: [whole((rows, 3)), whole((3, 14), "f2").copy("F"), np.array([0, 3, 1])], device)


def test_a_scalar_reshaped_to_no_axes_is_a_scalar(device):
    check(lambda x: (x.min().reshape(()), np.reshape(x.max(), ())), lambda: [whole(9)], device)


def test_a_short_row_of_bools_from_complex_numbers_stays_in_its_array(device):
    def function(z, mask):
        np.greater(z, 1, out=mask[:4])
        return z.sum(0)

    check(function, lambda: [whole(9, "c16")[1::2], np.ones(40, bool)], device)
    check(
        lambda z, x: np.where(z > 1, x, x) > z.sum(0),
        lambda: [whole(9, "c16")[1::2], whole((17, 4, 4), "i2")],
    )


def test_a_reduction_whose_only_element_is_overwritten(device):
    def function(x, k):
        for _ in range(30):
            x[1:-1] = x[2:] - x[:-2]
        column = x[..., None]
        column[1:-1] = column[2:] - column[:-2]
        result = column.any((0,))
        result[..., 0] = k
        return result

    check(function, lambda: [whole(517, "u8"), 2], device)


def test_a_scatter_at_one_size_after_another_in_record_mode(device):
    def function(x, index):
        calls.append(1)
        y = np.rint(x[::2] * 1.5)
        np.add.at(y, index % len(y), 1.0)
        return y

    calls, compiled = [], jit(function, device, strict=True)
    for size in (17, 22, 3) * 3:
        args = whole(size), np.arange(size) % 7 - 3
        assert_same(compiled(*args), function(*args))


@pytest.mark.parametrize("function", [np.rint, np.trunc, np.floor, np.ceil])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_to_whole_numbers_at_ties_and_large_values(function, dtype, device):
    sizes = [
        0,
        0.3,
        0.5 - 2**-54,
        0.5,
        1.5,
        2.5,
        3 - 1e-12,
        2**24 + 0.5,
        2**31 + 1.5,
        2**40 + 0.75,
        2**52 - 0.5,
    ]
    x = np.array([*sizes, 2**52 + 1, 1e30, np.inf], dtype) * np.array([[1], [-1]], dtype)
    assert jit(lambda x: function(x), device, strict=True)(x).tobytes() == function(x).tobytes()
