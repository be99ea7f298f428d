"""NumPy's functions that call the user's, or that take an iterator. Each is traced through a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.checks import expect
from numfuse.arrays.operands import as_array
from numfuse.arrays.symbols import is_varying, specialise
from numfuse.graph.layout import is_empty
from numfuse.ops.dtypes import BOOL, SUPPORTED
from numfuse.tracing import models
from numfuse.tracing.capture.phis import is_array, is_scalar
from numfuse.tracing.trace.context import Trace


def _apply_along_axis(trace: Trace, func1d: Any, axis: Any, arr: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_array(arr) or arr.ndim != 2 or is_empty(arr.layout) or specialise(axis) not in (-2, -1, 0, 1):
        return NotImplemented
    is_last = bool(specialise(axis) % 2)
    result = trace.invoke(models.for_each_row, (arr if is_last else arr.T, func1d, args, kwargs), {})
    return result.transpose(tuple(range(result.ndim)) if is_last else (*range(1, result.ndim), 0))


def _fromfunction(trace: Trace, function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    if "like" in kwargs:
        return NotImplemented
    return trace.invoke(function, [*trace.invoke(np.indices, (shape, dtype), {})], kwargs)


def _piecewise(trace: Trace, x: Any, condlist: Any, funclist: Any, /, *args: Any, **kwargs: Any) -> Any:
    conditions, functions = trace.objects.opened(condlist), trace.objects.opened(funclist)
    if (
        not is_array(x)
        or not x.ndim
        or not all(type(each) in (list, tuple) for each in (conditions, functions))
    ):
        return NotImplemented
    are_masks = all(is_array(each) and (each.dtype, each.dims) == (BOOL, x.dims) for each in conditions)
    if not conditions or not are_masks or len(functions) - len(conditions) not in (0, 1):
        return NotImplemented
    cases = [(each, is_scalar(each)) for each in functions]
    return trace.invoke(models.by_cases, (x, list(conditions), cases, args, kwargs), {})


def _fromiter(trace: Trace, iter: Any, dtype: Any, count: Any = -1) -> Any:
    if not isinstance(dtype, type | np.dtype | str) or np.dtype(dtype) not in SUPPORTED or is_varying(count):
        return NotImplemented
    array = trace.invoke(np.array, (items := trace.invoke(list, (iter,), {}), dtype), {})
    if trace.objects.attribute(array, "ndim") != 1:
        trace.restart("numpy.fromiter is given items that are not numbers")
    if count >= 0:
        with varying.composing():
            expect(as_array(trace.invoke(len, (items,), {})) == count)
    return array


RULES: dict[int, Callable[..., Any]] = {
    id(np.apply_along_axis): _apply_along_axis,
    id(np.fromfunction): _fromfunction,
    id(np.piecewise): _piecewise,
    id(np.fromiter): _fromiter,
}
