"""Matrix products on the CPU's own threads: edges, layouts, neighbours and thread counts."""

import os
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

rng = np.random.default_rng(11)


def matrix(dtype, *shape):
    """Whole numbers, whose sums are exact in any order."""
    return rng.integers(1, 4, shape).astype(dtype)


def check(function, *arguments, **tolerances):
    """The kernels, after comparing results and writes with NumPy's."""
    ours, theirs = ([each.copy(order="K") if each.base is None else each for each in arguments] for _ in "ab")
    jitted = nf.jit(function, strict=True)
    actual, expected = jitted(*ours), function(*theirs)
    results = zip(*(each if type(each) is tuple else [each] for each in (actual, expected)))
    for pair in (*results, *zip(ours, theirs)):
        assert_same(*pair, **tolerances)
    report = nf.explain(jitted, *arguments)
    if sys.platform == "darwin" and report.steps:
        pytest.skip("Accelerate makes the products")
    assert not report.steps
    return report.kernels


@pytest.fixture
def threads():
    before = nf.get_num_threads()
    yield nf.set_num_threads
    nf.set_num_threads(before)


VIEWS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "spaced": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_layout_with_ragged_edges(dtype):
    shapes = [(67, 259, 53), (2, 700, 203), (1030, 29, 10), (64, 64, 128), (131, 5, 777), (5, 5000, 11)]
    for number, (left, right) in enumerate((a, b) for a in VIEWS.values() for b in VIEWS.values()):
        for rows, depth, columns in shapes[number % 2 :: 2]:
            a, b = left(matrix(dtype, rows, depth)), right(matrix(dtype, depth, columns))
            (kernel,) = check(lambda a, b: a @ b, a, b)
            assert "a matrix product in tiles" in str(kernel)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300, 17, 19), (300, 19, 18)),
        ((9, 40, 50), (50, 33)),
        ((40, 50), (9, 50, 33)),
        ((3, 1, 30, 41), (5, 41, 35)),
        ((2, 600, 30), (2, 30, 16)),
        ((2, 9, 4100), (2, 4100, 7)),
    ],
    ids=str,
)
def test_batches(left, right):
    a, b = matrix(np.float32, *left), matrix(np.float32, *right)
    check(lambda a, b: a @ b, a, b)
    check(lambda a, b: np.maximum(a @ b, 70), np.asfortranarray(a), np.asfortranarray(b))


def layer(x, w, y):
    return np.maximum(x @ w + y[0], 260)


def accumulate(x, w, y):
    y -= 0.5 * (x @ w)


def both(x, w, y):
    z = x @ w
    return z, z * y


def centre_rows(x, w, y):
    z = x @ w
    return z - z.max(1, keepdims=True)


def narrowed(x, w, y):
    return x @ w > 260


@pytest.mark.parametrize("function", [layer, accumulate, both, centre_rows, narrowed])
def test_the_first_user_runs_in_the_products_tasks(function, threads):
    threads(2)
    assert len(check(function, *(matrix(float, *each) for each in [(700, 65), (65, 90), (700, 90)]))) == 1
    threads(16)
    check(function, *(matrix(float, *each) for each in [(21, 65), (65, 900), (21, 900)]))


def overwrite_factor(x, w):
    x[...] = x @ w


def shifted(x, w):
    z = x @ w
    return z[1:] - z[:-1], z.T + w[0, 0], z.sum(0)


def used_later(x, w):
    z = x @ w
    return np.abs(z - 500) @ w + z


def changed_after_the_copy(x, w):
    y = x + 1
    copy = y.reshape(10, 30, 120).transpose(1, 0, 2).reshape(300, 120)
    y[3] = 0
    return copy @ w, y


@pytest.mark.parametrize("function", [overwrite_factor, shifted, used_later, changed_after_the_copy])
def test_users_that_cannot_share_the_tasks(function):
    check(function, matrix(float, 300, 120), matrix(float, 120, 120))


