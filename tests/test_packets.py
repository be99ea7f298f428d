"""The CPU's ways of walking memory, each at the sizes and alignments where it changes its course."""

import ctypes
import mmap
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_same, check

import numfuse as nf
from numfuse.backends.cpu import device

WIDTHS = [2, 4, 5, 6, 8, 9, 12, 16, 17, 31, 32, 33, 64, 65, 130]


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def by_rows(x):
    return x.sum(1), x.sum(0), x.argmax(1), x.argmin(0), x - x.max(1, keepdims=True), x.cumsum(1)


def tile_fused(x):
    scale = np.sqrt(abs(x).sum(1) ** 2) // 3
    return (x * scale[:, None]).sum(0), scale.max(), x[:, ::-1] + scale[:, None]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("function", [by_rows, tile_fused])
def test_rows_of_every_width(function, dtype):
    jitted = nf.jit(function, strict=True)
    for width in WIDTHS:
        for rows in (17, 2500):
            x = whole(rows, width, dtype=dtype)
            assert_same(jitted(x), function(x))


@pytest.mark.parametrize("width", [5, 6, 8, 12, 16])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_the_columns_of_a_table(width, dtype):
    def rotate(x, out):
        for k in range(1, width):
            out[::-1, k] = x[:, k - 1] + x[::-1, k]
        return np.stack([x[:, -k] for k in range(width)], -1)

    check(rotate, lambda: (whole(101, width, dtype=dtype), whole(101, width, dtype=dtype, seed=1)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_borders_at_every_alignment(dtype):
    def neighbours(u, out):
        out[...] = np.roll(u, 3, 1) + np.roll(u, -1, 0) + np.pad(u[1:, 2:-1], ((0, 1), (1, 2)))

    jitted = nf.jit(neighbours, strict=True)
    for width in (9, 40, 300, 1100):
        for skipped in (0, 1, 7):
            u = whole(11, width, dtype=dtype)
            ours, theirs = np.ones((2, 11, width + 8), dtype)
            jitted(u, ours[:, skipped : skipped + width])
            neighbours(u, theirs[:, skipped : skipped + width])
            assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_outputs_large_enough_to_bypass_the_cache(dtype):
    def three_outputs(x, out):
        out[1:] = x[1:, :-1] + 1
        return x[:, 1:] - x[:, :-1], x[:, 2:] + x[:, 1:-1]

    rows = (17 << 20) // (1002 * np.dtype(dtype).itemsize)
    check(three_outputs, lambda: (whole(rows, 1003, dtype=dtype), np.zeros((rows, 1002), dtype)), calls=1)


def test_sums_do_not_depend_on_alignment_or_threads():
    def sums(x, out):
        out[...] = x * 3
        return x.sum(), np.exp(x.reshape(-1, 100).sum(1) / 9) @ x.reshape(-1, 100)

    jitted, values = nf.jit(sums), np.random.default_rng(0).normal(size=1_000_000)
    expected, threads = jitted(values, np.empty_like(values)), nf.get_num_threads()
    try:
        for skipped, count in ((1, 1), (3, 2), (5, 7)):
            x, out = np.empty((2, values.size + 8))[:, skipped : skipped + values.size]
            x[:] = values
            nf.set_num_threads(count)
            assert_same(jitted(x, out), expected)
    finally:
        nf.set_num_threads(threads)


@pytest.mark.parametrize("fill", [-np.inf, np.inf, np.nan, 0.0])
def test_the_first_of_equal_extremes_wins(fill):
    def positions(x):
        return x.argmax(), x.argmin(), x.argmax(0), x.argmin(1), x.T.argmax()

    for start in (0, 77, 50_001):
        x = np.full((300, 333), fill)
        x.flat[:start] = 1
        check(positions, lambda x=x: (x,), calls=1)


def test_values_kept_between_tile_fused_passes():
    def function(x, labels):
        weights = np.exp(x - x.max(1, keepdims=True))
        return (weights / weights.sum(1, keepdims=True) * labels).sum(0)

    check(function, lambda: (whole(500, 70, dtype=float), whole(500, 1, dtype=float) + 10), ulps=50)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(37, 20), (3, 35, 70), (50, 300), (5, 9000)])  # the last needs the heap
def test_rows_that_take_each_pass_together(shape, dtype, device):
    def passes(x, scales):
        size = np.sqrt(abs(x.real) ** 2 * 16) // 4  # dear enough to keep
        top, total = size.max(-1, keepdims=True), x.sum(-1, keepdims=True)
        wins = np.where(top > 8, size == top, size > scales).sum(-1, keepdims=True)
        x[...] = np.where(wins % 2, size - total, top * scales)
        return wins, total

    check(passes, lambda: (whole(*shape, dtype=dtype), whole(shape[-2], 1, dtype=np.int8)), device=device)


