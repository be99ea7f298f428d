"""Reductions, scans and products of padded arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numfuse.arrays import lines, varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect, require, warn_if
from numfuse.arrays.lines import Line
from numfuse.arrays.numpy import shapes
from numfuse.arrays.numpy.reductions import fold, squared_size
from numfuse.arrays.operands import (
    as_array,
    as_axis,
    as_axis_tuple,
    as_typed,
    result_type,
)
from numfuse.arrays.padded.elementwise import elementwise
from numfuse.arrays.padding import (
    Padded,
    Span,
    aligned,
    are_equal,
    as_line,
    as_lines,
    call,
    filled,
    folded_line,
    from_line,
    line_axis,
    mask_of,
    padded,
    padded_rule,
    parts_of,
    require_bounded,
    whole,
)
from numfuse.arrays.primitives import as_scalar, opaque
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Method, xp
from numfuse.errors import Unsupported
from numfuse.graph.layout import dense
from numfuse.graph.nodes import HostCall
from numfuse.graph.sizes import product
from numfuse.ops import reducers
from numfuse.ops.dtypes import F64

_LARGEST_FACTOR = 1 << 15  # elements of a padded matrix in a product


def _functions(*names: str) -> list[Any]:
    return [each for name in names for each in (getattr(np, name), Method(name))]


@padded_rule(*_functions("sum", "prod", "mean", "var", "std", "any", "all", "max", "min"), np.linalg.norm)
def _reduce(function: Any, array: Padded, *args: Any, axis: Any = None, keepdims: bool = False) -> Array:
    if type(array) is not Padded or len(args) > (function is not np.linalg.norm and axis is None):
        raise Unsupported("it is not compiled with these arguments")
    axis, values = args[0] if args else axis, array.values
    axes = as_axis_tuple(axis, array.ndim)
    reduced = [span if k in axes else None for k, span in enumerate(array.spans)]
    name = function.name if type(function) is Method else function.__name__
    along = line_axis(array)
    if along and along != -array.ndim and along + array.ndim not in axes:
        along = 0  # only rows are reduced one by one
    if along and (array.ndim == 1 or name != "norm"):
        if along + array.ndim not in axes:
            rows = _reduce_rows(function, array, axes, along)
            key = tuple(None if k in axes else slice(None) for k in range(array.ndim))
            return call(operator.getitem, (rows, key), {}) if keepdims else rows
        result = _reduce_line(name, array, axes, along)
    elif name == "norm":
        result = function(filled(values, array.spans, 0), axis=axis)
    elif name in ("max", "min"):
        result = fold(np.maximum if name == "max" else np.minimum, values, axes, mask_of(values, reduced))
    else:
        result = function(values, axes, where=mask_of(values, reduced))
    spans = [None if k in axes else span for k, span in enumerate(array.spans) if keepdims or k not in axes]
    return padded(shapes.expand_dims(result, axes) if keepdims else result, spans)


_FOLDS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_FOLDS |= {"any": np.logical_or, "all": np.logical_and}


def _reduce_rows(function: Any, array: Padded, axes: tuple[int, ...], along: int) -> Array:
    """Along other axes than the one of varying length."""
    (line,), span, extent = as_lines([array], along)

    def at(position: Array, width: int | None) -> Array:
        return function(line.at(position, width), tuple(k - array.ndim for k in axes))

    return from_line(
        Line(at, along + len(axes), [(each, None) for each, _ in line.reads], line.checked), span, extent
    )


def _reduce_line(name: str, array: Padded, axes: tuple[int, ...], along: int) -> Array:
    axis, span = along + array.ndim, array.spans[along]
    if not span or axis not in axes or array.dtype.itemsize == 2 * (array.dtype.kind == "f"):
        raise Unsupported("it is not compiled with these arguments")
    others = tuple(k - (k > axis) for k in axes if k != axis)

    def folded(ufunc: np.ufunc, function: Callable[..., Any], *more: Any) -> Array:
        result = folded_line(ufunc, function, [array, *more], along)
        return fold(ufunc, result, others, None) if others else result

    if name in ("max", "min"):
        message = f"zero-size array to reduction operation {_FOLDS[name].__name__} which has no identity"
        require(as_array(span.stop) > span.start, ValueError, message)
    if name in _FOLDS:
        return folded(_FOLDS[name], lambda x: x)
    dtype = F64 if array.dtype.kind in "biu" else array.dtype
    if name == "norm":
        return xp.sqrt(folded(np.add, lambda x: squared_size(as_typed(x, dtype))))
    count = as_array(span.length) * as_array(product(array.values.dims[k] for k in axes if k != axis))
    warn_if(count == 0, "Mean of empty slice" if name == "mean" else "Degrees of freedom <= 0 for slice")
    mean = as_scalar(as_typed(folded(np.add, lambda x: as_typed(x, dtype)) / count, dtype))
    if name == "mean":
        return mean
    squares = folded(np.add, lambda x, centre: squared_size(x - centre), shapes.expand_dims(mean, axes))
    variance = as_scalar(as_typed(squares / count, squares.dtype))
    return variance if name == "var" else xp.sqrt(variance)


@padded_rule(np.count_nonzero)
def _count_nonzero(_: Any, array: Padded) -> Array:
    return _reduce(np.sum, elementwise(operator.ne, array, 0))


@padded_rule(*_functions("argmax", "argmin"))
def _position_of_extreme(function: Any, array: Padded, axis: Any = None) -> Array:
    if axis is not None and not array.spans[axis := as_axis(axis, array.ndim)]:
        require_bounded(array.values)
        return Padded(function(array.values, axis), array.spans[:axis] + array.spans[axis + 1 :])
    (span,), name = array.spans, function.name if type(function) is Method else function.__name__
    assert span
    require(as_array(span.stop) > span.start, ValueError, f"attempt to get {name} of an empty sequence")
    if line_axis(array) and array.dtype.kind != "c":
        return lines.position_of_extreme(name, as_line(array, -1), span.length, array.dtype)
    worst = reducers.start("maximum" if name == "argmax" else "minimum", array.dtype)
    return as_scalar(xp.maximum(function(filled(array.values, [span], worst)) - span.start, 0))


@padded_rule(*_functions("cumsum"))
def _running_sum(function: Any, array: Padded, axis: Any = None) -> Array:
    if axis is None and array.ndim > 1:
        raise Unsupported("the array has to be flattened")
    if array.ndim == 1 and axis in (None, 0, -1) and line_axis(array):
        (line,), span, extent = as_lines([array], -1)
        return Padded(
            lines.running_sum(line, span.stop, extent, np.zeros(1, array.dtype).cumsum().dtype), [span]
        )
    return Padded(function(filled(array.values, array.spans, 0), as_axis(axis or 0, array.ndim)), array.spans)


@padded_rule(operator.matmul, np.matmul, *_functions("dot"))
def _product(function: Any, left: Any, right: Any) -> Array:
    (a, rows), (b, columns) = parts_of(left), parts_of(right)
    if not {a.ndim, b.ndim} <= {1, 2}:
        raise Unsupported("it is compiled for vectors and matrices")
    matrices = [x for x, spans in ((a, rows), (b, columns)) if x.ndim == 2 and any(spans)]
    recorder, dtype = current.get(), result_type(a, b)
    if (
        a.ndim == b.ndim == 1
        and line_axis(left, right)
        and dtype.itemsize >= 4
        and 1 not in (*a.dims, *b.dims)
    ):
        return as_scalar(as_typed(folded_line(np.add, operator.mul, [left, right], -1), dtype))
    if recorder.is_in_loop() and any(x.layout.size > _LARGEST_FACTOR for x in matrices):
        if not recorder.tape and not recorder.device:
            return _product_by_numpy(a, rows, b, columns)
        if any(x.layout.size > 4 * _LARGEST_FACTOR for x in matrices):
            raise Unsupported(
                "a product has a large slice of varying length, which BLAS takes without padding"
            )
    if rows[-1]:
        b, columns[0] = aligned(b, 0, columns[0], rows[-1], a.dims[-1]), rows[-1]
    elif columns[0]:
        a, rows[-1] = aligned(a, a.ndim - 1, None, columns[0], b.dims[0]), columns[0]
    return padded(function(filled(a, rows, 0), filled(b, columns, 0)), rows[:-1] + columns[1:])


def _product_by_numpy(a: Array, rows: list[Span | None], b: Array, columns: list[Span | None]) -> Array:
    for each in (a, b):
        require_bounded(each)
    spans = [span or whole(extent) for span, extent in zip(rows + columns, a.dims + b.dims)]
    if not are_equal(spans[a.ndim - 1].length, spans[a.ndim].length):
        expect(as_array(spans[a.ndim - 1].length) == spans[a.ndim].length)
    bounds, dtype = as_array([list(span[:2]) for span in spans]), result_type(a, b)
    layout = dense(a.dims[:-1] + b.dims[1:], dtype.itemsize)
    result = opaque(HostCall("a product of slices", _multiply_slices), [a, b, bounds], dtype, layout)
    return padded(result, rows[:-1] + columns[1:])


def _multiply_slices(result: Any, a: Any, b: Any, bounds: Any) -> None:
    parts = tuple(slice(*pair) for pair in bounds.tolist())
    left, right = parts[: a.ndim], parts[a.ndim :]
    result.fill(0)
    np.matmul(a[left], b[right], out=result[left[:-1] + right[1:]])


@padded_rule(np.inner, np.vdot)
def _inner(function: Any, left: Any, right: Any) -> Array:
    if as_array(left).ndim != 1 or as_array(right).ndim != 1:
        raise Unsupported("it is compiled for vectors")
    is_conjugated = function is np.vdot and as_array(left).dtype.kind == "c"
    return _product(np.dot, call(np.conj, (left,), {}) if is_conjugated else left, right)


@padded_rule(np.allclose)
def _all_close(_: Any, *args: Any, **options: Any) -> Any:
    return varying.as_python(_reduce(np.all, call(np.isclose, args, options)))


@padded_rule(np.outer)
def _outer(_: Any, left: Any, right: Any) -> Array:
    (a, rows), (b, columns) = parts_of(left), parts_of(right)
    if a.ndim != 1 or b.ndim != 1:
        raise Unsupported("it is compiled for vectors")
    return elementwise(operator.mul, padded(shapes.expand_dims(a, 1), [*rows, None]), padded(b, columns))
