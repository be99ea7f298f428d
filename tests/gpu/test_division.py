"""Division is exact on Vulkan drivers that multiply by a reciprocal, as Mesa's do and lavapipe does not."""

from unittest import mock

import numpy as np
import pytest
from elementwise import (
    assert_nowhere,
    available_levels,
    compile_elementwise,
    differing,
    edge_values,
    every_combination,
    random_bits,
)

import numfuse as nf
from numfuse.backends.gpu import discovery
from numfuse.backends.vulkan import rounding
from numfuse.backends.vulkan.emitter import _Spirv
from numfuse.backends.vulkan.spirv import Op
from numfuse.ops.floats import bits_of, copysign, format_of
from numfuse.ops.values import select

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)


def poorest(inverse):
    """The reciprocal with 22 bits and no subnormals, which is about the least that Vulkan promises."""
    fmt = format_of(inverse)
    short = (bits_of(inverse) & -(1 << fmt.fraction_bits - 22)).bitcast(inverse.dtype)
    return select(abs(inverse) < fmt.tiny, copysign(0, inverse), short)


@pytest.fixture(params=[lambda inverse: inverse, poorest], ids=["rounded", "poorest"])
def spoil(request):
    return request.param


@pytest.fixture
def driver(spoil, use_gpu):
    """A Vulkan device, newly opened so that it has no kernels, whose OpFDiv is `a * rcp(b)`."""
    arithmetic, divisors = _Spirv._arithmetic, []

    def by_reciprocal(machine, op, *operands):
        if op != Op.FDiv:
            return arithmetic(machine, op, *operands)
        a, b = operands
        divisors.append(b)
        return a * spoil(arithmetic(machine, op, b.like(1), b))

    name = use_gpu("vulkan")
    with (
        mock.patch.object(_Spirv, "_arithmetic", by_reciprocal),
        mock.patch.dict(discovery.opened, clear=True),
        mock.patch("numfuse.backends.disk_cache.read", lambda key: None),
        mock.patch("numfuse.backends.disk_cache.write", lambda key, data: None),
    ):
        yield name
    assert divisors


def near_ties(rng, dtype):
    """Pairs of whole numbers whose quotient is as close to halfway between two floats as any can be."""
    digits = np.finfo(dtype).nmant + 1
    pairs = []
    for b in (rng.integers(1 << digits - 1, 1 << digits, 1000) | 1).tolist():
        for miss in (1, -1):  # a * 2**(digits + 1) / b is an odd number, but for miss / b
            pairs.append((miss * pow(2, -digits - 1, b) % b, b))
    return np.array(pairs, dtype).T


def operands(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    whole = np.arange(1, 1001, dtype=dtype)
    near_one = rng.uniform(1, 2, (2, 5000)).astype(dtype)
    pairs = [
        every_combination(edge_values(dtype), edge_values(dtype)),
        (whole, whole),
        (whole * whole[::-1], whole),
        (whole * info.smallest_subnormal, whole % 7 + 1),
        (near_one[0] * info.tiny, near_one[1] * rng.choice([1, 2, 4, 1000], 5000).astype(dtype)),
        (near_one[0] * (info.max / 2), near_one[1] / 2),
        near_one,
        near_ties(rng, dtype),
        (random_bits(rng, dtype, 20_000), random_bits(rng, dtype, 20_000)),
    ]
    return [np.concatenate(each) for each in zip(*pairs)]


def is_subnormal(x):
    return (x != 0) & (np.abs(x) < np.finfo(x.dtype).tiny)


@each_dtype
def test_quotients_and_remainders_have_numpys_bits(dtype, driver):
    def function(a, b):
        return a / b, np.reciprocal(b), a / 49, np.fmod(a, b), *divmod(a, b)

    a, b = operands(dtype)
    results = nf.jit(function, device=driver, strict=True)(a, b)
    flushed = is_subnormal(a) | is_subnormal(b) | is_subnormal(np.fmod(a, b))  # as lavapipe does
    for number, (actual, expected) in enumerate(zip(results, function(a, b), strict=True)):
        wrong = differing(actual, expected) & ~flushed & ~is_subnormal(expected)
        assert_nowhere(wrong, f"result {number}", [a, b], actual, expected)


@each_dtype
@pytest.mark.parametrize("level", available_levels())
def test_division_with_subnormals_and_with_or_without_fma(dtype, level, spoil):
    """A CPU stands in for the devices that keep subnormals."""

    def divide(a, b):
        return [rounding.divide(a, b, lambda a, b: a * spoil(1 / b))]

    a, b = operands(dtype)
    (actual,) = compile_elementwise(divide, [dtype, dtype], level, packets=0)(a, b)
    assert_nowhere(differing(actual, a / b), "the quotient", [a, b], actual, a / b)
