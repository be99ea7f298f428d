"""Division, the float32 square root and whole float64 numbers, rounded as IEEE 754 has them.

Vulkan allows errors of a few last places, and promises nothing for extreme divisors: Mesa's drivers multiply
by a reciprocal. `fmod` and the math library need more, so each result is corrected by its exact residual.
"""

import math
from collections.abc import Callable

from numfuse.ops.dtypes import F64
from numfuse.ops.floats import (
    by_width,
    copysign,
    flip_sign,
    format_of,
    frexp,
    isfinite,
    isinf,
    scale,
    sign_bit,
    step,
)
from numfuse.ops.math.precision import Pair, fma, residual
from numfuse.ops.values import Value, clamp, select, with_slow_path

Division = Callable[[Value, Value], Value]  # the driver's own
_LEAST_SQUARE = 2.0**-100  # below this, the residual of a float32 root underflows
_WHOLE = 2.0**52  # from here on a float64 has no fraction


def divide(a: Value, b: Value, rough: Division) -> Value:
    """An estimate and its correction decide the quotient, unless that is extreme or very close to a tie."""
    estimate, correction = _estimate(a, b, rough)
    doubt = by_width(a, (2.0**-18, 2.0**-38))  # bounds the relative error of the correction
    quotient, other = (estimate + correction * (1 + each) for each in (doubt, -doubt))
    is_sure = _is_tame(b) & (a.eq(0) | (_is_tame(a) & _is_tame(estimate) & quotient.eq(other)))

    def slowly(a: Value, b: Value) -> list[Value]:
        return [_divide_any(a, b, rough)]

    return with_slow_path(~is_sure, select(a.eq(0), estimate, quotient), slowly, a, b)


def _is_tame(x: Value) -> Value:
    """Whether neither a reciprocal nor any term of a residual leaves the normal range."""
    limit = by_width(x, (2.0**75, 2.0**900))
    return (abs(x) < limit) & (abs(x) > 1 / limit)


def _estimate(a: Value, b: Value, rough: Division) -> Pair:
    inverse = rough(b.like(1), b)
    if b.dtype == F64:  # which is promised only the precision of float32
        inverse = fma(fma(-b, inverse, 1), inverse, inverse)
    quotient = a * inverse
    return Pair(quotient, residual(-quotient, b, a) * inverse)


def _divide_any(a: Value, b: Value, rough: Division) -> Value:
    """Divide the mantissas, and round by the exact remainder."""
    fmt = format_of(a)
    (top, up), (bottom, down) = frexp(abs(a)), frexp(abs(b))
    near = _estimate(top, bottom, rough).rounded()  # one of the two floats around the quotient
    rest = residual(-near, bottom, top)
    gap = step(near, rest > 0) - near
    moves = abs(rest + rest) > abs(gap * bottom)
    near, is_low = select(moves, near + gap, near), (rest > 0) ^ moves
    shift = clamp(up - down, -3 * fmt.bias // 2, 3 * fmt.bias // 2).convert(a.dtype)
    size = scale(near, shift)
    # A subnormal result is rounded again. That goes wrong only at a tie which the first rounding made.
    lost = near - scale(size, -shift)
    is_tie = (size <= fmt.tiny) & abs(lost + lost).eq(scale(a.like(fmt.tiny), -shift - fmt.fraction_bits))
    size = select(is_tie & rest.ne(0) & is_low.eq(lost > 0), step(size, is_low), size)
    special = top * select(b.eq(0), math.inf, select(isinf(b), 0, bottom))
    size = select((top * bottom > 0) & isfinite(top * bottom), size, special)
    return flip_sign(size, sign_bit(a) ^ sign_bit(b))


def square_root(x: Value, root: Value, rough: Division) -> Value:
    correction = rough(residual(-root, root, x), root + root)
    return select(isfinite(correction) & (x > _LEAST_SQUARE), root + correction, root)


def whole(op: str, x: Value) -> Value:
    """`rint`, `trunc`, `floor` or `ceil` by additions. Without AVX-512, lavapipe's own are wrong."""
    size = abs(x)
    rounded = select(size < _WHOLE, (size + _WHOLE) - _WHOLE, size)
    if op != "rint":
        down, up = select(rounded > size, rounded - 1, rounded), select(rounded < size, rounded + 1, rounded)
        rounded = down if op == "trunc" else select(x < 0 if op == "floor" else x > 0, up, down)
    return copysign(rounded, x)
