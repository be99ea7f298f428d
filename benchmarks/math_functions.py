"""Nanoseconds per element of each math function, beside NumPy or SciPy: one thread, data in the L1 cache.

Usage: python benchmarks/math_functions.py [--level avx2] [NAME ...]
"""

import argparse
import ctypes
import functools
import timeit

import numpy as np
import scipy.special

from numfuse.backends.cpu.compiler import Compiler
from numfuse.backends.cpu.emitter import emit_kernel
from numfuse.backends.cpu.host import find_processor
from numfuse.kernel.builder import KernelBuilder
from numfuse.ops.dtypes import F32, F64
from numfuse.ops.records import OPS

COUNT, PASSES, PACKETS = 1024, 256, 4
RANGES = {"arcsin": (-1, 1), "arccos": (-1, 1), "arctanh": (-1, 1), "arccosh": (1, 9)}


def build_kernel(op, dtype, arity, target):
    """A kernel that applies `op` to COUNT elements, PASSES times over."""
    builder, lanes = KernelBuilder(target.features), PACKETS * target.vector_bytes // dtype.itemsize

    def packet(i, _):
        operands = [builder.load(builder.buffer(k, dtype, written=False), i, lanes) for k in range(arity)]
        builder.store(builder.buffer(arity, dtype, written=True), i, op.expand(operands, dtype))

    builder.loop(0, PASSES, 1, [], lambda *_: builder.loop(0, COUNT, lanes, [], packet))
    return builder.finish(op.name)


def best_seconds(call, number):
    return min(timeit.repeat(call, number=number, repeat=15)) / number


def measure(op, dtype, compiler):
    """Nanoseconds per element: ours, and the reference's."""
    reference = op.ufunc or getattr(scipy.special, op.name)
    *operands, out = (
        np.random.default_rng(0)
        .uniform(*RANGES.get(op.name, (0.1, 6)), (reference.nin + 1, COUNT))
        .astype(dtype)
    )
    kernel = build_kernel(op, dtype, reference.nin, compiler.processor.target)
    loaded = compiler.load(emit_kernel(kernel, compiler.processor))
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(loaded.addresses["kernel"])
    pointers = np.array([array.ctypes.data for array in (*operands, out)])
    ours = best_seconds(functools.partial(run, pointers.ctypes.data, 0), 2) / (COUNT * PASSES)
    longer = [np.tile(array, 8) for array in (*operands, out)]  # so that the call's own cost is small
    return 1e9 * ours, 1e9 * best_seconds(functools.partial(reference, *longer), 5) / (8 * COUNT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--level", choices=["avx2", "sse"])
    options = parser.parse_args()
    compiler = Compiler(find_processor(options.level))
    inexact = [
        op.name for op in OPS.values() if "f" in op.rules and not op.exact(F64) and op.name != "float_power"
    ]
    print(f"{'':12}{'float32':>9}{'NumPy':>9}{'float64':>9}{'NumPy':>9}")
    for name in options.names or inexact:
        times = [time for dtype in (F32, F64) for time in measure(OPS[name], dtype, compiler)]
        print(f"{name:12}" + "".join(f"{time:9.3f}" for time in times))


if __name__ == "__main__":
    main()
