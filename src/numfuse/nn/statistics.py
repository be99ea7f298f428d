"""The mean and variance of groups, which neither a large mean nor large values can spoil."""

import math
from typing import NamedTuple

import numpy as np

from numfuse.arrays.intrinsics import operation
from numfuse.nn.options import NormAlgo, Tensor
from numfuse.tracing.transforms import stop_gradient

_HUGE = 2.0**400  # beyond this, squares of float64 may overflow


class Statistics(NamedTuple):
    """In float64, with the reduced axes kept."""

    mean: Tensor  # None if the data is not centred
    variance: Tensor
    inverse_std: Tensor


def statistics(
    x: Tensor, axes: tuple[int, ...], eps: float, algo: NormAlgo | None, centred: bool = True
) -> Statistics:
    count = math.prod([x.shape[axis] for axis in axes])

    def average(terms: Tensor) -> Tensor:
        total = terms.sum(axes)
        if algo is not None:
            total = operation("persist" if algo is NormAlgo.PERSIST else "standard", total.dtype, total)
        return np.expand_dims(total, axes) * (1 / count if count else math.nan)

    wide = x.astype(np.float64)
    # Measured from one of its own values, a constant group is exactly zero, and little cancels in any other.
    first = tuple([slice(0, 1) if axis in axes else slice(None) for axis in range(x.ndim)])
    origin = stop_gradient(wide[first]) if centred and count else 0.0
    if x.dtype.itemsize < 8:  # float64 has digits and range to spare, so one pass will do
        offset = average(wide - origin) if centred else 0.0
        variance = np.maximum(average(np.square(wide - origin)) - offset * offset, 0)
        return Statistics(origin + offset if centred else None, variance, 1 / np.sqrt(variance + eps))
    largest = stop_gradient(abs(wide).max(axes, keepdims=True, initial=0))
    unit = np.where(largest > _HUGE, _HUGE**-1.5, 1.0)
    shrink = 2.0 ** -(math.frexp(count)[1] + 1)  # so that the sum stays finite
    offset = average(wide * shrink - origin * shrink) if centred else 0.0
    mean = (origin * shrink + offset) / shrink
    scaled = average(np.square(wide * unit - mean * unit))
    is_constant = scaled == 0  # then eps must not underflow
    inverse_std = np.where(is_constant, 1.0, unit) / np.sqrt(
        scaled + np.where(is_constant, eps, eps * unit * unit)
    )
    return Statistics(mean if centred else None, scaled / unit / unit, inverse_std)


def pooled(stats: Statistics, size: int, eps: float) -> Statistics:
    """Statistics along a last axis, each replaced by those of its run of `size`."""
    if size == 1:
        return stats
    shape = stats.mean.shape
    means, variances = [each.reshape((*shape[:-1], shape[-1] // size, size)) for each in stats[:2]]
    mean = means[..., :1] + (means - means[..., :1]).mean(-1, keepdims=True)
    variance = (variances + np.square(means - mean)).mean(-1, keepdims=True)
    return Statistics(
        *[np.repeat(each[..., 0], size, -1) for each in (mean, variance, 1 / np.sqrt(variance + eps))]
    )


def standardised(x: Tensor, stats: Statistics, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`(x - mean) * inverse_std * weight + bias`, in the dtype of `x`. Per-group factors are joined first."""
    dtype, scale = x.dtype, stats.inverse_std
    joined = weight is not None and np.broadcast_shapes(weight.shape, scale.shape) == scale.shape
    if joined:
        scale, weight = scale * weight, None
    if stats.mean is None:
        y = x * scale.astype(dtype)
    else:
        centre = stop_gradient(stats.mean).astype(dtype)
        shift = (centre - stats.mean) * scale  # what rounding the mean has lost
        if joined and bias is not None:
            shift, bias = shift + bias, None
        # In halves, since the difference of two finite numbers may overflow.
        y = (x * 0.5 - centre * 0.5) * (2 * scale).astype(dtype) + shift.astype(dtype)
    y = y if weight is None else y * weight.astype(dtype)
    return y if bias is None else y + bias.astype(dtype)
