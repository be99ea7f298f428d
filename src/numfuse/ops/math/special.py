"""SciPy's error functions and log-gamma."""

import math
from collections.abc import Sequence

from numfuse.ops.floats import bits_of, by_width, copysign, format_of, isinf
from numfuse.ops.math import coefficients, tables
from numfuse.ops.math.exponential import Scaled, scaled_exp
from numfuse.ops.math.logarithm import log, precise_log
from numfuse.ops.math.precision import (
    constant,
    exact_product,
    fma,
    horner,
    or_zero,
    polynomial,
    residual,
    round_product,
)
from numfuse.ops.math.trigonometric import sin
from numfuse.ops.values import Value, lesser, lookup_row, mend, select

_SQRT2 = (math.sqrt(2), -9.667293313452913e-17)
_NORMAL_LIMIT = (14.25, 38.6)  # beyond these, the normal distribution's tail underflows to 0
_STIRLING_FROM = 7.25


def _geometric_row(x: Value, columns: Sequence[Sequence[float]]) -> tuple[Value, list[Value]]:
    """The node nearest to `x`, and its row. The nodes are the floats with short mantissas in four binades."""
    dropped = format_of(x).fraction_bits - (len(columns[0]) // 4).bit_length() + 1
    key = (bits_of(x) + (1 << dropped - 1)) >> dropped
    return (key << dropped).bitcast(x.dtype), lookup_row(columns, key, x.dtype)


def _mills(x: Value, low: Value | None) -> Value:
    """ndtr(-x) exp(x**2 / 2) at x + low, which is not negative."""
    if x.builder.features.small_tables:
        stretch = by_width(x, (2, 23 / 32))
        node, row = _geometric_row(fma(x, stretch, 2), by_width(x, tables.MILLS))
        offset = residual(x, stretch, 2 - node)
        return horner(offset if low is None else fma(low, stretch, offset), row)
    bottom = x + 4
    return select(x.eq(0), 0.5, polynomial((x - 4) / bottom, coefficients.MILLS) / bottom)


def _gaussian(x: Value, factor: float) -> Scaled:
    """exp(factor * x**2). The square's rounding error would be magnified, so it is kept."""
    return scaled_exp(*exact_product(x * factor, x))


def ndtr(x: Value) -> Value:
    size = lesser(x.like(by_width(x, _NORMAL_LIMIT)), abs(x))
    tail = _gaussian(size, -0.5).times(_mills(size, None))
    return select(x > 0, 1 - tail, tail)


def erfc(x: Value) -> Value:
    size = lesser(x.like(by_width(x, _NORMAL_LIMIT) / math.sqrt(2) + 0.02), abs(x))
    root = constant(x, _SQRT2)
    high, low = exact_product(size, root.high)
    tail = _gaussian(size, -1).times(_mills(high, fma(size, root.low, low)) * 2)
    return select(x < 0, 2 - tail, tail)


def erf(x: Value) -> Value:
    if not x.builder.features.small_tables:
        near_zero = fma(x, polynomial(x * x, coefficients.ERF), x)
        return select(abs(x) < 1, near_zero, copysign(1 - erfc(abs(x)), x))
    step, limit = by_width(x, ((1 / 8, 3.93), (25 / 64, 6.0)))  # at the limit, erf rounds to 1
    size = lesser(x.like(limit), abs(x))
    steps, key = round_product(size, 1 / step)
    offset = fma(steps, -step, size)
    first, *others = lookup_row(by_width(x, tables.ERF), key, x.dtype)
    return copysign(first + fma(horner(offset, others), offset, offset), x)


def _positive_gammaln(x: Value) -> Value:
    logarithm = precise_log(x)
    small = x < 0.5  # there gamma(x) is gamma(x + 1) / x
    shift = select(small, x.like(1), 0)
    node, row = _geometric_row(x + shift, by_width(x, tables.GAMMALN))
    zeros = (x + (shift - 1)) * (x + (shift - 2))
    moderate = fma(zeros, horner(x + (shift - node), row), select(small, -logarithm.high, 0))
    inverse = 1 / x
    rest = fma(inverse, polynomial(inverse * inverse, coefficients.STIRLING), math.log(math.tau) / 2 - 0.5)
    large = fma(x - 0.5, logarithm.high - 1, fma(x, or_zero(logarithm.low), rest))
    return select(x < _STIRLING_FROM, moderate, select(isinf(x), x, large))


def _reflect(x: Value, mirrored: Value) -> Sequence[Value]:
    """gammaln(x) for negative x, given gammaln(-x)."""
    fraction = abs(x - x.native("rint"))
    sine = select(fraction < 2.0**-30, fraction, sin(fraction * math.pi) / math.pi)
    return [select(isinf(x), x, select(fraction.eq(0), math.inf, -(log(sine) + log(-x) + mirrored)))]


def gammaln(x: Value) -> Value:
    positive = _positive_gammaln(abs(x))
    return mend(x < 0, positive, _reflect, x, positive)
