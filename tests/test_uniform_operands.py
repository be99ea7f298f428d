"""Each operand, and each part of a complex one, may be one number for all the lanes of a packet."""

import itertools

import numpy as np
import pytest
from elementwise import compiler_for, loops_of
from oracle import check

from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.verifier import verify_kernel
from numfuse.lower.points import flatten
from numfuse.ops.dtypes import F32, F64, U64, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Complex

LANES = 8
CALLS = {op.name: loops_of(op.ufunc) for op in OPS.values() if op.ufunc}
CALLS |= {name: [((t, t), t) for t in (F32, F64)] for name in ("xlogy", "complex")}
CALLS |= {name: [((U64, F64), F64)] for name in ("random_gamma", "random_poisson")}
CALLS["random_below"] = [((U64, U64), U64)]


def build(name, dtypes, result, sources):
    builder, sources = KernelBuilder(compiler_for(None).processor.target.features), enumerate(sources)

    def part(dtype):
        position, source = next(sources)
        if source == "constant":
            return builder.const(3, dtype)
        buffer = builder.buffer(position, dtype, written=False)
        return builder.load(buffer, builder.index(0), LANES if source == "varying" else 1)

    operands = [Complex(part(component(t)), part(component(t))) if t.kind == "c" else part(t) for t in dtypes]
    for position, value in enumerate(flatten([OPS[name].expand(operands, result)]), 6):
        buffer = builder.buffer(position, value.dtype, written=True)
        builder.store(buffer, builder.index(0), builder.splat(value, LANES))
    return builder.finish("mixed")


def test_every_operation_makes_valid_code_from_any_mix():
    for name, loops in CALLS.items():
        for dtypes, result in {tuple(t.kind for t in loop[0]): loop for loop in loops}.values():
            parts = sum(1 + (dtype.kind == "c") for dtype in dtypes)
            choices = ["varying", "uniform", "constant"][: 3 if parts < 4 else 2]
            for sources in itertools.product(choices, repeat=parts):
                verify_kernel(build(name, dtypes, result, sources))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_complex_powers_with_uniform_parts(dtype):
    def function(x, c):
        return x**1j, (x + 0.1j) ** 2.5, (1 + 1j * x) ** 3, x.astype(type(c)) ** 1.5, c**x, (1j * x) ** c

    check(function, lambda: [np.linspace(1, 2, 50, dtype=dtype), 2 - 1j], ulps=32)


def test_a_real_to_an_imaginary_power(device):
    check(lambda x: x**1j, lambda: [np.linspace(1, 2, 50)], device, ulps=8)
