"""numfuse runs the NumPy code that you already have as fused native kernels."""

import numfuse.arrays  # noqa: F401  (registers the lazy forms)
from numfuse.arrays.array import Array
from numfuse.arrays.eager import asarray
from numfuse.arrays.memory import empty_cache, memcpy, memory_stats, synchronize
from numfuse.backends.cpu.device import get_num_threads, set_num_threads
from numfuse.backends.gpu.discovery import devices
from numfuse.backends.gpu.errors import DeviceError
from numfuse.backends.gpu.transfers import MemcpyDirection, track_transfers
from numfuse.errors import StrictError
from numfuse.schedule.gpu_limits import CooperativeMatrixLayout
from numfuse.tracing.explain import Report, explain
from numfuse.tracing.jit import Jitted, jit

__all__ = [
    "Array",
    "CooperativeMatrixLayout",
    "DeviceError",
    "Jitted",
    "MemcpyDirection",
    "Report",
    "StrictError",
    "asarray",
    "devices",
    "empty_cache",
    "explain",
    "get_num_threads",
    "jit",
    "memcpy",
    "memory_stats",
    "set_num_threads",
    "synchronize",
    "track_transfers",
]
