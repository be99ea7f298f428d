"""The measurements of `benchmarks.gpu`. Calls are queued in batches, which are timed until all have run."""

import statistics
import time

import numpy as np

from benchmarks import gpu_engines
from benchmarks.measure import BATCH_SECONDS, BATCHES
from benchmarks.workloads import WORKLOADS

# Each has the number of arrays that it reads or writes. The first is the floor for the others.
STREAMS = {
    "copy": (None, 2),
    "a * x + y": (lambda x, y: 2.5 * x + y, 3),
    "sum": (lambda x, y: x.sum(), 1),
    "sums of rows": (lambda x, y: x.sum(1), 1),
    "sums of columns": (lambda x, y: x.sum(0), 1),
    "centred rows": (lambda x, y: x - x.mean(1, keepdims=True), 2),
    "x + transpose": (lambda x, y: x + y.reshape(4096, -1).T, 3),
    "running sums": (lambda x, y: x.cumsum(1), 2),
}
COPIES = ("upload", "download", "pinned upload", "pinned download")
CALLS = {"one kernel": lambda x, y: x * y + 2, "two kernels": lambda x, y: x[:100] - y.max()}
NORMS = [
    *(("batch NCHW", shape) for shape in [(64, 64, 112, 112), (64, 256, 56, 56), (64, 1024, 14, 14)]),
    *(("batch NHWC", shape) for shape in [(64, 112, 112, 64), (64, 56, 56, 256), (64, 14, 14, 1024)]),
    *((kind, (2**27 // row, row)) for kind in ("layer", "rms") for row in (1024, 8192, 65_536, 262_144)),
]


def on_engine(trial, engine, peer_device, *case):
    return trial(gpu_engines.load(engine, peer_device), *case)


def batch_seconds(engine, call, count):
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    engine.wait(result)
    return time.perf_counter() - start


def warm_seconds(engine, call):
    batch_seconds(engine, call, 4)
    count = 1
    while batch_seconds(engine, call, count) < BATCH_SECONDS:
        count *= 2
    return statistics.median(batch_seconds(engine, call, count) for _ in range(BATCHES)) / count


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype, copy=False)


def require_close(actual, expected, tolerance):
    actual, expected = (np.asarray(each, np.float64) for each in (actual, expected))
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error <= tolerance:
        raise AssertionError(f"its result is off by {error:.1e}")


def function(engine, name, size):
    """The seconds of the first call, and of a later one."""
    workload = WORKLOADS[name]
    given = workload.arguments(size)
    arguments = [engine.place(each) if isinstance(each, np.ndarray) else each for each in given]
    engine.wait(arguments)
    compiled = engine.compile(engine.port(workload.function))
    first = batch_seconds(engine, lambda: compiled(*arguments), 1)
    results = compiled(*arguments), workload.function(*given)
    for actual, expected in zip(*(each if isinstance(each, tuple) else [each] for each in results)):
        require_close(engine.fetch(actual), expected, 1e-9 if workload.dtype == "float64" else 1e-3)
    return first, warm_seconds(engine, lambda: compiled(*arguments))


def bandwidth(engine, name, nbytes):
    host = normal(nbytes // 4 // 4096, 4096)
    x, y = engine.place(host), engine.place(host[::-1].copy())
    if engine.library == "torch":
        import torch

        other = torch.from_numpy(host).pin_memory() if name.startswith("pinned") else torch.from_numpy(host)
        copy = torch.Tensor.copy_
    elif name.startswith("pinned"):
        return None
    else:
        from numfuse import memcpy as copy

        other = host
    if name in COPIES:
        pair = (x, other) if name.endswith("upload") else (other, x)
        return host.nbytes / warm_seconds(engine, lambda: copy(*pair))
    stream, arrays = STREAMS[name]
    compiled = engine.compile(stream) if stream else copy
    if stream:
        require_close(
            engine.fetch(compiled(x, y)), stream(host.astype(float), host[::-1].astype(float)), 1e-3
        )
    return arrays * host.nbytes / warm_seconds(engine, lambda: compiled(x, y))


def host_cost(engine, name):
    """The batches are shorter than a driver's queue, so the host never waits for the device."""
    compiled, x, y, times = engine.compile(CALLS[name]), *(engine.place(normal(4096)) for _ in "xy"), []
    for _ in range(50):
        start = time.perf_counter()
        for _ in range(100):
            result = compiled(x, y)
        times.append((time.perf_counter() - start) / 100)
        engine.wait(result)
    return statistics.median(times)


def product(engine, shape, fused):
    rows, depth, columns = shape
    given = [normal(*each, dtype=np.float16) for each in ((rows, depth), (depth, columns), (columns,))]
    layer = (lambda a, b, bias: (a @ b + bias).clip(0, None)) if fused else (lambda a, b, bias: a @ b)
    compiled, arguments = engine.compile(layer), [engine.place(each) for each in given]
    require_close(engine.fetch(compiled(*arguments)), layer(*(each.astype("f4") for each in given)), 2e-3)
    return warm_seconds(engine, lambda: compiled(*arguments))


def norm(engine, kind, shape):
    given, axis = normal(*shape, dtype=np.float16), 1 if kind == "batch NCHW" else len(shape) - 1
    dtype = np.float32 if kind.startswith("batch") else np.float16
    x, weight = engine.place(given), engine.place(np.ones(shape[axis], dtype))
    if engine.library == "torch":
        from torch.nn import functional as nn

        layers = {
            "batch NCHW": lambda x, w: nn.batch_norm(x, None, None, w, w, training=True),
            "batch NHWC": lambda x, w: nn.batch_norm(x.movedim(-1, 1), None, None, w, w, True).movedim(1, -1),
            "layer": lambda x, w: nn.layer_norm(x, w.shape, w, w),
            "rms": lambda x, w: nn.rms_norm(x, w.shape, w, eps=1e-5),
        }
    else:
        from numfuse import nn

        layers = dict.fromkeys(
            ("batch NCHW", "batch NHWC"), lambda x, w: nn.batch_norm(x, w, w, training=True, axis=axis)
        )
        layers |= {
            "layer": lambda x, w: nn.layer_norm(x, w, w),
            "rms": nn.rms_norm,
            "copy": lambda x, w: x.copy(),
        }
    compiled = engine.compile(layers[kind])
    # The data is standard already, so a norm changes it little, besides the bias of one.
    require_close(engine.fetch(compiled(x, weight))[:2], given[:2] + (kind not in ("rms", "copy")), 0.2)
    return warm_seconds(engine, lambda: compiled(x, weight))
