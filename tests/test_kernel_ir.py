"""The kernel IR's interpreter against LLVM, its verifier against broken kernels, and its printer."""

import collections

import numpy as np
import pytest
from elementwise import (
    assert_nowhere,
    available_levels,
    compile_elementwise,
    compile_interpreted,
    compile_native,
    compile_ops,
    differing,
    edge_values,
    every_combination,
    loops_of,
    make_complex,
    random_bits,
)

from numfuse.errors import InvalidIR
from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.interpreter import interpret
from numfuse.kernel.ir import Instr
from numfuse.kernel.printer import format_kernel
from numfuse.kernel.verifier import verify_kernel
from numfuse.ops.dtypes import BOOL, C64, F16, F32, F64, I8, I32, I64, SUPPORTED, U8, U64, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Features, lookup, select, with_slow_path

DTYPES = sorted(SUPPORTED, key=str)
on_both_backends = pytest.mark.parametrize("backend", [compile_native, compile_interpreted])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def build(body, threads=1, fma=False):
    builder = KernelBuilder(Features(fma=fma, half=False))
    body(builder)
    return builder.finish("example", threads)


def addresses(*arrays):
    return [array.ctypes.data for array in arrays]


def output(b, dtype=I64, position=0):
    return b.buffer(position, dtype, written=True)


# The operation records


def calls_by_operands():
    """Every record in every loop, by operand dtypes, so that one kernel tests many."""
    calls = collections.defaultdict(list)
    for op in OPS.values():
        for dtypes, result in loops_of(op.ufunc) if op.ufunc else ():
            calls[dtypes].append((op.name, result))
    for t in DTYPES:
        calls[t,] += [("real", component(t)), ("imag", component(t)), ("byteswap", t)]
        calls[t,] += [("cast", other) for other in DTYPES if t.kind not in "fc" or other.kind not in "iu"]
        calls[BOOL, t, t].append(("where", t))
        if t.kind != "c":
            calls[t,].append(("bitcast", np.dtype(f"i{t.itemsize}")))
    for t in (F16, F32, F64):
        calls[t,] += [("frexp_exponent", I32), ("frexp_mantissa", t), ("modf_fraction", t)]
        calls[t,] += [(name, t) for name in ("erf", "erfc", "ndtr", "expit", "gammaln")]
        calls[t, t].append(("xlogy", t))
        calls[t, t].append(("gaussian", t))
    for t in (t for t in DTYPES if t.kind in "fc"):
        calls[t, t] += [("strong_multiply", t), ("strong_divide", t)]
        calls[t, t, t].append(("with_slope", t))
        calls[t, t] += [("divide_or_nan", t), ("times_inverse_or_nan", t)] * (t.kind == "c")
    calls[F32, F32].append(("complex", C64))
    u64 = np.dtype("u8")
    calls[u64,] += [
        (f"random_{name}", t) for name in ("uniform", "exponential", "normal") for t in (F32, F64)
    ]
    calls[u64,].append(("random_bits", u64))
    calls[(I64,) * 3].append(("power_remainder", I64))
    calls[(I64,) * 4].append(("product_remainder", I64))
    calls[u64, u64].append(("random_below", u64))
    calls[u64, F64] += [("random_gamma", F64), ("random_poisson", F64)]
    calls[F64,] += [("standard", F64), ("persist", F64)]
    calls[BOOL,].append(("unlikely", BOOL))
    calls[F32,].append(("to_bfloat16", np.dtype("u2")))
    calls[np.dtype("u2"),].append(("from_bfloat16", F32))
    return calls


CALLS = calls_by_operands()


def sample(rng, dtype):
    if dtype.kind == "c":
        return make_complex(sample(rng, component(dtype)), sample(rng, component(dtype)))
    edges = edge_values(dtype)
    kinds = [rng.choice(edges, 48), random_bits(rng, dtype, 20), rng.uniform(-8, 8, 28).astype(dtype)]
    return np.concatenate([*kinds, np.resize(edges, 32)])


def test_the_calls_cover_every_record():
    assert {name for calls in CALLS.values() for name, _ in calls} == OPS.keys()


