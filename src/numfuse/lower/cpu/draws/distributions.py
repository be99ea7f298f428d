"""One draw from a distribution."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import MT19937, Generator, RandomState

from numfuse.graph.draws import Draw
from numfuse.lower.cpu.draws import legacy, python
from numfuse.lower.cpu.draws.engines import Engine, Pcg, leading_zeros, until
from numfuse.ops.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType
from numfuse.ops.values import Value, lookup, select

Sampler = Callable[..., Value]  # it is given an engine and the parameters
_WORD = (1 << 32) - 1
_BINOMIAL_WORDS = 32  # more than a `binomial_t` has


def _uniform(engine: Engine) -> Value:
    return engine.next_double()


def _uniform_single(engine: Engine) -> Value:
    return (engine.next_uint32() >> 8).bitcast(I32).convert(F32) * 2.0**-24


# Integers


def integers(is_masked: bool, engine: Engine, low: Value, high: Value) -> Value:
    builder, span = engine.builder, (high - low - 1).bitcast(U64)

    def by_numpy() -> list[Value]:
        mask = select(span.eq(0), span, span.like(-1) >> leading_zeros(span | 1))
        flag = builder.const(is_masked, I32)
        return [engine.call("random_bounded_uint64", U64, span.like(0), span, mask, flag)]

    def narrow() -> list[Value]:
        return [(_masked if is_masked else _multiplied)(engine, span.convert(U32)).convert(U64)]

    if type(engine) is Engine:
        (offset,) = by_numpy()
    elif (known := builder.number(high - low - 1)) is not None:
        (offset,) = narrow() if 0 < known < _WORD else by_numpy()
    else:
        (offset,) = builder.branch(span - 1 >= _WORD - 1, by_numpy, narrow, unlikely=True)
    return low + offset.bitcast(I64)


def _masked(engine: Engine, span: Value) -> Value:
    mask = span.like(-1) >> leading_zeros(span)
    return until(engine.builder, [U32], lambda: [(bits := engine.next_uint32() & mask) > span, bits])[0]


def _multiplied(engine: Engine, span: Value) -> Value:
    """Lemire's method."""
    builder, count = engine.builder, span + 1

    def attempt() -> list[Value]:
        product = engine.next_uint32().convert(U64) * count.convert(U64)
        rest = product.convert(U32)
        fails = builder.branch(
            rest < count,
            lambda: [rest < (~span).native("rem", count)],
            lambda: [builder.const(False, BOOL)],
            unlikely=True,
        )
        return [*fails, (product >> 32).convert(U32)]

    return until(builder, [U32], attempt)[0]


# `Generator`'s ziggurat


def _ziggurat(engine: Engine) -> Value:
    """A point well inside its layer is the answer. For any other, NumPy starts from the same bits."""
    if not isinstance(engine, Pcg):
        return engine.call("random_standard_normal", F64)
    (bits, take), (widths, limits) = engine.peek(), _layers()
    layer, distance = bits & 0xFF, ((bits << 3) >> 12).bitcast(I64)

    def inside() -> list[Value]:
        take()
        size = distance.convert(F64) * lookup(widths, layer, F64)
        return [(size.bitcast(U64) | ((bits >> 8) << 63)).bitcast(F64)]

    def by_numpy() -> list[Value]:
        return [engine.call("random_standard_normal", F64)]

    return engine.builder.branch(distance >= lookup(limits, layer, I64), by_numpy, inside, unlikely=True)[0]


@functools.cache
def _layers() -> tuple[list[float], list[int]]:
    """The width of a step in each layer, and a count of steps within which the layer above covers it.

    NumPy does not export its tables. So it is handed the bits that mean one step in each layer.
    """
    words = [word for layer in range(256) for word in (0, 1 << 9 | layer, *[0, 0] * (layer == 1))]
    key: Any = np.array(words + [0] * (624 - len(words)), np.uint32)
    for shift, mask in ((-18, _WORD), (15, 0xEFC60000), (7, 0x9D2C5680), (-11, _WORD)):  # undo the tempering
        target = key
        for _ in range(32 // abs(shift)):
            key = target ^ ((key << shift if shift > 0 else key >> -shift) & mask)
    bits = MT19937(0)
    bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 0}}
    widths = Generator(bits).standard_normal(256)
    limits = (np.roll(widths, 1) / widths * (1 - 2.0**-30) * 2.0**52).astype(I64)
    limits[1] = 0  # the top layer
    return widths.tolist(), limits.tolist()


# Calls


def _binomial(engine: Engine, count: Value, chance: Value) -> Value:
    builder = engine.builder
    known = builder.scratch(builder.index(_BINOMIAL_WORDS), U64, "binomial_t")
    first, is_used = builder.index(0), builder.variable(U64)  # its first word says whether it has a set-up
    builder.store(known, first, builder.load(known, first) * builder.load(is_used, first))
    builder.store(is_used, first, builder.const(1, U64))
    return engine.call("random_binomial", I64, chance, count, known)


_SHARED = "laplace gumbel logistic poisson"
_EXPORTED = f"""{_SHARED} standard_exponential standard_gamma gamma beta chisquare f lognormal rayleigh
standard_cauchy standard_t pareto weibull power vonmises wald geometric"""
_CALLS = {(Generator, name) for name in _EXPORTED.split()} | {(RandomState, name) for name in _SHARED.split()}
_WRITTEN_OUT: dict[tuple[type, str, DType], Sampler] = {
    (Generator, "random", F64): _uniform,
    (Generator, "random", F32): _uniform_single,
    (Generator, "standard_normal", F64): _ziggurat,
    (Generator, "standard_normal", F32): lambda engine: engine.call("random_standard_normal_f", F32),
    (Generator, "integers", I64): functools.partial(integers, False),
    (Generator, "binomial", I64): _binomial,
    (RandomState, "random", F64): _uniform,
    (RandomState, "standard_normal", F64): legacy.gaussian,
    (RandomState, "randint", I64): functools.partial(integers, True),
    (RandomState, "standard_exponential", F64): legacy.exponential,
    (RandomState, "standard_gamma", F64): legacy.gamma,
    (RandomState, "lognormal", F64): legacy.lognormal,
    (RandomState, "beta", F64): legacy.beta,
    (RandomState, "geometric", I64): legacy.geometric,
    (RandomState, "binomial", I64): legacy.binomial,
    (random.Random, "random", F64): _uniform,
    (random.Random, "randrange", I64): python.below,
    (random.Random, "gauss", F64): python.gauss,
    (random.Random, "normalvariate", F64): python.normalvariate,
    (random.Random, "expovariate", F64): legacy.exponential,
}


def has_sampler(owner: type, method: str, dtype: DType) -> bool:
    is_vector = method in ("permutation", "multinomial") or (owner, method) == (Generator, "choice")
    return is_vector or (owner, method, dtype) in _WRITTEN_OUT or ((owner, method) in _CALLS and dtype != F32)


@contextlib.contextmanager
def sampling(engine: Engine, draw: Draw, dtype: DType) -> Iterator[Sampler]:
    """What makes one draw from its parameters, any number of times."""
    sampler = _WRITTEN_OUT.get((draw.owner, draw.method, dtype))
    only_calls = sampler is None or type(engine) is Engine
    with engine.library() if only_calls else contextlib.nullcontext(engine) as used:
        yield (
            functools.partial(sampler, used)
            if sampler
            else functools.partial(used.call, f"random_{draw.method}", dtype)
        )
