"""New arrays: filled, counted, copied and converted."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from numfuse.arrays import primitives, selections
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.forms import Method, Role, lazy, xp
from numfuse.arrays.operands import (
    as_array,
    as_dtype,
    as_operand,
    as_shape,
    as_size,
    as_target,
    as_typed,
    constant,
    result_type,
    type_of,
)
from numfuse.arrays.primitives import as_scalar, cast, compute, iota, read
from numfuse.arrays.shapes import (
    at_least,
    axis_order,
    c_order,
    diagonal,
    expand_dims,
    is_contiguous,
    ravel,
    stretch,
)
from numfuse.arrays.symbols import derive
from numfuse.arrays.ufuncs import store
from numfuse.errors import Unsupported
from numfuse.graph.layout import broadcast_to, dense, fortran_order
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import F64, I64, SUPPORTED, DType

creating = functools.partial(lazy, role=Role.CREATES)


def filled(shape: Shape, dtype: DType, order: tuple[int, ...] | None, value: Array | None) -> Array:
    """A new array with `value` broadcast over it, or undefined."""
    if value is None:
        return primitives.empty(shape, dtype, order)
    broadcast_to(value.layout, shape)
    return compute("cast", (read(as_typed(value, dtype)),), dtype, dense(shape, dtype.itemsize, order))


def _new(number: int | None, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    shape, dtype = as_shape(shape), as_dtype(dtype)
    axes = {"C": None, "F": fortran_order(len(shape))}[order]
    return filled(shape, dtype, axes, None if number is None else constant(number, dtype))


def _like(
    number: int | None, a: Any, dtype: Any = None, order: str = "K", subok: Any = True, shape: Any = None
) -> Array:
    a = as_array(a)
    dtype, shape = as_dtype(a.dtype if dtype is None else dtype), a.dims if shape is None else as_shape(shape)
    if len(shape) != a.ndim:
        return _new(number, shape, dtype, "C" if order == "K" else order)
    return filled(shape, dtype, axis_order(a, order), None if number is None else constant(number, dtype))


empty, zeros, ones = (functools.partial(_new, number) for number in (None, 0, 1))
empty_like, zeros_like, ones_like = (functools.partial(_like, number) for number in (None, 0, 1))
for _name, _number in (("empty", None), ("zeros", 0), ("ones", 1)):
    creating(getattr(np, _name))(functools.partial(_new, _number))
    lazy(getattr(np, f"{_name}_like"))(functools.partial(_like, _number))
creating(np.ndarray)(lambda shape, dtype=None: empty(shape, dtype))


@creating(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    return _filled_with(
        empty(shape, as_array(fill_value).dtype if dtype is None else dtype, order), fill_value
    )


@lazy(np.full_like)
def full_like(a: Any, fill_value: Any, *args: Any, **options: Any) -> Array:
    return _filled_with(empty_like(a, *args, **options), fill_value)


def _filled_with(array: Array, value: Any) -> Array:
    copyto(array, value, "unsafe")
    return array


@lazy(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    target, source = as_target(dst), as_operand(src)
    if not isinstance(source, Array):
        source = as_typed(source, result_type(target, source))
    store(source, target, where, casting)


@creating(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    natural = result_type(*map(as_array, (start, stop, step)), constant(0, I64))
    dtype = natural if dtype is None else as_dtype(dtype)
    if natural == I64 and dtype.kind in "iuf":
        start, stop, step = as_size(start), as_size(stop), int(as_size(step))
        if dtype != I64 and max(abs(start), abs(stop), abs(step)) >= 1 << min(7 * dtype.itemsize - 4, 53):
            raise Unsupported("NumPy would count in a type that is too narrow")
        if dtype.kind == "u" and min(start, stop) < 0:
            raise OverflowError("a bound is negative")
        return as_typed(iota(max(-((start - stop) // step), 0)) * step + start, dtype)
    if dtype != F64 or any(
        type_of(bound) not in (int, float, F64) or isinstance(bound, Array) for bound in (start, stop, step)
    ):
        raise Unsupported("it is compiled for integers and float64")
    numbers = iota(max(as_size(derive(math.ceil, (stop - start) / step)), 0))
    second = start + step  # NumPy sets two elements, and continues from their difference
    return xp.where(numbers == 1, second, start + numbers * derive(float, second - start))


@creating(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Array:
    start, stop, num = as_operand(start), as_operand(stop), as_size(num)
    working = result_type(start, stop, 1.0)
    dtype = working if dtype is None else as_dtype(dtype)
    start, stop = as_typed(start, working), as_typed(stop, working)
    if start.ndim or stop.ndim or num < 2 or dtype.kind not in "fc" or working.itemsize < 4:
        raise Unsupported("it is compiled for two or more floats between two scalars")
    numbers, intervals = iota(num), num - 1 if endpoint else num
    step, counted = (stop - start) / intervals, cast(numbers, working)
    if working.kind == "f":  # a step that underflows is scaled last, as NumPy does
        counted, step = (
            xp.where(step == 0, counted / intervals, counted),
            xp.where(step == 0, stop - start, step),
        )
    points = counted * step + start
    return as_typed(xp.where(numbers == num - 1, stop, points) if endpoint else points, dtype)


def _below_diagonal(rows: Any, columns: Any, k: Any) -> Array:
    """How far each element lies below the k-th diagonal."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    return expand_dims(iota(rows) + as_size(k), 1) - iota(columns)


