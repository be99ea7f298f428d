"""Statements on slices of varying length, on lists and with callbacks. Each stands in a rolled loop."""

import random

import numpy as np
import pytest
from oracle import assert_same, check, check_rolled, outcome

import numfuse as nf

LOOP = """
def function(x, y, rows, picks, rng):
    results = 0.0
    for turn in range(len(picks)):
        i, p = turn % (len(x) - 2), picks[turn]
        q = p + turn % 3
        {}
        results = results * 0.5 + r
    return results
"""

JOINED = """
r = np.concatenate([x[:p], y[p:]])
r = np.hstack((x[:p], [2], y[p + 1 :]))
r = np.append(x[:p], picks[p : len(x)])
r = np.r_[x[:p], y[p:]]
r = np.concatenate((x[:p], x[p : q + 1][::-1], x[q + 1 :]))
r = np.concatenate((x[:i], x[i + 1 :]))
r = np.concatenate((x[p:], x[:q], y[:-2])).sum()
r = np.vstack([rows[:p], rows[p:] * 2])
r = np.hstack([rows.T.copy()[:, p:], rows.T.copy()[:, :p]])
r = np.concatenate((np.arange(i), np.arange(i + 1, len(x))))
"""
SLICES = """
r = np.round(x[i:] * 3).sum() + np.around(x[i:], 1).max() + x[p:].round().min()
r = x[i:].clip(0, 1).sum() + np.nan_to_num(x[i:], nan=1).sum()
r = np.isclose(x[i:], y[i:], atol=2).sum() + np.allclose(x[:p], y[:p], 0.1, 9)
r = np.cross(rows[i:], rows[0]).sum(0)
r = rows[: i + 1].max(axis=1, keepdims=True).sum() + rows[p:].argmax(axis=1).sum()
r = rows.T[:, p:].max(axis=0).sum()
r = x[p:].reshape(-1, 1).sum() + x[p:].ravel().sum() + x[p:].flatten().min()
r = np.inner(x[:p], y[:p]) + np.vdot(x[:i] * 1j, y[:i])
d = x[i:] * 2; d[d > 0] = 0; r = d.sum()
d = x[i:] * 2; m = d > 0; y[i:][m] -= d[m]; r = y
d = rows[p:] - 1; m = d[:, 0] > 0; rows[p:][m] = d[m] * 0.5; r = d[m].sum(0)
r = len(np.where(x[i:] > 0)[0]) + np.flatnonzero(x[p:] > 1).sum()
r = np.iscomplex(x[i] + 1j * p) + 2 * np.isreal(x * p * 1j).sum() + np.isclose(p, 3.0) + np.isreal(p)
r = rows[max(0, p - 2) : p + 2, max(0, q % 3 - 1) :].max()
"""
LISTS = """
r = np.array([row * y[i] for row in rows if row[0] > 0]).sum(0)
r = np.max([row + p for row in rows if row[1] < 0], axis=0)
r = np.array([[a, a * y[i], p] for a in x if a > 0])[-1]
r = np.array([[a, a * y[i], p] for a in x])
r = np.array([[a * b + p for a in x] for b in y])
r = np.sum([[a * b + p for a in x] for b in (1, 2)], axis=1)
"""
CALLBACKS = """
r = np.apply_along_axis(lambda row, k: row.max() * k, 1, rows, p)
r = np.apply_along_axis(lambda column: column[:2] * p, 0, rows)
r = np.apply_along_axis(np.sort, -1, rows * p)
r = np.piecewise(x * p, [x < 0, x > 2], [lambda v: -v, 7, np.square])
r = np.fromiter((v * p for v in x), np.float32)
r = np.fromiter(map(lambda v: v > p, x), int, len(x))
r = np.fromfunction(lambda a, b: a * p + b, (2, 3), dtype=int)
"""
DRAWS = """
r = np.random.choice([k for k in range(len(x)) if k != i], 3, replace=False)
r = rng.choice([k for k in range(len(x)) if k != i], 3, replace=False)
r = np.random.choice(np.flatnonzero(x > -3), 2, replace=False)
r = rng.choice([v for v in x if v > 0]) + np.random.choice([v for v in x if v > 0], 2)
r = np.array(random.sample(range(len(x)), 2)) + random.sample([1.0, 2.5, 3.0], 3)[1]
r = np.array(random.sample(range(60), 7)) + sum(random.sample(range(90), 9))
r = random.choices([1, 2, 3], [0.2, 0.3, y[i] ** 2])[0] + sum(random.choices(range(9), k=2))
order = list(range(12)); random.shuffle(order); np.random.shuffle(order); r = np.array(order)
random.shuffle(x); r = x
r = len(np.random.choice(["u", "dd"], p=[0.25, 0.75])) + (rng.choice(["u", "d"]) == "u")
r = len(random.choice(["u", "dd"]))
r = np.random.multinomial(1, y**2 / np.sum(y**2)) + rng.multinomial(100 * p, y**2 / np.sum(y**2))
r = np.random.multinomial(300 * p, [0, 0.5, 0, 0.5, 0]) + rng.multinomial(3, [0.1, 0.1, 0.1, 0, 0.1])
r = np.random.multinomial(p, [0, 0.5, 0, 0.5, 0]) + np.random.multinomial(0 * p, [0.2] * 5)
r = np.random.dirichlet(y**2 + 0.01) + rng.dirichlet(y**2 + 0.1, 2)
r = np.random.multivariate_normal(rows[i], np.diag([1.0, 4, 2]))
r = rng.multivariate_normal([0, 0, p], np.eye(3))
r = np.random.rand(i + 1).max() + rng.integers(0, 9, i).sum()
r = rng.normal(size=p + 1).max() + np.random.randn(p + 1, 3).min()
r = np.random.exponential(2.0, np.random.poisson(3) + 1).max()
"""
# A guess of the compiler's fails, or NumPy raises.
LEFT = """
r = np.concatenate([x[: p + 20], y[p + 20 : len(x) + 5], x[p - 9 : p]]).sum()
r = np.concatenate([x[p : p + 9], y[:1]]).sum()
r = np.concatenate([rows[:p], x[p:]])
r = np.array([row for row in rows if row[0] > p]).sum(0)
d = x[i:] * 2; d[y[p:] > 0] = 0; r = d.sum()
r = np.fromiter((v for v in x), float, len(x) - p % 2).sum()
r = np.fromiter((row for row in rows), float)
r = np.apply_along_axis(lambda row: row[: p % 3], 1, rows).sum()
r = np.random.choice([k for k in range(p)], 3, replace=False)
r = rng.choice([k for k in range(p)], 3, replace=False)
r = sum(random.sample([k for k in range(p)], 3))
r = sum(random.sample(x, 3))
r = random.choices([1, 2], [0, p])[0]
r = rng.multinomial(3, [0.5, p / 20, 0.1])
r = np.random.multinomial(p - 3, [0.5, 0.5])
r = rng.dirichlet([0.01, p / 100 + 0.001])
r = np.random.dirichlet([1, p])
r = rng.multivariate_normal([0, 0], [[1, p / 9], [p / 9, 1]])
r = rng.normal(0, p - 1.0, size=p).sum()
r = rng.normal(size=p - 3).sum()
"""