@pytest.mark.parametrize("level", available_levels())
@pytest.mark.parametrize("dtypes", CALLS, ids=lambda dtypes: "-".join(map(str, dtypes)))
def test_every_record_gives_the_bits_that_llvm_gives(dtypes, level):
    rng = np.random.default_rng(0)
    calls, operands = CALLS[dtypes], [sample(rng, dtype) for dtype in dtypes]
    native = compile_ops(calls, dtypes, level, packets=1)(*operands)
    interpreted = compile_ops(calls, dtypes, level, lanes=128, backend=compile_interpreted)(*operands)
    for (name, _), actual, expected in zip(calls, interpreted, native):
        assert_nowhere(differing(actual, expected), name, operands, actual, expected)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_fma_rounds_once(dtype):
    eps, top, least = (getattr(np.finfo(dtype), name) for name in ("eps", "max", "smallest_subnormal"))
    cases = [
        (1 + eps, 1 - eps, -1, -(eps**2)),
        (1 + eps, (1 - eps) * eps / 2, 1 + eps, 1 + eps),  # just short of a tie, even in twice the width
        (top, 2, -top, top),
        (top, 2, -np.inf, -np.inf),
        (top, -2, 1, -np.inf),
        (least, -0.25, 0, -0.0),
        (-0.0, 1, -0.0, -0.0),
        (np.inf, 0, 1, np.nan),
    ]
    *operands, expected = np.array(cases, dtype).T.copy()
    actual = np.empty_like(expected)

    def body(b):
        x, y, z = (b.load(b.buffer(k, dtype, written=False), b.index(0), len(cases)) for k in (1, 2, 3))
        b.store(output(b, dtype), b.index(0), x.native("fma", y, z))

    interpret(build(body, fma=True), addresses(actual, *operands))
    assert_nowhere(differing(actual, expected), "fma", operands, actual, expected)


def test_signed_division_truncates():
    a, b = every_combination(np.array([-128, -7, 0, 7, 127], I8), np.array([-128, -2, 1, 2], I8))
    run = compile_elementwise(lambda a, b: [a / b, a.native("rem", b)], [I8, I8], backend=compile_interpreted)
    quotient, remainder = run(a, b)
    assert (quotient == np.trunc(a / b)).all() and (remainder == np.fmod(a, b)).all()


# Lanes, memory and control flow


@on_both_backends
def test_masked_packets_in_tasks(backend):
    def body(b):
        source, start = b.buffer(1, F32, written=False), b.task() * 8
        mask = b.between(0, (b.param(2, I64) - start).native("min", 8), 8)
        b.prefetch(source, start + 10**9)
        b.store(output(b, F32), start, b.load(source, start, 8, mask) * b.param(3, F32), mask)

    x, out = np.arange(13, dtype=F32), np.zeros(16, F32)
    backend(build(body))([*addresses(out, x), 13, int(np.float32(-0.5).view(I32))], 2)
    assert out.tolist() == [*(x * -0.5), 0, 0, 0]


@on_both_backends
def test_gathers_scatters_and_shuffles(backend):
    def body(b):
        ramp = b.ramp(4)
        field = b.load(b.buffer(1, I64, written=False, unit=1), 28 - ramp * 9, 4, ramp.ne(2))
        b.store(output(b), b.index(0), b.shuffle([field, ramp], [0, 7, 1, 2, 3, 5, 5, 4]))
        b.store(output(b), 8 + (ramp >> 1), field, ramp < 3)

    records, out = np.array([(0, 10 + k) for k in range(4)], "u1,i8"), np.full(10, -1)
    backend(build(body))(addresses(out, records))
    assert out.tolist() == [13, 3, 12, 0, 10, 1, 1, 0, 12, 0]


@on_both_backends
def test_any_byte_but_zero_is_true(backend):
    def body(b):
        flags = b.load(b.buffer(1, BOOL, written=False), b.index(0), 4)
        b.store(output(b, BOOL), b.index(0), flags & b.param(2, BOOL))
        b.store(output(b, BOOL), b.index(4), b.any(flags))

    flags, out = np.array([0, 1, 2, 255], U8), np.zeros(5, U8)
    backend(build(body))([*addresses(out, flags), 4])
    assert out.tolist() == [0, 1, 1, 1, 1]


