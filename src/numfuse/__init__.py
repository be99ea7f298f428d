"""numfuse runs the NumPy code that you already have as fused native kernels."""

import numfuse.arrays  # noqa: F401  (registers the lazy forms)
from numfuse.arrays.array import Array
from numfuse.arrays.eager import asarray
from numfuse.backends.cpu.device import empty_cache, get_num_threads, set_num_threads
from numfuse.errors import StrictError
from numfuse.tracing.explain import Report, explain
from numfuse.tracing.jit import Jitted, jit

__all__ = [
    "Array",
    "Jitted",
    "Report",
    "StrictError",
    "asarray",
    "empty_cache",
    "explain",
    "get_num_threads",
    "jit",
    "set_num_threads",
]