def test_a_scan_of_halves():
    check(np.cumsum, lambda: (whole(70, dtype=np.float16),))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_long_division_next_to_multiples(dtype):
    rng = np.random.default_rng(0)
    b, quotient = (
        rng.integers(0, 2**64, 200_000, np.uint64) >> rng.integers(0, 64, 200_000, np.uint64) for _ in "bq"
    )
    a = b * quotient + rng.integers(0, 3, len(b), np.uint64) - 1
    check(np.divmod, lambda: (a.view(dtype), b.view(dtype)), calls=1)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float32, np.float64, np.complex64])
def test_transposes_with_ragged_edges(dtype):
    def transposed(a, b, out):
        out[...] = np.where(a.T == b.T, a.T, b.T)
        b += a.T.copy().T[::-1]
        return a.T.copy(), a[None, 1:].transpose(2, 0, 1) * np.ones((1, 2, len(a) - 1), dtype)

    for shape in [(6, 5), (5, 70), (35, 9), (70, 259), (515, 37)]:
        arguments = [
            whole(*shape, dtype=dtype),
            whole(*shape, dtype=dtype, seed=1),
            np.zeros(shape[::-1], dtype),
        ]
        check(transposed, lambda arguments=arguments: [each.copy() for each in arguments], calls=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
@pytest.mark.parametrize("width", [5, 7, 30])
def test_short_rows_in_place_and_picked(width, dtype):
    def function(x, scale, index):
        picked = x[index] + x[:, 1:].sum(1, keepdims=True, dtype=dtype)
        x[:, 1:] *= scale[1:]
        return picked, np.cumsum(x[::-1], 1, dtype)

    check(
        function, lambda: (whole(203, width, dtype=dtype), whole(width, dtype=dtype), whole(203, dtype=int))
    )


@pytest.mark.parametrize("shape", [(1000, 70), (37, 2100), (300, 5000)])
def test_columns_in_bands(shape):
    def function(x, weights):
        shifted = np.roll(x, 2, 1) * weights[:, None]
        return shifted, shifted.sum(0), shifted.argmax(0), x.min(0), (x * 1j).sum(0)

    check(function, lambda: (whole(*shape), whole(shape[0], seed=1)), calls=1)


@pytest.mark.skipif(platform.machine() != "x86_64" or "NUMFUSE_CPU" in os.environ, reason="nothing narrower")
@pytest.mark.parametrize("level", ["sse", "avx2"])
def test_all_of_these_with_narrower_packets(level):
    if device.target.vector_bytes <= {"sse": 16, "avx2": 32}[level]:
        pytest.skip("the host is no wider")
    command = [sys.executable, "-m", "pytest", "-x", __file__]
    done = subprocess.run(command, env=os.environ | {"NUMFUSE_CPU": level}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="it calls mprotect")
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_nothing_is_read_beyond_an_array_that_touches_forbidden_pages(dtype):
    def function(x, table):
        return np.roll(x, 2) + x[::-1], x[::3] + x[2::3], table.sum(1), table.T.copy(), table[:, 1:] * 2

    memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    allowed, jitted = memory[1].view(dtype), nf.jit(function, strict=True)
    allowed[:] = whole(len(allowed), dtype=dtype)
    for page in memory[::2]:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0)
    for length in (21, 105, 1008):
        for x in (allowed[:length], allowed[-length:]):
            assert_same(jitted(x, x.reshape(-1, 7)), function(x, x.reshape(-1, 7)))


@pytest.mark.parametrize("shape", [(5, 37), (3, 40, 70), (300, 129)])
def test_a_sum_that_all_rows_share_reaches_their_later_passes(shape):
    def plain(x, weights):
        shared = np.broadcast_to(weights, x.shape)
        centred = shared - shared.max(-1, keepdims=True)
        scaled = x * shared.sum(-1, keepdims=True) - x.min(-1, keepdims=True)
        return centred + scaled - (scaled * centred).sum(-1, keepdims=True), x - x.max(-1, keepdims=True)

    x = np.arange(np.prod(shape), dtype=float).reshape(shape) % 11
    for rows in (x, np.broadcast_to(x[:1], shape), np.broadcast_to(x[..., :1, :], shape)):
        args = rows, np.arange(shape[-1]) % 5.0
        np.testing.assert_equal(nf.jit(plain, strict=True)(*args), plain(*args))
