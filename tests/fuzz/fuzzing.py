"""Runs random programs against NumPy. As a script, it prints a digest of each one's bits.

python tests/fuzz/fuzzing.py FIRST COUNT [--large] [--interpret] [--device NAME]
"""

import argparse
import contextlib
import ctypes
import hashlib
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
from comparison import sharing
from oracle import assert_same, jit, on_host, outcome
from random_programs import Inexact, Program

import numfuse as nf
from numfuse.backends.cpu import device as cpu
from numfuse.backends.cpu import tables
from numfuse.graph.sizes import current
from numfuse.graph.subgraphs import GraphKey
from numfuse.graph.verifier import verify_graph
from numfuse.kernel.interpreter import interpret
from numfuse.kernel.verifier import verify_kernel
from numfuse.lower.cpu.kernels import lower_for_cpu
from numfuse.nested import map_nested

RECORDED = "global calls; calls = 1"  # a side effect, which rules out replay


@contextlib.contextmanager
def verifying():
    """Verify each graph that is planned, and each kernel that is lowered for the CPU."""
    graph_of = GraphKey.graph

    def graph(graph_key):
        verify_graph(graph_of(graph_key.with_sizes(current, current)))
        return graph_of(graph_key)

    def lower(*args):
        verify_kernel(kernel := lower_for_cpu(*args))
        return kernel

    with mock.patch.object(GraphKey, "graph", graph), mock.patch.object(cpu, "lower_for_cpu", lower):
        yield


def interpreted(spec):
    """Stands for a compiled kernel: the runtime calls back into the interpreter."""
    kernel = lower_for_cpu(spec, cpu.target)

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)
    def entry(words, task):
        interpret(kernel, words[: _parameter_count(kernel.body)], [task])
        return 0

    return types.SimpleNamespace(entry=entry, address=ctypes.cast(entry, ctypes.c_void_p).value)


def _parameter_count(block):
    counts = [_parameter_count(inner) for instr in block.instrs for inner in instr.blocks]
    counts += [instr.attr + 1 for instr in block.instrs if instr.op == "param"]
    counts += [instr.attr.position + 1 for instr in block.instrs if instr.op == "buffer"]
    return max(counts, default=0)


def _without_signed_zeros(values):
    """Which zero a maximum gives is left open."""

    def change(x):
        is_float = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"
        return (type(x).__name__, x + 0) if is_float else x

    return map_nested(values, change)


def _strides(values):
    arrays = [x for x in values if type(x) is np.ndarray and x.size]
    return [[stride for stride, n in zip(x.strides, x.shape) if n > 1] for x in arrays]


def _around(array):
    """The bytes of its base that are no part of it. It erases the rest."""
    array[...] = 0
    return array.base.tobytes()


def _compare(program, compiled, extents):
    ours, theirs = program.arguments(extents), program.arguments(extents)
    actual, expected = outcome(compiled, ours), outcome(program.function(), theirs)
    if isinstance(actual, nf.StrictError):
        raise actual
    for pair in ((actual, expected), (ours, theirs)):
        assert_same(*map(_without_signed_zeros, pair), strides=False)
    for mine, numpys in zip(ours[:-3], theirs[:-3]):  # all around the arguments too
        assert numpys.base is None or _around(mine) == _around(numpys)
    is_small = not isinstance(expected, Exception) and all(x.nbytes < 1 << 18 for x in expected + theirs[:-2])
    if is_small:  # NumPy reuses a large temporary for the next result, and with it its order
        assert _strides(actual) == _strides(expected)
        assert sharing(actual, ours) == sharing(expected, theirs)


@contextlib.contextmanager
def _noting(program):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        error.add_note(f"seed {program.seed}, {program.extents}, {program.parameters}\n{program.source()}")
        raise


def check_program(program, device="cpu"):
    """Compare it with NumPy at two sizes, and return whether it ran wholly as kernels."""
    function = program.function(prologue=RECORDED if program.seed % 4 == 3 else "pass")
    sizes = (program.extents, program.other_extents)
    sizes = [extents for extents in sizes if not isinstance(program.checked(extents), Inexact)]
    with _noting(program), verifying():
        for strict in (True, False):
            with contextlib.suppress(nf.StrictError):
                compiled = jit(function, device, strict=strict)
                for extents in sizes:
                    _compare(program, compiled, extents)
                return strict


def check_eagerly(program, device="cpu"):
    """Run it outside `jit`, on arrays of numfuse that are private, or on every third seed shared."""
    if isinstance(program.checked(program.extents), Inexact):
        return
    is_shared = device == "cpu" and program.seed % 3 == 0
    ours, theirs = program.arguments(program.extents), program.arguments(program.extents)
    theirs[:-2] = theirs[:-2] if is_shared else map(np.array, theirs[:-2])
    ours[:-2] = [nf.asarray(x, device=device, copy=not is_shared) for x in ours[:-2]]

    with _noting(program), verifying():
        actual, expected = outcome(program.function(), ours), outcome(program.function(), theirs)
        for pair in ((map_nested(actual, on_host), expected), (map_nested(ours, on_host), theirs)):
            assert_same(*map(_without_signed_zeros, pair), strides=False)


def digest(program, device="cpu"):
    """The bits of its results, and of sums of them that do round."""
    function = program.function()

    def rounding(*args):
        results = function(*args)
        return results, [np.sin(x * 0.37).sum(axis) for x in results[-2:] for axis in (None, *range(x.ndim))]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = outcome(jit(rounding, device), program.arguments(program.extents))
    if isinstance(results, Exception):
        return type(results).__name__
    return hashlib.sha256(b"".join(x.tobytes() for part in results for x in part)).hexdigest()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--interpret", action="store_true")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.interpret:
        tables.compile_kernel = interpreted
    for seed in range(options.first, options.first + options.count):
        program = Program(seed, options.large)
        check_program(program, options.device)
        print(digest(program, options.device), flush=True)


if __name__ == "__main__":
    main()