@on_both_backends
@pytest.mark.parametrize(("n", "expected"), [(0, [0, 1]), (7, [13, 21])])
def test_loops_branches_and_scratch(backend, n, expected):
    def body(b):
        def step(_, pair):
            total = pair[0] + pair[1]
            return b.branch(total > 1, lambda: [pair[1], total], lambda: [total, pair[1]])

        kept = b.scratch(b.param(1, I64) + 2, I64)
        pair = b.loop(0, b.param(1, I64) * 3, 3, [b.index(0), b.index(1)], step)
        b.store(kept, b.param(1, I64), b.shuffle(pair, [0, 1]))
        b.store(output(b), b.index(0), b.load(kept, b.param(1, I64), 2))

    out = np.zeros(2, I64)
    backend(build(body))([*addresses(out), n])
    assert out.tolist() == expected


def triangle(n):
    return n.builder.loop(0, n, 1, [n], lambda i, total: [total[0] + i])


@on_both_backends
def test_a_routine_loops_in_each_lane(backend):
    (out,) = compile_elementwise(lambda n: [with_slow_path(n > 2, -n, triangle, n)], [I64], backend=backend)(
        range(6)
    )
    assert out.tolist() == [0, -1, -2, 6, 10, 15]


# Threads


def sum_rows(b, synchronised=True):
    """Eight threads sum a row of 21: by exchanges in fours, then through shared memory."""
    source, shared = b.buffer(1, F64, written=False), b.scratch(b.index(2), F64)
    start, zero = b.task() * 21, b.const(0, F64)
    (total,) = b.loop(b.thread(), 21, 8, [zero], lambda i, now: [now[0] + b.load(source, start + i)])
    for distance in (2, 1):
        total = total + b.exchange(total, distance)
    b.branch((b.thread() & 3).eq(0), lambda: b.store(shared, b.thread() / 4, total))
    if synchronised:
        b.barrier()
    total = b.load(shared, b.index(0)) + b.load(shared, b.index(1))
    b.branch(b.thread().eq(0), lambda: b.store(output(b, F64), b.task(), total))


def test_threads_cooperate():
    x, out = np.arange(63.0).reshape(3, 21), np.zeros(3)
    compile_interpreted(build(sum_rows, threads=8))(addresses(out, x), [2, 0])
    assert out.tolist() == [x[0].sum(), 0, x[2].sum()]


def test_a_missing_barrier_shows():
    x, out = np.ones(21), np.zeros(1)
    interpret(build(lambda b: sum_rows(b, synchronised=False), threads=8), addresses(out, x))
    assert np.isnan(out[0])


RUN_TIME_FAULTS = {
    "division traps": lambda b: b.thread() / b.task(),
    "leaves its table": lambda b: lookup([1, 2], b.task() - 1, I64),
    "leaves the packet": lambda b: b.between(0, 5, 4).convert(I64),
    "leaves scratch": lambda b: b.load(b.scratch(b.index(1), I64), b.thread()),
    "do not all meet": lambda b: b.branch(b.thread().eq(0), b.barrier) or b.task(),
}


@pytest.mark.parametrize("message", RUN_TIME_FAULTS)
def test_the_interpreter_reports(message):
    out = np.zeros(4, I64)
    kernel = build(lambda b: b.store(output(b), b.index(0), RUN_TIME_FAULTS[message](b)), threads=2)
    with pytest.raises(InvalidIR, match=message):
        interpret(kernel, addresses(out))


# The verifier


def escaped(b):
    inside = []
    b.branch(b.task().eq(0), lambda: inside.append(b.load(output(b), b.task())))
    return inside[0]


def varying_on_the_second_round(b):
    def step(_, carried):
        b.branch(carried[0] > 0, b.barrier)
        return [carried[1], b.thread()]

    return b.loop(0, 3, 1, [b.task(), b.task()], step)[0]


def reads_the_task(x):
    return [x + x.builder.task()]


def barrier_if(b, value):
    b.branch(value > 0, b.barrier)
    return value


def either(b, condition, make_yes):
    return b.branch(condition, lambda: [make_yes(b)], lambda: [b.index(0)])[0]


def real(b, dtype=F64):
    return b.param(1, dtype)


