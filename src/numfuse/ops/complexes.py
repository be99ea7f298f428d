"""Complex arithmetic."""

from collections.abc import Sequence

import numpy as np

from numfuse.ops.floats import format_of, frexp, ldexp
from numfuse.ops.math.precision import fma
from numfuse.ops.values import Complex, Value, greater, select


def add(a: Complex, b: Complex) -> Complex:
    return Complex(a.re + b.re, a.im + b.im)


def subtract(a: Complex, b: Complex) -> Complex:
    return Complex(a.re - b.re, a.im - b.im)


def negative(z: Complex) -> Complex:
    return Complex(-z.re, -z.im)


def conjugate(z: Complex) -> Complex:
    return Complex(z.re, -z.im)


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re))


def normalise(z: Complex) -> tuple[Complex, Value]:
    """`z` scaled so that its larger part is from 1/2 up to 1, and the int32 exponent that undoes that."""
    _, exponent = frexp(greater(abs(z.re), abs(z.im)))
    return Complex(ldexp(z.re, -exponent), ldexp(z.im, -exponent)), exponent


def _smith(a: Complex, b: Complex, is_void: Value | None = None) -> Complex:
    """Smith's division, step for step as in NumPy. Both parts are NaN where it `is_void`."""
    flat = abs(b.re) >= abs(b.im)
    large, small = select(flat, b.re, b.im), select(flat, b.im, b.re)
    first, second = select(flat, a.re, a.im), select(flat, a.im, a.re)
    ratio = small / large
    inverse, cross = 1 / (large + small * ratio), first * ratio
    inverse = inverse if is_void is None else select(is_void, np.nan, inverse)
    im = select(flat, second - cross, cross - second)
    return Complex((first + second * ratio) * inverse, im * inverse)


def _scaled_divide(*parts: Value) -> Sequence[Value]:
    a, b = Complex(*parts[:2]), Complex(*parts[2:])
    (top, up), (bottom, down) = normalise(a), normalise(b)
    quotient = _smith(top, bottom)
    by_zero = b.re.eq(0) & b.im.eq(0)
    return [select(by_zero, part / 0, ldexp(scaled, up - down)) for part, scaled in zip(a, quotient)]


def _is_extreme(a: Complex, b: Complex) -> Value:
    fmt = format_of(a.re)
    top, bottom = abs(a.re) + abs(a.im), abs(b.re) + abs(b.im)
    return (greater(top, bottom) > fmt.huge / 8) | (bottom < fmt.tiny) | ((top < fmt.tiny) & (top > 0))


def divide(a: Complex, b: Complex) -> Complex:
    return Complex(*a.re.builder.rarely(_is_extreme(a, b), _smith(a, b), _scaled_divide, *a, *b))


def divide_or_nan(a: Complex, b: Complex) -> Complex:
    """NaN in place of the slow path, whose call would have all other values leave their registers."""
    return _smith(a, b, _is_extreme(a, b))


def times_inverse_or_nan(a: Complex, b: Complex) -> Complex:
    """For derivatives, which have no bits to match. It shares the divisions of any quotient by `b`."""
    return multiply(a, divide_or_nan(Complex(a.re.like(1), a.re.like(0)), b))


def reciprocal(z: Complex) -> Complex:
    flat = abs(z.re) >= abs(z.im)
    large, small = select(flat, z.re, z.im), select(flat, z.im, z.re)
    ratio = small / large
    # Moving the denominator away from both ends of the range costs less than a rare path.
    scale = select(abs(large) > 2**32, 0.5, select(abs(large) < 2**-32, 16, large.like(1)))
    denominator = large * scale + small * scale * ratio
    re, im = select(flat, 1, ratio), -select(flat, ratio, 1)
    with np.errstate(all="ignore"):  # NaN or infinity, by NumPy's version
        of_zero = np.reciprocal(np.complex128(0)).real
    return Complex(
        select(large.eq(0) & small.eq(0), of_zero, re * scale / denominator), im * scale / denominator
    )
