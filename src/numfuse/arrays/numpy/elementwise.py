"""Element-wise functions that are not ufuncs."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.arguments import pass_on
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import require
from numfuse.arrays.intrinsics import is_differentiated, with_slope
from numfuse.arrays.numpy import selections
from numfuse.arrays.numpy.shapes import axis_order, broadcast, c_order, ravel
from numfuse.arrays.numpy.ufuncs import apply, call_ufunc, store
from numfuse.arrays.operands import (
    as_array,
    as_arrays,
    as_operand,
    as_size,
    as_typed,
    deliver,
    result_type,
    type_of,
)
from numfuse.arrays.primitives import as_scalar, assign, cast, copy
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Method, lazy, xp
from numfuse.errors import Unsupported
from numfuse.ops.dtypes import BOOL, I64, component

_MOST_DECIMALS = 15
_LONGEST_POLYNOMIAL = 64
_SINC_SLOPE = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(13, 0, -1)]
_LONGEST_LIST = 32  # of alternatives, which are tried one after another


@lazy(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return xp.nonzero(as_array(condition))
    if len(choices) != 2:
        raise ValueError("it takes both choices or neither")
    operands = [as_operand(operand) for operand in (condition, *choices)]
    if Selection in map(type, operands):
        return selections.each(where, operands)
    dtype = result_type(*operands[1:])
    result = apply("where", operands, (BOOL, dtype, dtype, dtype))
    result.scalar = False
    return result


@lazy(np.clip)
def _clip_function(a: Any, a_min: Any = ..., a_max: Any = ..., out: Any = None, **options: Any) -> Any:
    """It takes both of `a_min` and `a_max`, or neither."""
    if (a_min is ...) != (a_max is ...):
        raise TypeError("one bound is missing")
    return pass_on(clip, a, *(() if a_min is ... else (a_min, a_max)), out=out, **options)


@lazy(Method("clip"))
def clip(a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a, low, high = as_array(a), min, max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound
        low = None if _is_python_int(low) and low <= np.iinfo(a.dtype).min else low
        high = None if _is_python_int(high) and high >= np.iinfo(a.dtype).max else high
    if low is None:
        result = xp.positive(a) if high is None else call_ufunc(np.minimum, a, high)
    else:
        result = (
            call_ufunc(np.maximum, a, low) if high is None else call_ufunc(xp._core.umath.clip, a, low, high)
        )
    return result if out is None else store(result, out)


def _is_python_int(bound: Any) -> bool:
    return bound is not None and type_of(as_operand(bound)) is int


@functools.cache
def _order_of_rounded_complex() -> str:
    """Newer NumPy keeps the operand's."""
    return "K" if np.zeros((2, 2), complex, "F").round().flags.f_contiguous else "C"


@lazy(np.round, np.around, Method("round"))
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = as_array(a), int(as_size(decimals))
    if isinstance(a, Selection) and out is None:
        return selections.each(lambda values: around(values, decimals), [a])
    if a.dtype == BOOL or abs(decimals) > _MOST_DECIMALS:
        raise Unsupported(f"it is compiled for numbers, and up to {_MOST_DECIMALS} decimals")
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind == "c":
        result = copy(a, axis_order(a, _order_of_rounded_complex()))
        result.scalar = False
        assign(result.real, around(a.real, decimals))
        assign(result.imag, around(a.imag, decimals))
    elif decimals >= 0 and a.dtype.kind in "iu":
        result = copy(a)
    elif decimals == 0:
        result = xp.rint(a)
    else:
        rounded = xp.rint(a * scale) / scale if decimals > 0 else xp.rint(a / scale) * scale
        result = cast(rounded, a.dtype, axis_order(a, "A"))
    return deliver(as_scalar(result), out)


lazy(np.fix)(lambda x, out=None: xp.trunc(as_array(x), out=out))


