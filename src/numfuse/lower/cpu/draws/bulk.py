"""Draws of whole arrays. Uniform numbers are made in packets, and legacy Gaussians in batches of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numpy.random import RandomState

from numfuse.graph.draws import Draw
from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.ir import Kernel, is_memory
from numfuse.lower.cpu.draws.distributions import integers, sampling
from numfuse.lower.cpu.draws.engines import (
    MULTIPLIER,
    Engine,
    Pcg,
    Twister,
    as_fraction,
    copy_bytes,
    engine_for,
    joined,
    multiply_add,
    pcg_output,
    tempered,
)
from numfuse.lower.cpu.draws.layouts import KEY_WORDS, state_layout
from numfuse.lower.cpu.draws.legacy import in_libm, polar_point, polar_scale
from numfuse.lower.target import Target
from numfuse.ops.dtypes import BOOL, F64, I64, U32, U64, DType
from numfuse.ops.values import Value, lesser, select

_BATCH = 256  # pairs of Gaussians
_SHIFT = 397  # between the words that a Mersenne Twister mixes


def _fill(
    engine: Engine, draw: Draw, out: Value, count: Value, parameters: Callable[[Value], Sequence[Value]]
) -> None:
    """One after another, with the `parameters` of each position."""
    if draw.method in ("permutation", "choice"):
        return _shuffled(engine, out, count, *parameters(engine.builder.index(0)))
    if draw.method == "multinomial":
        return _multinomial(engine, draw, out, count, parameters)
    builder = engine.builder
    count = parameters(builder.index(0))[-1] if draw.is_counted else count
    with sampling(engine, draw, out.dtype) as sample:

        def body(index: Value, _: list[Value]) -> list[Value]:
            given = parameters(index)
            builder.store(out, index * out.dtype.itemsize, sample(*given[: len(given) - draw.is_counted]))
            return []

        builder.loop(0, count, 1, [], body)
    return None


def _multinomial(
    engine: Engine, draw: Draw, out: Value, count: Value, parameters: Callable[[Value], Sequence[Value]]
) -> None:
    """Each outcome takes a binomial share of the trials that are left, and the last takes the rest."""
    builder, spends_on_nothing = engine.builder, draw.owner is RandomState and _draws_for_no_trials()
    with sampling(engine, draw._replace(method="binomial"), I64) as binomial:

        def share(index: Value, left: list[Value]) -> list[Value]:
            (trials, total), chance = left, parameters(index)[1]
            is_drawn = (trials > 0) | index.eq(0) if spends_on_nothing else (trials > 0) & chance.ne(0)
            (hits,) = builder.branch(
                is_drawn, lambda: [binomial(trials, chance / total)], lambda: [trials.like(0)]
            )
            builder.store(out, index * I64.itemsize, hits)
            return [trials - hits, total - chance]

        first = [parameters(builder.index(0))[0], builder.const(1, F64)]
        trials, _ = builder.loop(0, count - 1, 1, first, share)
    builder.store(out, (count - 1) * I64.itemsize, trials)


def _draws_for_no_trials() -> bool:
    """Whether the legacy `multinomial` draws where the answer is 0 anyway. NumPy's versions differ."""
    stream = RandomState(0)
    stream.multinomial(0, [0.5, 0.5])
    return stream.random() != RandomState(0).random()


def _shuffled(engine: Engine, out: Value, count: Value, population: Value | None = None) -> None:
    """A permutation, or else a few of a population, by Floyd's method as `Generator.choice` has it."""
    builder, zero = engine.builder, engine.builder.index(0)

    def choose(place: Value, _: list[Value]) -> list[Value]:
        chosen = place
        if population is not None:
            last = population - count + place
            drawn = integers(False, engine, zero, last + 1)

            def unless_taken(other: Value, kept: list[Value]) -> list[Value]:
                return [select(builder.load(out, other * 8).eq(drawn), last, kept[0])]

            (chosen,) = builder.loop(0, place, 1, [drawn], unless_taken)
        builder.store(out, place * 8, chosen)
        return []

    def swap(turn: Value, _: list[Value]) -> list[Value]:
        places = (count - 1 - turn) * 8, integers(population is None, engine, zero, count - turn) * 8
        for place, value in zip(places[::-1], [builder.load(out, each) for each in places]):
            builder.store(out, place, value)
        return []

    builder.loop(0, count, 1, [], choose)
    builder.loop(0, count - 1, 1, [], swap)


def draw_in_kernel(
    builder: KernelBuilder,
    draw: Draw,
    states: Sequence[Value],
    parameters: Sequence[Value],
    dtype: DType,
    out: tuple[Value, Value] | None,
) -> Value | None:
    """One number, or else the count that `out` has beside its memory. A parameter is a number or memory."""
    engine = engine_for(builder, draw.bits, states)
    if out is None:
        with sampling(engine, draw, dtype) as sample:
            return sample(*parameters)

    def at(index: Value) -> list[Value]:
        return [builder.load(p, index * p.dtype.itemsize) if is_memory(p) else p for p in parameters]

    _fill(engine, draw, *out, at)
    return None


