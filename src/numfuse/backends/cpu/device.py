"""The CPU as a device: it compiles blueprints, and holds the runtime that runs them."""

from __future__ import annotations

import operator
import os
import threading
from typing import NamedTuple

from numfuse.backends.cpu.compiler import Compiler, Loaded
from numfuse.backends.cpu.emitter import emit_kernel
from numfuse.backends.cpu.host import default_threads, find_processor
from numfuse.backends.cpu.runtime import layouts
from numfuse.backends.cpu.runtime.loader import Runtime
from numfuse.caches import Cache
from numfuse.lower.cpu import lower_for_cpu
from numfuse.schedule.blueprint import Blueprint


class Compiled(NamedTuple):
    code: str
    loaded: Loaded

    @property
    def address(self) -> int:
        return self.loaded.addresses["kernel"]


class _Tally(threading.local):
    compiles = 0  # kernels that this thread has sent to LLVM


compiler = Compiler(find_processor(os.environ.get("NUMFUSE_CPU")))
target = compiler.processor.target
runtime = Runtime(compiler)
tally = _Tally()
_kernels: Cache[Compiled] = Cache(1024)


def compile_kernel(blueprint: Blueprint) -> Compiled:
    compiled = _kernels.get(blueprint)
    if compiled is None:
        module = emit_kernel(lower_for_cpu(blueprint, target), compiler.processor)
        compiled = _kernels.put(blueprint, Compiled(module.text, compiler.load(module)))
        tally.compiles += compiled.loaded.compiled
    return compiled


def set_num_threads(count: int) -> None:
    """Let kernels use at most `count` threads, the caller's included. Results do not depend on it."""
    if operator.index(count) < 1:
        raise ValueError(f"set_num_threads: the count must be at least 1, not {count}")
    runtime[layouts.THREADS] = min(count, layouts.MAX_THREADS)


def empty_cache() -> None:
    """Give back the memory that is kept for reuse."""
    runtime.empty_pool()


def get_num_threads() -> int:
    """The most threads that a kernel uses."""
    return runtime[layouts.THREADS]


set_num_threads(default_threads())
