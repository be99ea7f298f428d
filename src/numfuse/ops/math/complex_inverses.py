"""Inverse trigonometric and hyperbolic functions of complex numbers, by Kahan's formulas."""

import math

from numfuse.ops import complexes
from numfuse.ops.floats import by_width, copysign, isinf, isnan
from numfuse.ops.math import logarithm, trigonometric
from numfuse.ops.math.complex_functions import sqrt
from numfuse.ops.math.exponential import LN2
from numfuse.ops.math.precision import fma
from numfuse.ops.values import Complex, Value, select

_OCTAVES = 4  # by which a huge number is shrunk, so that products of its roots stay finite


def _is_beyond(z: Complex, limit: float) -> Value:
    return (abs(z.re) > limit) | (abs(z.im) > limit)


def _roots(z: Complex) -> tuple[Value, Complex, Complex, Value]:
    """Re w, sqrt(1 - w) and sqrt(1 + w) for a finite w in the direction of `z`, and Im arcsin(z)."""
    far = by_width(z.re, (2.0**50, 2.0**400))
    huge, infinite = _is_beyond(z, far), isinf(z.re) | isinf(z.im)
    factor = select(infinite, 0, select(huge, 2.0**-_OCTAVES, z.re.like(1)))
    x, y = (select(isinf(part), copysign(far, part), part * factor) for part in z)
    below, above = sqrt(Complex(1 - x, -y)), sqrt(Complex(1 + x, y))
    height = abs(logarithm.arcsinh(fma(below.re, above.im, -(below.im * above.re))))
    height = select(infinite, math.inf, select(huge, height + _OCTAVES * LN2, height))
    return x, below, above, copysign(height, y)


def arcsin(z: Complex) -> Complex:
    x, below, above, height = _roots(z)
    angle = trigonometric.arctan2(x, fma(below.re, above.re, -(below.im * above.im)))
    return Complex(select(x.eq(0) & ~isinf(z.re) & (z.re.eq(0) | ~isnan(z.im)), x, angle), height)


def arccos(z: Complex) -> Complex:
    _, below, above, height = _roots(z)
    return Complex(select(z.re.eq(0), math.pi / 2, 2 * trigonometric.arctan2(below.re, above.re)), -height)


def arccosh(z: Complex) -> Complex:
    angle, height = arccos(z)
    return Complex(abs(height), copysign(angle, z.im))


def arctanh(z: Complex) -> Complex:
    x, y, far = abs(z.re), abs(z.im), by_width(z.re, (2.0**50, 2.0**400))
    at_pole = x.eq(1) & (y < 1 / far)  # where the square of y would underflow
    re = logarithm.log1p(4 * x / fma(1 - x, 1 - x, y * y)) * 0.25
    re = select(at_pole, (LN2 - logarithm.log(y)) * 0.5, re)
    im = trigonometric.arctan2(y + y, fma(1 - x, 1 + x, -(y * y))) * 0.5
    huge = _is_beyond(z, far)
    re = select(huge, complexes.reciprocal(Complex(x * 0.5, y * 0.5)).re * 0.5, re)
    re = select(isinf(x) | isinf(y) | x.eq(0), 0, re)
    im = select(huge & ~isnan(y) & (isinf(y) | ~isnan(x)), math.pi / 2, im)
    return Complex(copysign(re, z.re), copysign(im, z.im))


def _mirrored(z: Complex) -> Complex:
    return Complex(z.im, z.re)


def arcsinh(z: Complex) -> Complex:
    return _mirrored(arcsin(_mirrored(z)))


def arctan(z: Complex) -> Complex:
    return _mirrored(arctanh(_mirrored(z)))