def lower_draw(draw: Draw, dtype: DType, types: Sequence[DType], target: Target) -> Kernel:
    """Its parameters: the count, the memory of the results and then of the operands, and the stride of each
    of the distribution's parameters, which have `types`."""
    builder = KernelBuilder(target.features)
    count, out = builder.param(0, I64), builder.buffer(1, dtype, written=True, unit=1)
    layouts = [each for each in map(state_layout, (draw.bits, RandomState)[: draw.states]) if each]
    states = [builder.buffer(2 + k, each.dtype, written=True, unit=1) for k, each in enumerate(layouts)]
    for k, (state, layout) in enumerate(zip(states, layouts)):
        old, nbytes = builder.param(2 + draw.states + k, U64), layout.length * layout.dtype.itemsize
        copy_bytes(builder, builder.address(state), old, builder.index(nbytes))
    engine, first = engine_for(builder, draw.bits, states), 2 + 2 * draw.states

    def parameters(index: Value) -> list[Value]:
        buffers = [builder.buffer(first + k, each, written=False, unit=1) for k, each in enumerate(types)]
        return [
            builder.load(b, index * builder.param(first + len(types) + k, I64)) for k, b in enumerate(buffers)
        ]

    if draw.is_counted:
        count = parameters(builder.index(0))[-1]
    lanes = target.vector_bytes // F64.itemsize
    if type(engine) in (Pcg, Twister) and (draw.method, dtype) == ("random", F64):
        _fill_uniform(engine, out, count, lanes)
    elif (draw.owner, draw.method, type(engine)) == (RandomState, "standard_normal", Twister):
        _fill_gaussian(engine, out, count, lanes)
    else:
        _fill(engine, draw, out, count, parameters)
    return builder.finish("kernel")


def _fill_uniform(engine: Engine, out: Value, count: Value, lanes: int) -> None:
    if isinstance(engine, Pcg):
        _leapfrog(engine, out, count, lanes)
    else:
        _temper_keys(engine, out, count, lanes)


def _leapfrog(engine: Pcg, out: Value, count: Value, lanes: int) -> None:
    """Each lane holds one of consecutive states of PCG64, and jumps over the others."""
    builder, lanes = engine.builder, 2 * lanes
    halves = [builder.scratch(builder.index(lanes), U64) for _ in range(2)]
    whole, zero = count & -lanes, builder.const(0, U64)

    def singly(index: Value, _: list[Value]) -> list[Value]:
        builder.store(out, index * 8, engine.next_double())
        for half, word in zip(halves, engine.number(0)):
            builder.store(half, (index - count) & (lanes - 1), word)
        return []

    def jump(index: Value, state: list[Value]) -> Sequence[Value]:
        state = [*multiply_add(state, MULTIPLIER**lanes, term)]
        builder.store(out, index * 8, as_fraction(pcg_output(*state)))
        return state

    def jumps() -> None:
        first = [builder.load(half, builder.index(0), lanes) for half in halves]
        last = builder.loop(head, count, lanes, first, jump)
        engine.advance_to([builder.shuffle([half], [lanes - 1]) for half in last])

    head = lesser(count - whole + lanes, count)
    term = multiply_add(engine.number(1), sum(MULTIPLIER**k for k in range(lanes)), [zero] * 2)
    builder.loop(0, head, 1, [], singly)
    builder.branch(head < count, jumps)


def _in_packets(
    builder: KernelBuilder, count: Value, lanes: int, body: Callable[[Value, Value], None]
) -> None:
    """`body` is given the first index of each packet, and the mask of its lanes."""

    def packet(index: Value, _: list[Value]) -> list[Value]:
        body(index, builder.between(0, lesser(count - index, lanes), lanes))
        return []

    builder.loop(0, count, lanes, [], packet)


