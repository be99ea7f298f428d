"""Reductions, the statistics made from them, and running results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numfuse.arrays.arguments import check_option, pass_on
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import require, warn_if
from numfuse.arrays.intrinsics import is_differentiated
from numfuse.arrays.numpy import selections
from numfuse.arrays.numpy.shapes import at_least, broadcast, expand_dims, ravel, squeeze
from numfuse.arrays.operands import as_array, as_axis, as_axis_tuple, as_dtype, as_typed, constant, deliver
from numfuse.arrays.primitives import as_scalar, cast, copy, iota, reduce, scan, view
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Method, lazy, xp
from numfuse.arrays.symbols import derive, peek, specialise
from numfuse.errors import Unsupported
from numfuse.graph.layout import dense, iteration_order
from numfuse.graph.sizes import product
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL, F16, F32, F64, I64, U8, DType, arithmetic, component, is_bfloat16, native

Axes = tuple[int, ...]


def _make_rule(
    function: Callable[..., Array], positional: str, keywords: str = "", needs_initial: bool = False
) -> Callable[..., Any]:
    """`function(array, axes, where, **options)` with what NumPy's reductions share.

    `positional` names the parameters that follow `axis`, and `keywords` those that must be named.
    `needs_initial` is for a reduction with no identity.
    """
    names = positional.split()
    unused = [{*names[count:], *keywords.split()} for count in range(len(names) + 1)]

    def rule(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        if len(args) > len(names) or options.keys() - unused[len(args)]:
            raise Unsupported("it is not compiled with these arguments")
        for name, value in zip(names, args):
            check_option(name, value)
            options[name] = value
        if "correction" in options:
            if options.get("ddof", 0) != 0:
                raise ValueError("`ddof` and `correction` exclude each other")
            options["ddof"] = options.pop("correction")
        if any(np.ndim(peek(options[name])) for name in options.keys() & {"initial", "ddof"}):
            raise Unsupported("`initial` or `ddof` is not a scalar")
        out, keepdims = options.pop("out", None), options.pop("keepdims", False)
        a, where = as_array(a), options.pop("where", True)
        axes = as_axis_tuple(axis, a.ndim)
        if isinstance(a, Selection):
            if where is not True or out is not None or a.concrete_array is not None or "mean" in options:
                raise Unsupported("the length of a[mask] depends on the data")
            return _of_selection(functools.partial(function, **options), a, axes, keepdims)
        mask = None if where is True else broadcast(as_array(where), a.dims)
        if mask is not None and (mask.dtype != BOOL or (needs_initial and "initial" not in options)):
            raise Unsupported("`where` is not boolean, or comes without `initial`")
        result = function(a, axes, mask, **options)
        return deliver(expand_dims(result, axes) if keepdims and axes else result, out)

    return rule


def _of_selection(function: Callable[..., Array], a: Selection, axes: Axes, keepdims: bool) -> Array:
    values, mask = a.values, a.mask
    trailing = tuple(axis + mask.ndim - 1 for axis in axes if axis)
    if 0 not in axes:
        checks = current.get().checks
        known, result = len(checks), function(values, trailing, None)
        if len(checks) > known:  # the rows that are left out must not warn
            del checks[known:]
            result = function(xp.where(selections.spread(mask, values.ndim), values, False), trailing, None)
        return Selection(expand_dims(result, trailing) if keepdims else result, mask)
    where = broadcast(selections.spread(mask, values.ndim), values.dims)
    result = function(values, (*range(mask.ndim), *trailing), where)
    return expand_dims(result, axes) if keepdims else result


@functools.cache
def _accumulator(ufunc: np.ufunc, dtype: DType, wanted: DType | None) -> DType:
    """The dtype of the result. NumPy raises if the ufunc cannot reduce in the one that is wanted."""
    if ufunc.__name__.startswith("logical") and wanted is not None and wanted != BOOL:
        raise Unsupported("it is compiled for a boolean result")
    return as_dtype(ufunc.reduce(np.zeros(1, dtype if wanted is None else wanted), dtype=wanted).dtype)


def fold(
    ufunc: np.ufunc, a: Array, axes: Axes, where: Array | None, dtype: Any = None, initial: Any = None
) -> Array:
    """`ufunc.reduce`."""
    name = ufunc.__name__
    dtype = _accumulator(ufunc, native(a.dtype), None if dtype is None else as_dtype(dtype))
    values = as_typed(a, dtype)
    if is_bfloat16(dtype) or (
        dtype == F16 and reducers.rounds(name, dtype) and not _rounds_each(ufunc, a, axes)
    ):
        values = cast(values, F32)
    start = constant(reducers.start(name, values.dtype), values.dtype)
    nothing = any(a.dims[axis] == 0 for axis in axes)
    if ufunc.identity is None and initial is None and (nothing or where is not None):
        message = f"zero-size array to reduction operation {name} which has no identity"
        if nothing or where is None:
            raise ValueError(message)
        require(reduce("logical_or", where, axes), ValueError, message)
    if nothing:
        kept = tuple(extent for axis, extent in enumerate(a.dims) if axis not in axes)
        result = copy(broadcast(start, kept))
    else:
        values = values if where is None else xp.where(where, values, start)
        if initial is not None and reducers.may_overflow(name, values.dtype):
            values, initial = _times_first(as_typed(initial, dtype), values, axes), None
        result = reduce(name, values, axes)
    if initial is not None:
        if ufunc is np.add and not isinstance(initial, Array) and derive(_has_negative_zero, initial):
            raise Unsupported("a kernel's sum starts from a positive zero")
        result = ufunc(as_typed(initial, dtype), result)
    return as_scalar(result if result.dtype == dtype else cast(result, dtype))


def _rounds_each(ufunc: np.ufunc, a: Array, axes: Axes) -> bool:
    """Whether it is a product down columns, where NumPy keeps a running float16, which soon overflows."""
    walked = [axis for axis in iteration_order(a.dims, a.layout) if a.dims[axis] != 1]
    return ufunc is np.multiply and bool(walked) and walked[-1] not in axes


def _times_first(initial: Array, factors: Array, axes: Axes) -> Array:
    """A product starts from `initial`, which decides where it overflows."""
    started = xp.where(_numbered(factors, axes) == 0, initial * factors, factors)
    return copy(started, iteration_order(factors.dims, factors.layout))


def _numbered(a: Array, axes: Axes) -> Array:
    """The position of each element among those along `axes`, in C order."""
    extents = tuple(extent if k in axes else 1 for k, extent in enumerate(a.dims))
    return view(iota(product(extents)), extents, dense(extents, I64.itemsize).strides)


def _has_negative_zero(number: Any) -> bool:
    return any(part == 0 and math.copysign(1, part) < 0 for part in (number.real, number.imag))


def _count(a: Array, axes: Axes, where: Array | None) -> Any:
    return product(a.dims[axis] for axis in axes) if where is None else fold(np.add, where, axes, None)


def _widened(dtype: DType) -> DType:
    return F32 if dtype == F16 else arithmetic(dtype)


def _divided(total: Array, count: Any) -> Array:
    return total / as_typed(count, component(total.dtype))


def _mean(a: Array, axes: Axes, where: Array | None, dtype: Any = None) -> Array:
    dtype = as_dtype(dtype if dtype is not None else F64 if a.dtype.kind in "biu" else native(a.dtype))
    if arithmetic(dtype).kind not in "fc":
        raise Unsupported("the mean is truncated to integers")
    mean = _divided(fold(np.add, a, axes, where, _widened(dtype)), _count(a, axes, where))
    return as_typed(mean, dtype)


def squared_size(x: Array) -> Array:
    return xp.square(x.real) + xp.square(x.imag) if x.dtype.kind == "c" else xp.square(x)


def _var(
    a: Array, axes: Axes, where: Array | None, dtype: Any = None, ddof: Any = 0, mean: Any = None
) -> Array:
    """NumPy's two passes, which a large mean cannot spoil."""
    if mean is not None and a.dtype.kind not in "fc":
        raise Unsupported("`mean` is compiled for floats")
    centred = a - (expand_dims(_mean(a, axes, where, dtype), axes) if mean is None else mean)
    if mean is not None and (centred.dims, centred.dtype.kind) != (a.dims, a.dtype.kind):
        raise Unsupported("`mean` has more elements than the array, or is complex")
    squares = squared_size(centred)
    freedom = _count(a, axes, where)
    if ddof != 0:
        freedom = np.maximum(as_typed(freedom, F64) - ddof, 0)
    total = fold(np.add, squares, axes, where, dtype)
    if total.dtype.kind in "biu":
        raise Unsupported("the variance is truncated to integers")
    return as_typed(_divided(as_typed(total, _widened(total.dtype)), freedom), total.dtype)


