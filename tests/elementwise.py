"""Runs an expansion on arrays through the CPU code generator alone, with no scheduler in between."""

import ctypes
import functools

import numpy as np

from numfuse.backends.cpu.compiler import Compiler
from numfuse.backends.cpu.emitter import emit_kernel
from numfuse.backends.cpu.host import find_processor
from numfuse.kernel.builder import KernelBuilder
from numfuse.ops.dtypes import I64

_PADDING = 256  # elements: more than any packet


@functools.cache
def compiler_for(level):
    return Compiler(find_processor(level))


def compile_elementwise(function, dtypes, level=None, packets=2):
    """Compile `function(*values) -> values` for real `dtypes`. The result maps 1-D arrays to a list of them."""
    compiler = compiler_for(level)
    target = compiler.processor.target
    lanes = max(1, packets * target.vector_bytes // max(dtype.itemsize for dtype in dtypes))
    builder = KernelBuilder(target.features)
    result_types = []

    def body(i, _):
        values = [builder.load(builder.buffer(k, t, written=False), i, lanes) for k, t in enumerate(dtypes, 1)]
        for k, result in enumerate(function(*values), len(dtypes) + 1):
            result_types.append(result.dtype)
            builder.store(builder.buffer(k, result.dtype, written=True), i, builder.splat(result, lanes))
        return []

    builder.loop(0, builder.param(0, I64), lanes, [], body)
    loaded = compiler.load(emit_kernel(builder.finish("elementwise"), compiler.processor))

    def run(*arrays):
        n = len(arrays[0])
        buffers = [np.resize(np.asarray(a, t), n + _PADDING) for a, t in zip(arrays, dtypes)]
        buffers += [np.empty(n + _PADDING, t) for t in result_types]
        parameters = np.array([n, *(buffer.ctypes.data for buffer in buffers)])
        kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(loaded.addresses["kernel"])
        kernel(parameters.ctypes.data, 0)
        return [buffer[:n] for buffer in buffers[len(dtypes) :]]

    return run
