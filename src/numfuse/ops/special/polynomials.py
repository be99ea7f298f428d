"""Orthogonal polynomials and Legendre functions of whole degree, by their recurrences."""

import math
from collections.abc import Callable, Sequence

from numfuse.ops.floats import isnan
from numfuse.ops.math.precision import fma
from numfuse.ops.special.basics import cos, is_odd, negated_where, repeat, sin, sqrt
from numfuse.ops.values import Operand, Value, lesser, select

Factors = Callable[[Value], tuple[Value, Operand]]


def _recurrence(n: Value, first: Value, factors: Factors) -> Value:
    """p[n], where p[0] = 1, p[1] = `first`, and p[k + 1] = a p[k] - b p[k - 1] for (a, b) = factors(k).

    It is 0 for negative n.
    """

    def step(k: Value, current: Value, before: Value) -> Sequence[Value]:
        a, b = factors(k + 1)
        return fma(a, current, -(before * b)), current

    value, _ = repeat(n - 1, [first, first.like(1)], step)
    return select(n > 0, value, select(n < 0, 0, n.like(1)))


def _unless_nan(y: Value, *operands: Value) -> Value:
    for x in operands:
        y = select(isnan(x), x, y)
    return y


def eval_legendre(n: Value, x: Value) -> Value:
    return _recurrence(select(n < 0, -n - 1, n), x, lambda k: (x * ((2 * k + 1) / (k + 1)), k / (k + 1)))


def eval_chebyt(n: Value, x: Value) -> Value:
    return _unless_nan(_recurrence(abs(n), x, lambda k: (x + x, 1)), x)


def eval_chebyu(n: Value, x: Value) -> Value:
    value = _recurrence(select(n < 0, -n - 2, n), x + x, lambda k: (x + x, 1))
    return _unless_nan(negated_where(n < -1, value), x)


def eval_chebyc(n: Value, x: Value) -> Value:
    return 2 * eval_chebyt(n, x * 0.5)


def eval_chebys(n: Value, x: Value) -> Value:
    return eval_chebyu(n, x * 0.5)


def eval_sh_legendre(n: Value, x: Value) -> Value:
    return eval_legendre(n, fma(x, 2, -1))


def eval_sh_chebyt(n: Value, x: Value) -> Value:
    return eval_chebyt(n, fma(x, 2, -1))


def eval_sh_chebyu(n: Value, x: Value) -> Value:
    return eval_chebyu(n, fma(x, 2, -1))


def eval_hermite(n: Value, x: Value) -> Value:
    return select(n < 0, math.nan, _unless_nan(_recurrence(n, x + x, lambda k: (x + x, 2 * k)), x))


def eval_hermitenorm(n: Value, x: Value) -> Value:
    return select(n < 0, math.nan, _unless_nan(_recurrence(n, x, lambda k: (x, k)), x))


def eval_genlaguerre(n: Value, alpha: Value, x: Value) -> Value:
    def factors(k: Value) -> tuple[Value, Value]:
        return (2 * k + 1 + alpha - x) * (1 / (k + 1)), (k + alpha) * (1 / (k + 1))

    return select(alpha <= -1, math.nan, _unless_nan(_recurrence(n, 1 + alpha - x, factors), alpha, x))


def eval_laguerre(n: Value, x: Value) -> Value:
    return eval_genlaguerre(n, x.like(0), x)


def eval_gegenbauer(n: Value, alpha: Value, x: Value) -> Value:
    def factors(k: Value) -> tuple[Value, Value]:
        return x * (2 * (k + alpha) / (k + 1)), (k - 1 + 2 * alpha) / (k + 1)

    from scipy import special

    at_zero = float(special.eval_gegenbauer(0, 0.0, 0.5))  # 1 up to SciPy 1.17, and then 0
    value = select(n.eq(0) & alpha.eq(0), at_zero, _recurrence(n, 2 * alpha * x, factors))
    return _unless_nan(value, alpha, x)


def eval_jacobi(n: Value, alpha: Value, beta: Value, x: Value) -> Value:
    total = alpha + beta

    def factors(k: Value) -> tuple[Value, Value]:
        span = 2 * k + total
        inverse = 1 / (2 * (k + 1) * (k + 1 + total) * span)
        a = fma(x, (span + 1) * (span + 2) * span * inverse, (span + 1) * (alpha - beta) * total * inverse)
        return a, 2 * (k + alpha) * (k + beta) * (span + 2) * inverse

    return select(n < 0, math.nan, _recurrence(n, 0.5 * fma(x, total + 2, alpha - beta), factors))


def eval_sh_jacobi(n: Value, p: Value, q: Value, x: Value) -> Value:
    """Jacobi's polynomial on the range from 0 to 1, divided by its leading coefficient."""
    (inverse,) = repeat(n, [x.like(1)], lambda k, product: [product * ((k + 1) / (n + p + k))])
    return eval_jacobi(n, p - q, q - 1, fma(x, 2, -1)) * inverse


def _from_diagonal(count: Value, diagonal: Value, factors: Factors) -> Value:
    """A Legendre function, from the one whose degree is its order. It is 0 for a negative `count`."""

    def step(k: Value, current: Value, before: Value) -> Sequence[Value]:
        a, b = factors(k)
        return fma(a, current, -(before * b)), current

    return select(count < 0, 0, repeat(count, [diagonal, diagonal.like(0)], step)[0])


def lpmv(m: Value, n: Value, x: Value) -> Value:
    n, order, square = select(n < 0, -n - 1, n), abs(m), (1 - x) * (1 + x)

    def grow(k: Value, product: Value) -> Sequence[Value]:
        # Two sines at a time, as a root would have no derivative at the poles.
        return [product * select(m < 0, 1 / (2 * k + 2), -(2 * k + 1)) * select(is_odd(k), square, 1)]

    def factors(k: Value) -> tuple[Value, Value]:
        degree = order + k
        return x * ((2 * degree + 1) / (degree - m + 1)), (degree + m) / (degree - m + 1)

    (diagonal,) = repeat(lesser(order, n + 1), [select(is_odd(order), sqrt(square), 1)], grow)
    is_invalid = ((m < 0) & (order > n)) | isnan(x) | ((square < 0) & m.ne(0))
    return select(is_invalid, math.nan, _from_diagonal(n - order, diagonal, factors))


def sph_legendre_p(n: Value, m: Value, theta: Value) -> Value:
    order, sine, cosine = abs(m), abs(sin(theta)), cos(theta)

    def grow(k: Value, product: Value) -> Sequence[Value]:
        return [product * sine * negated_where(m > 0, sqrt((2 * k + 3) / (2 * k + 2)))]

    def factors(k: Value) -> tuple[Value, Value]:
        degree = order + k + 1
        shared = (2 * degree + 1) / ((degree - order) * (degree + order))
        return cosine * sqrt(shared * (2 * degree - 1)), sqrt(
            shared * k * (k + 2 * order) / abs(2 * degree - 3)
        )

    (diagonal,) = repeat(lesser(order, n + 1), [theta.like(0.5 / math.sqrt(math.pi))], grow)
    return _from_diagonal(n - order, diagonal, factors)
