"""Random numbers as functions of a 64-bit state, so that any element can be drawn by itself.

The generator is SplitMix64 (Steele, Lea and Flood, 2014): states a fixed odd step apart, each scrambled.
"""

import math
from collections.abc import Sequence

from numfuse.ops.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType
from numfuse.ops.integers import high_product
from numfuse.ops.math.exponential import exp
from numfuse.ops.math.logarithm import log
from numfuse.ops.math.special import gammaln
from numfuse.ops.math.trigonometric import cos
from numfuse.ops.values import Value, greater, select

STEP = 0x9E3779B97F4A7C15
_MOST_TRIES = 32  # each fails less than one time in three
_LARGEST_INVERTED = 10  # mean
_LONGEST_INVERSION = 60  # beyond it lies less than 2**-80 of the probability


def bits(state: Value) -> Value:
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return state ^ (state >> 31)


def below(state: Value, bound: Value) -> Value:
    """Uniform on `range(bound)`, to within 2**-64: the top of 128 random bits times the bound."""
    first = bits(state)
    carried, low = high_product(bits(first), bound), first * bound
    return high_product(first, bound) + (low + carried < low).convert(U64)


def _fraction(random: Value, dtype: DType) -> Value:
    """From 0 up to 1, out of the highest bits."""
    digits, whole = (53, I64) if dtype == F64 else (24, I32)
    return (random >> 64 - digits).convert(whole).convert(dtype) * 2.0**-digits


def uniform(state: Value, dtype: DType) -> Value:
    return _fraction(bits(state), dtype)


def _tail(random: Value, dtype: DType) -> Value:
    """Exponentially distributed. float32 takes 32 bits, so that its tail reaches 22."""
    if dtype == F64:
        return 0 - log(1 - _fraction(random, F64))
    return 0 - log(((random >> 32).convert(U32).convert(F32) + 0.5) * 2.0**-32)


def exponential(state: Value, dtype: DType) -> Value:
    return _tail(bits(state), dtype)


def normal(state: Value, dtype: DType) -> Value:
    """Box and Muller's method."""
    random = bits(state)
    turn = _fraction(bits(random) if dtype == F64 else random << 32, dtype)
    return (2 * _tail(random, dtype)).native("sqrt") * cos(turn * (2 * math.pi))


def gamma(state: Value, shape: Value) -> Value:
    """Marsaglia and Tsang's method. Each element has a stream of its own for its tries."""
    stream, dtype = bits(state), shape.dtype
    d = select(shape < 1, shape + 1, shape) - 1 / 3
    c = 1 / (9 * d).native("sqrt")

    def attempt(_: Value, carried: list[Value]) -> Sequence[Value]:
        state = carried[0] + 2 * STEP
        x = normal(state - STEP, dtype)
        root = 1 + c * x
        cube = root * root * root
        bound = 0.5 * x * x + d * (1 - cube + log(cube))
        return (root > 0) & (0 - exponential(state, dtype) < bound), state, d * cube

    _, value = state.builder.retry(_MOST_TRIES, state.builder.const(False, BOOL), [stream, d], attempt)
    boost = exp(0 - exponential(stream, dtype) / shape)  # from a shape that is larger by one
    return select(shape < 1, select(shape.eq(0), 0, value * boost), value)


def poisson(state: Value, mean: Value) -> Value:
    """Inversion for a small mean, and Hörmann's transformed rejection for a large one."""
    builder, stream, is_small = state.builder, bits(state), mean < _LARGEST_INVERTED

    def count_on(step: Value, carried: list[Value]) -> Sequence[Value]:
        left, chance, _ = carried
        count = builder.emit("convert", mean.dtype, step + 1)
        left, chance = left - chance, chance * mean * (1 / count)
        return left < chance, left, chance, count

    left, chance = uniform(stream, mean.dtype), exp(0 - mean)
    start = [left, chance, mean.like(0)]
    *_, counted = builder.retry(_LONGEST_INVERSION, (left < chance) | ~is_small, start, count_on)

    large = greater(mean, _LARGEST_INVERTED)
    b = 0.931 + 2.53 * large.native("sqrt")
    a, scale, log_mean = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), log(large)
    surely = 0.9277 - 3.6224 / (b - 2)

    def attempt(_: Value, carried: list[Value]) -> Sequence[Value]:
        state = carried[0] + 2 * STEP
        u, v = uniform(state - STEP, mean.dtype) - 0.5, uniform(state, mean.dtype)
        margin = 0.5 - abs(u)
        count = ((2 * a / margin + b) * u + large + 0.43).native("floor")
        height = log(v * scale / (a / (margin * margin) + b))
        is_under = height <= count * log_mean - large - gammaln(greater(count, 0) + 1)
        is_possible = (count >= 0) & ((margin >= 0.013) | (v <= margin))
        return ((margin >= 0.07) & (v <= surely)) | (is_possible & is_under), state, count

    _, drawn = builder.retry(_MOST_TRIES, is_small, [stream, large], attempt)
    return select(is_small, counted, drawn)
