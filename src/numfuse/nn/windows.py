"""Windows that slide over an array's positions, as views."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from numfuse.nn.options import Sizes, Tensor, per_axis


class Windows(NamedTuple):
    """Each field has an entry for each of `axes`."""

    axes: list[int]
    sizes: list[int]
    strides: list[int]
    paddings: list[int]
    dilations: list[int]
    counts: list[int]  # of windows


def windows_of(
    name: str,
    shape: tuple[int, ...],
    axes: list[int],
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes = 1,
) -> Windows:
    options = (("size", size, 1), ("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1))
    sizes, strides, paddings, dilations = [
        [int(n) for n in per_axis(name, option, given, len(axes), least)] for option, given, least in options
    ]
    counts = [
        (shape[axis] + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        for axis, size, stride, padding, dilation in zip(axes, sizes, strides, paddings, dilations)
    ]
    if min(counts, default=0) < 1:
        raise ValueError(
            f"{name}: a window of {sizes} with padding {paddings} does not fit axes {axes} of {shape}"
        )
    return Windows(axes, sizes, strides, paddings, dilations, counts)


def padded(x: Tensor, windows: Windows, value: Any) -> Tensor:
    if not any(windows.paddings):
        return x
    widths = dict(zip(windows.axes, windows.paddings))
    return np.pad(x, [(widths.get(axis, 0),) * 2 for axis in range(x.ndim)], constant_values=value)


def taps(windows: Windows, rank: int) -> list[tuple[slice, ...]]:
    """For each place in a window, the subscript that picks it from all the windows of a padded array."""
    subscripts = []
    for place in itertools.product(*[range(size) for size in windows.sizes]):
        parts = [slice(None)] * rank
        for axis, k, dilation, stride, count in zip(
            windows.axes, place, windows.dilations, windows.strides, windows.counts
        ):
            parts[axis] = slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride)
        subscripts.append(tuple(parts))
    return subscripts


def all_windows(x: Tensor, windows: Windows) -> Tensor:
    """A view of a padded array with a window at each position, along new axes at the end."""
    spans = [dilation * (size - 1) + 1 for size, dilation in zip(windows.sizes, windows.dilations)]
    steps = dict(zip(windows.axes, windows.strides))
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(windows.axes))
    between = [slice(None, None, steps.get(axis, 1)) for axis in range(x.ndim)]
    return view[(*between, *[slice(None, None, dilation) for dilation in windows.dilations])]
