"""The engines that are compared, each in a module that is imported only by the process that times it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType

import numpy as np

NAMES = ("numpy", "numfuse", "numexpr", "numba", "jax", "torch")


@dataclass(frozen=True)
class Engine:
    # Returns the engine's version of a workload, which waits for its result, or None if it has none.
    compile: Callable[[FunctionType], Callable | None]
    # Turns an argument into the engine's own kind of value, before any timing.
    place: Callable = lambda argument: argument
    # Turns one result into a NumPy array, after any timing.
    fetch: Callable = np.asarray
    # Gives back pooled buffers, which would hide a call's memory.
    empty_pool: Callable[[], None] = lambda: None


def load(name) -> Engine:
    return importlib.import_module(f"{__name__}.{name}").ENGINE


def rebind(function, **names):
    """Return a copy of `function` that sees other values for some of its globals."""
    return FunctionType(function.__code__, function.__globals__ | names, function.__name__)


class Ports(dict):
    """An engine's rewritten workloads by name. Use it as a decorator to add one."""

    def __call__(self, port):
        self[port.__name__] = port
        return port

    def choose(self, function):
        return self.get(function.__name__, function)
