"""Takes whole quarter turns out of an angle, however large."""

import itertools
import math
from typing import NamedTuple

from numfuse.ops.dtypes import F64, I64, U64, unsigned
from numfuse.ops.floats import bits_of, by_width
from numfuse.ops.integers import high_product
from numfuse.ops.math.precision import (
    Pair,
    constant,
    exact_product,
    exact_sum,
    fma,
    ordered_sum,
    pair_product,
    residual,
    round_product,
)
from numfuse.ops.values import Value, clamp, lookup, select

# pi / 2 as the sum of three floats.
_QUARTER_TURN = (
    (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
)
# Up to here three parts are enough, even for the floats that are nearest to a multiple of pi / 2.
_HUGE = (2.0**17, 2.0**36)
# 2 / pi in words of 64 bits, from two words before the point.
# fmt: off
_TWO_OVER_PI = (
    0, 0, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0,
    0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41, 0x3991D639835339F4,
    0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
    0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
)
# fmt: on


class Reduced(NamedTuple):
    quarters: Value  # an unsigned integer as wide as the angle; only its two low bits count
    rest: Value  # within about pi / 4 of zero
    precise: Pair  # the rest again, with more digits, and costing nothing unless it is used


def is_huge(size: Value) -> Value:
    return size > by_width(size, _HUGE)


def reduce(size: Value) -> Reduced:
    """Cody and Waite's reduction, for an angle that is neither negative nor huge."""
    turns, quarters = round_product(size, 2 / math.pi)
    first, second, third = by_width(size, _QUARTER_TURN)
    near = residual(turns, -first, size)  # exact
    middle = exact_product(turns, -second)
    nearer = exact_sum(near, middle.high)
    precise = ordered_sum(nearer.high, fma(turns, -third, nearer.low + middle.low))
    return Reduced(quarters, fma(turns, -third, residual(turns, -second, near)), precise)


def _fraction_of_turn(bits: Value) -> tuple[Value, Value]:
    """The angle with these float64 bits, modulo a whole turn, as a 128-bit fraction of one."""
    mantissa = (bits & ((1 << 52) - 1)) | (1 << 52)
    # Earlier digits of 2 / pi only add whole turns. The bias and the mantissa's length make 1075.
    skipped = clamp(bits >> 52, 1023, 2046) - (1075 + 2 - 128)
    words = [lookup(_TWO_OVER_PI, (skipped >> 6) + k, U64) for k in range(4)]
    shift = skipped & 63
    first, second, third = ((a << shift) | (b >> 1 >> (63 - shift)) for a, b in itertools.pairwise(words))
    carried = high_product(mantissa, third)
    low = mantissa * second + carried
    high = mantissa * first + high_product(mantissa, second)
    return select(low < carried, high + 1, high), low


def reduce_huge(size: Value) -> Reduced:
    """Payne and Hanek's reduction, for an angle of at least 1. float32 uses no float64: a GPU may lack it."""
    bits = bits_of(size).convert(U64)
    high, low = _fraction_of_turn(bits if size.dtype == F64 else (bits << 29) + (1023 - 127 << 52))
    quarters = (high + (1 << 61)) >> 62
    left = (high - (quarters << 62)).convert(I64)
    if size.dtype == F64:
        middle = (((high & 0xFFFFF) << 32) | (low >> 32)).convert(I64)
        pieces = {42: left >> 20, 94: middle, 126: (low & 0xFFFFFFFF).convert(I64)}
    else:
        pieces = {22: left >> 40, 46: (left >> 16) & 0xFFFFFF, 62: left & 0xFFFF}
    first, second, third = (piece.convert(size.dtype) * 2.0**-place for place, piece in pieces.items())
    fraction = exact_sum(first + (size - size), second)  # NaN for an infinite angle
    fraction = ordered_sum(fraction.high, fraction.low + third)
    angle = ordered_sum(*pair_product(fraction, constant(size, _QUARTER_TURN[1][:2])))
    return Reduced(quarters.convert(unsigned(size.dtype)), angle.high, angle)