def lines(*groups):
    return [line for group in groups for line in group.strip().splitlines()]


def in_a_loop(statement):
    namespace = {"np": np, "random": random, "__name__": __name__}
    exec(LOOP.format(statement), namespace)
    return namespace["function"]


def arguments(size):
    rng = np.random.default_rng(0)
    x, y, rows = (rng.integers(-40, 40, shape) / 8 for shape in (size, size, (size, 3)))
    return [x, y, rows, rng.integers(0, size - 3, 300), rng]


def with_states(function):
    """It starts from the same streams, and also gives what they have come to."""

    def run(*args):
        np.random.seed(1)
        random.seed(1)
        return function(*args), np.random.rand(), random.random(), args[-1].random()

    return run


@pytest.mark.parametrize("size", [20, 70])
@pytest.mark.parametrize("statement", lines(JOINED, SLICES, LISTS, CALLBACKS))
def test_it_is_rolled(statement, size):
    check_rolled(in_a_loop(statement), lambda: arguments(size))


@pytest.mark.parametrize("statement", lines(DRAWS))
def test_draws_are_made_in_the_loop(statement):
    check_rolled(with_states(in_a_loop(statement)), lambda: arguments(24))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("statement", lines(LEFT))
def test_what_python_has_to_decide(statement):
    check(with_states(in_a_loop(statement)), lambda: arguments(24), strict=False, ulps=64, atol=1e-13)


def test_a_full_covariance_has_the_stream_and_a_products_rounding():
    function = in_a_loop(
        "r = rng.multivariate_normal(x[:2], [[2, 1], [1, 3]])"
        " + np.random.multivariate_normal(y[:2], [[1, -1], [-1, 1]], 4)"
    )
    check_rolled(with_states(function), lambda: arguments(24), ulps=4, atol=1e-13)


def walk(u, limit, use):
    path, records = [u.copy()], []
    while u[0] < limit:
        u = u + 0.25
        path.append(u)
        records.append((u[0], 2))
    return use(np.array(path), np.array(records))


def in_a_later_loop(path, records):
    total = 0.0
    for k in range(len(path) - 1):
        total += path[k + 1, 1] * records[k, 0]
    return total


def written(path, records):
    path[0] = 9
    return path


@pytest.mark.parametrize("limit", [0.0, 0.1, 200.0])
@pytest.mark.parametrize(
    "use", [lambda path, records: (path.mean(0), len(records), records), in_a_later_loop, written]
)
def test_the_array_of_a_list_that_a_while_has_filled(use, limit):
    args = np.arange(3.0), np.float64(limit), use
    assert nf.explain(walk, *args).mode == "replay"
    assert_same(outcome(nf.jit(walk), args), outcome(walk, args))


def test_rows_that_are_lists_stay_lists_of_their_own():
    def table(x, keeps):
        made, last = [], None
        for k, value in enumerate(x):
            row = [k, value]
            made.append(row)
            if keeps == "changed":
                row[0] = -1
            last = row if keeps == "held" else None
        return made, last is made[-1] if keeps else None

    for keeps in (None, "changed", "held"):
        check(table, lambda keeps=keeps: [np.arange(300.0), keeps], strict=not keeps)
