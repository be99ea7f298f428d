"""The algorithms of `RandomState`, which NumPy keeps as they are for ever, and does not export.

Every product is rounded as it is there. Logarithms and powers are the C library's, which NumPy calls too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numfuse.kernel.ir import Symbol
from numfuse.lower.cpu.draws.engines import Engine, until
from numfuse.ops.dtypes import BOOL, F64, I64, U32, U64
from numfuse.ops.values import Value, greater, lesser, select


def in_libm(name: str, *arguments: Value) -> Value:
    builder: Any = arguments[0].builder
    return builder.foreign(Symbol(name), F64, *arguments)


def polar_point(first: Value, second: Value) -> tuple[Value, Value, Value, Value]:
    """Whether two uniform numbers fail, their point, and the square of its radius."""
    x, y = first * 2.0 - 1.0, second * 2.0 - 1.0
    square = x * x + y * y
    return (square >= 1.0) | square.eq(0.0), x, y, square


def polar_scale(square: Value, logarithm: Value) -> Value:
    return (logarithm * -2.0 / square).native("sqrt")


def gaussian(engine: Engine) -> Value:
    def pair() -> list[Value]:
        x, y, square = until(
            engine.builder, [F64] * 3, lambda: polar_point(engine.next_double(), engine.next_double())
        )
        scale = polar_scale(square, in_libm("log", square))
        return [scale * y, scale * x]

    return in_pairs(engine, pair)


def in_pairs(engine: Engine, pair: Callable[[], list[Value]]) -> Value:
    """The first of two Gaussians, or else the second, which has been kept."""
    builder, kept = engine.builder, engine.gaussian
    assert kept is not None
    flag, value = builder.index(0), builder.index(8)

    def make() -> list[Value]:
        first, second = pair()
        return [first, second.bitcast(U64), builder.const(1, U64)]

    def take() -> list[Value]:
        return [builder.load(kept, value).bitcast(F64), *[builder.const(0, U64)] * 2]

    result, spare, has_spare = builder.branch(builder.load(kept, flag).convert(U32).eq(0), make, take)
    builder.store(kept, flag, has_spare)
    builder.store(kept, value, spare)
    return result


def exponential(engine: Engine) -> Value:
    return -in_libm("log", 1.0 - engine.next_double())


def gamma(engine: Engine, shape: Value) -> Value:
    builder, no = engine.builder, engine.builder.const(False, BOOL)

    def below_one() -> list[Value]:
        uniform, bound = engine.next_double(), exponential(engine)

        def tail() -> list[Value]:
            excess = -in_libm("log", (1.0 - uniform) / shape)
            return [1.0 - shape + shape * excess, bound + excess]

        base, bound = builder.branch(uniform <= 1.0 - shape, lambda: [uniform, bound], tail)
        return [~((value := in_libm("pow", base, 1.0 / shape)) <= bound), value]

    def squeezed() -> list[Value]:
        """The method of Marsaglia and Tsang."""
        centre = shape - 1 / 3
        slope = 1.0 / (centre * 9.0).native("sqrt")
        x, root = until(
            builder, [F64] * 2, lambda: [(v := 1.0 + slope * (z := gaussian(engine))) <= 0.0, z, v]
        )
        cube, uniform = root * root * root, engine.next_double()

        def fails() -> list[Value]:
            return [~(in_libm("log", uniform) < 0.5 * x * x + centre * (1.0 - cube + in_libm("log", cube)))]

        is_inside = uniform < 1.0 - 0.0331 * (x * x) * (x * x)
        return [*builder.branch(is_inside | shape.ne(shape), lambda: [no], fails), centre * cube]

    def special() -> list[Value]:
        return builder.branch(shape.eq(0.0), lambda: [shape.like(0.0)], lambda: [exponential(engine)])

    def general() -> list[Value]:
        return until(builder, [F64], lambda: builder.branch(shape < 1.0, below_one, squeezed))

    return builder.branch(shape.eq(0.0) | shape.eq(1.0), special, general)[0]


def lognormal(engine: Engine, mean: Value, sigma: Value) -> Value:
    return in_libm("exp", mean + sigma * gaussian(engine))


def beta(engine: Engine, a: Value, b: Value) -> Value:
    builder = engine.builder

    def attempt() -> list[Value]:
        u, v = engine.next_double(), engine.next_double()
        x, y = in_libm("pow", u, 1.0 / a), in_libm("pow", v, 1.0 / b)
        return [~(x + y <= 1.0), u, v, x, y]

    def johnk() -> list[Value]:
        u, v, x, y = until(builder, [F64] * 4, attempt)

        def in_logarithms() -> list[Value]:
            one, other = in_libm("log", u) / a, in_libm("log", v) / b
            one, other = one - greater(one, other), other - greater(one, other)
            return [in_libm("exp", one - in_libm("log", in_libm("exp", one) + in_libm("exp", other)))]

        return builder.branch(x + y > 0.0, lambda: [x / (x + y)], in_logarithms)

    def from_gammas() -> list[Value]:
        def shift(turn: Value, pair: list[Value]) -> list[Value]:
            return [pair[1], gamma(engine, select(turn.eq(0), a, b))]

        x, y = builder.loop(0, 2, 1, [a, b], shift)
        return [x / (x + y)]

    return builder.branch((a <= 1.0) & (b <= 1.0), johnk, from_gammas)[0]


def geometric(engine: Engine, chance: Value) -> Value:
    def inverted() -> list[Value]:
        steps = in_libm("log1p", -engine.next_double()) / in_libm("log", 1.0 - chance)
        return [steps.native("ceil").convert(I64)]

    def searched() -> list[Value]:
        return [engine.call("random_geometric_search", I64, chance)]

    return engine.builder.branch(chance >= 1 / 3, searched, inverted)[0]


def binomial(engine: Engine, count: Value, chance: Value) -> Value:
    rarer = select(chance <= 0.5, chance, 1.0 - chance)
    (hits,) = engine.builder.branch(
        rarer * count.convert(F64) <= 30.0,
        lambda: [_binomial_by_inversion(engine, count, rarer)],
        lambda: [_binomial_by_rejection(engine, count, rarer)],
    )
    return select(chance <= 0.5, hits, count - hits)


def _chance_of_none(n: Value, q: Value) -> Value:
    """It takes longer than the rest of a draw, and is often the same as for the last one."""
    builder: Any = n.builder
    first, memory = builder.index(0), [builder.variable(F64) for _ in range(3)]
    last_n, last_q, known = (builder.load(each, first) for each in memory)

    def computed() -> list[Value]:
        values = n, q, in_libm("exp", n * in_libm("log", q))
        for each, value in zip(memory, values):
            builder.store(each, first, value)
        return [values[-1]]

    return builder.branch(last_n.eq(n) & last_q.eq(q), lambda: [known], computed)[0]


def _binomial_by_inversion(engine: Engine, count: Value, p: Value) -> Value:
    builder, n, q = engine.builder, count.convert(F64), 1.0 - p
    none = _chance_of_none(n, q)
    bound = lesser(n, n * p + 10.0 * (n * p * q + 1.0).native("sqrt")).convert(I64)

    def step(hits: Value, carried: list[Value]) -> list[Value]:
        _, left, mass, _ = carried
        following = (count - hits).convert(F64) * p * mass / ((hits + 1).convert(F64) * q)
        return [left > mass, left - mass, following, hits]

    def attempt() -> list[Value]:
        initial = [builder.const(True, BOOL), engine.next_double(), none, bound]
        fails, _, _, hits = builder.loop(0, bound + 1, 1, initial, step, exits=True)
        return [fails, hits]

    return until(builder, [I64], attempt)[0]


def _binomial_by_rejection(engine: Engine, count: Value, p: Value) -> Value:
    """BTPE, of Kachitvichyanukul and Schmeiser: a triangle, two parallelograms and two exponential tails."""
    builder, n, q = engine.builder, count.convert(F64), 1.0 - p
    peak, variance = n * p + p, n * p * q
    mode = peak.native("floor")
    triangle = (2.195 * variance.native("sqrt") - 4.6 * q).native("floor") + 0.5
    middle, height = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    low, high = middle - triangle, middle + triangle
    left, right = (a * (1.0 + a / 2.0) for a in ((peak - low) / (peak - low * p), (high - peak) / (high * q)))
    body = triangle * (1.0 + 2.0 * height)
    with_left = body + height / left

    def attempt() -> list[Value]:
        u, v = engine.next_double() * (with_left + height / right), engine.next_double()

        def parallelogram() -> list[Value]:
            x = low + (u - triangle) / height
            level = v * height + 1.0 - abs(mode - x + 0.5) / triangle
            return [level > 1.0, x.native("floor"), level]

        def tail() -> list[Value]:
            is_right, logarithm = u > with_left, in_libm("log", v)
            y = select(is_right, high - logarithm / right, low + logarithm / left).native("floor")
            level = v * (u - select(is_right, with_left, body)) * select(is_right, right, left)
            return [(y < 0.0) | (y > n) | v.eq(0.0), y, level]

        def outside_the_triangle() -> list[Value]:
            fails, y, level = builder.branch(u > body, tail, parallelogram)
            return [
                *builder.branch(fails, lambda: [fails], lambda: [_lies_above(engine, level, y, mode, n, p)]),
                y,
            ]

        inside = [builder.const(False, BOOL), (middle - triangle * v + u).native("floor")]
        return builder.branch(u > triangle, outside_the_triangle, lambda: inside)

    return until(builder, [F64], attempt)[0].convert(I64)


def _lies_above(engine: Engine, level: Value, y: Value, mode: Value, n: Value, p: Value) -> Value:
    """Whether the level is above the chance of `y`, as a share of the mode's."""
    builder, q, distance = engine.builder, 1.0 - p, abs(y - mode)
    variance, odds = n * p * q, p / q

    def step(i: Value, share: list[Value]) -> list[Value]:
        factor = odds * (n + 1.0) / i.convert(F64) - odds
        return [select(mode < y, share[0] * factor, share[0] / factor)]

    def by_recurrence() -> list[Value]:
        first, last = lesser(y, mode).convert(I64), greater(y, mode).convert(I64)
        return [level > builder.loop(first + 1, last + 1, 1, [y.like(1.0)], step)[0]]

    def by_stirling() -> list[Value]:
        logarithm, centre = in_libm("log", level), -distance * distance / (2.0 * variance)
        doubt = distance / variance * ((distance * (distance / 3.0 + 0.625) + 1 / 6) / variance + 0.5)
        x, f, z, w = y + 1.0, mode + 1.0, n + 1.0 - mode, n - y + 1.0
        bound = (mode + 0.5) * in_libm("log", f / x) + (n - mode + 0.5) * in_libm("log", z / w)
        bound += (y - mode) * in_libm("log", w * p / (x * q))
        for term in (f, z, x, w):
            series = term.like(140.0)
            for coefficient in (99.0, 132.0, 462.0, 13680.0):
                series = coefficient - series / (term * term)
            bound += series / term / 166320.0
        return [~(logarithm < centre - doubt) & ((logarithm > centre + doubt) | (logarithm > bound))]

    return builder.branch((distance > 20.0) & (distance < variance / 2.0 - 1.0), by_stirling, by_recurrence)[
        0
    ]
