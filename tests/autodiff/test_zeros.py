"""A finite loss with a finite derivative gives that derivative: zero wins over infinity and NaN."""

import numpy as np
import pytest
from differences import assert_close, difference, with_breaks
from scipy.special import expit, logsumexp, ndtr, xlogy

import numfuse as nf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
P, DIRECTION = np.array([1.3, 0.4]), np.array([0.7, -1.1])
MISSING, BOUNDS = np.resize([1.0, 4.0, 2.0, np.nan], 40), np.resize([1.0, 4.0, 2.0, np.inf], 40)
MISSING[:3] += 0.5  # so that nothing is tied
KEPT = np.flatnonzero(~np.isnan(MISSING))
TABLE = np.random.default_rng(0).normal(size=(40, 20))
HOLES, WEIGHTS = np.where(np.isnan(MISSING)[:, None], np.nan, TABLE), TABLE[:20].T / 4
FAR = TABLE.copy()
FAR[3, 5] = np.inf
STACK = np.stack([np.eye(3) * 2 + 0.3, np.full((3, 3), np.nan)])


def model(p, y):
    return np.sin(p[0] * y) * p[1] + p[0] * p[1] * y


def overwritten(p):
    z = model(p, MISSING)
    z[3::4] = 0
    return z


def scattered(p):
    z = model(p, MISSING)
    z[np.arange(3, 40, 4)] = p[0]
    return z


LOSSES = {
    "slice": lambda p: model(p, MISSING)[1::4],
    "element": lambda p: model(p, MISSING)[2],
    "index array": lambda p: model(p, MISSING)[KEPT],
    "overwritten": overwritten,
    "scattered": scattered,
    "nanmax": lambda p: np.nanmax(model(p, MISSING)),
    "min": lambda p: np.min(p[0] * p[1] * BOUNDS),
    "fmax": lambda p: np.fmax(model(p, MISSING), 0),
    "clip": lambda p: np.clip(p[0] ** 2 * BOUNDS, -p[1] * BOUNDS, 2),
    "sort": lambda p: np.sort(model(p, MISSING))[:30],
    "cumsum": lambda p: np.cumsum(model(p, MISSING))[:3],
    "cumprod": lambda p: np.cumprod(model(p, MISSING))[:3],
    "prod": lambda p: model(p, MISSING).reshape(10, 4).prod(0)[:3],
    "running minimum": lambda p: np.minimum.accumulate(p[0] * p[1] * BOUNDS),
    "complex": lambda p: np.abs(np.exp(1j * p[0] * MISSING) / (p[1] + 1j * MISSING) + 1)[KEPT],
    "fft": lambda p: np.abs(np.fft.fft(model(p, MISSING).reshape(10, 4), axis=0)[:2, :3]),
    "einsum": lambda p: np.einsum("ij,j->i", HOLES * p[0], WEIGHTS[0] * p[1])[KEPT] ** 2,
    "large product": lambda p: np.sin((HOLES * p[0]) @ (WEIGHTS * p[1]))[KEPT],
    "large product, columns": lambda p: np.sin((WEIGHTS * p[1]) @ (HOLES.T * p[0]))[:, KEPT],
    "saturated product": lambda p: np.tanh(FAR @ (WEIGHTS * p[0]) + p[1]),
    "inv": lambda p: np.linalg.inv(STACK * p[0] + p[1])[0],
    "solve": lambda p: np.linalg.solve(STACK * p[0], STACK * p[1] + 1)[0],
    "det": lambda p: np.linalg.det(STACK * p[0] + p[1])[0] + np.linalg.slogdet(STACK * p[0])[1][0],
    "normal bound": lambda p: np.log(ndtr((BOUNDS - p[1]) / p[0])),
    "exponential bound": lambda p: np.log(1 - np.exp(-BOUNDS / p[0] - BOUNDS * p[1])),
    "weibull bound": lambda p: np.exp(-((BOUNDS / p[0]) ** p[1])),
    "angles": lambda p: np.arctan(BOUNDS * p[0]) + np.arctan2(BOUNDS * p[0], p[1]) + expit(-BOUNDS * p[1]),
    "zero base": lambda p: (np.array([0.0, 2.0]) / p[0]) ** p[1] + np.sqrt(np.array([0.0, 2.0]) * p[0]),
    "sigmoid": lambda p: 1 / (1 + np.exp(-p[0] * np.array([-1e4, 0.5, 1e4]) - p[1])),
    "logarithm of zero": lambda p: np.exp(p[0] * np.log(np.array([0.0, 2.0]) * p[1])),
    "xlogy": lambda p: xlogy(np.array([0.0, 2.0]), np.array([0.0, 2.0]) * p[0] * p[1]),
    "masked logits": lambda p: logsumexp(-BOUNDS * p[0] + p[1]) + np.logaddexp(-BOUNDS * p[0], p[1]),
    "flat rows": lambda p: (np.array([[1.0, 1], [1, 3]]) * p[0] * p[1]).std(1),
    "distances": lambda p: np.sqrt(((TABLE[:3, None, :2] * p - TABLE[:3, :2] * p) ** 2).sum(-1)),
    "zero rows": lambda p: np.linalg.norm(np.array([[0.0, 0], [1, 3]]) * p, axis=1),
}


