"""Differences, integrals and short convolutions: arithmetic on shifted views."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.creation import empty_like
from numfuse.arrays.numpy.joining import concatenate, pad
from numfuse.arrays.numpy.products import contract
from numfuse.arrays.numpy.shapes import at_least, broadcast, expand_dims, flip, sliding_window_view
from numfuse.arrays.operands import as_array, as_axes, as_axis, as_operand, as_size, as_typed, result_type
from numfuse.arrays.primitives import assign, cast, copy
from numfuse.arrays.rules import lazy, xp
from numfuse.errors import Unsupported
from numfuse.graph.layout import iteration_order
from numfuse.ops.dtypes import BOOL, F64


def _part(a: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return a[(slice(None),) * axis + (slice(start, stop),)]


@lazy(np.diff)
def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n = int(as_size(n))
    if n < 0:
        raise ValueError("the order is negative")
    if n == 0:
        return a  # as it is, even if it is a list
    a = as_array(a)
    axis = as_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.dims[:axis], 1, *a.dims[axis + 1 :])
        pieces = [as_array(piece) for piece in (prepend, a, append) if piece is not None]
        a = concatenate([piece if piece.ndim else broadcast(piece, edge) for piece in pieces], axis)
    difference = xp.not_equal if a.dtype == BOOL else xp.subtract
    for _ in range(n):
        a = difference(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a


@functools.cache
def _unwrap_puts_axis_last() -> bool:
    """In memory, as newer NumPy does."""
    return np.unwrap(np.zeros((2, 2)), axis=0).flags.f_contiguous


@lazy(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Array:
    p = as_array(p)
    if p.dtype.kind != "f" or result_type(p, as_operand(period)) != p.dtype:
        raise Unsupported("it is compiled for real floats")
    along, half = as_axis(axis, p.ndim), period / 2
    steps = diff(p, axis=along)
    wrapped = (steps + half) % period - half
    wrapped = xp.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = xp.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    others = [k for k in iteration_order(p.dims, p.layout) if k != along]
    result = copy(p, (*others, along) if _unwrap_puts_axis_last() else None)
    assign(_part(result, along, 1, None), _part(p, along, 1, None) + jumps.cumsum(along))
    return result


@lazy(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    axes = as_axes(axis, f.ndim)
    spacings = [as_operand(spacing) for spacing in varargs or (1.0,)]
    if any(isinstance(spacing, Array) and spacing.ndim for spacing in spacings) or edge_order not in (1, 2):
        raise Unsupported("it is compiled for even spacing")
    if f.dtype.kind not in "iufc":
        raise Unsupported(f"it is not compiled for {f.dtype}")
    f = cast(f, F64) if f.dtype.kind in "iu" else f
    results = []
    for along, dx in zip(axes, spacings * len(axes) if len(spacings) == 1 else spacings, strict=True):
        if f.dims[along] <= edge_order:
            raise ValueError("the axis is too short")
        result, at = empty_like(f), functools.partial(_part, f, along)
        assign(_part(result, along, 1, -1), (at(2, None) - at(None, -2)) / (2.0 * dx))
        if edge_order == 1:
            first, last = (at(1, 2) - at(0, 1)) / dx, (at(-1, None) - at(-2, -1)) / dx
        else:
            first = -1.5 / dx * at(0, 1) + 2.0 / dx * at(1, 2) + -0.5 / dx * at(2, 3)
            last = 0.5 / dx * at(-3, -2) + -2.0 / dx * at(-2, -1) + 1.5 / dx * at(-1, None)
        assign(_part(result, along, 0, 1), first)
        assign(_part(result, along, -1, None), last)
        results.append(result)
    return results[0] if len(results) == 1 else tuple(results)


@lazy(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Array:
    y = as_array(y)
    along = as_axis(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        if x.ndim not in (1, y.ndim):
            raise Unsupported("`x` is neither a vector nor like `y`")
        others = [k for k in range(y.ndim) if k != along]
        dx = expand_dims(diff(x), others) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (_part(y, along, 1, None) + _part(y, along, None, -1)) * 0.5).sum(along)


def _slide(signal: Array, weights: Array, mode: str) -> Array:
    dtype, (taps,) = result_type(signal, weights), weights.dims
    if signal.ndim != 1 or not 0 < taps <= signal.dims[0]:
        raise Unsupported("it is compiled for vectors, the second no longer than the first")
    signal, weights = as_typed(signal, dtype), as_typed(weights, dtype)
    margins = {"valid": (0, 0), "same": (taps // 2, (taps - 1) // 2), "full": (taps - 1, taps - 1)}
    if mode not in margins:
        raise Unsupported("the mode is unknown")
    before, after = margins[mode]
    if before == 0:
        return contract(sliding_window_view(signal, taps), weights, (1,))
    # The padding must not meet the weights, which may be infinite.
    inside = sliding_window_view(pad(np.ones_like(signal, BOOL), (before, after)), taps)
    windows = sliding_window_view(pad(signal, (before, after)), taps)
    return xp.where(inside, windows * weights, dtype.type(0)).sum(1, dtype)


@lazy(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = at_least(1, a), at_least(1, v)
    a, v = (v, a) if v.dims[0] > a.dims[0] else (a, v)
    return _slide(a, flip(v), mode)


@lazy(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    return _slide(as_array(a), as_array(v).conj(), mode)
