"""Convolution of channels-last data as one lowering rule, so that no cut parts a product from its patches."""

import functools
import math
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.intrinsics import is_on_cpu
from numfuse.arrays.numpy.products import matrix_product
from numfuse.arrays.operands import as_array, as_size
from numfuse.arrays.rules import lazy
from numfuse.autodiff.custom import with_backward
from numfuse.nn.options import Tensor, dims
from numfuse.nn.windows import Windows, all_windows, padded

_strong_product = functools.partial(matrix_product, strong=True)


def correlate(x: Tensor, filters: Tensor, windows: Windows) -> Tensor:
    """`filters` is (groups, outputs, inputs, height, width)."""
    return _product(x, filters, windows, np.matmul)


@lazy(correlate)
def _correlate(x: Tensor, filters: Tensor, given: tuple[Any, ...]) -> Tensor:
    x, filters = as_array(x), as_array(filters)
    windows = Windows(*([*map(as_size, field)] for field in given))  # type: ignore[arg-type]
    y = correlate(x, filters, windows)
    if windows.strides != [1, 1] or min(_transposed(windows, x).paddings) < 0 or not is_on_cpu(x):
        return y
    return with_backward(y, [x, filters], [x, filters], functools.partial(_slopes, windows))


def _patch_rows(x: Tensor, groups: int, windows: Windows) -> Tensor:
    """The data as (groups, patches, window * channels). The CPU's product needs no copy for it."""
    batch, inputs = dims(x)[0], dims(x)[-1] // groups
    view = all_windows(padded(x, windows, 0), windows)
    view = view.reshape((batch, *windows.counts, groups, inputs, *windows.sizes))
    shape = (groups, batch * math.prod(windows.counts), math.prod(windows.sizes) * inputs)
    return view.transpose(3, 0, 1, 2, 5, 6, 4).reshape(shape)


def _product(x: Tensor, filters: Tensor, windows: Windows, multiply: Any) -> Tensor:
    groups, outputs, *_ = dims(filters)
    rows = _patch_rows(x, groups, windows)
    y = multiply(rows, filters.transpose(0, 3, 4, 2, 1).reshape((groups, dims(rows)[-1], outputs)))
    return y.transpose(1, 0, 2).reshape((dims(x)[0], *windows.counts, groups * outputs))


def _transposed(windows: Windows, x: Tensor) -> Windows:
    """With strides of one, the windows over the result that each position of `x` has a part in."""
    options = zip(windows.sizes, windows.dilations, windows.paddings)
    paddings = [dilation * (size - 1) - padding for size, dilation, padding in options]
    return windows._replace(paddings=paddings, counts=list(dims(x)[1:3]))


def _slopes(windows: Windows, saved: list[Any], g: Array) -> list[Array | None]:
    """The gradient of `x` is a convolution too, so that of its patches is never stored."""
    x, filters = saved
    groups, outputs, inputs, *size = filters.dims
    rows, flipped = _patch_rows(x, groups, windows), filters[..., ::-1, ::-1].swapaxes(1, 2)
    by_group = g.reshape((rows.dims[1], groups, outputs)).swapaxes(0, 1)
    by_filters = _strong_product(rows.swapaxes(1, 2), by_group).reshape((groups, *size, inputs, outputs))
    return [
        _product(g, flipped, _transposed(windows, x), _strong_product),
        by_filters.transpose(0, 4, 3, 1, 2),
    ]