def test_a_factor_that_is_also_stored():
    def chain(x, w):
        for _ in range(80):  # several subgraphs, which pass on the views that the gradient needs
            x = np.tanh(x[:, ::-1] @ w[::-1] + 0.1)
        return x.sum()

    x, w = rng.random((90, 60)), rng.standard_normal((60, 60)) / 8
    value, slope = nf.value_and_grad(chain, 1)(x, w)
    np.testing.assert_allclose(value, chain(x, w))
    np.testing.assert_allclose(slope.sum(), (chain(x, w + 1e-8) - chain(x, w - 1e-8)) / 2e-8, rtol=1e-4)


def test_a_product_waits_for_deferred_launches():
    def steps(u, w, count):
        for _ in range(count):
            u[1:] = np.abs(u[1:] - 3)
            u[:-1] += (u @ w)[1:] % 2
            u[:, 0] += 1

    ours, w = matrix(float, 9000, 40), matrix(float, 40, 40)
    steps(theirs := ours.copy(), w, 6)
    nf.jit(steps, strict=True)(ours, w, 6)
    assert_same(ours, theirs)


def test_large_and_symmetric_products_stay_with_blas():
    x = np.ones((1100, 1100), np.float32)
    assert nf.explain(lambda x: x @ x, x).steps
    assert nf.explain(lambda x: x.T @ x, x[:200, :200].copy()).steps


def test_gradients_and_batches_of_a_layer():
    x, w, g = matrix(float, 6, 50, 70), matrix(float, 70, 90), matrix(float, 6, 50, 90)
    slopes = nf.grad(lambda x, w, g: (x @ w * g).sum(), (0, 1))
    expected = g @ w.T, x.mT @ g
    assert_same(slopes(x, w, g), (expected[0], expected[1].sum(0)))
    assert_same(nf.vmap(slopes, (0, None, 0))(x, w, g), expected)


def test_patches_are_read_where_they_lie():
    def correlate(x, w):
        patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2]
        return patches.transpose(0, 2, 3, 1, 4, 5).reshape(-1, 45) @ w

    assert len(check(correlate, matrix(np.float32, 7, 5, 21, 19), matrix(np.float32, 45, 20))) == 1


@pytest.mark.parametrize("shape", [(200, 700, 300), (20, 9000, 30)], ids=str)
def test_the_bits_do_not_depend_on_the_threads(shape, threads):
    a, b = rng.standard_normal(shape[:2], np.float32), rng.standard_normal(shape[1:], np.float32)
    check(lambda a, b: a @ b, np.round(a), np.round(b))
    results = []
    for count in (1, 2, 7):
        threads(count)
        nf.runtime.pipeline._planners.clear()  # plans keep the tiles that they were made with
        results.append(nf.jit(lambda a, b: a @ b)(a, b).tobytes())
    assert len(set(results)) == 1


def test_infinities_spread_as_in_numpy_but_zero_wins_in_a_gradient():
    x, w, g = rng.random((300, 70)), rng.random((70, 50)), rng.random((300, 50))
    x[5, 3], x[290, 69], g[5], g[290, :7] = np.inf, np.nan, 0, 0
    with np.errstate(all="ignore"):
        check(lambda x, g: x.T @ np.ceil(g), np.ceil(x), g)
        check(lambda x, g: x.T @ np.ceil(g), np.ceil(x), np.tile(g, 5))
    expected = np.nan_to_num(x, posinf=0).T @ g
    expected[69, 7:] = np.nan
    np.testing.assert_allclose(nf.grad(lambda w: (x @ w * g).sum())(w), expected, rtol=1e-12)


@pytest.mark.parametrize("level", ["avx2", "sse"])
def test_narrower_registers(level):
    if not nf.backends.cpu.device.compiler.processor.has("avx2"):
        pytest.skip("the processor has no AVX2")
    code = (
        "import numpy as np, numfuse as nf\n"
        "a, b = (np.random.default_rng(0).integers(4, size=n).astype('f4') for n in ((67, 301), (301, 53)))\n"
        "for c in (b, np.asfortranarray(b)):\n"
        "    assert (nf.jit(lambda a, b: a @ b, strict=True)(a, c) == a @ b).all()"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMFUSE_CPU": level}, check=True)