def _temper_keys(engine: Engine, out: Value, count: Value, lanes: int) -> None:
    """In turns: all the doubles that the key still has, and one that reaches into the next key."""
    builder = engine.builder

    def turn(_: Value, carried: list[Value]) -> list[Value]:
        done, position = carried[1], engine.load(Twister.position).convert(I64)
        taken = lesser((KEY_WORDS - lesser(position, KEY_WORDS)) >> 1, count - done)

        def packet(index: Value, mask: Value) -> None:
            both = builder.between(0, lesser(taken - index, lanes) * 2, 2 * lanes)
            words = tempered(engine.load((position + index * 2) * 4, 2 * lanes, both))
            value = joined(*(builder.shuffle([words], range(k, 2 * lanes, 2)) for k in (0, 1)))
            builder.store(out, (done + index) * 8, value, mask)

        def cross() -> list[Value]:
            is_split = position + taken * 2 < KEY_WORDS
            last = engine.load(4 * KEY_WORDS - 4)
            _twist(engine, 2 * lanes)
            first, second = engine.load(0), engine.load(4)
            pair = select(is_split, last, first), select(is_split, first, second)
            builder.store(out, (done + taken) * 8, joined(*map(tempered, pair)))
            engine.store(Twister.position, 2 - is_split.convert(U32))
            return [done + taken + 1]

        _in_packets(builder, taken, lanes, packet)
        engine.store(Twister.position, (position + taken * 2).convert(U32))
        (after,) = builder.branch(done + taken < count, cross, lambda: [count])
        return [after < count, after]

    builder.loop(0, count, 1, [builder.const(True, BOOL), builder.index(0)], turn, exits=True)


def _twist(engine: Engine, lanes: int) -> None:
    """The next key. The packet that wraps around is put together from both ends."""
    builder = engine.builder

    def packet(index: Value, _: list[Value]) -> list[Value]:
        def ahead(distance: int) -> Value:
            start = index + distance
            start = select(start < KEY_WORDS, start, start - KEY_WORDS)

            def wrapped() -> list[Value]:
                ends = [engine.load(4 * (KEY_WORDS - lanes), lanes), engine.load(0, lanes)]
                return [builder.shuffle(ends, range(distance % lanes, distance % lanes + lanes))]

            return builder.branch(
                start > KEY_WORDS - lanes, wrapped, lambda: [engine.load(start * 4, lanes)]
            )[0]

        mixed = (engine.load(index * 4, lanes) & 0x80000000) | (ahead(1) & 0x7FFFFFFF)
        engine.store(index * 4, ahead(_SHIFT) ^ (mixed >> 1) ^ (-(mixed & 1) & 0x9908B0DF))
        return []

    builder.loop(0, KEY_WORDS, lanes, [], packet)


def _fill_gaussian(engine: Engine, out: Value, count: Value, lanes: int) -> None:
    """A batch has no more attempts than pairs are missing, so it takes no bits that NumPy would leave."""
    builder, kept, index = engine.builder, engine.gaussian, engine.builder.index
    assert kept is not None
    points, squares, logarithms = (
        builder.scratch(index(2 * _BATCH + 2 * lanes), F64, unit=1) for _ in range(3)
    )

    def keep(attempt: Value, found: list[Value]) -> list[Value]:
        fails, x, y, square = polar_point(*(builder.load(points, attempt * 16 + k) for k in (0, 8)))
        builder.store(points, found[0] * 16, y)
        builder.store(points, found[0] * 16 + 8, x)
        builder.store(squares, found[0] * 8, square)
        return [found[0] + (~fails).convert(I64)]

    def take_logarithm(pair: Value, _: list[Value]) -> list[Value]:
        builder.store(logarithms, pair * 8, in_libm("log", builder.load(squares, pair * 8)))
        return []

    def scale(pair: Value, mask: Value) -> None:
        factors = polar_scale(*(builder.load(each, pair * 8, lanes, mask) for each in (squares, logarithms)))
        both = builder.shuffle([factors], [k // 2 for k in range(2 * lanes)])
        builder.store(points, pair * 16, both * builder.load(points, pair * 16, 2 * lanes))

    def batch(_: Value, carried: list[Value]) -> list[Value]:
        done = carried[1]
        attempts = lesser((count - done + 1) >> 1, _BATCH)
        _fill_uniform(engine, points, attempts * 2, lanes)
        (pairs,) = builder.loop(0, attempts, 1, [index(0)], keep)
        builder.loop(0, pairs, 1, [], take_logarithm)
        _in_packets(builder, pairs, lanes, scale)
        used = lesser(pairs * 2, count - done)
        target = builder.address(out) + (done * 8).bitcast(U64)
        copy_bytes(builder, target, builder.address(points), used * 8)
        builder.store(kept, index(0), (has_spare := used < pairs * 2).convert(U64))
        builder.store(kept, index(8), select(has_spare, builder.load(points, used * 8).bitcast(U64), 0))
        return [done + used < count, done + used]

    def take_spare() -> list[Value]:
        builder.store(out, index(0), builder.load(kept, index(8)).bitcast(F64))
        for offset in (0, 8):
            builder.store(kept, index(offset), builder.const(0, U64))
        return [index(1)]

    has_spare = builder.load(kept, index(0)).convert(U32).ne(0)
    (first,) = builder.branch(has_spare & (count > 0), take_spare, lambda: [index(0)])
    builder.loop(0, select(first < count, index(1 << 62), 0), 1, [first < count, first], batch, exits=True)
