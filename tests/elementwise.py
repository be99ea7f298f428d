"""Runs an expansion on arrays through the CPU code generator or the interpreter, with no scheduler."""

import contextlib
import ctypes
import functools

import mpmath
import numpy as np

from numfuse.backends.cpu.compiler import Compiler
from numfuse.backends.cpu.emitter import emit_kernel
from numfuse.backends.cpu.host import find_processor
from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.interpreter import interpret
from numfuse.kernel.verifier import verify_kernel
from numfuse.ops.dtypes import I64, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Complex

_PADDING = 256  # elements: more than any packet


@functools.cache
def compiler_for(level):
    return Compiler(find_processor(level))


def compile_native(kernel, level=None):
    """A function of the parameter words that runs tasks of `kernel` as machine code."""
    compiler = compiler_for(level)
    loaded = compiler.load(emit_kernel(kernel, compiler.processor))

    def run(words, tasks=1):
        entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(loaded.addresses["kernel"])
        parameters = np.array(words, I64)
        for task in range(tasks):
            assert entry(parameters.ctypes.data, task) == 0

    return run


def compile_interpreted(kernel, level=None):
    """The same as `compile_native`, through the verifier and the interpreter."""
    verify_kernel(kernel)
    return functools.partial(interpret, kernel)


def compile_elementwise(function, dtypes, level=None, packets=2, lanes=None, backend=compile_native):
    """Compile `function(*values) -> values` for real `dtypes`, to map 1-D arrays to a list of them."""
    target = compiler_for(level).processor.target
    lanes = lanes or max(1, packets * target.vector_bytes // max(dtype.itemsize for dtype in dtypes))
    builder = KernelBuilder(target.features)
    result_types = []

    def body(i, _):
        values = [
            builder.load(builder.buffer(k, t, written=False), i, lanes) for k, t in enumerate(dtypes, 1)
        ]
        for k, result in enumerate(function(*values), len(dtypes) + 1):
            result_types.append(result.dtype)
            builder.store(builder.buffer(k, result.dtype, written=True), i, builder.splat(result, lanes))
        return []

    builder.loop(0, builder.param(0, I64), lanes, [], body)
    kernel = backend(builder.finish("elementwise"), level)

    def run(*arrays):
        n = len(arrays[0])
        buffers = [np.resize(np.asarray(a, t), n + _PADDING) for a, t in zip(arrays, dtypes)]
        buffers += [np.empty(n + _PADDING, t) for t in result_types]
        kernel([n, *(buffer.ctypes.data for buffer in buffers)])
        return [buffer[:n] for buffer in buffers[len(dtypes) :]]

    return run


def available_levels():
    """The host's own features, and each narrower x86 level that it has."""
    levels = [None]
    for level in ("avx2", "sse"):
        with contextlib.suppress(ValueError):
            find_processor(level)
            levels.append(level)
    return levels


TARGETS = [(level, 1) for level in available_levels()] + [(None, 0)]  # as (level, packets)


def compile_ops(calls, dtypes, level=None, packets=2, **options):
    """Compile `calls`, pairs of an operation's name and its result dtype, on operands that may be complex."""

    def expand(*values):
        parts = iter(values)
        operands = [Complex(next(parts), next(parts)) if t.kind == "c" else next(parts) for t in dtypes]
        results = [OPS[name].expand(operands, dtype) for name, dtype in calls]
        return [part for result in results for part in (result if isinstance(result, Complex) else [result])]

    part_types = [component(t) for t in dtypes for _ in range(1 + (t.kind == "c"))]
    kernel = compile_elementwise(expand, part_types, level, packets, **options)

    def run(*arrays):
        parts = iter(kernel(*(p for a in arrays for p in ([a.real, a.imag] if a.dtype.kind == "c" else [a]))))
        return [make_complex(next(parts), next(parts)) if t.kind == "c" else next(parts) for _, t in calls]

    return run


def apply_op(name, *arrays, dtype=None, level=None, packets=2):
    """One operation on arrays. Its result has the first one's dtype, unless told otherwise."""
    calls = [(name, arrays[0].dtype if dtype is None else np.dtype(dtype))]
    return compile_ops(calls, [a.dtype for a in arrays], level, packets)(*arrays)[0]


def make_complex(re, im):
    """Unlike `re + 1j * im`, this keeps infinities and signed zeros."""
    return np.stack([re, im], axis=-1).view(f"c{2 * re.itemsize}")[..., 0]


def loops_of(ufunc):
    """The operand dtypes and the result dtype of each loop that the operation's record supports."""
    loops = {tuple(np.dtype(np.dtype(code).str) for code in text.replace("->", "")) for text in ufunc.types}
    return [
        (loop[:-1], loop[-1]) for loop in sorted(loops, key=str) if OPS[ufunc.__name__].supports(loop[:-1])
    ]


def edge_values(dtype):
    """The values of a real or complex type at which operations tend to go wrong."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, 63, 64, 100, info.bits - 1, info.bits, info.max // 2, info.max - 1, info.max]
        return np.array(sorted({n for m in near for n in (m, -m, ~m) if info.min <= n <= info.max}), dtype)
    if dtype.kind == "c":
        parts = np.array([0.0, -0.0, 1, -1, 2.5, -2.5, np.inf, -np.inf, np.nan], component(dtype))
        return make_complex(*every_combination(parts, parts))
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, info.max, np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def every_combination(*arrays):
    return [grid.ravel() for grid in np.meshgrid(*arrays)]


def random_bits(rng, dtype, count):
    """Values spread over every exponent of a real type, NaN included."""
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.where(np.isnan(values), dtype.type(np.nan), values) if dtype.kind == "f" else values


def differing(actual, expected):
    """Where two arrays differ in their bits, NaN payloads aside."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind == "c":
        return differing(actual.real, expected.real) | differing(actual.imag, expected.imag)
    if actual.dtype.kind != "f":
        return actual != expected
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    return ~(same | (np.isnan(actual) & np.isnan(expected)))


def assert_nowhere(wrong, what, operands, actual, expected):
    cases = [
        f"{[a[k] for a in operands]}: {actual[k]!r}, not {expected[k]!r}" for k in np.flatnonzero(wrong)[:5]
    ]
    assert not cases, f"{what} is wrong at {wrong.sum()} places:\n" + "\n".join(cases)


def ulp_errors(actual, exact, floor=0):
    """The distances from mpmath's numbers, in last places of their size, or of `floor` if that is larger."""
    info = np.finfo(actual.dtype)
    sizes = np.clip(np.maximum(np.array([abs(x) for x in exact], float), floor), info.tiny, info.max)
    units = np.ldexp(1.0, np.frexp(sizes)[1] - 1 - info.nmant).tolist()
    return np.array(
        [abs(mpmath.mpmathify(a) - x) / unit for a, x, unit in zip(actual.tolist(), exact, units)], float
    )


def numpy_is_consistent(x, dtype):
    """Where NumPy's vector loop and its scalar loop cast alike. Far out of range they may not."""
    packets = np.repeat(x, 16).astype(dtype)[::16]
    return ~differing(packets, np.repeat(x, 2)[::2].astype(dtype))