def derivatives(loss, p):
    return nf.grad(loss)(p), nf.jvp(loss, (p,), (DIRECTION,))[1], nf.hessian(loss)(p)


def check(terms, device="cpu", wrap=lambda f: f):
    def loss(p):
        return np.sum(terms(p))

    gradient, tangent, hessian = nf.jit(derivatives, device=device)(wrap(loss), P)
    assert_close(gradient, [difference(loss, [P], [axis]) for axis in np.eye(2)])
    assert_close(tangent, gradient @ DIRECTION, 1e-12)
    assert_close(hessian @ DIRECTION, difference(nf.grad(loss), [P], [DIRECTION]))


@pytest.mark.parametrize("name", LOSSES)
def test_what_the_result_ignores_contributes_zero(name):
    check(LOSSES[name])


@pytest.mark.parametrize("name", ["large product, columns", "normal bound"])
def test_on_every_device(name, device):
    check(LOSSES[name], device)


@pytest.mark.parametrize("name", ["scattered", "large product", "zero rows"])
def test_with_breaks(name):
    check(LOSSES[name], wrap=with_breaks)


@pytest.mark.parametrize(
    "terms",
    [
        lambda p: model(p, MISSING),
        lambda p: HOLES @ (WEIGHTS * p[0] * p[1]),
        lambda p: np.maximum(model(p, MISSING), 0),
    ],
)
def test_a_nan_that_counts_shows(terms, device):
    loss = nf.jit(lambda p: np.sum(terms(p)), device=device)
    assert np.isnan([*nf.grad(loss)(P), nf.jvp(loss, (P,), (DIRECTION,))[1]]).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_an_infinite_slope_shows_beside_one_that_is_ignored(dtype):
    x = np.resize(np.array([0, 0, -1, 4], dtype), 100)
    gradient = nf.grad(lambda x, w: (np.sqrt(x) * w).sum())(x, np.resize(np.array([1, 0, 1, 2], dtype), 100))
    np.testing.assert_array_equal(gradient, np.resize([np.inf, 0, np.nan, 0.5], 100))


def test_prepared_rows():
    def loss(p, data):
        return np.log(ndtr(data["bound"] / p[0])).sum() + np.fmax(p[1] * data["y"], 0).sum()

    rows = {"bound": BOUNDS, "y": MISSING}
    assert_close(
        nf.grad(loss)(P, nf.prepare(rows)), [difference(lambda p: loss(p, rows), [P], [e]) for e in np.eye(2)]
    )


