"""A loop on small arrays is one kernel, and gives what NumPy gives."""

import math
import signal
import warnings

import numpy as np
import pytest
from marks import posix_only
from oracle import assert_same, check, outcome

import numfuse as nf

ROUNDS = 11
SIDES = (1, 2, 3, 5, 8)


def random(*shape, dtype=np.float64):
    rng = np.random.default_rng(sum(shape))
    numbers = rng.normal(size=shape) + (1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)
    return (numbers * (1 if np.dtype(dtype).kind in "fc" else 9)).astype(dtype)


def is_one_kernel(jitted, *args):
    report = nf.explain(jitted, *args)
    kernels = {region.kernels for region in report.regions}
    is_whole = all(region.how == "is compiled whole" for region in report.regions)
    return len(kernels) == 1 and is_whole and not report.steps


def compare(function, *args, tolerance=0):
    jitted = nf.jit(function, strict=True)
    ours, theirs = ([np.copy(x, "K") if type(x) is np.ndarray else x for x in args] for _ in range(2))
    found, expected = outcome(jitted, ours), outcome(function, theirs)
    assert_same((found, ours), (expected, theirs), ulps=tolerance, atol=tolerance * 1e-15)
    assert is_one_kernel(jitted, *args)
    return jitted


def each_round(step):
    def loop(xs, *fixed):
        results = []
        for x in xs:
            results.append(step(x, *fixed))
        return np.array(results)

    return loop


def shifted(x):
    y = x * 1
    y[1:] = y[:-1] + y[1:]
    before = y[0] * 2
    y[0] = y[-1]
    y[..., ::2] += 1
    return y - before


def scattered(x):
    y = np.zeros(3, x.dtype)
    np.add.at(y, (x.real > 0).astype(int).ravel(), x.ravel())
    return y


EXACT = {
    "arithmetic": lambda x: (x + 1) * 3 - x[::-1] - x[0],
    "where": lambda x: np.where(x.real > 0, x, x.max()),
    "transposed": lambda x: x.T + 1,
    "writes": shifted,
    "joined": lambda x: np.concatenate([x, x[:1] * 2, np.roll(x, 1)]),
    "iota": lambda x: x + np.arange(x.shape[-1]),
    "extremes": lambda x: x.real.min(0) + x.real.max(-1).max(),
    "argmax": lambda x: x.real.argmax(0) * 100 + x.real.argmin(-1).max() + x.real.argmax(),
    "any": lambda x: (x.real > 1).any(0) ^ (x.real > -1).all(),
    "cumsum": lambda x: x.cumsum(0) + x.cumsum(-1),
    "gather": lambda x: x[(x.real > 0).astype(int).ravel()[:5]],
    "scatter": scattered,
}


