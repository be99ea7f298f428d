"""Functions and shapes that take every path of the GPU schedule, as `name: (function, arguments)`."""

import copy

import numpy as np
from oracle import assert_same

from numfuse.nested import leaves

rng = np.random.default_rng(4)
ULPS = 4


def is_inexact(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"


def copied(x):
    """A field of packed records stays one."""
    if isinstance(x, np.ndarray) and x.base is not None and x.base.dtype.names:
        return x.base.copy()["value"]
    return copy.deepcopy(x)


@np.errstate(all="ignore")
def check_case(compiled, function, arguments):
    """Results and arguments are within `ULPS` of their largest element, in their own dtype.

    NumPy's float32 drifts in sums down columns and in scans, so its answer in float64 is as good as its own.
    """
    ours, theirs = ([copied(x) for x in arguments] for _ in range(2))
    wide = [x.astype(np.result_type(x, float)) if is_inexact(x) else copied(x) for x in arguments]
    outcomes = (
        leaves([f(*given), given]) for f, given in ((compiled, ours), (function, theirs), (function, wide))
    )
    for actual, expected, precise in zip(*outcomes, strict=True):
        if not is_inexact(expected):
            assert_same(actual, expected)
            continue
        assert_same(actual, expected, atol=np.inf)  # all but the finite values
        largest = np.abs(precise[np.isfinite(precise)]).max(initial=0)
        error = np.fmin(np.abs(actual - precise), np.abs(actual - expected.astype(precise.dtype)))
        assert not (error > ULPS * float(np.finfo(expected.dtype).eps) * largest).any()


def floats(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def integers(high, *shape, dtype=np.int64):
    return rng.integers(0, high, shape).astype(dtype)


def complexes(*shape, dtype=np.complex64):
    return (floats(*shape) + 1j * floats(*shape)).astype(dtype)


def with_nans(array):
    array.flat[integers(array.size, 5)] = np.nan
    return array


def packed_field(count):
    records = np.zeros(count, [("flag", "u1"), ("value", "f8")])
    records["value"] = floats(count)
    return records["value"]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, weight):
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * weight, variance


def stencil(u):
    new = u.copy()
    new[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return new


def scale_in_place(x):
    x *= 2
    x[::3] = 0


def follow_in_place(links, table):
    links[:] = table[links]


def put(x, index, values):
    x[index] = values


def put_columns(x, index, values):
    x[:, index] = values


def put_pairs(x, rows, columns, values):
    x[rows, columns] = values


def many_operands(*arrays):
    return sum(array.T * k for k, array in enumerate(arrays, 2))


def many_sums(x):
    return [(x * k).sum(0) for k in range(2, 9)]


CASES = {
    # Element-wise
    "whole packets": (lambda x, y: x * y + 2, floats(4096), floats(4096)),
    "a ragged tail": (lambda x: np.exp(x) - 1, floats(1003)),
    "several packets a thread": (lambda x: x + 1, floats((1 << 20) + 1, dtype=np.float64)),
    "one element": (lambda x: x * 3, floats(1)),
    "broadcast": (lambda x, y, z: x * y + z, floats(7, 9, 16), floats(16), floats(7, 1, 1)),
    "odd rows": (lambda x, y: x - y, floats(33, 37), floats(37)),
    "shifted": (lambda x: x[1:] - x[:-1], floats(1001)),
    "reversed": (lambda x: x[::-1] + x, floats(1024)),
    "reversed and ragged": (lambda x: x[::-1] + x, floats(1023)),
    "interleaved": (lambda x: x[:, 0] * x[:, 2], floats(501, 3)),
    "bytes": (
        lambda x, y: (x + y) // 3,
        integers(256, 1001, dtype=np.uint8),
        integers(256, 1001, dtype=np.uint8),
    ),
    "integer division": (
        np.divmod,
        integers(1 << 31, 99, dtype="i4") - 9999,
        (integers(99, 99, dtype="i4") - 50) | 1,
    ),
    "halves": (lambda x: x * x, floats(1001, dtype=np.float16)),
    "booleans": (lambda x: (x > 0) ^ (x < 1), floats(1001)),
    "complex": (lambda z: z * z.conj() + z, complexes(1001)),
    "packed records": (lambda x: x * 2, packed_field(100)),
    "written packed records": (scale_in_place, packed_field(100)),
    "a rare path": (np.sin, floats(1000) * 10.0 ** integers(12, 1000, dtype=np.float32)),
    "math in float64": (
        lambda x, y: (x / y, np.sqrt(x * x + 1), np.tanh(x), np.log1p(y * y), np.sin(x * 1e9)),
        *(floats(1001, dtype=np.float64) for _ in range(2)),
    ),
    "a stencil": (stencil, floats(40, 64)),
    "joined": (lambda x, y: np.concatenate([x, y, x]) * 2, floats(101), floats(50)),
    "in place": (scale_in_place, floats(1001)),
    "more words than push constants": (many_operands, *(floats(9, 7 + k)[:, :7] for k in range(14))),
    # Transposes
    "a transpose": (lambda x: x.T.copy(), floats(70, 45)),
    "a batch of transposes": (
        lambda x, y: x + y.transpose(0, 2, 1),
        complexes(3, 33, 40),
        complexes(3, 40, 33),
    ),
    "a transpose of bytes": (lambda x: x.T.copy(), integers(100, 64, 64, dtype=np.int8)),
    # Reductions
    "a short sum": (np.sum, floats(100)),
    "a split sum": (lambda x: (x.sum(), (x * x).mean()), floats(100_003) + 1),
    "a split sum of slices": (lambda x: x[:, :-1].sum(), floats(500, 100) + 1),
    "a sum beside a store": (lambda x: (x * 2, x.max()), floats(50_000)),
    "short rows": (lambda x: x.sum(1), floats(300, 12)),
    "rows for a subgroup": (lambda x: x.min(1), with_nans(floats(70, 200))),
    "rows for a task": (lambda x: x.sum(1), floats(20, 4001, dtype=np.float64)),
    "split rows": (lambda x: x.sum(1), floats(5, 40_000) + 1),
    "columns": (lambda x: x.sum(0), floats(30, 256)),
    "split columns": (lambda x: x.mean(0), floats(9000, 72)),
    "many long columns": (lambda x: x.min(0), floats(4200, 512)),
    "odd columns": (lambda x: x.max(0), floats(5000, 35)),
    "a tall table": (lambda x: x.sum(0), floats(40_000, 3) + 1),
    "channels": (lambda x: x.var((0, 2, 3)), floats(8, 6, 20, 20)),
    "a middle axis": (lambda x: x.sum(1), integers(100, 6, 500, 16, dtype=np.uint8)),
    "many column sums": (many_sums, floats(500, 128)),
    "argmax": (lambda x: (x.argmax(), x.argmin(0), x.argmax(1)), integers(50, 300, 200, dtype=np.int32)),
    "any and all": (lambda x: ((x > 3).any(1), (x > -9).all()), floats(40, 900)),
    "a complex sum": (lambda z: z.sum(1), complexes(20, 600, dtype=np.complex128)),
    "products": (lambda x: (x.prod(1), x[0].prod()), np.array([[2, 0.5] * 1501, 3 - np.arange(3002)])),
    "distances": (lambda x, y: ((x[:, None] - y) ** 2).sum(-1).min(1), floats(50, 20), floats(60, 20)),
    # Rows with several passes
    "softmax in registers": (softmax, floats(37, 1000)),
    "softmax of odd rows": (softmax, floats(37, 77)),
    "softmax of long rows": (softmax, floats(16, 20_000)),
    "softmax of few very long rows": (softmax, floats(16, 33_001)),
    "softmax of many rows too long to hold": (softmax, floats(33, 8201)),
    "softmax of rows in pairs": (softmax, floats(37, 250)),
    "layer norm": (layer_norm, floats(50, 768), floats(768)),
    "layer norm in float64": (layer_norm, floats(9, 300, dtype=np.float64), floats(300, dtype=np.float64)),
    "short columns in two passes": (lambda x: x - x.mean(0), floats(20, 100)),
    # Scans
    "a short scan": (np.cumsum, floats(100)),
    "a scan of halves": (np.cumsum, integers(3, 300, dtype=np.float16)),
    "a split scan": (np.cumsum, integers(100, 100_003)),
    "a split scan of floats": (np.cumsum, floats(60_000) + 1),
    "running products": (lambda x: x.cumprod(1), np.array([[2, 0.5] * 200, [2**40] * 200 + [0] * 200])),
    "scans of rows": (lambda x: np.maximum.accumulate(x, 1), floats(30, 3000)),
    "scans of columns": (lambda x: x.cumsum(0), integers(9, 6000, 24)),
    "scans of a tall table": (lambda x: x.cumsum(0), integers(9, 20_000, 3)),
    "a complex scan": (lambda z: z.cumsum(1), complexes(9, 300)),
    # Indices
    "a gather": (lambda x, i: x[i] * 2, floats(500), integers(500, 1001)),
    "a gather of rows": (lambda x, i: x[i], floats(50, 64), integers(50, 300)),
    "indices overwritten": (follow_in_place, integers(700, 1001), integers(1 << 40, 700)),
    "a search": (np.searchsorted, np.sort(floats(777)), floats(1001)),
    "a short scatter": (put, floats(10), integers(10, 40), floats(40)),
    "a scatter of one value": (put, floats(900), integers(900, 500), 1.5),
    "a scatter": (put, floats(100), integers(100, 3001), floats(3001)),
    "a scatter of rows": (put, complexes(40, 24), integers(40, 200), complexes(200, 24)),
    "a scatter of columns": (put_columns, floats(9, 40), integers(40, 200), floats(9, 200)),
    "a scatter of pairs": (put_pairs, floats(9, 8), integers(9, 20, 1), integers(8, 30), floats(20, 30)),
    "added at": (np.add.at, floats(7), integers(7, 5000), floats(5000) + 1),
    "rows added at": (np.add.at, floats(30, 16), integers(30, 300), floats(300, 16)),
    "counted at": (np.add.at, integers(9, 50), integers(50, 1000), 1),
    "largest at": (np.maximum.at, floats(70), integers(70, 400), floats(400)),
    "a histogram": (lambda x: np.histogram(x, 20, (-3, 3)), floats(3000, dtype=np.float64)),
    # Sorts
    "a sort": (np.sort, with_nans(floats(5003))),
    "a sort of short rows": (np.sort, integers(50, 100, 7, dtype=np.int16)),
    "a sort of columns": (lambda x: np.sort(x, 0), floats(100, 9, dtype=np.float16)),
    "a stable argsort": (lambda x: np.argsort(x, kind="stable"), integers(20, 6, 1000, dtype=np.uint8)),
    # Through the host
    "an opaque step": (lambda x: np.fft.fft(x * 2).real + 1, floats(64, dtype=np.float64)),
}
