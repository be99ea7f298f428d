"""Statistical and utility functions. Each reduces `axis`, by default all."""

from __future__ import annotations

import numpy as np

from numfuse.array_api._calls import Axes, DType, call
from numfuse.arrays.array import Array


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element is true."""
    return call(np.all, x, axis=axis, keepdims=keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element is true."""
    return call(np.any, x, axis=axis, keepdims=keepdims)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return call(np.max, x, axis=axis, keepdims=keepdims)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The arithmetic mean."""
    return call(np.mean, x, axis=axis, keepdims=keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return call(np.min, x, axis=axis, keepdims=keepdims)


def prod(x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    """The product. Narrow integers are widened to 64 bits first."""
    return call(np.prod, x, axis=axis, dtype=dtype, keepdims=keepdims)


def sum(x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    """The sum. Narrow integers are widened to 64 bits first."""
    return call(np.sum, x, axis=axis, dtype=dtype, keepdims=keepdims)


def std(x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The standard deviation, with `n - correction` degrees of freedom."""
    return call(np.std, x, axis=axis, ddof=correction, keepdims=keepdims)


def var(x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The variance, with `n - correction` degrees of freedom."""
    return call(np.var, x, axis=axis, ddof=correction, keepdims=keepdims)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    """The running products along `axis`. `include_initial` puts a 1 in front."""
    return call(np.cumulative_prod, x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    """The running sums along `axis`. `include_initial` puts a 0 in front."""
    return call(np.cumulative_sum, x, axis=axis, dtype=dtype, include_initial=include_initial)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    """The `n`-th forward difference along `axis`, after `prepend` and `append` are joined on."""
    edges = {name: edge for name, edge in (("prepend", prepend), ("append", append)) if edge is not None}
    return call(np.diff, x, n, axis, **edges)
