"""Applying statistics to the data, and the derivative of a norm as a whole."""

import functools
from typing import Any

from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_size
from numfuse.arrays.rules import lazy, xp
from numfuse.arrays.symbols import derive, specialise
from numfuse.autodiff.chain import times
from numfuse.autodiff.cotangents import converted, summed
from numfuse.autodiff.custom import stop_gradient, with_backward
from numfuse.nn.options import Tensor, dims, working
from numfuse.nn.statistics import Groups, Statistics, in_runs, reciprocal, statistics


def standardised(x: Tensor, stats: Statistics, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`(x - mean) * inverse_std * weight + bias`, in the dtype of `x`. Per-group factors are joined first."""
    dtype, scale = x.dtype, stats.inverse_std
    joined = weight is not None and all(n in (1, m) for n, m in zip(dims(weight), dims(scale)))
    if joined:
        scale, weight = scale * weight, None
    if stats.mean is None:
        y = x * scale.astype(dtype)
    else:
        centre = stop_gradient(stats.mean).astype(dtype)
        lost = centre - stats.mean if stats.excess is None else centre - stats.mean - stats.excess
        shift = lost * scale  # what rounding the mean has lost
        if joined and bias is not None:
            shift, bias = shift + bias, None
        # In halves, since the difference of two finite numbers may overflow.
        y = (x * 0.5 - centre * 0.5) * (scale + scale).astype(dtype) + shift.astype(dtype)
    y = y if weight is None else y * weight.astype(dtype)
    return y if bias is None else y + bias.astype(dtype)


@lazy(standardised)
def _standardised(x: Tensor, stats: Any, *parameters: Tensor | None) -> Tensor:
    return standardised(as_array(x), Statistics(*_lazily(*stats)), *_lazily(*parameters))


def _lazily(*values: Tensor | None) -> list[Array | None]:
    return [None if value is None else as_array(value) for value in values]


def normalised(
    x: Tensor, weight: Any, bias: Any, groups: tuple[Any, ...], eps: float, algo: str | None, centred: bool
) -> tuple[Any, ...]:
    """`x` standardised by its own `Statistics`, and then those. As a rule, it needs no guards."""
    stats = statistics(x, Groups(*groups), eps, algo, centred)
    return standardised(working(x), stats, weight, bias), *stats


@lazy(normalised)
def _normalised(
    x: Tensor, scale: Any, shift: Any, groups: tuple[Any, ...], eps: float, algo: str | None, centred: bool
) -> tuple[Any, ...]:
    axes, size, run = Groups(*groups)
    groups = Groups(tuple(map(specialise, axes)), size, as_size(run))
    weight, bias = _lazily(scale, shift)
    inputs = working(as_array(x)), weight, bias
    y, mean, variance, inverse_std, excess = normalised(*inputs, groups, eps, algo, centred)
    saved = [*inputs, mean, inverse_std, excess]
    return (
        with_backward(y, inputs, saved, functools.partial(_slopes, groups)),
        mean,
        variance,
        inverse_std,
        excess,
    )


def _slopes(groups: Groups, saved: list[Any], g: Array) -> list[Array | None]:
    """The slope by `x` includes what flows through the statistics, in the dtype of `x` rather than theirs."""
    x, weight, bias, mean, inverse_std, excess = saved
    z = standardised(x, Statistics(mean, None, inverse_std, excess), None, None)
    parameter = bias if weight is None else weight
    shared = {axis for axis in range(x.ndim) if parameter is None or parameter.dims[axis] == 1}
    # Along these neither the statistics nor the parameters change, so one sum serves all the slopes.
    common = tuple(axis for axis in groups.axes if axis in shared)
    plain, along_z = summed(g, common), summed(times(g, z), common)

    def weighted(terms: Array) -> Array:
        return terms if weight is None else times(terms, converted(weight, x.dtype))

    def average(sums: Array) -> Array:
        total = summed(weighted(sums), tuple(axis for axis in groups.axes if axis not in common))
        if groups.run != 1:
            total = xp.repeat(in_runs(total, groups.run).mean(-1), groups.run, -1)
        return total * derive(reciprocal, groups.size)

    centred = weighted(g) if mean is None else weighted(g) - average(plain)
    slope = times(centred - times(z, average(along_z)), converted(inverse_std, x.dtype))
    others = tuple(sorted(shared.difference(common)))
    return [
        slope,
        *(
            None if each is None else summed(sums, others)
            for each, sums in ((weight, along_z), (bias, plain))
        ),
    ]
