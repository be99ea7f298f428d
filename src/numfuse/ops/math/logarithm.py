"""Logarithms, and the functions that are made of them."""

import math

from numfuse.ops.floats import bits_of, by_width, copysign, decompose, format_of, isfinite, isnan
from numfuse.ops.math import coefficients, tables
from numfuse.ops.math.exponential import LN2, careful_exp, limited
from numfuse.ops.math.precision import (
    Fitted,
    Pair,
    constant,
    exact_product,
    exact_sum,
    fma,
    or_zero,
    ordered_sum,
    pair_product,
    pair_quotient,
    pair_sqrt,
    polynomial,
    residual,
)
from numfuse.ops.values import Value, greater, lesser, lookup_row, select

# Each with its rounding error.
_LN2 = (LN2, 2.3190468138462996e-17)
_LOG2_E = (1.4426950408889634, 2.0355273740931033e-17)
_LOG10_E = (0.4342944819032518, 1.098319650216765e-17)


def _nearest_row(mantissa: Value, columns: tuple[tuple[float, ...], ...]) -> list[Value]:
    """The row for a mantissa, in a table whose first row is for 1 and whose last is for 2."""
    last = len(columns[0]) - 1
    if mantissa.builder.features.fma:
        shifted = fma(mantissa, last, format_of(mantissa).shifter - last)
    else:
        shifted = (mantissa - 1) * last + format_of(mantissa).shifter
    return lookup_row(columns, bits_of(shifted), mantissa.dtype)


def _ratio_series(ratio: Value, r: Value, fitted: Fitted) -> Value:
    """For ratio = r / (2 + r), log1p(r) is 2 arctanh(ratio), which is r + ratio * this."""
    return fma(ratio * ratio, polynomial(ratio * ratio, fitted), -r)


def log(x: Value, extra: Value | None = None) -> Value:
    """log(x) + extra, where the extra term joins the small terms before they are rounded."""
    features = x.builder.features
    if features.small_tables and features.fma:
        mantissa, exponent = decompose(x)
        inverse, logarithm = _nearest_row(mantissa, by_width(x, tables.LOG))
        r = fma(mantissa, inverse, -1)
        factor, series, whole = r * r, polynomial(r, coefficients.LOG_STEP), fma(exponent, LN2, logarithm)
    else:
        mantissa, exponent = decompose(x, math.sqrt(0.5))
        r = mantissa - 1
        factor = r / (mantissa + 1)
        series = _ratio_series(factor, r, coefficients.LOG_RATIO)
        first, second = _ln2_parts(x)
        whole = exponent * first
        extra = exponent * second if extra is None else fma(exponent, second, extra)
    return whole + (fma(factor, series, r) if extra is None else fma(factor, series, extra) + r)


def _ln2_parts(x: Value) -> tuple[float, float]:
    """log(2) in two positive parts, the first so short that its product with any exponent is exact."""
    _, highs, lows = by_width(x, tables.LOG_PRECISE)
    return highs[-1], lows[-1]


def precise_log(x: Value) -> Pair:
    """log(x) with about ten more bits. Where the high part is not finite, the low part is meaningless."""
    mantissa, exponent = decompose(x)
    inverse, high, low = _nearest_row(mantissa, by_width(x, tables.LOG_PRECISE))
    first, second = _ln2_parts(x)
    r = residual(mantissa, inverse, -1)
    linear = ordered_sum(fma(exponent, first, high), r)
    slope = r * -0.5
    quadratic = fma(slope, r, linear.high)
    errors = fma(exponent, second, low) + linear.low + residual(slope, r, linear.high - quadratic)
    total = ordered_sum(quadratic, fma(r * r * r, polynomial(r, coefficients.LOG_PRECISE), errors))
    return Pair(select(isfinite(exponent), total.high, quadratic), total.low)


def _rebased(logarithm: Pair, factor: tuple[float, float]) -> Value:
    """Rounded just once, so that powers of the base give whole numbers."""
    product = pair_product(logarithm, constant(logarithm.high, factor))
    return product.high + or_zero(product.low)


def log2(x: Value) -> Value:
    return _rebased(precise_log(x), _LOG2_E)


def log10(x: Value) -> Value:
    return _rebased(precise_log(x), _LOG10_E)


def _relative_low(x: Pair) -> Value:
    """What the low part adds to the logarithm of the high part. Never NaN, which would spoil an infinity."""
    return lesser(x.low / x.high, 1)


def _one_plus(x: Value) -> Pair:
    return ordered_sum(x.like(1), x)  # inexact only for x so large that the low part does not matter


def log1p(x: Value) -> Value:
    total = _one_plus(x)
    return select(x.eq(0), x, log(total.high, _relative_low(total)))


def xlogy(x: Value, y: Value) -> Value:
    return select(x.eq(0) & ~isnan(y), 0, x * precise_log(y).high)


def _gap(a: Value, b: Value) -> Pair:
    """The lesser number minus the greater, and 0 for equal infinities."""
    high, low = exact_sum(lesser(a, b), -greater(b, a))  # a NaN in either survives
    return Pair(limited(select(a.eq(b), 0, high)), or_zero(low))


def _log1p_of_fraction(x: Value) -> Pair:
    """log1p(x) for x from 0 to 1, which needs no reduction."""
    ratio = x / (2 + x)
    return Pair(x, ratio * _ratio_series(ratio, x, coefficients.LOG_RATIO_WIDE))


def _plus(x: Value, y: Pair) -> Value:
    """x + y, without rounding y first. `x` may be infinite."""
    total = exact_sum(x, y.high)
    return total.high + (or_zero(total.low) + y.low)


def logaddexp(a: Value, b: Value) -> Value:
    return _plus(greater(a, b), _log1p_of_fraction(careful_exp(*_gap(a, b))))


def logaddexp2(a: Value, b: Value) -> Value:
    fraction = careful_exp(*pair_product(_gap(a, b), constant(a, _LN2)))
    excess = pair_product(ordered_sum(*_log1p_of_fraction(fraction)), constant(a, _LOG2_E))
    return select(a.eq(b), a + 1, _plus(greater(a, b), excess))  # doubling adds exactly 1


def _is_tiny(size: Value) -> Value:
    """Whether the square is lost beside 1."""
    return size < by_width(size, (2.0**-12, 2.0**-27))


def _log_of_root_sum(x: Value, offset: float) -> Value:
    """log(x + sqrt(x**2 + offset)), where the offset is 1 or -1."""
    square = exact_product(x, x)
    inner = exact_sum(square.high, offset)
    root = pair_sqrt(ordered_sum(inner.high, inner.low + square.low))
    total = exact_sum(x, root.high)
    total = ordered_sum(total.high, total.low + root.low)
    large = x > by_width(x, (2.0**13, 2.0**28))  # the sum is 2 x, and the square might overflow
    return log(select(large, x, total.high), select(large, LN2, _relative_low(total)))


def arcsinh(x: Value) -> Value:
    return select(_is_tiny(abs(x)), x, copysign(_log_of_root_sum(abs(x), 1), x))


def arccosh(x: Value) -> Value:
    return select(x < 1, math.nan, _log_of_root_sum(x, -1))


def arctanh(x: Value) -> Value:
    size = abs(x)
    ratio = pair_quotient(_one_plus(size), _one_plus(-size))
    return select(_is_tiny(size), x, copysign(log(ratio.high, _relative_low(ratio)) * 0.5, x))
