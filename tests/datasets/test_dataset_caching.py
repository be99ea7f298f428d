"""Terms that are kept, and sums that need no pass."""

import math

import numpy as np
import pytest
from dataset_cases import PARAMETERS, coherent, likelihood, make_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same

import numfuse as nf
from numfuse.datasets.local import Local

ROWS = make_rows(3000)
EPSILON = np.finfo(float).eps


@pytest.fixture
def passes(monkeypatch):
    """The jobs that have gone over the rows."""
    jobs, run = [], Local.run
    monkeypatch.setattr(Local, "run", lambda holder, job: (jobs.append(job), run(holder, job))[1])
    return jobs


def test_dear_terms_are_kept_and_cheap_ones_are_not():
    data = nf.prepare(ROWS, columns=["x", "y"])
    nf.jit(lambda p, data: np.exp(p[0] * (data["x"] * data["y"] + 1)).sum())(PARAMETERS, data)
    assert data.stats.resident_bytes == 3000 * 16
    for function in (nf.jit(likelihood), nf.jit(likelihood), nf.grad(likelihood)):
        function(PARAMETERS, data)
        assert data.stats.resident_bytes == 3000 * 32
    report = str(nf.explain(likelihood, PARAMETERS, data))
    assert "cached: 2 terms of 16 bytes a row" in report and "dataset_cases.py" in report


def test_terms_stay_within_the_budget_and_change_no_bit():
    expected = nf.jit(likelihood)(PARAMETERS, nf.prepare(ROWS, columns=["x", "y"]))
    tight = nf.prepare(ROWS, columns=["x", "y"], memory=3000 * 24)
    assert nf.jit(likelihood)(PARAMETERS, tight) == expected
    assert (tight.stats.storage, tight.stats.resident_bytes) == ("resident", 3000 * 16)
    assert "for lack of room" in str(nf.explain(likelihood, PARAMETERS, tight))
    nf.jit(lambda p, data: np.log(p[1] + np.cosh(data["x"])).sum())(PARAMETERS, tight)
    nf.jit(lambda p, data: np.log(p[1] + np.sqrt(data["y"])).sum())(PARAMETERS, tight)
    assert tight.stats.resident_bytes == 3000 * 24


def test_settings_are_cached_but_never_stale(passes):
    scale, shifts = 2.0, np.array([0.5, 1.0])

    def model(p, data):
        shape = np.sin(scale * data["x"] + shifts[0])
        return np.log(p[1] + shape**2).sum(), (np.cos(shifts[1] * data["y"]) * scale).sum()

    jitted, data = nf.jit(model, strict=True), nf.prepare(ROWS)
    for step in range(12):
        assert_same(jitted(PARAMETERS, data), model(PARAMETERS, ROWS), ulps=500)
        passes.clear()
        assert_same(jitted(PARAMETERS + 1, data), model(PARAMETERS + 1, ROWS), ulps=500)
        assert len(passes) == 1 and passes[0].terms
        if step % 2:
            scale += 1
        else:
            shifts += 0.25
    assert data.stats.resident_bytes <= sum(x.nbytes for x in ROWS.values()) + 8 * 3000 * 8


def test_sums_of_the_data_alone_are_made_once(passes):
    def spread(p, data):
        return abs((data["x"] - data["x"].mean()) / np.median(data["y"]) - p[0]).sum()

    jitted, data = nf.jit(spread), nf.prepare(ROWS)
    jitted(PARAMETERS, data)
    passes.clear()
    assert_same(jitted(PARAMETERS + 1, data), spread(PARAMETERS + 1, ROWS), ulps=100)
    assert len(passes) == 1


def by_matrix(p, data):
    waves = np.stack([data["z"], np.exp(2j * data["x"]), data["y"]], axis=1)
    return (data["y"] * np.abs(waves @ (p * np.exp(1j * p))) ** 2).sum()


def by_conjugate(p, data):
    amplitude = p[0] * data["z"] + 1j * p[1] * data["x"] + p[2]
    return (amplitude * amplitude.conj()).real.sum()


def by_product(p, data):
    waves = data["m"].reshape(-1, 20) * data["z"][:, None]
    return (np.abs(waves @ (np.arange(20) * p[0] + 1j * p[1] + p[2])) ** 2).sum()


def least_squares(p, data):
    return (((data["v"] @ p - data["x"]) / data["y"])[data["ok"]] ** 2).sum()


@pytest.mark.parametrize("function", [coherent, by_matrix, by_conjugate, by_product, least_squares])
@pytest.mark.parametrize("transform", [nf.jit, nf.value_and_grad, nf.hessian])
def test_a_collapsed_step_reads_no_rows(function, transform, passes):
    step, data = transform(function), nf.prepare(ROWS)
    step(PARAMETERS, data)
    passes.clear()
    assert_same(step(PARAMETERS + 0.1, data), step(PARAMETERS + 0.1, ROWS), ulps=200, atol=1e-10)
    assert not passes
    is_constant = transform is nf.hessian and function is not by_matrix
    assert ("cached" if is_constant else "collapsed") in str(nf.explain(step, PARAMETERS, data))


def squares(m, data):
    return ((data["x"] - m) ** 2).sum()


def test_a_gradient_near_zero_still_needs_no_pass(passes):
    step, data = nf.value_and_grad(squares), nf.prepare(ROWS)
    step(0.0, data)
    passes.clear()
    assert abs(step(float(ROWS["x"].mean()), data)[1]) < 1e-10
    assert not passes


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cancellation_takes_the_direct_pass(dtype, passes):
    offset = 1e9 if dtype is np.float64 else 1e3
    rows = {"x": (offset + ROWS["x"]).astype(dtype)}
    jitted, data = nf.jit(squares), nf.prepare(rows)
    assert_same(jitted(0.5, data), squares(0.5, rows), ulps=16)
    passes.clear()
    assert_same(jitted(offset + 1, data), squares(offset + 1, rows), ulps=16)
    assert len(passes) == 1


@settings(max_examples=60)
@given(st.integers(0, 12), st.floats(-3, 3), st.integers(0, 9))
def test_a_sum_is_as_accurate_as_the_direct_one(exponent, distance, outlier):
    x = 10.0**exponent + ROWS["x"]
    x[0] += 10.0**outlier
    m = 10.0**exponent + distance
    for function, terms in ((SQUARES, (x - m) ** 2), (SLOPE, -2 * (x - m))):
        error = abs(function(m, nf.prepare({"x": x})) - math.fsum(terms))
        assert error <= 128 * EPSILON * abs(terms).sum()


SQUARES, SLOPE = nf.jit(squares), nf.grad(squares)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
def test_data_that_is_not_finite(value):
    def sums(p, data):
        inside = np.where(data["ok"], data["x"] * p[0], 0)
        return squares(p[0], data), inside.sum(), (np.abs(p[1] * data["z"]) ** 2).sum()

    rows = {name: ROWS[name].copy() for name in ("x", "z", "ok")}
    rows["x"][7], rows["z"][7], rows["ok"][7] = value, value, False
    assert_same(nf.jit(sums)(PARAMETERS, nf.prepare(rows)), sums(PARAMETERS, rows), ulps=100)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("size", "factor"), [(1e-170, 1e150), (1e150, 1e-170), (1, np.inf), (1, np.nan), (0, 1)]
)
def test_the_ends_of_the_range(size, factor):
    def power(factor, data):
        return ((factor * data["x"]) ** 2).sum()

    rows = {"x": ROWS["x"] * size}
    assert_same(nf.jit(power)(float(factor), nf.prepare(rows)), power(float(factor), rows), ulps=100)
