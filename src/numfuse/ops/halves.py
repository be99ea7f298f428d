"""float16 and bfloat16, which are stored and converted but never computed with."""

import math

import numpy as np

from numfuse.ops import floats
from numfuse.ops.dtypes import F16, F32, F64, U16, U32
from numfuse.ops.floats import bits_of
from numfuse.ops.values import Value, lesser, select

_EXTRA_BITS = 13  # of float32's fraction
_REBIAS = (127 - 15) << 23
_INFINITY = 0x7C00


def widen(x: Value) -> Value:
    """float16 to float32."""
    if x.builder.features.half:
        return x.convert(F32)
    bits = bits_of(x).convert(U32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << _EXTRA_BITS) + _REBIAS
    normal = select(magnitude >= _INFINITY, normal + _REBIAS, normal).bitcast(F32)
    subnormal = (magnitude | 0x3F000000).bitcast(F32) - 0.5  # the last place of 0.5 is the least float16
    return floats.flip_sign(select(magnitude < 0x400, subnormal, normal), (bits ^ magnitude) << 16)


def narrow(x: Value) -> Value:
    """float32 or float64 to float16, rounded once."""
    if x.dtype == F64:
        x = _round_to_odd(x)
    if x.builder.features.half:
        return x.convert(F16)
    size = abs(x)
    bits = bits_of(size)
    ties_to_even = (1 << _EXTRA_BITS - 1) - 1 + ((bits >> _EXTRA_BITS) & 1)
    normal = lesser((bits - _REBIAS + ties_to_even) >> _EXTRA_BITS, _INFINITY)
    subnormal = bits_of(size + 0.5) & 0x7FF
    result = select(floats.isnan(x), _INFINITY | 0x200, select(size < 2.0**-14, subnormal, normal))
    return (result | (floats.sign_bit(x) >> 16)).convert(U16).bitcast(F16)


def from_bfloat16(bits: Value) -> Value:
    return (bits.convert(U32) << 16).bitcast(F32)


def to_bfloat16(x: Value) -> Value:
    """The bits of the bfloat16 nearest to a float32 or float64."""
    x = _round_to_odd(x) if x.dtype == F64 else x
    bits = bits_of(x)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return select(floats.isnan(x), (bits >> 16) | 0x40, nearest).convert(U16)


def _round_to_odd(x: Value) -> Value:
    """float64 to float32, with the last bit set if anything was lost, so that a second rounding is right."""
    bits, lost = bits_of(x), (1 << 29) - 1
    return ((bits | ((bits & lost) + lost)) & ~lost).bitcast(F64).convert(F32)


def nextafter(x: Value, toward: Value) -> Value:
    start, goal = widen(x), widen(toward)
    if np.signbit(np.nextafter(np.float16(0.0), np.float16(-0.0))):  # newer NumPy takes the goal's zero
        x = select(start.eq(goal), toward, x)
    moved = select((start < goal) | (start > goal), floats.step(x, start < goal), x)
    return select(floats.isnan(goal), toward, moved)


def spacing(x: Value) -> Value:
    """Unlike the wider types, NumPy's float16 always measures upwards."""
    wide = widen(x)
    above = widen(floats.step(x, floats.isfinite(wide)))
    return narrow(select(floats.isfinite(wide), above - wide, math.nan))
