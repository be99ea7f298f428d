"""Reductions, the statistics made from them, and running results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numfuse.arrays import selections
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import require
from numfuse.arrays.forms import Method, lazy, xp
from numfuse.arrays.operands import as_array, as_axes, as_axis, as_dtype, as_typed, constant, deliver
from numfuse.arrays.primitives import as_scalar, cast, iota, reduce, scan, view
from numfuse.arrays.shapes import diagonal, expand_dims, ravel, stretch
from numfuse.errors import Unsupported
from numfuse.graph.layout import dense
from numfuse.graph.sizes import product
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL, F16, F32, F64, I64, DType, component, native

Axes = tuple[int, ...]


def _form(function: Callable[..., Array], *positional: str) -> Callable[..., Any]:
    """`function(array, axes, where, **options)` with what NumPy's reductions share.

    `positional` names the parameters that follow `axis`.
    """

    def form(a: Any, axis: Any = None, *args: Any, where: Any = True, **options: Any) -> Any:
        options = dict(zip(positional[: len(args)], args, strict=True), **options)
        out, keepdims = options.pop("out", None), options.pop("keepdims", False)
        a = as_array(a)
        axes = as_axes(axis, a.ndim)
        if isinstance(a, Selection):
            if where is not True or out is not None or a.twin is not None:
                raise Unsupported("the length of a[mask] depends on the data")
            return _of_selection(functools.partial(function, **options), a, axes, keepdims)
        mask = None if where is True else stretch(as_array(where), a.dims)
        if mask is not None and (
            mask.dtype != BOOL or ("dtype" not in positional and "initial" not in options)
        ):
            raise Unsupported("`where` is not boolean, or comes without `initial`")
        result = function(a, axes, mask, **options)
        return deliver(expand_dims(result, axes) if keepdims and axes else result, out)

    return form


def _of_selection(function: Callable[..., Array], a: Selection, axes: Axes, keepdims: bool) -> Array:
    values, mask = a.values, a.mask
    trailing = tuple(axis + mask.ndim - 1 for axis in axes if axis)
    if 0 not in axes:
        result = function(values, trailing, None)
        return Selection(expand_dims(result, trailing) if keepdims else result, mask)
    where = stretch(selections.spread(mask, values.ndim), values.dims)
    result = function(values, (*range(mask.ndim), *trailing), where)
    return expand_dims(result, axes) if keepdims else result


@functools.cache
def _accumulator(ufunc: np.ufunc, dtype: DType) -> DType:
    return as_dtype(ufunc.reduce(np.zeros(1, dtype)).dtype)


def fold(
    ufunc: np.ufunc, a: Array, axes: Axes, where: Array | None, dtype: Any = None, initial: Any = None
) -> Array:
    """`ufunc.reduce`."""
    name = ufunc.__name__
    dtype = _accumulator(ufunc, native(a.dtype)) if dtype is None else as_dtype(dtype)
    if name.startswith("logical") and dtype != BOOL:
        raise TypeError("the result is boolean")
    values = as_typed(a, dtype)
    if dtype == F16 and reducers.rounds(name, dtype):
        values = cast(values, F32)
    start = constant(reducers.start(name, values.dtype), values.dtype)
    nothing = any(a.dims[axis] == 0 for axis in axes)
    if ufunc.identity is None and initial is None and (nothing or where is not None):
        message = f"zero-size array to reduction operation {name} which has no identity"
        if nothing or where is None:
            raise ValueError(message)
        require(reduce("logical_or", where, axes), ValueError, message)
    if nothing:
        result = cast(
            stretch(start, tuple(n for axis, n in enumerate(a.dims) if axis not in axes)), start.dtype
        )
    else:
        result = reduce(name, values if where is None else xp.where(where, values, start), axes)
    if initial is not None:
        result = ufunc(as_typed(initial, dtype), result)
    return as_scalar(result if result.dtype == dtype else cast(result, dtype))


def _count(a: Array, axes: Axes, where: Array | None) -> Any:
    return product(a.dims[axis] for axis in axes) if where is None else fold(np.add, where, axes, None)


def _divided(total: Array, count: Any) -> Array:
    return total / as_typed(count, component(total.dtype))


def _mean(a: Array, axes: Axes, where: Array | None, dtype: Any = None) -> Array:
    dtype = as_dtype(dtype if dtype is not None else F64 if a.dtype.kind in "biu" else native(a.dtype))
    if dtype.kind not in "fc" or (where is None and _count(a, axes, where) == 0):
        raise Unsupported("the mean is of nothing, or is truncated to integers")
    mean = _divided(fold(np.add, a, axes, where, F32 if dtype == F16 else dtype), _count(a, axes, where))
    return cast(mean, F16) if dtype == F16 else mean


def _var(a: Array, axes: Axes, where: Array | None, dtype: Any = None, ddof: Any = 0) -> Array:
    """NumPy's two passes, which a large mean cannot spoil."""
    deviations = a - expand_dims(_mean(a, axes, where, dtype), axes)
    if a.dtype.kind == "c":
        squares = xp.square(deviations.real) + xp.square(deviations.imag)
    else:
        squares = xp.square(deviations)
    freedom = _count(a, axes, where)
    if ddof != 0:
        freedom = np.maximum(as_typed(freedom, F64) - ddof, 0)
    total = fold(np.add, squares, axes, where, dtype)
    return cast(_divided(cast(total, F32), freedom), F16) if total.dtype == F16 else _divided(total, freedom)


