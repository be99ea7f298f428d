"""Element-wise functions that are not ufuncs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numfuse.arrays import selections
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.forms import Method, lazy, xp
from numfuse.arrays.operands import as_array, as_arrays, as_operand, as_typed, result_type, type_of
from numfuse.arrays.primitives import as_scalar, cast, copy
from numfuse.arrays.shapes import axis_order, c_order
from numfuse.arrays.ufuncs import apply, call_ufunc, store
from numfuse.errors import Unsupported
from numfuse.ops.dtypes import BOOL, F64, component
from numfuse.ops.records import OPS


@lazy(np.where)
def where(condition: Any, x: Any, y: Any) -> Array:
    operands = [as_operand(operand) for operand in (condition, x, y)]
    if Selection in map(type, operands):
        return selections.each(where, operands)
    dtype = result_type(*operands[1:])
    result = apply("where", operands, (BOOL, dtype, dtype, dtype))
    result.scalar = False
    return result


@lazy(np.clip, Method("clip"))
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    a, low, high = as_array(a), a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound
        low = (
            None
            if low is not None and type_of(as_operand(low)) is int and low <= np.iinfo(a.dtype).min
            else low
        )
        high = (
            None
            if high is not None and type_of(as_operand(high)) is int and high >= np.iinfo(a.dtype).max
            else high
        )
    if low is None:
        result = np.positive(a) if high is None else np.minimum(a, high)
    else:
        result = np.maximum(a, low) if high is None else call_ufunc(OPS["clip"].ufunc, a, low, high)  # type: ignore[arg-type]
    return result if out is None else store(result, out)


@lazy(np.round, np.around, Method("round"))
def around(a: Any, decimals: int = 0) -> Array:
    a = as_array(a)
    if a.dtype.kind != "f" or not -15 <= decimals <= 15:
        raise Unsupported("it is compiled for real floats and up to 15 decimals")
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(int(decimals))
    return copy(
        np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale, axis_order(a, "A")
    )


@lazy(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = as_array(x)
    if x.dtype.kind != "f":
        raise Unsupported("it is compiled for real floats")
    limits, result = np.finfo(x.dtype), x
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    for found, replacement in ((xp.isnan(x), nan), (x == np.inf, high), (x == -np.inf, low)):
        result = where(found, as_typed(replacement, x.dtype), result)
    return as_scalar(result)


@lazy(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = as_arrays(condlist), [as_operand(choice) for choice in (*choicelist, default)]
    if not conditions or any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("the conditions are not boolean")
    result = as_typed(choices[-1], result_type(*choices))
    for condition, choice in reversed(list(zip(conditions, choices[:-1], strict=True))):
        result = where(condition, as_typed(choice, result.dtype), result)
    return copy(result, c_order(result))


@lazy(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = as_operand(a), as_operand(b)
    b = as_typed(b, result_type(b, 1.0) if isinstance(b, Array) else result_type(a, b, 1.0))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (xp.isnan(as_array(a)) & xp.isnan(b)) if equal_nan else close


@lazy(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    z = as_array(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@lazy(np.sinc)
def sinc(x: Any) -> Array:
    x = np.pi * as_array(x)
    x = where(x, x, np.finfo(component(x.dtype)).eps)
    return np.sin(x) / x


@lazy(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    p, x = as_array(p), as_array(x)
    if not 0 < len(p) <= _LONGEST_POLYNOMIAL:
        raise Unsupported("the polynomial is empty or very long")
    return functools.reduce(lambda y, coefficient: y * x + coefficient, p, np.zeros_like(x))


@lazy("numpy.polynomial.polynomial.polyval")
def _polyval_from_lowest(x: Any, c: Any) -> Array:
    x, c = as_array(x), as_array(c)
    if c.ndim != 1 or not 0 < len(c) <= _LONGEST_POLYNOMIAL:
        raise Unsupported("the polynomial is empty or very long, or there are several")
    c = cast(c, F64) if c.dtype.kind in "biu" else c
    return functools.reduce(
        lambda y, coefficient: coefficient + y * x, c[-2::-1] if len(c) > 1 else (), c[-1] + x * 0
    )


_LONGEST_POLYNOMIAL = 64
lazy(np.isposinf)(lambda x: np.isinf(as_array(x)) & ~np.signbit(as_array(x)))
lazy(np.isneginf)(lambda x: np.isinf(as_array(x)) & np.signbit(as_array(x)))
