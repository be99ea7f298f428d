"""Creation functions. Given no device, `asarray` and `*_like` keep that of their array."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from numfuse.array_api._calls import DEFAULT_DEVICE, Device, DType, call, create
from numfuse.arrays import eager
from numfuse.arrays.array import Array


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """Numbers from `start`, by `step`, up to but not including `stop`."""
    bounds = (0, start) if stop is None else (start, stop)
    return create(device, np.arange, *bounds, step, dtype=dtype)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Device | None = None, copy: bool | None = None
) -> Array:
    """`obj` as an array. Unlike `numfuse.asarray`, it shares a NumPy array's memory if it can."""
    if isinstance(obj, list | tuple) and (owner := eager.find_owner(obj)) and copy is not False:
        obj = owner.call(np.array, (obj, dtype), {})
    elif not isinstance(obj, Array):
        device = device or DEFAULT_DEVICE
        if copy is None and device == "cpu":
            obj, copy = np.asarray(obj, dtype), False
    return eager.asarray(obj, dtype, device=device, copy=copy)


def empty(shape: int | tuple[int, ...], *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """A new array of undefined values."""
    return create(device, np.empty, shape, dtype)


def empty_like(x: Array, /, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """A new array of undefined values, with the shape of `x`."""
    return create(device or x.device, np.empty_like, _pattern(x, device), dtype)


def ones(shape: int | tuple[int, ...], *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """A new array of ones."""
    return create(device, np.ones, shape, dtype)


def ones_like(x: Array, /, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """A new array of ones, with the shape of `x`."""
    return create(device or x.device, np.ones_like, _pattern(x, device), dtype)


def zeros(shape: int | tuple[int, ...], *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """A new array of zeros."""
    return create(device, np.zeros, shape, dtype)


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """A new array of zeros, with the shape of `x`."""
    return create(device or x.device, np.zeros_like, _pattern(x, device), dtype)


def full(
    shape: int | tuple[int, ...],
    fill_value: bool | int | float | complex,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A new array of `fill_value`."""
    return create(device, np.full, shape, fill_value, dtype)


def full_like(
    x: Array,
    /,
    fill_value: bool | int | float | complex,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A new array of `fill_value`, with the shape of `x`."""
    return create(device or x.device, np.full_like, _pattern(x, device), fill_value, dtype)


def _pattern(x: Array, device: Device | None) -> Array:
    """What gives a new array on `device` the shape and dtype of `x`, with no transfer."""
    return x if device in (None, x.device) else empty(x.shape, dtype=x.dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """A matrix with ones on the `k`-th diagonal, and zeros elsewhere."""
    return create(device, np.eye, n_rows, n_cols, k, dtype)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return create(device, np.linspace, start, stop, num, endpoint, dtype=dtype)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """The coordinates of the grid that some vectors span."""
    return call(np.meshgrid, *arrays, indexing=indexing) if arrays else ()


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Each matrix with zeros above its `k`-th diagonal."""
    return call(np.tril, x, k)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Each matrix with zeros below its `k`-th diagonal."""
    return call(np.triu, x, k)
