"""Element-wise functions."""

from __future__ import annotations

import numpy as np

from numfuse.array_api._calls import Operand, call
from numfuse.array_api._searching import where
from numfuse.arrays.array import Array


def abs(x: Array, /) -> Array:
    """The absolute value of each element."""
    return call(np.abs, x)


def acos(x: Array, /) -> Array:
    """The inverse cosine of each element."""
    return call(np.acos, x)


def acosh(x: Array, /) -> Array:
    """The inverse hyperbolic cosine of each element."""
    return call(np.acosh, x)


def add(x1: Operand, x2: Operand, /) -> Array:
    """`x1 + x2`."""
    return call(np.add, x1, x2)


def asin(x: Array, /) -> Array:
    """The inverse sine of each element."""
    return call(np.asin, x)


def asinh(x: Array, /) -> Array:
    """The inverse hyperbolic sine of each element."""
    return call(np.asinh, x)


def atan(x: Array, /) -> Array:
    """The inverse tangent of each element."""
    return call(np.atan, x)


def atan2(x1: Operand, x2: Operand, /) -> Array:
    """The angle of each point (x2, x1), in radians from -pi to pi."""
    return call(np.atan2, x1, x2)


def atanh(x: Array, /) -> Array:
    """The inverse hyperbolic tangent of each element."""
    return call(np.atanh, x)


def bitwise_and(x1: Operand, x2: Operand, /) -> Array:
    """`x1 & x2`."""
    return call(np.bitwise_and, x1, x2)


