"""Polynomials, and sums and products that keep their rounding errors."""

from collections.abc import Sequence
from typing import NamedTuple

from numfuse.ops.floats import bits_of, format_of
from numfuse.ops.values import Operand, Value


class Pair(NamedTuple):
    """The number high + low, where `low` is a small correction."""

    high: Value
    low: Value


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once on targets that can, and twice on the others."""
    return a.native("fma", b, c) if a.builder.features.fma else a * b + c


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Horner's rule, from the constant term up. Other packets in flight hide its latency."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def ordered_sum(large: Value, small: Operand) -> Pair:
    """The exact sum, if `large` is zero or has no lower an exponent than `small`."""
    total = large + small
    return Pair(total, (large - total) + small)


def exact_sum(a: Value, b: Operand) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def _halve(x: Value) -> Pair:
    """Two parts, short enough that their products are exact."""
    dropped = format_of(x).fraction_bits // 2 + 1
    high = ((bits_of(x) + (1 << dropped - 1)) & -(1 << dropped)).bitcast(x.dtype)
    return Pair(high, x - high)


def exact_product(a: Value, b: Operand) -> Pair:
    """The exact product, unless it underflows or, without fma, an operand is about to overflow."""
    product = a * b
    if a.builder.features.fma:
        return Pair(product, fma(a, b, -product))
    (a1, a2), (b1, b2) = _halve(a), _halve(a.like(b))  # Dekker's product
    return Pair(product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2)


def residual(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c with the product unrounded on every target, for sums that mostly cancel."""
    if a.builder.features.fma:
        return fma(a, b, c)
    product = exact_product(a, b)
    return (product.high + c) + product.low