@pytest.mark.parametrize("shape", [(3,), (7,), (4, 4), (2, 3, 5), (13, 18), (115,)], ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_exact_operations(name, shape):
    dtype = (np.float64, np.float32, np.int32, np.complex128, np.float16)[(len(name) + sum(shape)) % 5]
    compare(each_round(EXACT[name]), random(ROUNDS, *shape, dtype=dtype))


ROUNDED = {
    "sums": lambda x: x.sum(0) + x.sum(1)[0] + x.sum(),
    "products": lambda x: x.prod(0) + x.prod(1)[0] + x.prod(),
    "matmul": lambda x: x[:12, :12] @ x[:12, :12].T,
    "vectors": lambda x: (x @ x[0]) @ x,
    "softmax": lambda x: np.exp(x - x.max(0)) / np.exp(x).sum(1, keepdims=True),
    "math": lambda x: np.sin(x) * np.log1p(x * x) + np.tanh(x) ** 3,
}


@pytest.mark.parametrize("shape", [(2, 3), (6, 6), (20, 21), (3, 200)], ids=str)
@pytest.mark.parametrize("name", ROUNDED)
def test_rounded_operations(name, shape):
    xs = random(ROUNDS, *shape)
    compare(each_round(ROUNDED[name]), xs if shape[0] % 3 else np.asfortranarray(xs), tolerance=1000)


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_rows_as_long_as_the_loop(name):
    step = (EXACT | ROUNDED)[name]

    def loop(xs, shift):
        results = []
        for t in range(len(xs)):
            results.append(step(xs * 0.1 + shift[t]))
        return np.array(results)

    for length in (9, 22) if name != "gather" else (9,):
        compare(loop, random(length, 3), random(length), tolerance=1000 * (name in ROUNDED))


def test_long_sums_do_not_gather_errors():
    def loop(x):
        total = x[0] * 0
        for t in range(len(x)):
            total = np.maximum(total, (x + 0 * x[t]).sum())
        return total

    x = np.full(255, 0.1, np.float32)
    assert_same(nf.jit(loop, strict=True)(x), np.float32(x.sum(dtype=float)), ulps=2)


def recurrences(x, table):
    for i in range(1, len(x)):
        x[i] += x[i - 1] * 0.5
    for i in range(len(x) - 2, -1, -1):
        x[i] = x[i + 1] - x[i]
    for i in range(2, len(x), 2):
        x[i - 1] = x[i - 2] + 1
        x[i] = x[i - 2] * 0.5 + x[i - 1]
    for i in range(2, len(x)):
        x[i] = x[i - 1] * 0.5 - x[i - 2] * 0.25
        x[3] += 1
    for i in range(len(x) - 1):
        table[i + 1] = table[i] * 0.5 + table[i, 0] + x[i]
    for i in range(len(x)):
        for j in range(len(x)):
            table[i, 1] += x[j] + table[j, 1] * 0.01
    for i in range(len(x) - 1):
        table[i + 1] = table[i].max()


def test_a_round_sees_what_the_one_before_wrote():
    ours, theirs = ((random(21), random(21, 3)) for _ in range(2))
    nf.jit(recurrences, strict=True)(*ours), recurrences(*theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching(side):
    step = each_round(lambda x, table: np.searchsorted(table, x, side))
    compare(step, random(ROUNDS, 3).round(), np.array([-1.0, 0, 0, 1, np.nan]))


def test_a_sum_of_negative_zeros_is_positive():
    compare(each_round(lambda x: x.sum()), np.full((ROUNDS, 5), -0.0))


@pytest.mark.parametrize("size", [1, 4, 9, 100])
def test_carried_arrays_change_places(size):
    def swap(a, b, c, count):
        for k in range(count):
            a, b, c = b, c + k, a * 0.5
            if a[0] > c[0]:
                a, c = c, a
        return a + 0, b + 0, c + 0

    compare(lambda x, count: swap(x + 1, x * 2, -x, count), random(size), ROUNDS)


def factors(a):
    return np.linalg.cholesky(a @ a.T + np.eye(len(a)))


LINEAR_ALGEBRA = {
    "inv": np.linalg.inv,
    "det": np.linalg.det,
    "solve": lambda a: np.linalg.solve(a, a[0] + 1),
    "solve_many": lambda a: np.linalg.solve(a.T, a[:, :3] + 1),
    "cholesky": factors,
    "upper": lambda a: np.linalg.cholesky(np.triu(a * 0.1) + np.eye(len(a)), upper=True),
    "slogdet": lambda a: np.linalg.slogdet(a).sign * (np.linalg.slogdet(a).logabsdet + 99),
}


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_linear_algebra(name, side):
    matrices = random(ROUNDS, side, side)
    matrices[1] = np.eye(side)[::-1]  # which no elimination survives without pivoting
    jitted = nf.jit(function := each_round(LINEAR_ALGEBRA[name]), strict=True)
    np.testing.assert_allclose(jitted(matrices), function(matrices), 1e-10, 1e-11)
    assert is_one_kernel(jitted, matrices)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_linear_algebra_in_other_types(dtype):
    compare(
        each_round(lambda a: np.linalg.inv(a) * np.linalg.det(a)),
        random(ROUNDS, 3, 3, dtype=dtype),
        tolerance=1000,
    )


AWKWARD = [
    np.zeros((3, 3)),
    np.ones((3, 3)),
    np.arange(1.0, 10).reshape(3, 3),
    np.arange(1.0, 10).reshape(3, 3) / 10,
    np.diag([1e-300, 1e-300, 1e300]),
    np.diag([1, np.nan, 1]),
    np.diag([1, -np.inf, 1]),
]


@pytest.mark.parametrize("name", ["inv", "det", "cholesky"])
def test_singular_matrices_are_as_in_numpy(name):
    decompose = getattr(np.linalg, name)

    def loop(matrices, out):
        for k in range(len(matrices)):
            out[k] = 1
            out[k] += decompose(matrices[k])

    jitted = nf.jit(loop, strict=True)
    for awkward in AWKWARD:
        matrices = np.array([np.eye(3)] * 5 + [awkward] + [np.eye(3)] * 5)
        ours, theirs = np.zeros_like(matrices), np.zeros_like(matrices)
        with np.errstate(all="ignore"):
            found, expected = outcome(jitted, (matrices, ours)), outcome(loop, (matrices, theirs))
        assert_same((found, ours), (expected, theirs))


def test_an_error_leaves_the_earlier_writes_to_a_small_array():
    def loop(state, table, picks):
        for k in picks:
            state += 1
            state[0] = table[k]
            state *= 2

    compare(loop, np.zeros(3), random(4), np.array([0, 1, -4, 3, 2, 1, 4, 0, 0, 0]))


def test_a_loop_that_is_empty_reads_nothing():
    def loop(x, counts, far):
        total = x[1] * 2
        for count in counts:
            for _ in range(count):
                total += x[far[0]] + 7 // far[1]
        return total + x[0]

    compare(loop, random(4), np.zeros(ROUNDS, int), np.array([1 << 50, 0]))


def test_a_warning_does_not_end_the_loop():
    xs = random(ROUNDS, 3)
    xs[4] = np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = nf.jit(each_round(lambda x: np.nanmax(x)), strict=True)(xs)
    assert [str(each.message) for each in caught] == ["All-NaN slice encountered"]
    assert_same(found, xs.max(1))


def test_a_stack_grows():
    def loop(x, limit):
        path = []
        while x[0] < limit:
            x = x + 1
            path.append(x * 2)
        return np.array(path)

    jitted = nf.jit(loop, strict=True)
    for limit in (3.0, 40.0, 20000.0):
        assert_same(jitted(np.arange(3.0), limit), loop(np.arange(3.0), limit))


def test_one_kernel_serves_every_length():
    def smooth(ys, gain):
        state, out = np.zeros(3), np.empty_like(ys)
        for t in range(len(ys)):
            state = state + gain @ (ys[t] - state)
            out[t] = state
        return out

    jitted, gain = nf.jit(smooth, strict=True), np.eye(3) / 2
    jitted(random(10, 3), gain)
    before = jitted.cache_info()
    for length in (11, 100, 5000):
        assert_same(jitted(random(length, 3), gain), smooth(random(length, 3), gain))
    assert jitted.cache_info() == before


def test_the_gradient_of_a_hidden_markov_model():
    def likelihood(emissions, transitions, symbols):
        belief, total = emissions[:, symbols[0]], 0.0
        for t in range(1, len(symbols)):
            belief = (belief @ transitions) * emissions[:, symbols[t]]
            total += np.log(belief.sum())
            belief = belief / belief.sum()
        return total

    emissions, rest = abs(random(12, 3)), (abs(random(12, 12)), np.arange(1, 20) % 3)
    gradient, nudge = nf.grad(likelihood), random(12, 3) * 1e-7
    change = likelihood(emissions + nudge, *rest) - likelihood(emissions - nudge, *rest)
    np.testing.assert_allclose(2 * (gradient(emissions, *rest) * nudge).sum(), change, 1e-6)
    assert {region.how for region in nf.explain(gradient, emissions, *rest).regions} == {"is compiled whole"}


def test_explain_quotes_the_lines_of_the_kernel():
    def prefix_sums(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    text = str(nf.explain(prefix_sums, np.ones(100)))
    assert "is compiled whole, into kernel" in text
    assert "x[i] += x[i - 1]" in text


@posix_only
def test_a_signal_ends_nested_endless_loops():
    def endless(x, limit):
        while x[0] < limit:
            y = x * 0
            while y[0] < x[1]:
                y = y + x[2]
            x = x + y * 0
        return x

    jitted = nf.jit(endless, strict=True)
    jitted(np.ones(3), 0.0)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for step in (1.0, 0.0):  # the outer loop never ends, or the inner one
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                jitted(np.array([0.0, 3.0, step]), 1.0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_the_item_of_one_element_is_a_python_number(shape):
    def wrapped(angle):
        for _ in range(ROUNDS):
            angle = ((np.asarray(angle * 3).reshape(shape) + np.pi) % (2 * np.pi)).item()
        return angle

    compare(wrapped, 0.3)


def distances(x, covariance, out):
    for k in range(len(x)):
        scale = math.sqrt(covariance[0, 0])
        out[k] = scale * x[k] @ np.linalg.pinv(covariance) @ x[k]


def marked_distances(x, covariance, out):
    for k in range(len(x)):
        out[k] = -1
        out[k] = x[k] @ np.linalg.pinv(covariance) @ x[k]


def test_an_invariant_library_call_is_made_before_the_loop():
    report = nf.explain(distances, random(ROUNDS, 3), np.eye(3), np.zeros(ROUNDS))
    assert [region.how for region in report.regions] == ["is compiled whole"]


@pytest.mark.parametrize("function", [distances, marked_distances])
@pytest.mark.parametrize("corner", [2.0, -1.0, np.nan])
@pytest.mark.parametrize("rows", [ROUNDS, 0])
def test_an_invariant_library_call_raises_where_it_stands(function, corner, rows):
    def run(function):
        out = np.zeros(rows)
        return outcome(function, (random(rows, 3), np.diag([corner, 1, 4]), out)), out

    jitted = nf.jit(function)
    jitted(random(ROUNDS, 3), np.eye(3), np.zeros(ROUNDS))
    assert_same(run(jitted), run(function), ulps=8)


def test_the_builtin_pow_is_the_operator():
    def distance(x, y):
        total = 0
        for i in range(len(x)):
            total += pow(x[i] - y[i], 2) + pow(base=i, exp=2) + pow(i, 3, 7)
        return total, pow(x, 2), pow(2, abs(y))

    x, y = random(2, ROUNDS, dtype=np.int64)
    assert_same(nf.jit(distance, strict=True)(x, y), distance(x, y))
    for wrong in (lambda x: pow(x), lambda x: pow(x, 2, 3), lambda x: pow(x, "2")):
        assert_same(outcome(nf.jit(wrong), (x,)), outcome(wrong, (x,)))


def contracted(blocks, weights, out):
    for a in range(3):
        for b in range(4):
            for c in range(3):
                for d in range(4):
                    for e in range(3):
                        for f in range(4):
                            if b >= c:
                                out[a, d] += blocks[b - c, e] @ (blocks[f, a] * weights[d, e, f])
    return out


def test_a_deep_nest_of_short_loops_is_rolled():
    def arguments():
        return random(4, 3, 2, 2, dtype=np.int64), random(4, 3, 4, dtype=np.int64), np.zeros((3, 4, 2, 2))

    jitted = nf.jit(contracted)
    assert_same(jitted(*arguments()), contracted(*arguments()))
    assert nf.explain(jitted, *arguments()).mode == "replay"


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.int8])
@pytest.mark.parametrize("shape", [(3, 9), (15, 141), (14, 17), (203,), (255,)])
def test_rows_that_end_in_part_of_a_packet(shape, dtype):
    def steps(u, v):
        for t in range(len(v)):
            w = np.zeros_like(u)
            w[..., 1:] = u[..., :-1] - v[t]
            u += w
            u[..., 1:] = u[..., :-1]
            v[t % 3 :] = v[t % 3 :] + 1
            u = u - w[..., ::-1]
        return u

    def arguments():
        return (np.arange(np.prod(shape)).reshape(shape) % 7).astype(dtype), np.ones(
            shape[-1] % 19 + 9, dtype
        )

    check(steps, arguments)
