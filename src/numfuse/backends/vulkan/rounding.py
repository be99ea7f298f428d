"""float32 division and square root, and whole float64 numbers, rounded as IEEE 754 has them.

Vulkan allows errors of a few last places, and promises nothing for extreme divisors. Integer division, `fmod`
and the math library need more, so each result is corrected by its exact residual.
"""

import math
from collections.abc import Callable

from numfuse.ops.floats import copysign
from numfuse.ops.math.precision import residual
from numfuse.ops.values import Value, select

_TAME = 2.0**100  # within this factor of 1, neither a reciprocal nor a residual leaves the normal range
_RESCALE = 2.0**32
_WHOLE = 2.0**52  # from here on a float64 has no fraction


def divide(a: Value, b: Value, rough: Callable[[Value, Value], Value]) -> Value:
    size = abs(b)
    scale = select(size > _TAME, 1 / _RESCALE, select(size < 1 / _TAME, b.like(_RESCALE), 1))
    a, b = a * scale, b * scale  # this takes `a` out of range only if the quotient is
    quotient = rough(a, b)
    return _corrected(quotient, rough(residual(-quotient, b, a), b), a)


def square_root(x: Value, root: Value, rough: Callable[[Value, Value], Value]) -> Value:
    return _corrected(root, rough(residual(-root, root, x), root + root), x)


def whole(op: str, x: Value) -> Value:
    """`rint`, `trunc`, `floor` or `ceil` by additions. Without AVX-512, lavapipe's own are wrong."""
    size = abs(x)
    rounded = select(size < _WHOLE, (size + _WHOLE) - _WHOLE, size)
    if op != "rint":
        down, up = select(rounded > size, rounded - 1, rounded), select(rounded < size, rounded + 1, rounded)
        rounded = down if op == "trunc" else select(x < 0 if op == "floor" else x > 0, up, down)
    return copysign(rounded, x)


def _corrected(estimate: Value, correction: Value, operand: Value) -> Value:
    usable = (abs(correction) < math.inf) & (abs(operand) > 1 / _TAME) & correction.ne(0)
    return select(usable, estimate + correction, estimate)
