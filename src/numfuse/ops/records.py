"""One record for each scalar operation: what it takes, what it costs, and its expansion."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numfuse.ops import (
    casts,
    chain,
    comparisons,
    complexes,
    draws,
    floats,
    halves,
    integers,
    modular,
    remainders,
)
from numfuse.ops.comparisons import truth
from numfuse.ops.dtypes import BOOL, F16, F32, SUPPORTED, DType, arithmetic, is_bfloat16
from numfuse.ops.math import (
    complex_functions,
    complex_inverses,
    exponential,
    logarithm,
    powers,
    special,
    trigonometric,
)
from numfuse.ops.values import Complex, Number, Value, greater, lesser, select_number

Expansion = Callable[..., Any]


class Rule(NamedTuple):
    """How an operation is computed for some kinds of operand."""

    expansion: Expansion
    cost: int = 1  # roughly, vector instructions
    exact: bool = True  # it gives NumPy's very bits
    widens: bool = True  # float16 is computed in float32, and the result rounded
    typed: bool = False  # the expansion takes the result's dtype after the operands


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    ufunc: np.ufunc | None  # gives the dtype rule, by `resolve_dtypes`
    rules: Mapping[str, Rule]  # by the first operand's `dtype.kind`; under "e" if float16 has its own

    def __repr__(self) -> str:
        return f"Op({self.name})"

    def _rule(self, dtype: DType) -> Rule:
        return self.rules["e" if dtype == F16 and "e" in self.rules else arithmetic(dtype).kind]

    def supports(self, dtypes: tuple[DType, ...]) -> bool:
        """Whether the loop with these operands can be compiled."""
        if self.name in ("nextafter", "spacing") and is_bfloat16(dtypes[0]):
            return False  # float32 would answer for itself
        return SUPPORTED.issuperset(map(arithmetic, dtypes)) and arithmetic(dtypes[0]).kind in self.rules

    def cost(self, dtype: DType) -> int:
        """Roughly how many vector instructions it takes, given the first operand's dtype."""
        rule = self._rule(dtype)
        return rule.cost + 2 * (dtype == F16 and rule.widens)

    def exact(self, dtype: DType) -> bool:
        """Whether it gives NumPy's very bits, NaN payloads aside, given the first operand's dtype."""
        return self._rule(dtype).exact

    def expand(self, operands: Sequence[Number], dtype: DType) -> Number:
        """The result, of type `dtype`, in native operations."""
        first = operands[0]
        rule = self.rules["c"] if isinstance(first, Complex) else self._rule(first.dtype)
        if rule.widens and isinstance(first, Value) and first.dtype == F16:
            wide = [casts.cast(x, F32) if isinstance(x, Value) and x.dtype == F16 else x for x in operands]
            return casts.cast(rule.expansion(*wide), dtype)
        return rule.expansion(*operands, dtype) if rule.typed else rule.expansion(*operands)


def _op(source: np.ufunc | str, **rules: Rule | Expansion) -> Op:
    """A record. Each keyword lists dtype kinds; a bare expansion is exact and costs 1."""
    by_kind = {
        kind: rule if isinstance(rule, Rule) else Rule(rule)
        for kinds, rule in rules.items()
        for kind in kinds
    }
    return Op(source, None, by_kind) if isinstance(source, str) else Op(source.__name__, source, by_kind)


def _near(expansion: Expansion, cost: int) -> Rule:
    """A rule that is accurate, but may round otherwise than NumPy."""
    return Rule(expansion, cost, exact=False)


def _native(op: str) -> Expansion:
    return lambda x: x.native(op)


def _swapped(expansion: Expansion) -> Expansion:
    return lambda a, b: expansion(b, a)


def _each_part(expansion: Expansion) -> Expansion:
    return lambda z: Complex(expansion(z.re), expansion(z.im))


def _always(answer: bool) -> Rule:
    return Rule(lambda x: x.builder.const(answer, BOOL), 0)


def _to_radians(x: Value) -> Value:
    return x * (x.dtype.type(np.pi) / 180)


def _to_degrees(x: Value) -> Value:
    return x * (180 / x.dtype.type(np.pi))


_SAME = Rule(lambda x: x, 0, widens=False)

