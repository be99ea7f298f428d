"""Measure one workload in one engine, inside that engine's process, and check it against NumPy."""

import numpy as np

from benchmarks import engines
from benchmarks.measure import describe_error, peak_bytes, timed, warm_seconds
from benchmarks.workloads import WORKLOADS

# Relative to an output's largest value. They allow for other orders of summation and other libms.
TOLERANCES = {"float32": 1e-4, "float64": 1e-9}


def start_engine(engine_name):
    """Return the seconds of a trivial first call, which pays for the engine's lazy imports and set-up."""
    engine = engines.load(engine_name)
    seconds, compiled = timed(engine.compile, increment)
    return seconds + timed(compiled, engine.place(np.ones(100)))[0] if compiled else None


def increment(x):
    return x + 1


def run_workload(engine_name, name, sizes):
    """Return a record for each size. One compiled function serves them all, as it would in a program."""
    engine, workload = engines.load(engine_name), WORKLOADS[name]
    compiled = engine.compile(workload.function)
    if compiled is None:
        return [{} for _ in sizes]
    return [run_size(engine, compiled, workload, size) for size in sizes]


def run_size(engine, compiled, workload, size):
    arguments = workload.arguments(size)
    expected = as_tuple(workload.function(*arguments))
    try:
        placed = [engine.place(argument) for argument in arguments]
        first, result = timed(compiled, *placed)
        check(engine, result, expected)
        del result
        warm = warm_seconds(compiled, *placed)
        check(engine, compiled(*placed), expected)
        engine.empty_pool()
        return {"first": first, "warm": warm, "memory": peak_bytes(compiled, *placed)}
    except Exception as error:
        return {"error": describe_error(error)}


class WrongResult(Exception):
    pass


def check(engine, result, expected):
    for output, wanted in zip(as_tuple(result), expected, strict=True):
        # numba returns every float scalar as a Python float, which has no dtype to check.
        actual = wanted.dtype.type(output) if type(output) is float else engine.fetch(output)
        if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            raise WrongResult(f"{actual.dtype} {actual.shape}, but NumPy gives {wanted.dtype} {wanted.shape}")
        error = np.max(np.maximum(actual, wanted) - np.minimum(actual, wanted))
        if not error <= allowed_error(wanted):
            raise WrongResult(f"differs from NumPy by {error:.3g}")


def allowed_error(wanted):
    if wanted.dtype == np.uint8:
        return 1  # A pixel is a truncated float, whose last bit can tip it.
    return TOLERANCES.get(wanted.dtype.name, 0) * np.abs(wanted).max()


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)
