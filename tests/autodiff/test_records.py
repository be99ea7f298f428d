"""The derivative of each scalar operation, in both modes and to second order."""

import numpy as np
import pytest
import scipy.special
from differences import check_derivatives

from numfuse.ops.derivatives import CHOOSING, FLAT, LINEAR, SMOOTH
from numfuse.ops.records import OPS

# Those that users reach by another name.
SPELLINGS = {
    "cast": lambda x: x.astype(complex),
    "real": lambda x: (x * 2).sum().real,
    "imag": lambda x: (x * 2).sum().imag,
    "where": lambda a, b: np.where(a.real > 0.5, a, b),
    "clip": lambda x, low, high: np.clip(x, low - 0.1, high + 0.1),
    "modf_fraction": lambda x: np.modf(x * 5)[0],
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "ldexp": lambda x: np.ldexp(x, 3),
    "arccosh": lambda x: np.arccosh(x + 1),
    "gammaln": lambda x: scipy.special.gammaln(x * [1, -1, -7, 30, 500]),
    "copysign": lambda a, b: np.copysign(a - 0.5, b - 0.4),
    "absolute": lambda x: abs(x - 0.5),
}
# Those that only appear inside others, which are checked.
INSIDE = {"complex", "byteswap", "bitcast", "standard", "persist", "to_bfloat16", "frexp_exponent"}
INSIDE |= {"strong_multiply", "strong_divide", "with_slope", "gaussian"}
INSIDE |= {"divide_or_nan", "times_inverse_or_nan"}


def gives_floats(op):
    return not op.ufunc or any(loop[-1] in "dD" for loop in op.ufunc.types)


CASES = [
    (name, kind)
    for name, op in OPS.items()
    for kind in "fc"
    if kind in op.rules or (name == "where")
    if gives_floats(op) and name not in INSIDE
]
# No derivative, or an order that no one differentiates.
REAL_ONLY = {"sign", "rint", "maximum", "minimum", "fmax", "fmin", "clip"}


@pytest.mark.parametrize(("name", "kind"), [(n, k) for n, k in CASES if k == "f" or n not in REAL_ONLY])
def test_operation(name, kind):
    assert sum(name in table for table in (LINEAR, SMOOTH, CHOOSING, FLAT)) == 1
    function = SPELLINGS.get(name) or OPS[name].ufunc or getattr(scipy.special, name)
    count = function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount
    rng = np.random.default_rng(3)
    args = rng.uniform(0.1, 0.9, (count, 5))
    check_derivatives(function, list(args + 1j * rng.uniform(-1, 1, args.shape) if kind == "c" else args))
