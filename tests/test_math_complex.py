"""Complex arithmetic and functions: errors in norm against mpmath, and special values against NumPy."""

import functools
import operator

import mpmath as mp
import numpy as np
import pytest
from elementwise import (
    TARGETS,
    apply_op,
    assert_nowhere,
    compile_elementwise,
    differing,
    edge_values,
    every_combination,
    make_complex,
    random_bits,
    ulp_errors,
)

from numfuse.ops.dtypes import C64, C128, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Complex

on_every_target = pytest.mark.parametrize(("level", "packets"), TARGETS)
in_both_widths = pytest.mark.parametrize("dtype", [C64, C128], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ORACLES = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "square": lambda z: z * z,
    "reciprocal": lambda z: 1 / z,
    "absolute": abs,
    "log2": lambda z: mp.log(z, 2),
}
ORACLES |= {f"arc{name}": getattr(mp, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
OR_NAN = ("divide_or_nan", "times_inverse_or_nan")
FUNCTIONS = [
    op.name
    for op in OPS.values()
    if "c" in op.rules and not op.exact(C128) and op.name not in ("float_power", *OR_NAN)
]
GROWING = {
    "exp": "real",
    "sinh": "real",
    "cosh": "real",
    "tanh": "real",
    "sin": "imag",
    "cos": "imag",
    "tan": "imag",
}


def spread(rng, dtype, count):
    """Every exponent in either part, parts of like size at any scale, and points near the unit circle."""
    real = component(dtype)
    info = np.finfo(real)
    turn = np.exp(2j * np.pi * rng.random(count))
    kinds = [
        make_complex(random_bits(rng, real, count), random_bits(rng, real, count)),
        turn * abs(random_bits(rng, real, count)),
        turn * rng.choice([info.max, info.tiny], count) * rng.uniform(0.1, 1, count),
        turn * (1 + rng.standard_normal(count) * 2 ** rng.uniform(-info.nmant, -1, count)),
        1 + turn * 2 ** rng.uniform(-info.nmant, -1, count),
        turn * rng.uniform(0, 5, count),
        turn * rng.uniform(0, info.maxexp, count),
    ]
    return np.concatenate([kind.astype(dtype) for kind in kinds])


def arguments(name, dtype, count=60, seed=0):
    rng = np.random.default_rng(seed)
    operands = [spread(rng, dtype, count) for _ in range(OPS[name].ufunc.nin)]
    kept = np.isfinite(operands).all(axis=0) & np.all(operands, axis=0)
    if name in GROWING:
        kept &= abs(getattr(operands[0], GROWING[name])) < 2000
    if name == "power":
        kept &= abs(operands[1]) < 2000
    return [operand[kept] for operand in operands]


@functools.cache
def truth(name, dtype):
    operands, oracle = arguments(name, dtype), ORACLES.get(name) or getattr(mp, name)
    with mp.workprec(2400 if name.startswith("arc") else 160):
        exact = np.array([oracle(*(mp.mpc(complex(z)) for z in point)) for point in zip(*operands)])
    finite = abs(exact) < float(np.finfo(dtype).max)
    return [operand[finite] for operand in operands], exact[finite]


def run(name, operands, level, packets):
    dtype = operands[0].dtype
    return apply_op(
        name, *operands, dtype=component(dtype) if name == "absolute" else dtype, level=level, packets=packets
    )


def tolerance(name, operands):
    if (
        name == "power" and operands[0].dtype == C128
    ):  # as in NumPy, the exponent magnifies the rounding errors
        return 4 * (1 + abs(operands[1]) * np.maximum(1, abs(np.log(operands[0]))))
    return 4


@on_every_target
@in_both_widths
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_and_special_values(name, dtype, level, packets):
    operands, exact = truth(name, dtype)
    edges = every_combination(*[edge_values(dtype)] * len(operands))
    results = run(name, [np.concatenate(both) for both in zip(operands, edges)], level, packets)
    actual, special = np.split(results, [len(exact)])

    errors = ulp_errors(actual, exact)
    assert_nowhere(~(errors <= tolerance(name, operands)), name, operands, errors, exact)

    expected = OPS[name].ufunc(*edges)
    # C99 leaves some signs open beside an infinity or NaN, and says nothing of powers there.
    finite = np.isfinite(edges).all(axis=0)
    wrong = np.zeros(len(special), bool)
    for ours, theirs in [(special.real, expected.real), (special.imag, expected.imag)]:
        wrong |= ~np.isclose(abs(ours), abs(theirs), 1e-5, 1e-2 * (name == "power"), equal_nan=True)
        if name != "power":
            wrong |= (
                (np.signbit(ours) != np.signbit(theirs))
                & ~np.isnan(theirs)
                & (finite | (name in ("sqrt", "log")))
            )
    assert_nowhere(wrong & (finite | (name != "power")), name, edges, special, expected)


@in_both_widths
def test_whole_powers_of_gaussian_integers_are_exact(dtype):
    z, n = every_combination(np.array([1 + 1j, 2 - 1j, -3, 2j], dtype), np.arange(9).astype(dtype))
    assert (apply_op("power", z, n) == z**n).all()


@in_both_widths
@pytest.mark.parametrize("name", ["power", "divide"])
def test_a_scalar_operand_gives_what_a_packet_of_it_gives(name, dtype):
    def expand(re, im):
        z, three = Complex(re, im), Complex(re.like(3), re.like(0))
        return [*OPS[name].expand([z, three], dtype), *OPS[name].expand([three, z], dtype)]

    z = spread(np.random.default_rng(0), dtype, 20)
    parts, three = compile_elementwise(expand, [component(dtype)] * 2)(z.real, z.imag), np.full_like(z, 3)
    assert not differing(make_complex(*parts[:2]), apply_op(name, z, three)).any()
    assert not differing(make_complex(*parts[2:]), apply_op(name, three, z)).any()


@in_both_widths
@pytest.mark.parametrize("name", OR_NAN)
def test_a_quotient_without_its_slow_path_is_right_or_nan(name, dtype):
    operands, exact = truth("divide", dtype)
    actual = apply_op(name, *operands, dtype=dtype)
    is_void = np.isnan(actual.real) & np.isnan(actual.imag)
    is_moderate = (abs(np.log2(np.abs(operands))) < 60).all(axis=0)
    assert is_moderate.any() and not (is_void & is_moderate).any()
    assert (ulp_errors(actual[~is_void], exact[~is_void]) <= 4).all()
