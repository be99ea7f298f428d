"""`np.vectorize` is a compiled loop, with NumPy's dtype for the result and Python's numbers as arguments."""

import math

import numpy as np
import pytest
from oracle import assert_same, outcome

import numfuse as nf

X = np.linspace(-3.0, 3.0, 60)


def ramp(x, slope=2):
    return 0 if x < 0 else slope * math.sqrt(x)


@np.vectorize
def collatz(n):
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


AS_FLOATS = np.vectorize(ramp, otypes=[float])
COMPILED = [
    (lambda x: np.vectorize(ramp)(x), X[::-1]),
    (lambda x: np.vectorize(ramp, "f")(x, 0.5), X),
    (lambda x: np.vectorize(ramp, otypes=[np.int8])(x), X.astype(np.float32)),
    (lambda x: AS_FLOATS(x[:, None], x[:9]) + 1, X),
    (lambda x: AS_FLOATS(x[-1]), X),
    (lambda x: np.vectorize(lambda a, b: a * b > 1)(x, np.float32(2)), X.reshape(6, 10)),
    (lambda x: np.vectorize(lambda a: complex(a, 1))(x), X),
    (lambda n: collatz(n), np.arange(1, 200, dtype=np.uint16)),
]


@pytest.mark.parametrize(("plain", "x"), COMPILED)
def test_it_is_compiled(plain, x):
    assert_same(nf.jit(plain, strict=True)(x), plain(x))


@pytest.mark.parametrize(
    "plain",
    [
        lambda x: np.vectorize(ramp)(x),  # whose first result makes it an array of ints
        lambda x: np.vectorize(ramp)(x[:0]),
        lambda x: AS_FLOATS(x[:0]),
        lambda x: AS_FLOATS(x.reshape(6, 10).T),
        lambda x: AS_FLOATS(x, slope=3),
        lambda x: AS_FLOATS([1, 2.5]),
        lambda x: AS_FLOATS(x, x[:7]),
        lambda x: np.vectorize(lambda a: (a, -a))(x),
        lambda x: np.vectorize(lambda a: "+" if a > 0 else "-")(x),
        lambda x: np.vectorize(lambda a: math.log(-a))(x),
        lambda x: np.vectorize(lambda a: a * 100, [np.int8])(x),
        lambda x: np.vectorize(ramp, excluded={1})(x[::-1], 3),
        lambda x: np.vectorize(ramp).pyfunc(x[-1]),
        lambda x: np.vectorize(3)(x),
    ],
)
def test_the_rest_is_as_in_numpy(plain):
    assert_same(outcome(nf.jit(plain), (X,)), outcome(plain, (X,)))


def test_one_that_is_returned_is_numpys():
    made, y = nf.jit(lambda x: (f := np.vectorize(ramp, "d"), f(x)))(X)
    assert type(made) is np.vectorize
    assert_same(y, made(X))


def test_it_sees_a_change_of_the_function():
    vectorized = np.vectorize(abs)
    jitted = nf.jit(lambda x: vectorized(x), strict=True)
    for vectorized.pyfunc in (abs, lambda x: x + 1):
        assert_same(jitted(X), vectorized(X))
