"""Floored and truncated division of floats. `fmod` is exact, and the others follow NumPy's steps from it."""

from collections.abc import Sequence

from numfuse.ops.dtypes import I64, U64
from numfuse.ops.floats import copysign, format_of, frexp, isfinite, ldexp
from numfuse.ops.math.precision import residual
from numfuse.ops.values import Value, greater, lesser, select, with_slow_path


def _long_division(a: Value, b: Value) -> Sequence[Value]:
    """The remainder of positive a >= b, by dividing their mantissas as integers, some bits at a time."""
    digits = format_of(a).fraction_bits + 1
    stride = 64 - digits
    (top, top_exponent), (bottom, bottom_exponent) = frexp(a), frexp(b)
    dividend, divisor = ((part * 2.0**digits).convert(I64).convert(U64) for part in (top, bottom))
    divisor = greater(divisor, 1)
    distance = (top_exponent - bottom_exponent).convert(I64)

    def bring_down(done: Value, rest: list[Value]) -> Sequence[Value]:
        return [(rest[0] << lesser(distance - done, stride).convert(U64)).native("rem", divisor)]

    (rest,) = a.builder.loop(0, distance + 1, stride, [dividend], bring_down)
    return [ldexp(rest.convert(I64).convert(a.dtype), bottom_exponent - digits)]


def fmod(a: Value, b: Value) -> Value:
    fmt, top, bottom = format_of(a), abs(a), abs(b)
    quotient = (top / bottom).native("trunc")  # one too high if the division rounded up to an integer
    rest = residual(-quotient, bottom, top)
    rest = select(top < bottom, top, select(rest < 0, rest + bottom, rest))
    long = quotient >= 2.0**fmt.fraction_bits
    if not a.builder.features.fma:  # Dekker's product needs headroom, and some GPUs flush its least terms
        is_extreme = (top > fmt.huge / 4) | (bottom < fmt.tiny * 2.0**fmt.fraction_bits)
        long = long | (is_extreme & (top >= bottom))
    return copysign(with_slow_path(long & isfinite(a) & b.ne(0), rest, _long_division, top, bottom), a)


def _signs_differ(rest: Value, b: Value) -> Value:
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def remainder(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    return copysign(select(_signs_differ(rest, b), rest + b, rest), b)


def floor_divide(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    near = (a - rest) / b
    near = select(_signs_differ(rest, b), near - 1, near)
    floor = near.native("floor")
    whole = select(near - floor > 0.5, floor + 1, floor)
    return select(b.eq(0), a / b, copysign(whole, a / b))
