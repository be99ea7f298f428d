"""Polynomials, and sums and products that keep their rounding errors."""

from collections.abc import Sequence
from typing import NamedTuple

from numfuse.ops.floats import bits_of, by_width, format_of
from numfuse.ops.values import Operand, Value, greater, select

Fitted = tuple[Sequence[float], Sequence[float]]  # coefficients for float32 and for float64
_LONGEST_CHAIN, _EXACT_STEPS = 9, 3


class Pair(NamedTuple):
    """The number high + low, where `low` is a small correction."""

    high: Value
    low: Value

    def rounded(self) -> Value:
        return self.high + self.low


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once on targets that can, and twice on the others."""
    return a.native("fma", b, c) if a.builder.features.fma else a * b + c


def horner(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Horner's rule, from the constant term up. A long one's small terms are several chains, for latency."""
    if len(coefficients) > _LONGEST_CHAIN:
        square = x * x
        first, rest = coefficients[:_EXACT_STEPS], coefficients[_EXACT_STEPS:]
        coefficients = [*first, fma(horner(square, rest[1::2]), x, horner(square, rest[::2]))]
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Value, fitted: Fitted) -> Value:
    return horner(x, by_width(x, fitted))


def odd_series(x: Value, fitted: Fitted, first: Operand) -> Value:
    """first + x**3 P(x**2)."""
    square = x * x
    return fma(square * x, polynomial(square, fitted), first)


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


def constant(like: Value, digits: tuple[float, float]) -> Pair:
    """A constant, given as a float64 and its rounding error, split again for the type of `like`."""
    high = float(like.dtype.type(digits[0]))
    return Pair(like.like(high), like.like(digits[0] - high + digits[1]))


def pair_product(a: Pair, b: Pair) -> Pair:
    product = exact_product(a.high, b.high)
    return Pair(product.high, fma(a.low, b.high, fma(a.high, b.low, product.low)))


def pair_quotient(a: Pair, b: Pair) -> Pair:
    inverse = 1 / b.high
    quotient = a.high * inverse
    return Pair(quotient, (residual(-quotient, b.high, a.high) + fma(-quotient, b.low, a.low)) * inverse)


def pair_sqrt(x: Pair) -> Pair:
    root = x.high.native("sqrt")
    return Pair(root, (residual(-root, root, x.high) + x.low) / greater(root + root, format_of(root).tiny))


def or_zero(correction: Value) -> Value:
    """A small correction, or 0 where an infinity in its making has left it large or NaN."""
    return select(abs(correction) < 2.0**-10, correction, 0)


def round_product(x: Value, factor: float, unit: float = 1.0) -> tuple[Value, Value]:
    """x * factor rounded to a multiple of `unit`, and an integer whose low bits count the units."""
    shifter = format_of(x).shifter * unit
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)
