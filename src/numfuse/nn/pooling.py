"""Pooling and upsampling, over any number of position axes. `axis` names that of the channels."""

from __future__ import annotations

import math

import numpy as np

from numfuse.arrays.intrinsics import is_differentiated
from numfuse.arrays.operands import as_array, constant
from numfuse.arrays.primitives import iota
from numfuse.arrays.rules import lazy
from numfuse.autodiff.custom import with_backward
from numfuse.nn.options import Sizes, Tensor, axis_of, floats, per_axis, position_axes, working
from numfuse.nn.windows import Windows, all_windows, padded, taps, windows_of
from numfuse.tracing.jit import jit

_MOST_TAPS = 27  # a larger window is a loop, rather than written out


def _windows(
    name: str, x: Tensor, axes: list[int], size: Sizes, stride: Sizes | None, padding: Sizes
) -> Windows:
    windows = windows_of(name, x.shape, axes, size, size if stride is None else stride, padding)
    if any(2 * padding > size for padding, size in zip(windows.paddings, windows.sizes)):
        raise ValueError(
            f"{name}: the padding {windows.paddings} is more than half the window {windows.sizes}"
        )
    return windows


def _largest(x: Tensor, windows: Windows) -> Tensor:
    x = padded(x, windows, np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf)
    are_apart = all(size <= stride for size, stride in zip(windows.sizes, windows.strides))
    if math.prod(windows.sizes) > _MOST_TAPS or (are_apart and is_differentiated(x)):
        return _first_largest(all_windows(x, windows), windows.sizes)
    best, *others = [x[tap] for tap in taps(windows, x.ndim)]
    for other in others:  # the first of equal values takes the gradient
        best = np.where((other > best) | (other != other), other, best)
    return best.copy(order="K")


def _first_largest(values: Tensor, sizes: list[int]) -> Tensor:
    """Over the last axes, which have `sizes`. `max` would share the gradient among equal values."""
    return values.max(tuple(range(-len(sizes), 0)))


@lazy(_first_largest)
def _first_largest_lazily(values: Tensor, sizes: list[int]) -> Tensor:
    values = as_array(values)
    largest = _first_largest(values, sizes)
    if not is_differentiated(values):
        return largest
    axes, count = tuple(range(-len(sizes), 0)), math.prod(sizes)
    places = iota(count).astype(np.int32).reshape(sizes)
    is_best = (values == np.expand_dims(largest, axes)) | np.isnan(values)
    first = np.where(is_best, places, count).min(axes, keepdims=True)

    def slopes(saved: list[Tensor], g: Tensor) -> list[Tensor]:
        places = iota(count).astype(np.int32).reshape(sizes)
        return [np.where(places == saved[0], np.expand_dims(g, axes), constant(0, g.dtype))]

    return with_backward(largest, [values], [first], slopes)


def _total(x: Tensor, windows: Windows) -> Tensor:
    x = padded(x, windows, 0)
    if math.prod(windows.sizes) > _MOST_TAPS:
        return all_windows(x, windows).sum(tuple(range(-len(windows.axes), 0)))
    first, *others = [x[tap] for tap in taps(windows, x.ndim)]
    return sum(others, first)


@jit
def max_pool(
    x: Tensor, size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, *, axis: int = 1
) -> Tensor:
    """The largest value in each window over the positions. `stride` defaults to `size`."""
    x = np.asarray(x)
    x = x if x.dtype.kind in "iu" else floats("max_pool", x)
    windows = _windows("max_pool", x, position_axes("max_pool", x, axis), size, stride, padding)
    return _largest(x if x.dtype.kind in "iu" else working(x), windows).astype(x.dtype)


@jit
def avg_pool(
    x: Tensor, size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, *, axis: int = 1
) -> Tensor:
    """The mean of each window over the positions. Padding counts as zeros."""
    x = floats("avg_pool", x)
    windows = _windows("avg_pool", x, position_axes("avg_pool", x, axis), size, stride, padding)
    return (_total(working(x), windows) / math.prod(windows.sizes)).astype(x.dtype)


@jit
def channel_pool(
    x: Tensor,
    size: int,
    stride: int = 1,
    padding: int | None = None,
    *,
    reduction: str = "sum",
    axis: int = 1,
) -> Tensor:
    """The "sum", "mean" or "max" of each window of channels. `padding` defaults to `size // 2`."""
    name, x = "channel_pool", floats("channel_pool", x)
    if reduction not in ("sum", "mean", "max"):
        raise ValueError(f"{name}: reduction is {reduction!r}, but must be 'sum', 'mean' or 'max'")
    windows = _windows(
        name, x, [axis_of(name, x, axis)], size, stride, size // 2 if padding is None else padding
    )
    pooled = (_largest if reduction == "max" else _total)(working(x), windows)
    return (pooled / size if reduction == "mean" else pooled).astype(x.dtype)


@jit
def upsample_nearest(x: Tensor, scale: Sizes, *, axis: int = 1) -> Tensor:
    """Each position repeated `scale` times along each position axis."""
    name, x = "upsample_nearest", np.asarray(x)
    axes = position_axes(name, x, axis)
    factors = dict(zip(axes, per_axis(name, "scale", scale, len(axes), 1)))
    pairs = [(extent, factors.get(k, 1)) for k, extent in enumerate(x.shape)]
    spaced = np.expand_dims(x, tuple(range(1, 2 * x.ndim, 2)))
    repeated = np.broadcast_to(spaced, [n for pair in pairs for n in pair]).copy()
    return repeated.reshape([extent * factor for extent, factor in pairs])
