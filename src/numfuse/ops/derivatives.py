"""The derivatives of the scalar operations, written once for both modes and all orders.

Each entry has one function for each operand, or None where that has no influence. It is written in NumPy,
and gives the operand's cotangent from the result's, `g`. Complex cotangents are not conjugated, as in JAX;
of the cotangent for a real operand, the real part is taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

np: Any = numpy  # these are given lazy arrays, which its type stubs do not know
Partial = Callable[..., Any]
_LN2, _LN10 = math.log(2), math.log(10)


def _same(g: Any) -> Any:
    return g


# Functions of `g` alone.
LINEAR: dict[str, tuple[Partial | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, np.negative),
    "negative": (np.negative,),
    "conjugate": (np.conjugate,),
    "imag": (lambda g: g * -1j,),
    "complex": (np.real, lambda g: -np.imag(g)),
    "nextafter": (_same, None),
    **dict.fromkeys(("positive", "cast", "real", "modf_fraction", "standard", "persist"), (_same,)),
    **dict.fromkeys(("deg2rad", "radians"), (np.deg2rad,)),
    **dict.fromkeys(("rad2deg", "degrees"), (np.rad2deg,)),
}


def _of_absolute(g: Any, y: Any, x: Any) -> Any:
    return g * np.sign(x) if x.dtype.kind != "c" else g / np.where(y == 0, 1, y) * np.conjugate(x)


def _of_base(g: Any, y: Any, base: Any, exponent: Any) -> Any:
    is_constant = (exponent == 0) & (base == 0)  # where 0 * 0 ** -1 would be NaN
    return g * exponent * np.power(np.where(is_constant, 1, base), exponent - 1)


def _of_exponent(g: Any, y: Any, base: Any, exponent: Any) -> Any:
    return g * y * np.log(np.where(base == 0, 1, base))


def _share_of(exponential: Any, term: Any, total: Any) -> Any:
    """How much of a `logaddexp` is due to one term, which may be infinite."""
    return exponential(np.where(np.isinf(total) & (term == total), 0, term - total))


def _of_angle(g: Any, side: Any, a: Any, b: Any) -> Any:
    return g * side / (a * a + b * b)


# The Bernoulli numbers B(2k) / 2k, from the highest.
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
_DIGAMMA_SHIFT = 10  # from here on, the series has all the digits of a float64


def _digamma(x: Any) -> Any:
    """Made of other operations, so that it has derivatives too."""
    is_reflected = x <= 0
    positive = np.where(is_reflected, 1 - x, x)
    large = positive + _DIGAMMA_SHIFT
    series, small = 0.0, 1 / (large * large)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * small
    result = np.log(large) - 0.5 / large - series
    for step in range(_DIGAMMA_SHIFT):
        result = result - 1 / (positive + step)
    return np.where(is_reflected, result - math.pi / np.tan(math.pi * (x - np.rint(x))), result)


# Functions of `g`, the result `y` and the operands.
SMOOTH: dict[str, tuple[Partial | None, ...]] = {
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    "reciprocal": (lambda g, y, x: -(g * y) * y,),
    "square": (lambda g, y, x: g * (x + x),),
    "remainder": (lambda g, y, a, b: g, lambda g, y, a, b: -g * np.floor_divide(a, b)),
    "fmod": (lambda g, y, a, b: g, lambda g, y, a, b: -g * np.rint((a - y) / b)),
    **dict.fromkeys(("absolute", "fabs"), (_of_absolute,)),
    "copysign": (lambda g, y, a, b: g * np.sign(a) * np.sign(y), None),
    "heaviside": (None, lambda g, y, x, middle: np.where(x == 0, g, 0)),
    "ldexp": (lambda g, y, x, exponent: np.ldexp(g, exponent), None),
    "frexp_mantissa": (lambda g, y, x: np.ldexp(g, -np.frexp(x)[1]),),
    "sqrt": (lambda g, y, x: g / (y + y),),
    "cbrt": (lambda g, y, x: g / (3 * y * y),),
    "hypot": (
        lambda g, y, a, b: g / np.where(y == 0, 1, y) * a,
        lambda g, y, a, b: g / np.where(y == 0, 1, y) * b,
    ),
    **dict.fromkeys(("power", "float_power"), (_of_base, _of_exponent)),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * _LN2,),
    "expm1": (lambda g, y, x: g * np.exp(x),),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / (x * _LN2),),
    "log10": (lambda g, y, x: g / (x * _LN10),),
    "log1p": (lambda g, y, x: g / (1 + x),),
    "logaddexp": (
        lambda g, y, a, b: g * _share_of(np.exp, a, y),
        lambda g, y, a, b: g * _share_of(np.exp, b, y),
    ),
    "logaddexp2": (
        lambda g, y, a, b: g * _share_of(np.exp2, a, y),
        lambda g, y, a, b: g * _share_of(np.exp2, b, y),
    ),
    "sin": (lambda g, y, x: g * np.cos(x),),
    "cos": (lambda g, y, x: -g * np.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "arcsin": (lambda g, y, x: g / np.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda g, y, x: -g / np.sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda g, y, x: g / (1 + x * x),),
    "arctan2": (lambda g, y, a, b: _of_angle(g, b, a, b), lambda g, y, a, b: _of_angle(g, -a, a, b)),
    "sinh": (lambda g, y, x: g * np.cosh(x),),
    "cosh": (lambda g, y, x: g * np.sinh(x),),
    "tanh": (lambda g, y, x: g * ((1 - y) * (1 + y)),),
    "arcsinh": (lambda g, y, x: g / (np.sqrt(1 + x * x) if x.dtype.kind == "c" else np.hypot(x, 1)),),
    "arccosh": (lambda g, y, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    "arctanh": (lambda g, y, x: g / ((1 - x) * (1 + x)),),
    "erf": (lambda g, y, x: g * np.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "erfc": (lambda g, y, x: g * np.exp(-x * x) * (-2 / math.sqrt(math.pi)),),
    "ndtr": (lambda g, y, x: g * np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),),
    "expit": (lambda g, y, x: g * (y * (1 - y)),),
    "gammaln": (lambda g, y, x: g * _digamma(x),),
    "xlogy": (
        lambda g, y, a, b: g * np.log(b),
        lambda g, y, a, b: g * a / np.where((a == 0) & (b == 0), 1, b),
    ),
}


def _extreme(loses: Callable[[Any, Any], Any]) -> tuple[Partial, Partial]:
    """Each operand wins unless it `loses` to the other. A tie is shared."""

    def first(g: Any, a: Any, b: Any) -> tuple[Any, Any]:
        return np.where(a == b, g * 0.5, g), ~loses(a, b)

    return first, lambda g, a, b: first(g, b, a)


# Functions of `g` and the operands. They give the cotangent, and where the operand is the one chosen.
CHOOSING: dict[str, tuple[Partial | None, ...]] = {
    "where": (None, lambda g, condition, a, b: (g, condition), lambda g, condition, a, b: (g, ~condition)),
    "maximum": _extreme(np.less),
    "minimum": _extreme(np.greater),
    "fmax": _extreme(lambda a, b: (a < b) | np.isnan(a)),
    "fmin": _extreme(lambda a, b: (a > b) | np.isnan(a)),
    "clip": (
        lambda g, x, low, high: (g, ~((x < low) | (x > high) | (low > high))),
        lambda g, x, low, high: (g, (x < low) & (low <= high)),
        lambda g, x, low, high: (g, (x > high) | (low > high)),
    ),
}

# On real numbers these are steps, so no derivative passes through them.
FLAT = frozenset({"floor", "ceil", "trunc", "rint", "floor_divide", "sign", "spacing"})
# These have an infinite or undefined derivative at some ordinary number, such as zero.
SINGULAR = frozenset({"sqrt", "cbrt", "power", "float_power", "divide", "reciprocal", "arctan2", "gammaln"})
SINGULAR |= {"log", "log2", "log10", "log1p", "xlogy", "arcsin", "arccos", "arccosh", "arctanh"}
