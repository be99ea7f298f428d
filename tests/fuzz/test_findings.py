"""What the fuzzer has found, each cut down to its cause."""

import numpy as np
import pytest
from oracle import check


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
