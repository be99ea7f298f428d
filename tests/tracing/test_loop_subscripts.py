"""Subscripts that depend on a loop's index: elements, rows, windows, and slices of varying length."""

import functools

import numpy as np
import pytest
from oracle import assert_same, check, check_rolled, outcome

import numfuse as nf

SIZE = 40


def arguments(size=SIZE):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((size, size)) + size * np.eye(size), rng.standard_normal(size)]


def neighbours(a, x):
    n = len(x)
    for t in range(n - 1):
        x[t + 1] += 0.5 * x[t - 1] - x[n - 1 - t] * a[t % 3, t]


def rows_are_views(a, x):
    for t in range(1, len(x)):
        row = a[t]
        row[1:-1] += 0.25 * a[t - 1, 2:]
        row[t] = x[t]
        x[t] = a[t, 3]


def picked_columns(a, x):
    picks, total = (x * 3).astype(int), np.zeros(len(x))
    for t in range(len(x)):
        total = 0.5 * total + a[:, picks[t]]
    return total


def windows(a, x):
    for t in range(len(x) - 3):
        x[t : t + 3] += 0.1 * a[0, t + 3 : t : -1]


def short_windows_at_the_ends(a, x):
    for t in range(len(x)):
        a[0, t] = x[max(0, t - 4) : t].sum() + x[t : t + 3].max()


def runs_off_the_end(a, x):
    for t in range(len(x)):
        x[t] = a[2 * t, 0]


def substitution(a, x):
    for i in range(len(x)):
        x[i] = (x[i] - a[i, :i] @ x[:i]) / a[i, i]
    for i in reversed(range(len(x))):
        x[i] = (x[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x


def elimination(a, x):
    for k in range(len(x)):
        x[k] = k + np.argmax(abs(a[k:, k]))
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def reflections(a, x):
    for k in range(len(x) - 1):
        v = a[k:, k].copy()
        v[0] += np.linalg.norm(v)
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * np.outer(v, v @ a[k:, k:])


def new_arrays(a, x):
    for k in range(len(x)):
        v = np.arange(len(x) - k) / len(x)
        x[k:] = (np.eye(len(x) - k) - np.outer(v, v) / 8) @ x[k:]
        np.subtract(a[k, :k], np.ones(k), out=a[k, :k])
        a[:k, k].fill(k)


def walks_a_slice(a, x):
    for t in range(len(x)):
        for k, value in enumerate(a[t, t + 1 :]):
            x[k] += value


def blocks(a, x):
    for i in range(0, len(x), 3):
        x[i : i + 3] -= x[i : i + 3].mean()


def correlations(a, x):
    n, out = len(x), np.zeros(len(x))
    for k in range(n):
        out[k] = (x[: n - k] * x[k:]).mean() + x[:k] @ x[:k][::-1] + np.sqrt(a.diagonal()[:k]).sum()
        out[k] += len(x[k:])
    return out


def maximum_of_nothing(a, x):
    for t in range(len(x)):
        x[t] = a[0, t : len(x) - 5].max()


def lengths_differ(a, x):
    for t in range(2, len(x)):
        x[:t] += a[0, : min(t, 30)]


def filled_part(a, x):
    count = 0
    for value in a[0]:
        if value > 0:
            x[count] = value
            count += 1
    return x[:count], a[count], x[:count].sum()


@pytest.mark.parametrize(
    "function",
    [
        neighbours,
        rows_are_views,
        picked_columns,
        windows,
        short_windows_at_the_ends,
        runs_off_the_end,
        substitution,
        elimination,
        reflections,
        new_arrays,
        walks_a_slice,
        blocks,
        correlations,
        maximum_of_nothing,
        lengths_differ,
        filled_part,
    ],
)
def test_subscripts(function, device):
    report = nf.explain(check(function, arguments, device, atol=1e-12), *arguments())
    assert report.mode == "replay", report.reason
    assert "loop" in report.program


@pytest.mark.parametrize("function", [neighbours, rows_are_views, substitution, elimination])
def test_one_trace_serves_every_count(function):
    jitted = check(function, arguments, atol=1e-12)
    ours, theirs = arguments(50), arguments(50)
    assert_same([jitted(*ours), ours], [function(*theirs), theirs], atol=1e-12)
    assert jitted.cache_info().traces == 1


@pytest.mark.parametrize(
    "function", [neighbours, rows_are_views, windows, short_windows_at_the_ends, substitution, reflections]
)
def test_gradients(function):
    def loss(a, x):
        a, x = a.copy(), x.copy()
        function(a, x)
        return np.sin(a).sum() + np.sin(x).sum()

    a, x = arguments()
    da, dx = (np.random.default_rng(1).standard_normal(each.shape) * 1e-6 for each in (a, x))
    by_a, by_x = nf.grad(loss, (0, 1))(a, x)
    slope = (loss(a + da, x + dx) - loss(a - da, x - dx)) / 2
    assert (by_a * da).sum() + by_x @ dx == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("take", [lambda a, k: a[:k] * 2, lambda a, k: a[:, :k] * 2, lambda a, k: a[:, k:].T])
def test_results_of_varying_shape_have_numpys_strides(take):
    def function(a, x):
        count = 0
        for value in x:
            count += bool(value > 0)
        return take(a, count)

    check(function, arguments, strict=False)


@pytest.mark.parametrize(("size", "is_padded"), [(SIZE, True), (400, False)])
def test_a_large_slice_in_a_product_is_not_padded(size, is_padded):
    def function(a, x):
        for t in range(len(x) // 20 + 8):
            x[t:] += 1e-3 * a[:, t] @ a[:, t:]

    jitted = check(function, lambda: arguments(size), atol=1e-9)
    report = nf.explain(jitted, *arguments(size))
    assert report.regions
    assert ("a product of slices" not in str(report)) == is_padded


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8])
def test_subscripts_from_a_list_need_one_trace(kind):
    def total(table, tokens):
        return sum(table[tokens[t]] * t for t in range(len(tokens)) if t >= 0)

    rng, jitted = np.random.default_rng(0), nf.jit(total, strict=True)
    table = rng.integers(0, 9, (30, 4)) / 8
    for _ in range(5):
        tokens = [*map(kind, rng.integers(0, 30, 20))]
        assert_same(jitted(table, tokens), total(table, tokens))
    assert jitted.cache_info().traces == 1
    assert type(outcome(nf.jit(total), (table, [*map(kind, range(11, 31))]))) is IndexError


@pytest.mark.parametrize("last", [(1, 2, 0.5), (1, 2, 1), (1, 2), [1, 2, 0.5], (1, 1 << 70, 0.5)])
def test_a_long_list_of_tuples_as_a_table(last):
    def accumulate(x, edges):
        for i, j, weight in edges:
            x[i] += x[j] * weight
        return x

    edges = [(k % 7, k * k % 7, k % 3 / 4 - 0.25) for k in range(5000)]
    compare = check_rolled if repr(last) == "(1, 2, 0.5)" else functools.partial(check, strict=False)
    compare(accumulate, lambda: [np.arange(7.0), [*edges, last]])


def test_a_long_formula_of_a_varying_slice_does_not_double_with_each_step():
    def folded(x):
        total = 0.0
        for i in range(len(x)):
            y = x[i:]
            for _ in (0,) * 30:
                y = np.abs(y - 1) + y * 0
            total += y.sum()
        return total

    x = np.arange(100.0)
    assert nf.jit(folded, strict=True)(x) == folded(x)