T = np.array([1.0, 2.0, 3.0])
SQUARES = {
    "abs": lambda r: np.abs(r) ** 2,
    "fabs, twice": lambda r: np.fabs(r) * np.fabs(r),
    "hypot": lambda r: np.hypot(r, 2 * r) ** 2 / 5,
    "norm": lambda r: np.linalg.norm(r) ** 2,
    "norms of rows": lambda r: np.square(np.linalg.norm(r[:, None], axis=1)),
    "scaled": lambda r: (np.linalg.norm(r) / 3) ** 2 * 9,
    "scaled complex": lambda r: (np.abs(r * 1j) * T) ** 2 / T**2,
    "halved": lambda r: 2 * (0.5 * abs(r) * abs(r)),
    "huber": lambda r: np.minimum(abs(r), 100) ** 2,
    "picked": lambda r: abs(r)[np.array([2, 0, 1])] ** 2,
    "reversed": lambda r: (2 * abs(r))[::-1] ** 2 / 4,
    "dot": lambda r: abs(r) @ abs(r),
    "array exponent": lambda r: abs(r) ** np.full(3, 2.0),
    "std": lambda r: np.stack([r, -r]).std(0, keepdims=True) ** 2,
}


@pytest.mark.parametrize("name", SQUARES)
def test_the_square_of_a_length_is_smooth_at_zero(name):
    def loss(x):
        return np.sum(SQUARES[name](x - T))

    for x in (T, T * [1, 2, 0]):
        assert_close(nf.grad(loss)(x), 2 * (x - T), 1e-14)
        assert_close(nf.hessian(loss)(x), 2 * np.eye(3), 1e-14)
    assert_close(nf.hessian(lambda a: loss(a * T))(1.0), 2 * T @ T, 1e-14)


def test_the_square_of_a_root_has_a_slope_at_zero():
    assert nf.grad(lambda x: np.sqrt(x) ** 2 + (2 * np.sqrt(x)) ** 2)(0.0) == 5


@pytest.mark.parametrize("size", [3, 20])
def test_a_simple_eigenvector_beside_repeated_eigenvalues(size):
    a, step = np.diag([1.0] * (size - 1) + [2.0]), TABLE[:size, :size] + TABLE[:size, :size].T

    def loss(a):
        values, vectors = np.linalg.eigh(a)
        return vectors[0, -1] * vectors[-1, -1] + values[-1] ** 2

    slope = difference(loss, [a], [step])
    assert_close(np.sum(nf.grad(loss)(a) * step), slope)
    assert_close(nf.jvp(loss, (a,), (step,))[1], slope)


def test_logsumexp_curves_where_its_largest_terms_tie():
    x = np.array([1.0, 1.0, 0.0, -np.inf])
    shares = np.exp(x - logsumexp(x))
    assert_close(nf.hessian(logsumexp)(x), np.diag(shares) - np.outer(shares, shares), 1e-14)


@pytest.mark.parametrize("basis", [np.eye(4), np.linalg.qr(TABLE[:4, :4])[0]])
def test_the_projector_on_a_repeated_eigenvalue(basis):
    a, step = basis * [1.0, 1, 2, 3] @ basis.T, TABLE[4:8, :4] + TABLE[4:8, :4].T

    def loss(a):
        plane = np.linalg.eigh(a)[1][:, :2]
        return np.sum(plane @ plane.T * TABLE[8:12, :4])

    slope = difference(loss, [a], [step])
    assert_close(np.sum(nf.grad(loss)(a) * step), slope)
    assert_close(nf.jvp(loss, (a,), (step,))[1], slope)


def test_a_function_of_repeated_eigenvalues_is_not_passed_off_as_flat():
    def loss(a, kept):
        values, vectors = np.linalg.eigh(a)
        return np.sum(vectors[:, kept] * np.log(values[kept]) @ vectors[:, kept].T * TABLE[:3, :3])

    a, step, top = np.diag([1.0, 1, 2]), TABLE[:3, :3] + TABLE[:3, :3].T, slice(2, None)
    assert np.isnan(nf.grad(loss)(a, slice(None))).any()
    assert_close(np.sum(nf.grad(loss)(a, top) * step), difference(lambda a: loss(a, top), [a], [step]))