def _std(a: Array, axes: Axes, where: Array | None, **options: Any) -> Array:
    return xp.sqrt(_var(a, axes, where, **options))


def _skipping_nan(function: Callable[..., Array]) -> Callable[..., Array]:
    def skipping(a: Array, axes: Axes, where: Array | None, **options: Any) -> Array:
        if a.dtype.kind not in "fc":
            return function(a, axes, where, **options)
        where = ~xp.isnan(a) if where is None else where & ~xp.isnan(a)
        result = function(a, axes, where, **options)
        if "ddof" in options:
            result = as_scalar(xp.where(_count(a, axes, where) - options["ddof"] > 0, result, np.nan))
        return result

    return skipping


def _folding(ufunc: np.ufunc) -> Callable[..., Array]:
    return functools.partial(fold, ufunc)


_TYPED, _UNTYPED = ("dtype", "out", "keepdims"), ("out", "keepdims")
_SPREAD = ("dtype", "out", "ddof", "keepdims")
_STATISTICS: dict[str, Callable[..., Array]] = {"sum": _folding(np.add), "prod": _folding(np.multiply)}
for _name, _function in (_STATISTICS | {"mean": _mean, "var": _var, "std": _std}).items():
    _positional = _SPREAD if _name in ("var", "std") else _TYPED
    lazy(getattr(np, _name), Method(_name))(_form(_function, *_positional))
    lazy(getattr(np, f"nan{_name}"))(_form(_skipping_nan(_function), *_positional))
lazy(np.max, np.amax, Method("max"))(_form(_folding(np.maximum), *_UNTYPED))
lazy(np.min, np.amin, Method("min"))(_form(_folding(np.minimum), *_UNTYPED))
lazy(np.nanmax)(_form(_folding(np.fmax), *_UNTYPED))
lazy(np.nanmin)(_form(_folding(np.fmin), *_UNTYPED))
lazy(np.any, Method("any"))(_form(_folding(np.logical_or), *_UNTYPED))
lazy(np.all, Method("all"))(_form(_folding(np.logical_and), *_UNTYPED))
lazy(np.count_nonzero)(_form(lambda a, axes, where: fold(np.add, as_typed(a, BOOL), axes, where)))


