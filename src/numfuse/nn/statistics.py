"""The mean and variance of groups, which neither a large mean nor large values can spoil."""

import math
from typing import NamedTuple

import numpy as np

from numfuse.arrays.intrinsics import is_on_cpu, operation
from numfuse.nn.options import NormAlgo, Tensor, working
from numfuse.tracing.transforms import stop_gradient

# By item size: beyond the first a square may overflow, and the second brings any number back.
_RESCALING = {4: (2.0**40, 2.0**-90), 8: (2.0**400, 2.0**-600)}


class Statistics(NamedTuple):
    """With the reduced axes kept."""

    mean: Tensor  # None if the data is not centred
    variance: Tensor
    inverse_std: Tensor
    excess: Tensor = 0.0  # of the true mean over `mean`


def takes_one_pass(x: Tensor) -> bool:
    """float64 has digits and range to spare for narrower data, but most GPUs have little of it."""
    return x.dtype.itemsize < 8 and is_on_cpu(x)


def _not_negative(variance: Tensor) -> Tensor:
    return np.where(variance < 0, 0, variance)  # `maximum` would halve the derivatives of a constant group


def statistics(
    x: Tensor, axes: tuple[int, ...], eps: float, algo: NormAlgo | None, centred: bool = True
) -> Statistics:
    count = math.prod([x.shape[axis] for axis in axes])

    def average(terms: Tensor) -> Tensor:
        total = terms.sum(axes)
        if algo is not None:
            total = operation("persist" if algo is NormAlgo.PERSIST else "standard", total.dtype, total)
        return np.expand_dims(total, axes) * (1 / count if count else math.nan)

    wide = x.astype(np.float64) if takes_one_pass(x) else working(x)
    # Measured from one of its own values, a constant group is exactly zero, and little cancels in any other.
    first = tuple([slice(0, 1) if axis in axes else slice(None) for axis in range(x.ndim)])
    origin = stop_gradient(wide[first]) if centred and count else 0.0
    if takes_one_pass(x):
        offset = average(wide - origin) if centred else 0.0
        variance = _not_negative(average(np.square(wide - origin)) - offset * offset)
        return Statistics(origin + offset if centred else None, variance, 1 / np.sqrt(variance + eps))

    huge, shrunk = _RESCALING[wide.dtype.itemsize]
    largest = stop_gradient(abs(wide).max(axes, keepdims=True, initial=0))
    unit = np.where(largest > huge, shrunk, np.ones_like(largest))
    share = 2.0 ** -(math.frexp(count)[1] + 1)  # so that the sum stays finite
    mean = (
        stop_gradient((origin * share + average(wide * share - origin * share)) / share) if centred else 0.0
    )
    deviations = wide * unit - mean * unit
    excess = average(deviations) if centred else 0.0
    scaled = _not_negative(average(np.square(deviations)) - excess * excess)
    eps_unit = np.where(scaled == 0, 1, unit)  # beside nothing else, eps must not underflow
    inverse_std = eps_unit / np.sqrt(scaled + eps * eps_unit * eps_unit)
    return Statistics(mean if centred else None, scaled / unit / unit, inverse_std, excess / unit)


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
        shift = (centre - stats.mean - stats.excess) * scale  # what rounding the mean has lost
        if joined and bias is not None:
            shift, bias = shift + bias, None
        # In halves, since the difference of two finite numbers may overflow.
        y = (x * 0.5 - centre * 0.5) * (2 * scale).astype(dtype) + shift.astype(dtype)
    y = y if weight is None else y * weight.astype(dtype)
    return y if bias is None else y + bias.astype(dtype)