def bitwise_invert(x: Array, /) -> Array:
    """Each element with its bits flipped."""
    return call(np.bitwise_invert, x)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Array:
    """`x1 << x2`."""
    return call(np.bitwise_left_shift, x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Array:
    """`x1 | x2`."""
    return call(np.bitwise_or, x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Array:
    """`x1 >> x2`, which keeps the sign."""
    return call(np.bitwise_right_shift, x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Array:
    """`x1 ^ x2`."""
    return call(np.bitwise_xor, x1, x2)


def ceil(x: Array, /) -> Array:
    """Each element rounded up."""
    return call(np.ceil, x)


def clip(x: Array, /, min: float | Array | None = None, max: float | Array | None = None) -> Array:
    """Each element brought between the bounds, in the dtype of `x`."""
    return call(np.astype, call(np.clip, x, min, max), x.dtype, copy=False)


def conj(x: Array, /) -> Array:
    """The complex conjugate of each element."""
    return call(np.conj, x)


def copysign(x1: Operand, x2: Operand, /) -> Array:
    """The magnitudes of `x1` with the signs of `x2`."""
    return call(np.copysign, x1, x2)


def cos(x: Array, /) -> Array:
    """The cosine of each element, in radians."""
    return call(np.cos, x)


def cosh(x: Array, /) -> Array:
    """The hyperbolic cosine of each element."""
    return call(np.cosh, x)


def divide(x1: Operand, x2: Operand, /) -> Array:
    """`x1 / x2`."""
    return call(np.divide, x1, x2)


def equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 == x2`."""
    return call(np.equal, x1, x2)


def exp(x: Array, /) -> Array:
    """e to the power of each element."""
    return call(np.exp, x)


def expm1(x: Array, /) -> Array:
    """`exp(x) - 1`, accurate near zero."""
    result = call(np.expm1, x)
    if result.dtype.kind != "c":
        return result
    # NumPy's complex formula makes NaN of an infinity and of an overflow, and keeps the sign of a zero.
    return where(isfinite(result) & (x != 0), result, exp(x) - 1)


def floor(x: Array, /) -> Array:
    """Each element rounded down."""
    return call(np.floor, x)


def floor_divide(x1: Operand, x2: Operand, /) -> Array:
    """`x1 // x2`. With an infinite operand it follows NumPy and Python."""
    return call(np.floor_divide, x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Array:
    """`x1 > x2`."""
    return call(np.greater, x1, x2)


def greater_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 >= x2`."""
    return call(np.greater_equal, x1, x2)


def hypot(x1: Operand, x2: Operand, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way."""
    return call(np.hypot, x1, x2)


def imag(x: Array, /) -> Array:
    """The imaginary part of each element."""
    return call(np.imag, x)


def isfinite(x: Array, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    return call(np.isfinite, x)


def isinf(x: Array, /) -> Array:
    """Whether each element is infinite."""
    return call(np.isinf, x)


def isnan(x: Array, /) -> Array:
    """Whether each element is NaN."""
    return call(np.isnan, x)


def less(x1: Operand, x2: Operand, /) -> Array:
    """`x1 < x2`."""
    return call(np.less, x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 <= x2`."""
    return call(np.less_equal, x1, x2)


def log(x: Array, /) -> Array:
    """The natural logarithm of each element."""
    return call(np.log, x)


def log10(x: Array, /) -> Array:
    """The logarithm of each element to base 10."""
    return call(np.log10, x)


def log1p(x: Array, /) -> Array:
    """`log(1 + x)`, accurate near zero."""
    return call(np.log1p, x)


def log2(x: Array, /) -> Array:
    """The logarithm of each element to base 2."""
    return call(np.log2, x)


def logaddexp(x1: Operand, x2: Operand, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow on the way."""
    return call(np.logaddexp, x1, x2)


def logical_and(x1: Operand, x2: Operand, /) -> Array:
    """Whether both elements are true."""
    return call(np.logical_and, x1, x2)


def logical_not(x: Array, /) -> Array:
    """Whether each element is false."""
    return call(np.logical_not, x)


def logical_or(x1: Operand, x2: Operand, /) -> Array:
    """Whether either element is true."""
    return call(np.logical_or, x1, x2)


def logical_xor(x1: Operand, x2: Operand, /) -> Array:
    """Whether exactly one of the two elements is true."""
    return call(np.logical_xor, x1, x2)


def maximum(x1: Operand, x2: Operand, /) -> Array:
    """The larger of each pair, or NaN if either is."""
    return call(np.maximum, x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Array:
    """The smaller of each pair, or NaN if either is."""
    return call(np.minimum, x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Array:
    """`x1 * x2`."""
    return call(np.multiply, x1, x2)


def negative(x: Array, /) -> Array:
    """`-x`."""
    return call(np.negative, x)


def nextafter(x1: Operand, x2: Operand, /) -> Array:
    """The float next to each element of `x1`, in the direction of `x2`."""
    return call(np.nextafter, x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 != x2`."""
    return call(np.not_equal, x1, x2)


def positive(x: Array, /) -> Array:
    """`+x`."""
    return call(np.positive, x)


def pow(x1: Operand, x2: Operand, /) -> Array:
    """`x1 ** x2`."""
    return call(np.pow, x1, x2)


def real(x: Array, /) -> Array:
    """The real part of each element."""
    return call(np.real, x)


def reciprocal(x: Array, /) -> Array:
    """`1 / x`."""
    return call(np.reciprocal, x)


def remainder(x1: Operand, x2: Operand, /) -> Array:
    """`x1 % x2`, which has the sign of `x2`."""
    return call(np.remainder, x1, x2)


def round(x: Array, /) -> Array:
    """Each element rounded to the nearest whole number, and ties to the even one."""
    return call(np.round, x)


def sign(x: Array, /) -> Array:
    """-1, 0 or 1 for each real element, and `x / abs(x)` for a complex one."""
    return call(np.sign, x)


def signbit(x: Array, /) -> Array:
    """Whether each element has its sign bit set, as -0.0 has."""
    return call(np.signbit, x)


def sin(x: Array, /) -> Array:
    """The sine of each element, in radians."""
    return call(np.sin, x)


def sinh(x: Array, /) -> Array:
    """The hyperbolic sine of each element."""
    return call(np.sinh, x)


def sqrt(x: Array, /) -> Array:
    """The principal square root of each element."""
    return call(np.sqrt, x)


def square(x: Array, /) -> Array:
    """`x * x`."""
    return call(np.square, x)


def subtract(x1: Operand, x2: Operand, /) -> Array:
    """`x1 - x2`."""
    return call(np.subtract, x1, x2)


def tan(x: Array, /) -> Array:
    """The tangent of each element, in radians."""
    return call(np.tan, x)


def tanh(x: Array, /) -> Array:
    """The hyperbolic tangent of each element."""
    return call(np.tanh, x)


def trunc(x: Array, /) -> Array:
    """Each element rounded towards zero."""
    return call(np.trunc, x)