@creating(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(_below_diagonal(N, M, k) == 0, as_dtype(dtype))


creating(np.identity)(lambda n, dtype=float: eye(n, dtype=dtype))


def _triangle(lower: bool, m: Any, k: Any = 0) -> Array:
    m = as_array(m)
    below = _below_diagonal(m.dims[-2], m.dims[-1], k)
    return xp.where(below >= 0 if lower else below <= 0, m, zeros((), m.dtype))


lazy(np.tril)(functools.partial(_triangle, True))
lazy(np.triu)(functools.partial(_triangle, False))


@lazy(np.diag)
def diag(v: Any, k: Any = 0) -> Array:
    v = as_array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    (length,) = v.dims
    result = zeros((length + abs(as_size(k)),) * 2, v.dtype)
    line = diagonal(result, k)
    line.writeable = True
    primitives.assign(line, v)
    return result


@lazy(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    lines, places = [ravel(x) for x in xi], list(range(len(xi)))
    if {"xy": True, "ij": False}[indexing] and len(xi) > 1:
        places[:2] = 1, 0
    grids = [expand_dims(line, [k for k in places if k != place]) for line, place in zip(lines, places)]
    shape = tuple(lines[place].dims[0] for place in places)
    return tuple(primitives.copy(grid if sparse else stretch(grid, shape), c_order(grid)) for grid in grids)


@lazy(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: str | None = "K", ndmin: int = 0
) -> Any:
    a = as_array(object)
    dtype = a.dtype if dtype is None else as_dtype(dtype)
    in_order = order in ("K", None) or any(
        is_contiguous(a, f) for f in {"C": [False], "F": [True], "A": [False, True]}[order]
    )
    if copy or a.scalar or dtype != a.dtype or not in_order or type(object) in (list, tuple, range):
        if copy is False:
            raise ValueError("it takes a copy")
        a = cast(as_typed(object, dtype), dtype, axis_order(a, order))
        a.scalar = False
    elif type(object) is np.ndarray and a.ndim >= ndmin:
        return object
    return expand_dims(a, tuple(range(ndmin - a.ndim))) if a.ndim < ndmin else a


@lazy(np.asarray, np.asanyarray, role=Role.VIEWS)
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


lazy(np.ascontiguousarray, role=Role.VIEWS)(lambda a, dtype=None: at_least(1, asarray(a, dtype, "C")))
lazy(np.asfortranarray, role=Role.VIEWS)(lambda a, dtype=None: at_least(1, asarray(a, dtype, "F")))
lazy(np.copy)(lambda a, order="K": array(a, order=order))


@lazy(Method("astype"), np.astype)
def astype(a: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Any:
    source, dtype = as_target(a), as_dtype(dtype)
    if not np.can_cast(source.dtype, dtype, casting):
        raise TypeError("the cast breaks the rule")
    if isinstance(source, Selection):
        return selections.each(lambda values: cast(values, dtype), [source])
    if not copy and dtype == source.dtype and order == "K":
        return a
    return cast(source, dtype, axis_order(source, order))


lazy(Method("copy"))(lambda a, order="C": astype(a, a.dtype, order))
lazy(Method("__copy__"))(lambda a: astype(a, a.dtype))


def _convert(dtype: DType, value: Any) -> Array:
    """`np.float32(value)` and its kin."""
    source = as_target(value)
    if source.scalar and dtype.kind in "iu" and not np.can_cast(source.dtype, dtype):
        raise Unsupported("NumPy checks that a scalar fits an integer type")
    return asarray(value, dtype) if source.ndim else as_scalar(cast(source, dtype))


for _dtype in SUPPORTED:
    lazy(_dtype.type)(functools.partial(_convert, _dtype))
