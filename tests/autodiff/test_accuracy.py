"""First and second derivatives against mpmath, over the whole range of each float."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import test_math
import test_math_complex
from elementwise import assert_nowhere, ulp_errors

import numfuse as nf
from numfuse.ops.derivatives import SMOOTH
from numfuse.ops.dtypes import C64, C128, F32, F64, component
from numfuse.ops.records import OPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOUNDS = {1: 8, 2: 24}  # in ULP, by order


def expit(x):
    return 1 / (1 + mp.exp(-x))


def gaussian(x):
    return mp.exp(-x * x) * 2 / mp.sqrt(mp.pi)


def sinc_slope(x):
    return (mp.cospi(x) - mp.sincpi(x)) / x if abs(x) > 1e-60 else -(mp.pi**2) / 3 * x


def mish_slope(x):
    soft = mp.log1p(mp.exp(x))
    return mp.tanh(soft) + x * mp.sech(soft) ** 2 * expit(x)


def tanh_gelu_slope(x):
    gain, cubic = mp.sqrt(8 / mp.pi), mp.mpf(0.044715)
    inner = gain * (x + cubic * x**3)
    return expit(inner) * (1 + x * expit(-inner) * gain * (1 + 3 * cubic * x * x))


# The textbook's first derivatives. The second are their differences, in many digits.
SLOPES = {
    "multiply": lambda a, b: (b, a),
    "divide": lambda a, b: (1 / b, -a / b**2),
    "square": lambda x: 2 * x,
    "reciprocal": lambda x: -1 / x**2,
    "sqrt": lambda x: 0.5 / mp.sqrt(x),
    "cbrt": lambda x: 1 / (3 * mp.cbrt(x * x)),
    "hypot": lambda a, b: (a / mp.hypot(a, b), b / mp.hypot(a, b)),
    "power": lambda a, b: (b * a ** (b - 1), a**b * mp.log(a)),
    "exp": mp.exp,
    "exp2": lambda x: 2**x * mp.ln2,
    "expm1": mp.exp,
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * mp.ln2),
    "log10": lambda x: 1 / (x * mp.ln10),
    "log1p": lambda x: 1 / (1 + x),
    "logaddexp": lambda a, b: (expit(a - b), expit(b - a)),
    "logaddexp2": lambda a, b: (expit((a - b) * mp.ln2), expit((b - a) * mp.ln2)),
    "sin": mp.cos,
    "cos": lambda x: -mp.sin(x),
    "tan": lambda x: mp.sec(x) ** 2,
    "arcsin": lambda x: 1 / mp.sqrt(1 - x * x),
    "arccos": lambda x: -1 / mp.sqrt(1 - x * x),
    "arctan": lambda x: 1 / (1 + x * x),
    "arctan2": lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": mp.cosh,
    "cosh": mp.sinh,
    "tanh": lambda x: mp.sech(x) ** 2,
    "arcsinh": lambda x: 1 / mp.sqrt(1 + x * x),
    "arccosh": lambda x: 1 / (mp.sqrt(x - 1) * mp.sqrt(x + 1)),
    "arctanh": lambda x: 1 / (1 - x * x),
    "erf": gaussian,
    "erfc": lambda x: -gaussian(x),
    "ndtr": mp.npdf,
    "expit": lambda x: expit(x) * expit(-x),
    "gammaln": mp.digamma,
    "xlogy": lambda a, b: (mp.log(b), a / b),
}
COMPOSED = {
    "sinc": (np.sinc, sinc_slope),
    "log_expit": (scipy.special.log_expit, lambda x: expit(-x)),
    "softplus": (nf.nn.softplus, expit),
    "elu": (nf.nn.elu, lambda x: 1 if x > 0 else mp.exp(x)),
    "silu": (nf.nn.silu, lambda x: expit(x) * (1 + x * expit(-x))),
    "mish": (nf.nn.mish, mish_slope),
    "gelu": (nf.nn.gelu, lambda x: mp.ncdf(x) + x * mp.npdf(x) if abs(x) < 40 else int(x > 0)),
    "tanh_gelu": (lambda x: nf.nn.gelu(x, approximate=True), tanh_gelu_slope),
    **{
        f"x ** {n}": (lambda x, n=n: x**n, lambda x, n=n: n * x ** (n - 1))
        for n in (3, 6, -2, 1.5, 2.5, -0.5, -1.5)
    },
}
# Piecewise linear or not analytic, which test_records.py checks, and the parts of other rules.
ELSEWHERE = {"remainder", "fmod", "absolute", "fabs", "copysign", "heaviside", "ldexp", "frexp_mantissa"}
ELSEWHERE |= {"strong_multiply", "strong_divide", "with_slope", "gaussian"}
ELSEWHERE |= {"divide_or_nan", "times_inverse_or_nan"}
# These add terms of both signs, or round an argument first. Their error is measured against what rounding
# the arguments does too.
CONDITIONED = {"logaddexp", "logaddexp2", "gammaln", "power"}
CONDITIONED |= {"sinc", "silu", "mish", "gelu", "tanh_gelu"}
# Their slopes near 1 differ from it only after many digits.
SATURATING = {"logaddexp", "logaddexp2", "log_expit", "softplus", "silu", "mish", "gelu", "tanh_gelu"}
CASES = [
    (name, dtype)
    for name in [*sorted(SMOOTH.keys() - ELSEWHERE), *COMPOSED]
    for dtype in (F32, F64, C64, C128)
    if dtype.kind in (OPS[name].rules if name in OPS else "f")
    if name != "float_power"  # which has the rule of `power`
]


def sample(name, function, dtype, count):
    rng, arity = np.random.default_rng(0), getattr(function, "nin", 1)
    spread = (test_math_complex if dtype.kind == "c" else test_math).spread
    operands = np.array([spread(rng, dtype, count) for _ in range(arity)])
    if arity == 2:
        operands = np.concatenate(
            [
                operands,
                [operands[0], rng.permutation(operands[1])],
                operands[[0, 0]] * [[1], [1 + (name == "arctan2")]],
            ],
            1,
        )
    if "power" in name and dtype.kind == "f":
        operands[0] = abs(operands[0])
    if name == "gammaln":  # mpmath is slow far to the left
        operands = np.where(operands < -100, -operands, operands)
    operands = operands.astype(dtype)
    kept = np.isfinite(operands).all(0) & operands.all(0) & np.isfinite(function(*operands))
    if name.startswith("arc"):  # where the slope is infinite
        kept &= abs(operands[0]) != 1
    if "power" in name:
        kept &= abs(operands[1]) < 2000
    if name == "sinc":  # further out, its own formula has no correct digit
        kept &= abs(operands[0]) < 0.01 / np.finfo(dtype).eps
    return list(operands[:, kept])


def exact_derivatives(slopes, point):
    """The gradient and the Hessian, flat, and a function for their sensitivity to the arguments."""
    point = [mp.mpmathify(x) for x in point]

    def gradient(at):
        result = slopes(*at)
        return list(result) if isinstance(result, tuple) else [result]

    def by_each(function, at, step):
        here = function(at)
        moves = [step * x / max(abs(x), 1) for x in at]
        moved = [function([x + move * (j == k) for j, x in enumerate(at)]) for k, move in enumerate(moves)]
        return [[(there[i] - here[i]) / move for there, move in zip(moved, moves)] for i in range(len(here))]

    def hessian(at):
        return list(itertools.chain(*by_each(gradient, at, mp.mpf(2) ** -100)))

    def changes(function):
        return [
            sum(abs(d * x) for d, x in zip(row, point)) for row in by_each(function, point, mp.mpf(2) ** -30)
        ]

    return gradient(point) + hessian(point), lambda: changes(gradient) + changes(hessian)


def computed_derivatives(function, *operands):
    def pulled(function, *operands):
        value, pull = nf.vjp(function, *operands)
        return pull(np.ones_like(value))

    ones = [np.ones_like(x) for x in operands]
    rows = [lambda *xs, k=k: pulled(function, *xs)[k] for k in range(len(operands))]
    backward = [*pulled(function, *operands), *[each for row in rows for each in pulled(row, *operands)]]
    axes = [[one * (j == k) for j, one in enumerate(ones)] for k in range(len(ones))]
    return backward, [nf.jvp(f, operands, axis)[1] for f in (function, *rows) for axis in axes]


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_accuracy(name, dtype, count=3):
    function, slopes = COMPOSED.get(name) or (test_math.reference(name), SLOPES[name])
    operands, info = sample(name, function, dtype, count), np.finfo(component(dtype))
    exact, floors = [], []
    for point in zip(*(x.tolist() for x in operands)):
        octaves = max(abs(mp.mag(x)) for x in point)
        saturation = min(min(max(map(abs, point)), 800) ** (3 if "gelu" in name else 1), 800) * (
            name in SATURATING
        )
        with mp.workprec(300 + (1 if name == "power" else 2 * len(point)) * octaves + 2 * int(saturation)):
            values, changes = exact_derivatives(slopes, point)
            exact.append(values)
            floors.append(changes() if name in CONDITIONED else [0] * len(values))
    exact, floors, arity = np.array(exact).T, np.array(floors, float).T, len(operands)
    # Next to the ends of the range, a step on the way may leave it.
    least, most = float(info.tiny / info.eps), float(info.max * info.eps)
    sizes = abs(np.array([*operands, function(*operands), *exact[:arity]])).astype(float)
    is_inside = (sizes < most).all(0) & (sizes[:arity] > least).all(0)
    for results in nf.jit(computed_derivatives)(function, *operands):
        for k, actual in enumerate(results):
            kept = is_inside & (abs(exact[k]) < most).astype(bool)
            errors = ulp_errors(actual[kept], exact[k][kept], np.maximum(floors[k][kept], least))
            points = [x[kept] for x in operands]
            assert_nowhere(~(errors <= BOUNDS[1 + (k >= arity)]), (name, k), points, actual[kept], errors)