_ARITHMETIC = [
    _op(np.add, b=operator.or_, iuf=operator.add, c=Rule(complexes.add, 2)),
    _op(np.subtract, iuf=operator.sub, c=Rule(complexes.subtract, 2)),
    _op(np.multiply, b=operator.and_, iuf=operator.mul, c=_near(complexes.multiply, 4)),
    _op(np.divide, f=Rule(operator.truediv, 6), c=_near(complexes.divide, 40)),
    _op(np.floor_divide, iu=Rule(integers.floor_divide, 24), f=Rule(remainders.floor_divide, 36)),
    _op(np.remainder, iu=Rule(integers.remainder, 22), f=Rule(remainders.remainder, 26)),
    _op(np.fmod, iu=Rule(integers.fmod, 18), f=Rule(remainders.fmod, 20)),
    _op(
        np.reciprocal,
        iu=Rule(integers.reciprocal, 5),
        f=Rule(lambda x: 1 / x, 6),
        c=_near(complexes.reciprocal, 30),
    ),
    _op(np.square, iuf=lambda x: x * x, c=_near(lambda z: complexes.multiply(z, z), 4)),
    _op(np.positive, iufc=_SAME),
    _op(np.negative, iuf=operator.neg, c=Rule(complexes.negative, 2)),
    _op(np.conjugate, iuf=_SAME, c=complexes.conjugate),
    _op(np.absolute, bu=_SAME, i=integers.absolute, f=abs, c=_near(complex_functions.absolute, 22)),
    _op(np.fabs, f=abs),
    _op(np.sign, iu=Rule(integers.sign, 2), f=Rule(floats.sign, 5), c=_near(complex_functions.sign, 45)),
    _op(np.heaviside, f=Rule(floats.heaviside, 6)),
    _op("product_remainder", i=Rule(modular.product_remainder, 30)),
    _op("power_remainder", i=Rule(modular.power_remainder, 400)),
    _op(np.gcd, iu=Rule(integers.gcd, 400)),
    _op(np.lcm, iu=Rule(integers.lcm, 420)),
    _op(np.deg2rad, f=_to_radians),
    _op(np.radians, f=_to_radians),
    _op(np.rad2deg, f=_to_degrees),
    _op(np.degrees, f=_to_degrees),
]

_BITS = [
    _op(np.bitwise_and, biu=operator.and_),
    _op(np.bitwise_or, biu=operator.or_),
    _op(np.bitwise_xor, biu=operator.xor),
    _op(np.invert, biu=operator.invert),
    _op(np.left_shift, iu=Rule(integers.left_shift, 3)),
    _op(np.right_shift, iu=Rule(integers.right_shift, 3)),
    _op(np.bitwise_count, iu=Rule(integers.bitwise_count, 16)),
    _op(np.logical_and, biufc=lambda a, b: truth(a) & truth(b)),
    _op(np.logical_or, biufc=lambda a, b: truth(a) | truth(b)),
    _op(np.logical_xor, biufc=lambda a, b: truth(a) ^ truth(b)),
    _op(np.logical_not, biufc=lambda x: ~truth(x)),
]

# Of two equal zeros, NumPy's maximum and minimum give the second, but for float16 the first.
_ORDER = [
    _op(np.equal, biuf=comparisons.equal, c=Rule(comparisons.complex_equal, 2)),
    _op(
        np.not_equal,
        biuf=lambda a, b: ~comparisons.equal(a, b),
        c=Rule(lambda a, b: ~comparisons.complex_equal(a, b), 2),
    ),
    _op(np.less, biuf=comparisons.less, c=Rule(comparisons.complex_less, 6)),
    _op(np.less_equal, biuf=comparisons.less_equal, c=Rule(comparisons.complex_less_equal, 6)),
    _op(np.greater, biuf=_swapped(comparisons.less), c=Rule(_swapped(comparisons.complex_less), 6)),
    _op(
        np.greater_equal,
        biuf=_swapped(comparisons.less_equal),
        c=Rule(_swapped(comparisons.complex_less_equal), 6),
    ),
    _op(
        np.maximum,
        b=operator.or_,
        iu=greater,
        f=Rule(comparisons.maximum, 2),
        e=Rule(_swapped(comparisons.maximum), 2),
        c=Rule(comparisons.complex_maximum, 10),
    ),
    _op(
        np.minimum,
        b=operator.and_,
        iu=lesser,
        f=Rule(comparisons.minimum, 2),
        e=Rule(_swapped(comparisons.minimum), 2),
        c=Rule(comparisons.complex_minimum, 10),
    ),
    _op(
        np.fmax,
        b=operator.or_,
        iu=greater,
        f=Rule(comparisons.fmax, 2),
        e=Rule(_swapped(comparisons.fmax), 2),
        c=Rule(comparisons.complex_fmax, 10),
    ),
    _op(
        np.fmin,
        b=operator.and_,
        iu=lesser,
        f=Rule(comparisons.fmin, 2),
        e=Rule(_swapped(comparisons.fmin), 2),
        c=Rule(comparisons.complex_fmin, 10),
    ),
    _op(
        np._core.umath.clip,  # type: ignore[attr-defined]
        b=lambda x, low, high: (x | low) & high,
        iu=Rule(lambda x, low, high: lesser(greater(x, low), high), 2),
        f=Rule(comparisons.clip, 4),
        c=Rule(comparisons.complex_clip, 18),
    ),
]

