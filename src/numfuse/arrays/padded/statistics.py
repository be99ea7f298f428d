"""Order statistics of slices whose length is known only at run time, and those that skip NaNs."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from numfuse.arrays import padding
from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.checks import expect, warn_if
from numfuse.arrays.numpy import sorting
from numfuse.arrays.operands import as_array, as_typed
from numfuse.arrays.padding import Padded, Span, padded_rule
from numfuse.arrays.primitives import as_scalar
from numfuse.arrays.repetition import is_buffer
from numfuse.arrays.rules import Method, xp
from numfuse.arrays.varying import as_varying
from numfuse.errors import Unsupported


def _call(function: Any, *args: Any) -> Any:
    return padding.call(function, args, NO_KEYWORDS)


def _ordered(array: Padded, gives_indices: bool = False) -> Array:
    """A vector that starts with the sorted elements."""
    if type(array) is not Padded or is_buffer(array.values) or not sorting.sorts_in_loop(array.values):
        raise Unsupported("a slice of varying length is sorted only in a loop on the CPU")
    if array.ndim == 1 and (gives_indices or padding.line_axis(array)):
        return sorting.sort_in_loop(array.values, gives_indices, array.spans[0][:2])  # type: ignore[index]
    last = np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max
    return sorting.sort_in_loop(padding.filled(array.values, array.spans, last))


@padded_rule(np.sort, np.argsort, Method("argsort"))
def _sorted(function: Any, array: Padded) -> Padded:
    (span,) = array.spans
    assert span
    return Padded(_ordered(array, function is not np.sort), [Span(as_varying(0), span.length, span.is_tight)])


@padded_rule(Method("sort"))
def _sort_in_place(_: Any, array: Padded) -> None:
    _call(operator.setitem, array, ..., _sorted(np.sort, array))


@padded_rule(np.median, np.quantile, np.percentile)
def _order_statistic(function: Any, array: Padded, q: Any = None) -> Array:
    if not sorting.is_plain_statistic(function, array.dtype, q):
        raise Unsupported("it is not compiled with these arguments")
    ordered, count = _ordered(array), as_array(functools.reduce(operator.mul, _call(np.shape, array)))
    expect(count > 0)
    return sorting.statistic_of(function, ordered, xp.maximum(count, 1), q)


@padded_rule(np.ptp)
def _range(_: Any, array: Padded) -> Array:
    return xp.subtract(_call(np.max, array), _call(np.min, array))


@padded_rule(np.diff)
def _differences(_: Any, array: Padded) -> Array:
    later, earlier = (_call(operator.getitem, array, (..., x)) for x in (slice(1, None), slice(None, -1)))
    return _call(np.not_equal if array.dtype.kind == "b" else np.subtract, later, earlier)


@padded_rule(np.nansum, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin)
def _skipping_nan(function: Any, array: Padded) -> Array:
    name = function.__name__.removeprefix("nan")
    if array.dtype.kind not in "fc":
        return _call(getattr(np, name), array)
    if array.dtype.kind == "c":
        raise Unsupported("it is compiled for real numbers")

    def folded(fold: Any, values: Array, fill: float) -> Array:
        return _call(fold, _call(np.where, _call(np.isnan, array), fill, values))

    if name == "sum":
        return folded(np.sum, array, 0.0)
    count = _call(np.sum, _call(np.equal, array, array))
    if name in ("max", "min"):
        extreme = folded(getattr(np, name), array, -np.inf if name == "max" else np.inf)
        warn_if(count == 0, "All-NaN slice encountered")
        return as_scalar(xp.where(count == 0, np.nan, extreme))
    warn_if(count == 0, "Mean of empty slice" if name == "mean" else "Degrees of freedom <= 0 for slice.")
    mean = as_scalar(as_typed(folded(np.sum, array, 0.0) / count, array.dtype))
    if name == "mean":
        return mean
    squares = folded(np.sum, _call(np.square, _call(np.subtract, array, mean)), 0.0)
    variance = as_scalar(as_typed(squares / count, array.dtype))
    return variance if name == "var" else xp.sqrt(variance)
