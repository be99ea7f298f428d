"""The rules of `scipy.spatial.distance`. A distance is a reduction over the coordinates of a pair."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numfuse.arrays.arguments import pass_on
from numfuse.arrays.array import Array
from numfuse.arrays.numpy.indexing import pick
from numfuse.arrays.numpy.shapes import expand_dims, is_contiguous, ravel
from numfuse.arrays.operands import as_array, as_target, as_typed, deliver
from numfuse.arrays.primitives import copy, iota
from numfuse.arrays.rules import lazy, xp
from numfuse.arrays.symbols import specialise
from numfuse.errors import Unsupported
from numfuse.ops.dtypes import F64, I64


def _cosine(u: Array, v: Array) -> Array:
    lengths = [xp.sqrt((x * x).sum(-1)) for x in (u, v)]
    return 1 - xp.clip(u[:, 0] @ v[0].T / (lengths[0] * lengths[1]), -1, 1)


def _canberra(u: Array, v: Array) -> Array:
    size = abs(u) + abs(v)
    return (abs(u - v) / (size + (size == 0))).sum(-1)


def _minkowski(u: Array, v: Array, p: Any = 2.0) -> Array:
    if isinstance(p, Array) or not (p := specialise(p)) > 0:
        raise Unsupported("`p` is an array, or is not positive")
    if metric := {1: "cityblock", 2: "euclidean", float("inf"): "chebyshev"}.get(p):
        return _METRICS[metric](u, v)
    return (abs(u - v) ** p).sum(-1) ** (1 / p)


_METRICS: dict[str, Callable[..., Array]] = {
    "euclidean": lambda u, v: xp.sqrt(xp.square(u - v).sum(-1)),
    "sqeuclidean": lambda u, v: xp.square(u - v).sum(-1),
    "cityblock": lambda u, v: abs(u - v).sum(-1),
    "chebyshev": lambda u, v: xp.fmax(xp.fmax.reduce(abs(u - v), -1), 0),
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(*(x - x.mean(-1, keepdims=True) for x in (u, v))),
    "canberra": _canberra,
    "braycurtis": lambda u, v: abs(u - v).sum(-1) / abs(u + v).sum(-1),
    "hamming": lambda u, v: (u != v).mean(-1),
}


@lazy("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    a, b = as_array(XA), as_array(XB)
    if a.ndim != 2 or b.ndim != 2 or a.dims[1] != b.dims[1]:
        raise ValueError("the points do not have the same number of coordinates")
    if type(metric) is not str or metric not in _METRICS:
        raise Unsupported(f"it is compiled for the metrics {', '.join(_METRICS)}")
    if "c" in (a.dtype.kind, b.dtype.kind) or a.dims[1] == 0:
        raise Unsupported("the coordinates are complex, or there are none")
    if out is not None and not is_contiguous(as_target(out)):
        raise Unsupported("`out` is not contiguous")
    u, v = expand_dims(as_typed(a, F64), 1), expand_dims(as_typed(b, F64), 0)
    return deliver(copy(pass_on(_METRICS[metric], u, v, **options), (0, 1)), out)


def _start_of_row(row: Array, count: int) -> Array:
    """Among the pairs of so many points, in the order of a matrix's upper triangle."""
    return row * (2 * count - 1 - row) >> 1


@lazy("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Array:
    if "out" in options or (count := int(as_array(X).dims[0])) < 2:
        raise Unsupported("it is compiled for two points or more, and without `out`")
    pair, width = iota(count * (count - 1) // 2), 2 * count - 1
    row = as_typed((width - xp.sqrt(width * width - 8 * pair)) / 2, I64)
    column = pair - _start_of_row(row, count) + row + 1
    return pick(ravel(cdist(X, X, metric, **options)), 0, row * count + column)


@lazy("scipy.spatial.distance.squareform")
def squareform(X: Any, force: Any = "no", checks: Any = True) -> Array:
    pairs = as_array(X)
    if pairs.ndim != 1 or force != "no" or pairs.dtype.kind not in "iuf":
        raise Unsupported("it is compiled for a vector of real numbers")
    count = math.isqrt(2 * (length := int(pairs.dims[0]))) + 1
    if not length or count * (count - 1) != 2 * length:
        raise Unsupported("the length is not the number of pairs of any points")
    row, column = expand_dims(iota(count), 1), iota(count)
    first, second = xp.minimum(row, column), xp.maximum(row, column)
    pair = xp.clip(_start_of_row(first, count) + second - first - 1, 0, length - 1)
    return copy(xp.where(row == column, as_typed(0, pairs.dtype), pick(pairs, 0, pair)), (0, 1))