_ANATOMY = [
    _op(np.isnan, biu=_always(False), f=floats.isnan, c=Rule(comparisons.complex_isnan, 2)),
    _op(
        np.isinf,
        biu=_always(False),
        f=Rule(floats.isinf, 2),
        c=Rule(lambda z: floats.isinf(z.re) | floats.isinf(z.im), 4),
    ),
    _op(
        np.isfinite,
        biu=_always(True),
        f=Rule(floats.isfinite, 2),
        c=Rule(lambda z: floats.isfinite(z.re) & floats.isfinite(z.im), 4),
    ),
    _op(np.signbit, f=Rule(floats.signbit, widens=False)),
    _op(np.copysign, f=floats.copysign),
    _op(np.nextafter, f=Rule(floats.nextafter, 12), e=Rule(halves.nextafter, 14, widens=False)),
    _op(np.spacing, f=Rule(floats.spacing, 10), e=Rule(halves.spacing, 14, widens=False)),
    _op(np.ldexp, f=Rule(floats.ldexp, 20)),
    _op(np.floor, biu=_SAME, f=_native("floor")),
    _op(np.ceil, biu=_SAME, f=_native("ceil")),
    _op(np.trunc, biu=_SAME, f=_native("trunc")),
    _op(np.rint, f=_native("rint"), c=Rule(_each_part(_native("rint")), 2)),
    _op("modf_fraction", f=Rule(floats.modf_fraction, 6)),
    _op("frexp_mantissa", f=Rule(lambda x: floats.frexp(x)[0], 8)),
    _op("frexp_exponent", f=Rule(floats.frexp_exponent, 12)),
]

_MOVES = [
    _op("cast", biufc=Rule(casts.cast, widens=False, typed=True)),
    _op("bitcast", biuf=Rule(casts.bitcast, 0, widens=False, typed=True)),
    _op(
        "byteswap",
        biuf=Rule(integers.swap_bytes, 8, widens=False),
        c=Rule(_each_part(integers.swap_bytes), 16),
    ),
    _op("from_bfloat16", u=Rule(halves.from_bfloat16, 2)),
    _op("to_bfloat16", f=Rule(halves.to_bfloat16, 8)),
    _op("standard", f=_SAME),  # these two only tell the scheduler how to treat the reduction under them
    _op("persist", f=_SAME),
    _op("unlikely", b=_SAME),  # a CPU skips the sums of `where(unlikely(c), x, 0)` where `c` is false
    _op("where", b=select_number),
    _op("real", biuf=_SAME, c=Rule(lambda z: z.re, 0)),
    _op("imag", biuf=Rule(lambda x: x.like(0), 0, widens=False), c=Rule(lambda z: z.im, 0)),
    _op("complex", f=Rule(Complex, 0)),
]

_POWERS = [
    _op(np.sqrt, f=Rule(_native("sqrt"), 6), c=_near(complex_functions.sqrt, 45)),
    _op(np.cbrt, f=_near(powers.cbrt, 36)),
    _op(np.hypot, f=_near(powers.hypot, 22)),
    _op(
        np.power,
        iu=Rule(integers.power, 20),
        f=_near(powers.power, 60),
        c=_near(complex_functions.power, 300),
    ),
    _op(np.float_power, f=_near(powers.power, 60), c=_near(complex_functions.power, 300)),
    _op(np.exp, f=_near(exponential.exp, 15), c=_near(complex_functions.exp, 60)),
    _op(np.exp2, f=_near(exponential.exp2, 15)),
    _op(np.expm1, f=_near(exponential.expm1, 25)),
    _op(np.log, f=_near(logarithm.log, 16), c=_near(complex_functions.log, 95)),
    _op(np.log2, f=_near(logarithm.log2, 42), c=_near(complex_functions.log2, 97)),
    _op(np.log10, f=_near(logarithm.log10, 42), c=_near(complex_functions.log10, 97)),
    _op(np.log1p, f=_near(logarithm.log1p, 28)),
    _op(np.logaddexp, f=_near(logarithm.logaddexp, 56)),
    _op(np.logaddexp2, f=_near(logarithm.logaddexp2, 85)),
]

