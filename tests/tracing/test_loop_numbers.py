"""Python's numbers keep their types, bits and errors in a loop that is traced once."""

import cmath
import itertools
import math

import numpy as np
import pytest
from oracle import check, outcome

import numfuse as nf

ROUNDS = 300
INTS = [0, 1, -1, 3, -7, 62, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -2.5, 710.0, 2.0**53, 2.0**63, 1e308, 5e-324, math.inf, -math.inf, math.nan]
COMPLEXES = [0j, 1 + 2j, -3.5 - 0.25j, complex(0, -0.0), complex(1e308, 1e308), complex(math.inf, 1)]
VALUES = {"b": [False, True], "i": INTS, "f": FLOATS, "c": COMPLEXES}


def function_of(source):
    names = {"np": np, "math": math, "cmath": cmath, "__name__": __name__}
    exec(source, names)
    return names["f"]


def assert_rolled(jitted, *args):
    report = nf.explain(jitted, *args)
    assert report.mode == "replay", report.reason
    assert "loop" in report.program


@pytest.mark.parametrize(
    ("expression", "kinds"),
    [
        *itertools.product(["a + b", "a * b", "a / b", "divmod(a, b)", "a < b"], ["ii", "if", "ff"]),
        *itertools.product(["a - b", "a * b", "a / b", "a == b"], ["cc", "fc"]),
        *itertools.product(["a + b", "a & b", "max(a, b)"], ["bb", "ii"]),
        *itertools.product(["a << b % 70 - 3", "a >> b", "a ** (b % 9 - 2)"], ["ii"]),
        *itertools.product(["min(a, b)", "a ** b", "math.pow(a, b)", "math.fmod(a, b)"], ["ff"]),
        *itertools.product(["-a", "abs(a)", "int(a)", "round(a)", "a**2", "np.uint8(3) + a"], ["ib", "fb"]),
        *itertools.product(["math.sqrt(a)", "math.exp(a)", "math.log(a)", "math.floor(a)"], ["fb"]),
        *itertools.product(["math.gcd(a, b)", "math.isqrt(a)"], ["ii"]),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corners_of_arithmetic(expression, kinds):
    function = function_of(f"""def f(x, y):
        for i in range(len(x)):
            a, b = x[i].item(), y[i].item()
            result = {expression}
        return result""")
    jitted = nf.jit(function)
    for pair in itertools.product(*map(VALUES.get, kinds)):
        args = [np.full(ROUNDS, value) for value in pair]
        actual, expected = outcome(jitted, args), outcome(function, args)
        assert type(actual) is type(expected), pair
        if isinstance(expected, float) and ("math" in expression or "**" in expression):
            assert actual == pytest.approx(expected, rel=5e-16, abs=0, nan_ok=True), pair
        elif not isinstance(expected, Exception):
            assert repr(actual) == repr(expected), pair
    assert_rolled(jitted, *args)


def signal(dtype=float):
    return (np.random.default_rng(0).integers(-40, 40, ROUNDS) / 4).astype(dtype)


def weak_index(x):
    for t in range(len(x)):
        x[t] = x[t] * (0.5 * t) + t % 7
    return x


def counters(x):
    count, total, state = 0, 0, 1
    for t in range(len(x)):
        count += bool(x[t] > 0)
        total += t * t
        state = (state * 1103515245 + 12345) % 2**31
    return count, total, state, count / len(x), count > 3


def outgrows_int64(x):
    total = 1
    for t in range(len(x)):
        x[t] += 1
        total *= 3
    return total


def divides_by_zero(x):
    for t in range(len(x)):
        x[t] = 1 / (t - 200)


def leaves_a_domain(x):
    for t in range(len(x)):
        x[t] = 1
        x[t] = math.sqrt(200 - t) * 0


def does_not_fit(x):
    codes = x.astype(np.uint8)
    for t in range(len(x)):
        x[t] = codes[t] + t


def conversions(x):
    total, bins = 0.0, np.zeros(8, int)
    for value in x:
        total += float(value) * math.floor(float(value))
        bins[int(value) % 8] += 1
    return total, bins, float(x[0] + total)


def running_maximum(x):
    best, where = -math.inf, -1
    for t in range(len(x)):
        if x[t] > best:
            best, where = x[t], t
    return best, where


def conditional_totals(x):
    some, none = 0, 0
    for value in x:
        if value > 0:
            some += value
        if value > 100:
            none += value
    return some, none, some / 3, none * 2


def clamps(x):
    worst = 0.0
    for t in range(len(x)):
        x[t] = min(max(0, x[t]), 2.5) * 2
        worst = max(worst, abs(x[t] - 1))
    return worst


def divides_by_either_zero(x):
    for t in range(len(x)):
        x[t] = 1 / max(x[t] + (t < 200) * 50, 0.0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "function",
    [
        weak_index,
        counters,
        outgrows_int64,
        divides_by_zero,
        leaves_a_domain,
        does_not_fit,
        conversions,
        running_maximum,
        conditional_totals,
        clamps,
        divides_by_either_zero,
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_types_values_and_errors(function, dtype, device):
    assert_rolled(check(function, lambda: [signal(dtype)], device), signal(dtype))


def test_gradient_of_a_total_that_starts_as_an_int():
    def loss(x):
        total = 0
        for t in range(len(x)):
            if x[t] > 0:
                total += x[t] * np.sqrt(x[t]) * t
        return total

    expected = 1.5 * np.sqrt(np.maximum(signal(), 0)) * np.arange(ROUNDS)
    np.testing.assert_allclose(nf.grad(loss)(signal()), expected, rtol=1e-14)


def test_numbers_from_arrays_ahead_of_a_loop(device):
    def function(x):
        step, count = float(x[1] - x[0]), int(abs(x).max()) + 10
        for t in range(count):
            x[t] += step * t
        return step, count

    assert_rolled(check(function, lambda: [signal(np.float32)], device), signal(np.float32))


def pendulum(dt, end):
    t, angle, speed, angles = 0, 1.0, 0.0, [1]
    while t < end:
        speed -= angle * dt
        angle += speed * dt
        t += dt
        angles.append(angle)
    return np.array(angles), t


def logistic_map():
    x = 0.3
    for _ in range(20_000):
        x = 3.7 * x * (1 - x)
    return x


@pytest.mark.parametrize(("function", "args"), [(pendulum, (0.01, 50.0)), (logistic_map, ())])
def test_a_long_loop_on_pythons_numbers_alone_is_rolled(function, args):
    assert_rolled(nf.jit(function), *args)
    check(function, lambda: args, ulps=0)


def test_a_short_while_may_find_a_shape():
    def padded(x):
        size = 1
        while size < len(x):
            size *= 2
        return np.zeros((2, size)) + x.sum()

    check(padded, lambda: (np.arange(100.0),))
    assert "loop" not in nf.explain(padded, np.arange(100.0)).program


@pytest.mark.parametrize("before", [0, 40, 150])
def test_a_loop_whose_shapes_change_is_unrolled_after_any_amount_of_work(before):
    work = "; ".join(["x = x * 0.5 + 1.0"] * before) or "pass"
    scope = {}
    exec(
        f"def butterflies(x):\n    {work}\n    for stage in range(10):\n"
        "        pairs = x.reshape(2**stage, 2, -1)\n"
        "        x = (pairs + pairs[:, ::-1] * 0.5).reshape(-1)\n    return x",
        scope,
    )
    check(scope["butterflies"], lambda: (np.arange(4096.0),))
    assert nf.explain(scope["butterflies"], np.arange(4096.0)).mode == "replay"
