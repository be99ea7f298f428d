"""The mean and variance of groups, which neither a large mean nor large values can spoil."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.intrinsics import is_on_cpu, operation
from numfuse.arrays.operands import constant
from numfuse.arrays.symbols import derive
from numfuse.autodiff.custom import stop_gradient
from numfuse.nn.options import Tensor, dims, working
from numfuse.ops.dtypes import F32, F64, DType

# By item size: beyond the first a square may overflow, and the second brings any number back.
_RESCALING = {4: (2.0**40, 2.0**-90), 8: (2.0**400, 2.0**-600)}
_LEAST_SPREAD = 2.0**-100  # a variance from which float32 squares lose nothing to underflow
_NEAR = 1 / 8  # of the origin's squared distance from the mean: with this much variance, 3 bits cancel
_Average = Callable[[Tensor], Tensor]


class Statistics(NamedTuple):
    """With the reduced axes kept."""

    mean: Tensor  # None if the data is not centred
    variance: Tensor
    inverse_std: Tensor
    excess: Tensor = None  # of the true mean over `mean`, if it has no digits to spare


class Groups(NamedTuple):
    """The elements that share statistics."""

    axes: tuple[int, ...]
    size: Any  # of those axes together
    run: Any = 1  # so many neighbours along the last axis are pooled


def takes_one_pass(x: Tensor) -> bool:
    """float64 has digits and range to spare for narrower data, but most GPUs have little of it."""
    return x.dtype.itemsize < 8 and is_on_cpu(x)


def reciprocal(count: int) -> float:
    return 1 / count if count else math.nan


def _share(count: int) -> float:
    """A power of two that keeps a sum finite."""
    return 2.0 ** -(math.frexp(count)[1] + 1)


def _not_negative(variance: Tensor) -> Tensor:
    return np.where(variance < 0, 0, variance)  # `maximum` would halve the derivatives of a constant group


def statistics(x: Tensor, groups: Groups, eps: float, algo: str | None, centred: bool) -> Statistics:
    axes, factor, is_narrow = groups.axes, derive(reciprocal, groups.size), takes_one_pass(x)

    def average(terms: Tensor) -> Tensor:
        total = terms.sum(axes)
        total = total if algo is None else operation(algo, total.dtype, total)
        return np.expand_dims(_as(total, F64) if is_narrow else total, axes) * factor

    x = working(x)
    # Measured from one of its own values, a constant group is exactly zero, and little cancels in any other.
    first = tuple(slice(0, 1) if axis in axes else slice(None) for axis in range(x.ndim))
    origin = None if not centred else stop_gradient(x[first]) if groups.size else 0.0
    if not is_narrow:
        return _in_two_passes(x, origin, average, eps, groups)
    if algo != "standard" and _runs_along(x, axes):
        offset, variance = _mostly_in_float32(x, origin, average, eps)
    else:
        offset, variance = _moments(x, origin, average, F64)
    mean, variance = origin + offset if centred else None, _not_negative(variance)
    if groups.run != 1:
        return _pooled(mean, variance, groups.run, eps)
    return Statistics(mean, variance, 1 / np.sqrt(variance + eps))


def _as(x: Tensor, dtype: DType) -> Tensor:
    return x.astype(dtype, copy=False)


def _runs_along(x: Tensor, axes: tuple[int, ...]) -> bool:
    """Whether a kernel's packets will each lie in one group, so that each group can take its own path."""
    if not isinstance(x, Array):
        return False
    longer = [axis for axis in range(x.ndim) if x.dims[axis] != 1]
    return min(longer, key=lambda axis: abs(x.layout.strides[axis]), default=None) in axes


def _moments(x: Tensor, origin: Tensor, average: _Average, dtype: DType) -> tuple[Tensor, Tensor]:
    """The mean's offset from `origin`, and the variance. Without an origin, the mean square."""
    if origin is None:
        return None, average(np.square(_as(x, dtype)))
    deviations = _as(x, dtype) - origin
    offset = average(deviations)
    return offset, average(np.square(deviations)) - offset * offset


def _mostly_in_float32(x: Tensor, origin: Tensor, average: _Average, eps: float) -> tuple[Tensor, Tensor]:
    """`_moments`, which are summed again in float64 where they have overflowed, underflowed or cancelled."""
    offset, variance = _moments(x, origin, average, F32)
    spread, least = (
        variance + eps,
        _LEAST_SPREAD if offset is None else offset * offset * _NEAR + _LEAST_SPREAD,
    )
    again = operation("unlikely", bool, ~((least < spread) & (spread < math.inf)))
    wide = _moments(x, origin, lambda terms: average(np.where(again, terms, constant(0, F64))), F64)
    return None if offset is None else np.where(again, wide[0], offset), np.where(again, wide[1], variance)


def _in_two_passes(x: Tensor, origin: Tensor, average: _Average, eps: float, groups: Groups) -> Statistics:
    huge, shrunk = _RESCALING[x.dtype.itemsize]
    largest = stop_gradient(abs(x).max(groups.axes, keepdims=True, initial=0))
    unit = np.where(largest > huge, shrunk, np.ones_like(largest))
    if origin is None:
        mean, excess, scaled = None, None, average(np.square(x * unit))
    else:
        share = derive(_share, groups.size)
        mean = stop_gradient((origin * share + average(x * share - origin * share)) / share)
        excess, scaled = _moments(x * unit, mean * unit, average, x.dtype)
        excess, scaled = excess / unit, _not_negative(scaled)
    eps_unit = np.where(scaled == 0, 1, unit)  # beside nothing else, eps must not underflow
    inverse_std = eps_unit / np.sqrt(scaled + eps * eps_unit * eps_unit)
    return Statistics(mean, scaled / unit / unit, inverse_std, excess)


def in_runs(values: Tensor, run: Any) -> Tensor:
    *others, last = dims(values)
    return values.reshape((*others, last // run, run))


def _pooled(mean: Tensor, variance: Tensor, run: Any, eps: float) -> Statistics:
    """Statistics along a last axis, each replaced by those of its run."""
    means, variances = in_runs(mean, run), in_runs(variance, run)
    mean = means[..., :1] + (means - means[..., :1]).mean(-1, keepdims=True)
    variance = (variances + np.square(means - mean)).mean(-1, keepdims=True)
    return Statistics(
        *[np.repeat(each[..., 0], run, -1) for each in (mean, variance, 1 / np.sqrt(variance + eps))]
    )
