"""Patches as the columns of a matrix, and convolution as a product with that."""

import math
from collections.abc import Sequence

import numpy as np

from numfuse.arrays.intrinsics import is_on_cpu
from numfuse.nn.correlation import correlate
from numfuse.nn.options import Sizes, Tensor, along, axis_of, floats, position_axes, working
from numfuse.nn.windows import Windows, all_windows, padded, taps, windows_of
from numfuse.tracing.jit import jit

_FEWEST_OUTPUTS = 8  # channels, for packets to run along them


def _patches(x: Tensor, windows: Windows) -> Tensor:
    """A view of channels-first data as (batch, channels, *window, *positions)."""
    rank = len(windows.axes)
    view = all_windows(padded(x, windows, 0), windows)
    return view.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))


@jit
def patch_to_column(
    x: Tensor, size: Sizes, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1
) -> Tensor:
    """The patches of `x` (batch, channels, *positions) as (batch, channels * window, patches)."""
    name, x = "patch_to_column", np.asarray(x)
    windows = windows_of(name, x.shape, position_axes(name, x, 1), size, stride, padding, dilation)
    shape = (len(x), x.shape[1] * math.prod(windows.sizes), math.prod(windows.counts))
    return _patches(x, windows).copy().reshape(shape)


@jit
def column_to_patch(
    columns: Tensor,
    shape: Sequence[int],
    size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `patch_to_column`: the patches added up in an array whose positions have `shape`."""
    name, columns = "column_to_patch", np.asarray(columns)
    windows = windows_of(
        name, (0, 0, *shape), list(range(2, 2 + len(shape))), size, stride, padding, dilation
    )
    places, count = math.prod(windows.sizes), math.prod(windows.counts)
    if columns.ndim != 3 or columns.shape[1] % places or columns.shape[2] != count:
        raise ValueError(
            f"{name}: the shape is {columns.shape}, but must be (batch, channels * {places}, {count})"
        )
    front = (len(columns), columns.shape[1] // places)
    pieces = columns.reshape((*front, places, *windows.counts))
    total = np.zeros(
        (*front, *[n + 2 * padding for n, padding in zip(shape, windows.paddings)]), columns.dtype
    )
    for place, tap in enumerate(taps(windows, total.ndim)):
        total[tap] += pieces[:, :, place]
    for axis, extent, before in zip(windows.axes, shape, windows.paddings):
        total = along(total, axis, slice(before, before + extent))
    return total.copy()


@jit
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    axis: int = 1,
) -> Tensor:
    """Cross-correlate images with `weight` (out channels, in channels / groups, height, width).

    The channels of `x` and of the result are on `axis`, which is 1 or -1. Either way, the result may
    have them last in memory.
    """
    name, x, weight = "conv2d", floats("conv2d", x), np.asarray(weight)
    if x.ndim != 4 or weight.ndim != 4 or axis_of(name, x, axis) not in (1, 3):
        raise ValueError(
            f"{name}: x {x.shape} and weight {weight.shape} must have 4 axes, and axis {axis} be 1 or -1"
        )
    outputs, inputs, *size = weight.shape
    if groups < 1 or x.shape[axis] != inputs * groups or outputs % groups:
        raise ValueError(
            f"{name}: weight {weight.shape} in {groups} groups does not fit the {x.shape[axis]} channels on "
            f"axis {axis} of x {x.shape}"
        )
    if bias is not None and np.shape(bias) != (outputs,):
        raise ValueError(f"{name}: bias has shape {np.shape(bias)}, but there are {outputs} output channels")
    windows = windows_of(name, x.shape, position_axes(name, x, axis), size, stride, padding, dilation)
    images = working(x)
    filters = weight.astype(images.dtype).reshape((groups, outputs // groups, inputs, *size))
    if axis_of(name, x, axis) == 3:
        y = correlate(images, filters, windows)
    elif is_on_cpu(x) and groups == 1 and outputs >= _FEWEST_OUTPUTS:
        y = correlate(images.transpose(0, 2, 3, 1), filters, windows._replace(axes=[1, 2]))
        y = y.transpose(0, 3, 1, 2)
    else:
        y = _channels_first(images, filters, windows)
    if bias is not None:
        y = y + np.asarray(bias).astype(y.dtype).reshape([outputs] + [1] * (3 - axis_of(name, x, axis)))
    return y.astype(x.dtype)


def _channels_first(x: Tensor, filters: Tensor, windows: Windows) -> Tensor:
    (groups, outputs), depth = filters.shape[:2], math.prod(filters.shape[2:])
    columns = _patches(x, windows).reshape((len(x), groups, depth, math.prod(windows.counts)))
    y = filters.reshape((groups, outputs, depth)) @ columns
    return y.reshape((len(x), groups * outputs, *windows.counts))