@lazy(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    given = result = as_array(x)
    if given.dtype.kind == "c":
        raise Unsupported("it is compiled for real numbers")
    if given.dtype.kind == "f":
        limits = np.finfo(given.dtype)
        high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        for found, replacement in ((xp.isnan(given), nan), (given == np.inf, high), (given == -np.inf, low)):
            result = where(found, as_typed(replacement, given.dtype), result)
    if copy:
        return as_scalar(cast(result, given.dtype, axis_order(given, "K")))
    if not given.ndim:
        raise Unsupported("a scalar is changed in place")
    return deliver(result, x) if given.dtype.kind == "f" else x


@lazy(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = as_arrays(condlist), [as_operand(choice) for choice in (*choicelist, default)]
    if not conditions or any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("the conditions are not boolean")
    result = as_typed(choices[-1], result_type(*choices))
    if result.dtype.kind == "u" and any(map(_is_python_int, choices[:-1])):
        raise Unsupported("NumPy takes a Python int among the choices to be signed")
    for condition, choice in reversed(list(zip(conditions, choices[:-1], strict=True))):
        result = where(condition, as_typed(choice, result.dtype), result)
    return copy(result, c_order(result))


@lazy(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = as_operand(a), as_operand(b)
    b = as_typed(b, result_type(b, 1.0) if isinstance(b, Array) else result_type(a, b, 1.0))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (xp.isnan(as_array(a)) & xp.isnan(b)) if equal_nan else close


@lazy(np.allclose)
def allclose(*args: Any, **options: Any) -> Any:
    return _as_bool(pass_on(isclose, *args, **options).all())


def _as_bool(truth: Array) -> Any:
    """Python's own, which in a trace is known only at run time."""
    return varying.number_of(truth) if varying.varies(truth) else bool(current.get().value(truth))


@lazy(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.dims != b.dims:
        return False
    equal = (a == b) | (xp.isnan(a) & xp.isnan(b)) if equal_nan else a == b
    return _as_bool(equal.all())


@lazy(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Array:
    values, candidates = as_array(element), ravel(test_elements)
    if candidates.dims[0] > _LONGEST_LIST:
        raise Unsupported(f"it is compiled for up to {_LONGEST_LIST} test elements")
    found = xp.zeros_like(values, BOOL, order="C")
    for candidate in candidates:
        found |= values == candidate
    return xp.invert(found, out=found) if invert else found


@lazy(np.choose)
def choose(a: Any, choices: Any) -> Array:
    index = as_array(a)
    if (
        type(choices) not in (list, tuple)
        or len(choices) > _LONGEST_LIST
        or not np.can_cast(index.dtype, I64)
    ):
        raise Unsupported(f"it is compiled for a list of up to {_LONGEST_LIST} choices")
    options = [as_operand(choice) for choice in choices]
    result = select([index == number for number in range(len(options))], options, options[0])
    valid = (index >= 0) & (index < len(options))
    require(broadcast(valid, result.dims), ValueError, "invalid entry in choice array")
    return as_scalar(result)


lazy(Method("choose"))(lambda a, choices, /: choose(a, choices))


@lazy(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    z = as_array(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@lazy(np.sinc)
def sinc(x: Any) -> Array:
    angle = np.pi * as_array(x)
    safe = where(angle, angle, np.finfo(component(angle.dtype)).eps)
    result = np.sin(safe) / safe
    if not is_differentiated(angle):
        return result
    # Near zero the two terms of the quotient's derivative cancel, so it comes from the series.
    near = functools.reduce(lambda total, term: total * (angle * angle) + term, _SINC_SLOPE) * angle
    return with_slope(result, angle, where(abs(angle) < 2, near, (np.cos(angle) - result) / angle))


@lazy(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    p, x = as_array(p), as_array(x)
    if not 0 < len(p) <= _LONGEST_POLYNOMIAL:
        raise Unsupported("the polynomial is empty or very long")
    return functools.reduce(lambda y, coefficient: y * x + coefficient, p, np.zeros_like(x))


lazy(np.iscomplex)(lambda x: np.imag(as_array(x)) != 0)
lazy(np.isreal)(lambda x: np.imag(as_array(x)) == 0)
lazy(np.isposinf)(lambda x: np.isinf(as_array(x)) & ~np.signbit(as_array(x)))
lazy(np.isneginf)(lambda x: np.isinf(as_array(x)) & np.signbit(as_array(x)))