def _ufunc_reduce(ufunc: np.ufunc) -> Callable[..., Any]:
    form = _form(_folding(ufunc), *_TYPED)

    def reduce_first_axis(array: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
        if ufunc.identity is None and "where" in options and "initial" not in options:
            raise ValueError("`where` comes without `initial`")
        return form(array, axis, *args, **options)

    return reduce_first_axis


def _peak_to_peak(a: Array, axes: Axes, where: Array | None) -> Array:
    return fold(np.maximum, a, axes, where) - fold(np.minimum, a, axes, where)


lazy(np.ptp)(_form(_peak_to_peak, *_UNTYPED))


def _position(reducer: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    axes = tuple(range(a.ndim)) if axis is None else (as_axis(axis, a.ndim),)
    extents = tuple(extent if k in axes else 1 for k, extent in enumerate(a.dims))
    if 0 in extents or a.dtype.kind == "c":
        raise Unsupported("the array is empty or complex")
    numbers = view(iota(product(extents)), extents, dense(extents, I64.itemsize).strides)
    result = reduce(
        reducer,
        cast(a, np.dtype("u1" if a.dtype == BOOL else "f4")) if a.dtype in (BOOL, F16) else a,
        axes,
        numbers,
    )
    return deliver(expand_dims(result, axes) if keepdims and axes else result, out)


def _position_skipping_nan(reducer: str, a: Any, axis: Any = None, **options: Any) -> Any:
    a = as_array(a)
    if a.dtype.kind == "f":
        require(~np.all(xp.isnan(a), axis), ValueError, "All-NaN slice encountered")
        a = xp.where(xp.isnan(a), -np.inf if reducer == "argmax" else np.inf, a)
    return _position(reducer, a, axis, **options)


for _name in ("argmax", "argmin"):
    lazy(getattr(np, _name), Method(_name))(functools.partial(_position, _name))
    lazy(getattr(np, f"nan{_name}"))(functools.partial(_position_skipping_nan, _name))


@lazy(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    a = as_array(a)
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.dims != a.dims:
        along = as_axis(axis, a.ndim)
        if weights.dims != (a.dims[along],):
            raise ValueError("the weights do not match the array")
        weights = expand_dims(weights, [k for k in range(a.ndim) if k != along])
    dtype = np.result_type(a.dtype, weights.dtype, *[F64] * (a.dtype.kind in "biu"))
    scale = np.sum(weights, axis, dtype, keepdims=keepdims)
    require(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


@lazy(np.trace, Method("trace"))
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Array:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@lazy(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_array(x)
    x = x if x.dtype.kind in "fc" else cast(x, F64)
    rank = len(as_axes(axis, x.ndim))
    if (ord is None and (axis is None or rank in (1, 2))) or (ord, rank) in ((2, 1), ("fro", 2)):
        squares = xp.square(x.real) + xp.square(x.imag) if x.dtype.kind == "c" else xp.square(x)
        return xp.sqrt(squares.sum(axis, keepdims=keepdims))
    if rank != 1:
        raise Unsupported("of the matrix norms only Frobenius's is compiled")
    sizes, options = abs(x), {"axis": axis, "keepdims": keepdims}
    if abs(ord) == np.inf:
        return sizes.max(**options) if ord > 0 else sizes.min(**options)
    if ord == 0 or ord == 1:
        return (sizes if ord == 1 else cast(x != 0, sizes.dtype)).sum(**options)
    return (sizes**ord).sum(**options) ** (1 / ord)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = as_array(array)
    dtype = _accumulator(ufunc, native(a.dtype)) if dtype is None else as_dtype(dtype)
    return deliver(scan(ufunc.__name__, as_typed(a, dtype), as_axis(axis, a.ndim)), out)


def _running(
    ufunc: np.ufunc, skips_nan: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    a = ravel(a) if axis is None else as_array(a)
    if skips_nan and a.dtype.kind in "fc":
        a = xp.where(xp.isnan(a), ufunc.identity, a)
    return accumulate(ufunc, a, axis or 0, dtype, out)


for _name, _ufunc in (("cumsum", np.add), ("cumprod", np.multiply)):
    lazy(getattr(np, _name), Method(_name))(functools.partial(_running, _ufunc, False))
    lazy(getattr(np, f"nan{_name}"))(functools.partial(_running, _ufunc, True))
for _name in sorted(reducers.REDUCERS - {"argmax", "argmin"}):
    _ufunc = getattr(np, _name)
    lazy(_ufunc.reduce)(_ufunc_reduce(_ufunc))
    lazy(_ufunc.accumulate)(functools.partial(accumulate, _ufunc))