_TRIGONOMETRY = [
    _op(np.sin, f=_near(trigonometric.sin, 26), c=_near(complex_functions.sin, 80)),
    _op(np.cos, f=_near(trigonometric.cos, 26), c=_near(complex_functions.cos, 80)),
    _op(np.tan, f=_near(trigonometric.tan, 50), c=_near(complex_functions.tan, 140)),
    _op(np.arcsin, f=_near(trigonometric.arcsin, 32), c=_near(complex_inverses.arcsin, 200)),
    _op(np.arccos, f=_near(trigonometric.arccos, 32), c=_near(complex_inverses.arccos, 200)),
    _op(np.arctan, f=_near(trigonometric.arctan, 40), c=_near(complex_inverses.arctan, 200)),
    _op(np.arctan2, f=_near(trigonometric.arctan2, 44)),
    _op(np.sinh, f=_near(exponential.sinh, 30), c=_near(complex_functions.sinh, 80)),
    _op(np.cosh, f=_near(exponential.cosh, 30), c=_near(complex_functions.cosh, 80)),
    _op(np.tanh, f=_near(exponential.tanh, 30), c=_near(complex_functions.tanh, 140)),
    _op(np.arcsinh, f=_near(logarithm.arcsinh, 65), c=_near(complex_inverses.arcsinh, 200)),
    _op(np.arccosh, f=_near(logarithm.arccosh, 65), c=_near(complex_inverses.arccosh, 200)),
    _op(np.arctanh, f=_near(logarithm.arctanh, 45), c=_near(complex_inverses.arctanh, 200)),
]

_SCIPY = [
    _op("erf", f=_near(special.erf, 28)),
    _op("erfc", f=_near(special.erfc, 50)),
    _op("ndtr", f=_near(special.ndtr, 46)),
    _op("expit", f=_near(exponential.expit, 28)),
    _op("gammaln", f=_near(special.gammaln, 100)),
    _op("xlogy", f=_near(logarithm.xlogy, 38)),
]

# The strong ones cost what the plain ones do, until a NaN turns up.
_DERIVATIVES = [
    _op("strong_multiply", f=chain.multiply, c=Rule(chain.complex_multiply, 4)),
    _op("divide_or_nan", c=_near(complexes.divide_or_nan, 30)),
    _op("times_inverse_or_nan", c=_near(complexes.times_inverse_or_nan, 12)),
    _op("strong_divide", f=Rule(chain.divide, 6), c=Rule(chain.complex_divide, 40)),
    _op("with_slope", fc=Rule(lambda value, x, slope: value, 0, widens=False)),
    _op("gaussian", f=_near(chain.gaussian, 20)),
]

_RANDOM = [
    _op("random_bits", u=Rule(draws.bits, 10)),
    _op("random_below", u=Rule(draws.below, 50)),
    _op("random_uniform", u=Rule(draws.uniform, 13, typed=True)),
    _op("random_exponential", u=Rule(draws.exponential, 30, exact=False, typed=True)),
    _op("random_normal", u=Rule(draws.normal, 75, exact=False, typed=True)),
    _op("random_gamma", u=_near(draws.gamma, 300)),
    _op("random_poisson", u=_near(draws.poisson, 400)),
]

_GROUPS = _ARITHMETIC, _BITS, _ORDER, _ANATOMY, _MOVES, _POWERS, _TRIGONOMETRY, _SCIPY, _DERIVATIVES, _RANDOM


@functools.cache
def _special(name: str) -> Op:
    from numfuse.ops.special import catalogue

    return _op(name, f=_near(*catalogue.find(name)))


class _Records(dict[str, Op]):
    """SciPy's other special functions, and their derivatives, are made on demand and are not listed."""

    def __missing__(self, name: str) -> Op:
        return _special(name)

    def has(self, name: str) -> bool:
        try:
            return bool(self[name])
        except KeyError:
            return False


OPS = _Records({op.name: op for group in _GROUPS for op in group})
