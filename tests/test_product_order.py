"""A product overflows or underflows where it does in NumPy's order, and nowhere else."""

import numpy as np
import pytest
from oracle import check

rng = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def factors(dtype, length):
    """Rows of each kind. No running product stays among the subnormals, which some GPUs flush."""
    large, steps = 2.0 ** (np.finfo(dtype).maxexp * 3 // 5), np.arange(length, dtype=float)
    middle, half = length // 2, np.arange(length) < length // 2
    rows = [
        steps,
        steps[::-1],
        3 - steps,
        np.resize([2, 0.5], length),
        np.resize([large, -1 / large], length),
        np.resize([large, large, 1 / large, 1 / large], length),
        np.resize([1 / large] * 3 + [large] * 3, length),
        np.where(half, -4, 0.25),
        np.where(half, 0.25, 4),
        np.where(steps == middle, np.inf, 0.25),
        np.where(steps == middle, np.nan, -steps),
        np.where(steps == middle, 0, 1.001),
        np.where(steps == length - 1, -0.0, 1 / large),
        rng.choice([-1, 1], length) + rng.standard_normal(length) / 100,
    ]
    return np.array(rows, dtype)


def in_every_direction(x):
    tall = x.T.copy()
    return x.prod(1), np.nanprod(x, 1), np.multiply.reduce(tall), (x * 1).T.prod(0), tall[:, 3:6].prod(0)


@pytest.mark.parametrize(
    ("dtype", "length"),
    [("f8", 4), ("f8", 12), ("f8", 400), ("f8", 3001), ("f4", 60), ("f4", 1500), ("c16", 700)],
)
def test_rows_and_columns(dtype, length, device):
    x = factors(dtype, length)
    check(in_every_direction, lambda: [x], device, calls=1, ulps=length)


@pytest.mark.parametrize(
    ("dtype", "length"), [("f8", 3), ("f8", 100_003), ("f4", 400), ("f2", 99), ("c8", 90)]
)
def test_whole_arrays(dtype, length, device):
    for row in factors(dtype, length):
        check(np.prod, lambda row=row: [row], device, calls=1, ulps=length)


@pytest.mark.parametrize("shape", [(2, 2), (3, 700), (700, 3), (6, 20, 30)])
def test_several_axes_are_walked_in_memory_order(shape, device):
    def function(x):
        return x.prod(), x.T.prod(), x[::-1].prod(), x.prod((0, -1))

    x = factors("f8", np.prod(shape)).reshape(-1, *shape)
    for each in x:
        check(function, lambda each=each: [each], device, calls=1, ulps=each.size)


def test_a_product_fused_with_its_neighbours(device):
    def function(x, y):
        pairs = (x[:, None, :40] * y[:, :40]).prod(-1).max(1)
        x *= 2
        ratios = x / np.abs(x).prod(1, keepdims=True)
        total = x.prod(1) + x.min(1)
        x /= 2
        return pairs, ratios, total, np.concatenate([x, x], 1).prod(1)

    x = np.tile(factors("f8", 1100) / 2, (5, 1))
    check(function, lambda: [x.copy(), np.full((30, 40), 2.0)], device, ulps=2200)


@pytest.mark.parametrize(("dtype", "length"), [("f8", 50), ("f4", 600)])
def test_running_products(dtype, length, device):
    def function(x):
        return x.cumprod(1), x.T.copy().cumprod(0), x[2:5].T.copy().cumprod(0)

    x = factors(dtype, length)
    check(function, lambda: [x], device, calls=1, ulps=length, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize(("dtype", "length"), [("f8", 100_000), ("c16", 300)])
def test_long_and_complex_running_products(dtype, length, device):
    for row in factors(dtype, length):
        check(np.cumprod, lambda row=row: [row], device, calls=1, ulps=length, atol=np.finfo(dtype).tiny)


def test_products_by_index(device):
    x = factors("f8", 300)
    index = np.repeat(np.arange(len(x)), 300)
    check(np.multiply.at, lambda: [np.ones(len(x)), index, x.ravel()], device)


@pytest.mark.parametrize("length", [1, 3, 50])
def test_a_sum_of_negative_zeros_is_positive(length, device):
    check(lambda x: (x.sum(0), x.T.copy().mean(1), x.sum()), lambda: [np.full((length, 40), -0.0)], device)


def test_a_running_product_starts_with_its_first_factor(device):
    z = np.full((20, 20), complex(np.inf, 1))
    check(lambda z: (z.cumprod(0), z.cumprod(1)), lambda: [z], device)


@pytest.mark.parametrize("initial", [0.0, 2.0**-700, -(2.0**700)])
def test_a_product_starts_from_its_initial_value(initial, device):
    def function(x, initial):
        return (
            x.prod(1, initial=initial),
            x.T.prod(0, initial=initial, where=x.T != 4),
            x[5].prod(initial=initial),
        )

    x = factors("f8", 100)
    check(function, lambda: [x, initial], device, ulps=100)


def test_float16_is_rounded_at_each_step_down_columns_alone(device):
    x = np.tile(np.float16([300, 300, 2**-8, 2**-8, 1.1]), (20, 8))
    check(lambda x: (x.T.copy().prod(0), x.prod(1)), lambda: [x], device, ulps=1)


@pytest.mark.parametrize("shape", [(), (1, 1), (5,), (2, 1), (40, 40)])
@pytest.mark.parametrize("factor", [0.0, -0.0, np.nan, -2.0, 3, np.float32(0)])
def test_dot_with_a_scalar(shape, factor):
    for first in range(5):
        values = np.resize(np.roll([0.0, -0.0, np.nan, np.inf, -2.0], first), shape)
        check(lambda a, s: (np.dot(a, s), np.dot(s, a)), lambda a=values: (a.copy(), factor), calls=1)