BROKEN = [
    ("an operand is not defined", escaped),
    ("result is not a number defined", lambda b: either(b, b.task() > 0, escaped)),
    ("an operand is not a number", lambda b: output(b) + 1),
    ("no such operation", lambda b: b.task().native("pow", 2)),
    ("no such type", lambda b: real(b, C64)),
    (r"expected operands \(float64, float64\), but got \(int64, float64\)", lambda b: b.task() + real(b)),
    ("expected operands", lambda b: real(b).native("add")),
    ("expected operands", lambda b: b.ramp(4) + b.ramp(8)),
    ("expected operands", lambda b: select(b.task(), b.task(), 1)),
    ("expected result", lambda b: b.emit("lt", I64, b.task(), b.task())),
    ("does not take float64", lambda b: real(b) & real(b)),
    ("does not take float16", lambda b: real(b, F16) + 1),
    ("cannot give bool", lambda b: b.task().convert(BOOL)),
    ("differ in width", lambda b: real(b, F32).bitcast(U64)),
    ("float16 converts only", lambda b: real(b).convert(F16)),
    ("lacks the feature 'fma'", lambda b: real(b).native("fma", 1, 2)),
    ("does not pick", lambda b: b.shuffle([b.ramp(4)], [0, 4])),
    ("expected operands", lambda b: b.load(output(b), real(b, I32))),
    ("expected operands", lambda b: b.load(output(b), b.ramp(4), 8)),
    ("expected operands", lambda b: b.store(output(b), b.task(), real(b))),
    ("expected operands", lambda b: b.store(output(b), b.task(), b.ramp(4), b.task() > 0)),
    ("read-only", lambda b: b.store(b.buffer(1, I64, written=False), b.task(), b.task())),
    ("expected bounds", lambda b: b.loop(0, real(b), 1, [b.task()], lambda i, _: [i])[0]),
    ("step is not positive", lambda b: b.loop(3, 0, -1, [b.task()], lambda i, _: [i])[0]),
    ("expected block results", lambda b: b.loop(0, 3, 1, [real(b)], lambda i, _: [i])[0]),
    ("expected operands", lambda b: b.branch(b.ramp(4) > 0, b.barrier)),
    ("second block's results", lambda b: b.branch(b.task() > 0, lambda: [b.task()])[0]),
    ("arguments alone", lambda b: with_slow_path(b.task() > 0, b.task(), reads_the_task, b.task())),
    ("no partner", lambda b: b.exchange(b.thread(), 4)),
    ("length depends on the thread", lambda b: b.load(b.scratch(b.thread(), I64), b.task())),
    ("not all threads arrive", lambda b: barrier_if(b, b.load(output(b), b.thread()))),
    (
        "not all threads arrive",
        lambda b: b.loop(b.thread(), 9, 4, [real(b)], lambda _, x: [b.exchange(*x, 1)])[0],
    ),
    ("not all threads arrive", lambda b: barrier_if(b, either(b, b.thread() > 0, KernelBuilder.task))),
    ("not all threads arrive", varying_on_the_second_round),
]


@pytest.mark.parametrize(("message", "fragment"), BROKEN)
def test_the_verifier_rejects(message, fragment):
    def body(b):
        if isinstance(value := fragment(b), Instr):  # stored, or else it would be dropped as dead
            b.store(output(b, value.dtype), b.index(0), value)

    with pytest.raises(InvalidIR, match=message):
        verify_kernel(build(body, threads=4))


def test_a_uniform_loop_may_carry_varying_values_past_a_barrier():
    def body(b):
        def step(i, carried):
            return [barrier_if(b, carried[0] + i), b.exchange(carried[1], 1)]

        uniform, varying = b.loop(0, b.task(), 1, [b.task(), b.thread()], step)
        b.store(output(b), barrier_if(b, uniform), varying)

    verify_kernel(build(body, threads=4))


# The printer


def test_the_text_of_a_kernel():
    def body(b):
        b.store(
            output(b), b.task(), with_slow_path(b.task() > 0, b.ramp(4), triangle, b.task()), streaming=True
        )

    assert format_kernel(build(body, threads=2)) == TEXT


TEXT = """\
example() on 2 threads:
  %0: int64 = buffer 0 (unit 8, written)
  %1: int64 = task
  %2: int64 = const 0
  %3: bool = lt %2, %1
  %4: int64x4 = ramp
  %5: int64x4 = splat %1
  %6: boolx4 = splat %3
  %7 = if unlikely %3
    then:
      %8 = call triangle %5
      %9: int64x4 = result 0 %8
      %10: int64x4 = select %6, %9, %4
      yield %10
    else:
      yield %4
  %11: int64x4 = result 0 %7
  %12 = store streaming %0, %1, %11

triangle(%0: int64):
  %1: int64 = const 0
  %2: int64 = const 1
  %3 = loop %1, %0, %2, %0
    do %4: int64, %5: int64:
      %6: int64 = add %5, %4
      yield %6
  %7: int64 = result 0 %3
  return %7"""