def _std(a: Array, axes: Axes, where: Array | None, **options: Any) -> Array:
    return xp.sqrt(_var(a, axes, where, **options))


def _warning(function: Callable[..., Array], skips_nan: bool = False) -> Callable[..., Array]:
    """`function` with NumPy's warning of a slice that has too few elements, if it has such a warning."""
    if function not in (_mean, _var, _std):
        return function
    message = (
        "Mean of empty slice" if function is _mean else "Degrees of freedom <= 0 for slice" + "." * skips_nan
    )

    def warning(a: Array, axes: Axes, where: Array | None, **options: Any) -> Array:
        result = function(a, axes, where, **options)
        count, ddof = _count(a, axes, where), options.get("ddof", 0)
        if isinstance(count, Array) or isinstance(ddof, Array):
            warn_if(as_array(count) <= ddof, message)
        elif count <= math.floor(specialise(ddof)):
            warn_if(constant(True, BOOL), message)
        return result

    return warning


def _nan_extreme(ufunc: np.ufunc, a: Array, axes: Axes, where: Array | None, **options: Any) -> Array:
    result = fold(ufunc, a, axes, where, **options)
    if result.dtype.kind in "fc":
        warn_if(xp.isnan(result), "All-NaN slice encountered")
    return result


def _skipping_nan(function: Callable[..., Array]) -> Callable[..., Array]:
    def skipping(a: Array, axes: Axes, where: Array | None, **options: Any) -> Array:
        if a.dtype.kind not in "fc":
            return _warning(function)(a, axes, where, **options)
        where = ~xp.isnan(a) if where is None else where & ~xp.isnan(a)
        result = _warning(function, skips_nan=True)(a, axes, where, **options)
        if function in (_var, _std) and "ddof" in options:
            result = as_scalar(xp.where(_count(a, axes, where) - options["ddof"] > 0, result, np.nan))
        return result

    return skipping


