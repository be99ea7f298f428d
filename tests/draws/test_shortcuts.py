"""Work that NumPy skips, and that kernels skip too."""

import numpy as np
import pytest
from oracle import assert_same, check

import numfuse as nf


@pytest.mark.parametrize("order", "CF")
def test_any_and_all_find_a_single_element(order):
    compiled = nf.jit(lambda a, b: (a.any(), np.all(b), a.all(), b.any()), strict=True)
    for place in (None, (0, 0), (150, 7), (300, 210)):
        flags = np.zeros((301, 211), bool, order)
        if place:
            flags[place] = True
        assert_same(compiled(flags, ~flags), (flags.any(), (~flags).all(), np.False_, np.True_))


def test_large_zeros_are_zero_in_reused_memory():
    def sparse(i):
        a = np.zeros((2100, 2001))
        a[i, i] = 1
        a[-1, :5] = 2
        return a

    compiled = nf.jit(sparse, strict=True)
    for count in (3, 10, 2000, 4):
        result = compiled(np.arange(count))
        assert np.array_equal(result, sparse(np.arange(count)))
        result.fill(7)
        del result


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("knots", [1, 2, 3, 37, 1000])
def test_searching_for_sorted_points(knots, side):
    def make():
        points = np.append(np.linspace(-1, knots + 1, 4001).round(1), np.nan)
        return np.arange(knots) // 2 * 2.0, points

    check(lambda table, points: np.searchsorted(table, points, side), make)


@pytest.mark.parametrize("shared", [None, (3, 40), (59, 0), (17, 17)])
def test_overlap_is_found_among_many_arguments(shared):
    def descend(weights, slopes):
        for weight, slope in zip(weights, slopes):
            weight -= 0.5 * slope

    def make(pair):
        rows = list(np.arange(480.0).reshape(120, 4))
        rows = [rows[k] for k in np.random.default_rng(0).permutation(120)]
        if pair:
            rows[60 + pair[1]] = rows[pair[0]][:]
        return rows[:60], rows[60:]

    compiled = nf.jit(descend)
    for pair in (None, shared):
        ours, theirs = make(pair), make(pair)
        compiled(*ours)
        descend(*theirs)
        assert_same(ours, theirs)


def test_masks_of_any_density():
    def clusters(x, labels, flags):
        flat = x.ravel()
        flat[flags] += 1
        rows = [x[labels == k] for k in (0, 1)]
        return flat[flags].max(), rows[0].mean(axis=0), np.max(rows[1]), x[labels > 0].sum(0)

    compiled, rng = nf.jit(clusters, strict=True), np.random.default_rng(0)
    for kinds, density in ((2, 0.5), (200, 0.001), (3, 0.002)):
        x, labels = rng.integers(0, 9, (33_000, 8)) * 1.0, rng.integers(0, kinds, 33_000)
        flags, ours = rng.random(x.size) < density, x.copy()
        assert_same(compiled(ours, labels, flags), clusters(x, labels, flags))
        assert_same(ours, x)
