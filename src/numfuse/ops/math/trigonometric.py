"""The circular functions and their inverses."""

from collections.abc import Sequence

from numfuse.ops.floats import by_width, copysign, flip_sign, sign_bit, signbit
from numfuse.ops.math import coefficients
from numfuse.ops.math.angles import Reduced, is_huge, reduce, reduce_huge
from numfuse.ops.math.precision import Pair, fma, odd_series, ordered_sum, pair_quotient, polynomial
from numfuse.ops.values import Value, greater, lesser, select, with_slow_path

# pi / 4 in two parts, the first short enough to be tripled exactly.
_EIGHTH_TURN = ((0.785398006439209, 1.5695823932524066e-07), (0.7853981633974483, 3.061616997868383e-17))


def _sine(angle: Reduced, quarters: Value) -> Value:
    """The sine of `quarters` right angles plus the rest. A sine and a cosine share both polynomials."""
    r = angle.rest
    sine = odd_series(r, coefficients.SIN, r)
    cosine = fma(r * r, polynomial(r * r, coefficients.COS), 1)
    half_turn = (quarters << (8 * r.dtype.itemsize - 2)).bitcast(r.dtype)
    return flip_sign(select((quarters & 1).eq(0), sine, cosine), sign_bit(half_turn))


def _sin(angle: Reduced) -> Value:
    return _sine(angle, angle.quarters)


def _cos(angle: Reduced) -> Value:
    return _sine(angle, angle.quarters + 1)


def _tan(angle: Reduced) -> Value:
    r, error = angle.precise
    tangent = ordered_sum(r, odd_series(r, coefficients.TAN, fma(r * r, error, error)))
    cotangent = pair_quotient(Pair(r.like(-1), r.like(0)), tangent).rounded()
    return select((angle.quarters & 1).eq(0), tangent.high, cotangent)


def _huge_sin(size: Value) -> Sequence[Value]:
    return [_sin(reduce_huge(size))]


def _huge_cos(size: Value) -> Sequence[Value]:
    return [_cos(reduce_huge(size))]


def _huge_sin_cos(size: Value) -> Sequence[Value]:
    return [*_huge_sin(size), *_huge_cos(size)]


def _huge_tan(size: Value) -> Sequence[Value]:
    return [_tan(reduce_huge(size))]


def sin(x: Value) -> Value:
    size = abs(x)
    return flip_sign(with_slow_path(is_huge(size), _sin(reduce(size)), _huge_sin, size), sign_bit(x))


def cos(x: Value) -> Value:
    size = abs(x)
    return with_slow_path(is_huge(size), _cos(reduce(size)), _huge_cos, size)


def sin_cos(x: Value) -> tuple[Value, Value]:
    size = abs(x)
    angle = reduce(size)
    sine, cosine = x.builder.rarely(is_huge(size), [_sin(angle), _cos(angle)], _huge_sin_cos, size)
    return flip_sign(sine, sign_bit(x)), cosine


def tan(x: Value) -> Value:
    size = abs(x)
    return flip_sign(with_slow_path(is_huge(size), _tan(reduce(size)), _huge_tan, size), sign_bit(x))


def _turned(eighths: Value, t: Value, square: Value, series: Value) -> Value:
    """eighths * pi / 4 + t + t * square * series, with the large terms kept apart from the small."""
    first, second = by_width(t, _EIGHTH_TURN)
    return fma(eighths, first, t) + fma(t * square, series, eighths * second)


def _half_angle(x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| <= 1/2; x**2 if so, and else s**2 for s = sin(arccos|x| / 2); and 2 s."""
    small = abs(x) <= 0.5
    square = select(small, x * x, fma(abs(x), -0.5, 0.5))
    root = square.native("sqrt")
    return small, square, root + root


def arcsin(x: Value) -> Value:
    small, square, chord = _half_angle(x)
    first, second = (select(small, 0, x.like(2 * part)) for part in by_width(x, _EIGHTH_TURN))
    t = select(small, abs(x), -chord)
    return copysign(first + (t + fma(t * square, polynomial(square, coefficients.ARCSIN), second)), x)


def arccos(x: Value) -> Value:
    small, square, chord = _half_angle(x)
    eighths = select(small, 2, select(x < 0, 4, x.like(0)))
    t = select(small, -x, flip_sign(chord, sign_bit(x)))
    return _turned(eighths, t, square, polynomial(square, coefficients.ARCSIN))


def _arctan(y: Value, x: Value, leftward: Value | None) -> Value:
    """The angle of (x, y) for x >= 0, or of (-x, y) where `leftward`. One division serves every octant."""
    near, far = lesser(x, abs(y)), greater(abs(y), x)  # a NaN in either survives
    gap = near - far
    # Near the diagonal, measure from there: the gap is then exact. Two infinities count as on it.
    diagonal = ~(near <= -gap)
    shrink = select(far > 1, x.like(0.5), 1)  # so that the sum cannot overflow
    t = select(diagonal, gap * shrink, near) / select(diagonal, fma(near, shrink, far * shrink), far)
    t, eighths = select(near.eq(far), 0, t), select(diagonal, 1, x.like(0))
    for mirrored, axis in [(abs(y) > x, 2), (leftward, 4)]:
        if mirrored is not None:
            t, eighths = select(mirrored, -t, t), select(mirrored, axis - eighths, eighths)
    return copysign(_turned(eighths, t, t * t, polynomial(t * t, coefficients.ARCTAN)), y)


def arctan(x: Value) -> Value:
    return _arctan(x, x.like(1), None)


def arctan2(y: Value, x: Value) -> Value:
    return _arctan(y, abs(x), signbit(x))