def _folding(ufunc: np.ufunc) -> Callable[..., Array]:
    return functools.partial(fold, ufunc)


_TYPED, _UNTYPED = "dtype out keepdims", "out keepdims"
_SPREAD, _FOLD, _EXTREME = "dtype out ddof keepdims", f"{_TYPED} initial where", f"{_UNTYPED} initial where"
_STATISTICS: dict[str, Callable[..., Array]] = {
    "sum": _folding(np.add),
    "prod": _folding(np.multiply),
    "mean": _mean,
    "var": _var,
    "std": _std,
}
for _name, _function in _STATISTICS.items():
    _positional = {"mean": _TYPED, "var": _SPREAD, "std": _SPREAD}.get(_name, _FOLD)
    _of_method, _of_function = (
        ("where mean", "where mean correction") if _positional is _SPREAD else ("where",) * 2
    )
    lazy(Method(_name))(_make_rule(_warning(_function), _positional, _of_method))
    lazy(getattr(np, _name))(_make_rule(_warning(_function), _positional, _of_function))
    lazy(getattr(np, f"nan{_name}"))(_make_rule(_skipping_nan(_function), _positional, _of_function))
lazy(np.max, np.amax, Method("max"))(_make_rule(_folding(np.maximum), _EXTREME, needs_initial=True))
lazy(np.min, np.amin, Method("min"))(_make_rule(_folding(np.minimum), _EXTREME, needs_initial=True))
lazy(np.nanmax)(_make_rule(functools.partial(_nan_extreme, np.fmax), _EXTREME, needs_initial=True))
lazy(np.nanmin)(_make_rule(functools.partial(_nan_extreme, np.fmin), _EXTREME, needs_initial=True))
_ufunc: np.ufunc
_OF_TRUTH_METHODS = _TYPED if np.lib.NumpyVersion(np.__version__) < "2.6.0" else _UNTYPED
for _name, _ufunc in (("any", np.logical_or), ("all", np.logical_and)):
    lazy(getattr(np, _name))(_make_rule(_folding(_ufunc), _UNTYPED, "where"))
    lazy(Method(_name))(_make_rule(_folding(_ufunc), _OF_TRUTH_METHODS, "where"))
lazy(np.count_nonzero)(
    _make_rule(lambda a, axes, where: fold(np.add, as_typed(a, BOOL), axes, where), "", "keepdims")
)


def _ufunc_reduce(ufunc: np.ufunc) -> Callable[..., Any]:
    rule = _make_rule(_folding(ufunc), _FOLD, needs_initial=ufunc.identity is None)
    return lambda array, axis=0, *args, **options: rule(array, axis, *args, **options)


def _peak_to_peak(a: Array, axes: Axes, where: Array | None) -> Array:
    return fold(np.maximum, a, axes, where) - fold(np.minimum, a, axes, where)


lazy(np.ptp)(_make_rule(_peak_to_peak, _UNTYPED))


def _position(reducer: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    axes = tuple(range(a.ndim)) if axis is None else (as_axis(axis, a.ndim),)
    if any(a.dims[k] == 0 for k in axes) or a.dtype.kind == "c":
        raise Unsupported("the array is empty or complex")
    values = as_typed(a, U8 if a.dtype == BOOL else _widened(native(a.dtype)))
    result = reduce(reducer, values, axes, _numbered(a, axes))
    return deliver(expand_dims(result, axes) if keepdims and axes else result, out)


def _position_skipping_nan(reducer: str, a: Any, axis: Any = None, **options: Any) -> Any:
    a = as_array(a)
    if a.dtype.kind == "f":
        require(~np.all(xp.isnan(a), axis), ValueError, "All-NaN slice encountered")
        a = xp.where(xp.isnan(a), -np.inf if reducer == "argmax" else np.inf, a)
    return pass_on(_position, reducer, a, axis, **options)


for _name in ("argmax", "argmin"):
    lazy(getattr(np, _name), Method(_name))(functools.partial(_position, _name))
    lazy(getattr(np, f"nan{_name}"))(functools.partial(_position_skipping_nan, _name))


def log_sum_exp(a: Array, axis: Any) -> Array:
    """With the reduced axes kept."""
    peak = a.max(axis, keepdims=True)
    # One largest term is exactly 1. Leaving it to log1p keeps the digits of a result near zero.
    powers = xp.exp(a - peak)
    # The largest terms add nothing, but where they tie they curve as the others do.
    nothing = xp.where(xp.isinf(peak), 0, powers - 1) if is_differentiated(a) else 0
    others = xp.where(a == peak, nothing, powers).sum(axis, keepdims=True)
    ties = (a == peak).sum(axis, a.dtype, keepdims=True) - 1
    return xp.log1p(others + ties) + peak


@lazy(np.logaddexp.reduce)
def _reduce_logs(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Array:
    a = as_array(array)
    axes = as_axis_tuple(axis, a.ndim)
    if a.dtype not in (F32, F64) or 0 in a.dims or not axes:
        raise Unsupported("it is compiled for float32 and float64 that are not empty")
    result = log_sum_exp(a, axes)
    return result if keepdims else as_scalar(copy(squeeze(result, axes)))


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = as_array(array)
    dtype = _accumulator(ufunc, native(a.dtype), None if dtype is None else as_dtype(dtype))
    return deliver(scan(ufunc.__name__, as_typed(a, dtype), as_axis(axis, a.ndim)), out)


def _running(
    ufunc: np.ufunc, skips_nan: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    a = ravel(a) if axis is None else as_array(a)
    if skips_nan and a.dtype.kind in "fc":
        a = xp.where(xp.isnan(a), ufunc.identity, a)
    return accumulate(ufunc, a, 0 if axis is None else axis, dtype, out)


def _cumulative(
    ufunc: np.ufunc, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    x = at_least(1, x)
    axis = as_axis(0 if axis is None and x.ndim == 1 else axis, x.ndim)
    result = accumulate(ufunc, x, axis, dtype)
    if not include_initial:
        return result
    first = xp.full_like(result, ufunc.identity, shape=(*x.dims[:axis], 1, *x.dims[axis + 1 :]))
    return xp.concatenate([first, result], axis)


lazy(np.cumulative_sum)(functools.partial(_cumulative, np.add))
lazy(np.cumulative_prod)(functools.partial(_cumulative, np.multiply))
for _name, _ufunc in (("cumsum", np.add), ("cumprod", np.multiply)):
    lazy(getattr(np, _name), Method(_name))(functools.partial(_running, _ufunc, False))
    lazy(getattr(np, f"nan{_name}"))(functools.partial(_running, _ufunc, True))
for _name in sorted(reducers.REDUCERS - {"argmax", "argmin"}):
    _ufunc = getattr(np, _name)
    lazy(_ufunc.reduce)(_ufunc_reduce(_ufunc))
    lazy(_ufunc.accumulate)(functools.partial(accumulate, _ufunc))
