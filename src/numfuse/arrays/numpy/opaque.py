"""Sorting, FFTs and linear algebra. NumPy computes them, as steps of a plan, so they are no breaks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.arguments import pass_on
from numfuse.arrays.array import Array
from numfuse.arrays.numpy.shapes import axis_order, expand_dims, ravel
from numfuse.arrays.operands import as_array, as_axes, as_axis, as_dtype, as_size, as_target
from numfuse.arrays.primitives import assign, copy, opaque, opaque_results
from numfuse.arrays.rules import Method, Role, lazy
from numfuse.arrays.symbols import specialise
from numfuse.errors import Unsupported
from numfuse.graph.layout import broadcast_shapes, dense
from numfuse.graph.nodes import HostCall
from numfuse.graph.sizes import Shape
from numfuse.nested import map_nested
from numfuse.ops.dtypes import I64

stepping = functools.partial(lazy, role=Role.OPAQUE)


def _frozen(options: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    def constant(value: Any) -> Any:
        if isinstance(value, Array | np.ndarray):
            raise Unsupported("an option is an array")
        return specialise(value)

    items = map_nested(options, constant).items()
    return tuple((name, tuple(value) if type(value) is list else value) for name, value in items)


def _evaluate(result: Any, *arguments: Any) -> None:
    *operands, function, options = arguments
    result[...] = function(*operands, **dict(options))


def _evaluate_several(*arguments: Any) -> None:
    *arrays, function, options, positions = arguments
    values = function(*arrays[len(positions) :], **dict(options))
    for result, position in zip(arrays, positions):
        result[...] = values[position]


def by_numpy(
    function: Callable[..., Any],
    operands: Sequence[Array],
    options: dict[str, Any],
    shapes: Sequence[Shape],
    raises: bool = False,
) -> Any:
    """`function(*operands, **options)`, whose results have `shapes` and lie in C order."""
    frozen = _frozen(options)
    samples = _sample(function, frozen, *((operand.ndim, operand.dtype) for operand in operands))
    if not isinstance(samples, tuple):
        call = HostCall(function.__name__, _evaluate, (function, frozen), raises)
        return opaque(call, operands, as_dtype(samples.dtype), dense(shapes[0], samples.itemsize))
    call = HostCall(function.__name__, _evaluate_several, (function, frozen), raises, is_tuple=True)
    types = [(as_dtype(each.dtype), dense(shape, each.itemsize)) for each, shape in zip(samples, shapes)]
    return tuple.__new__(type(samples), opaque_results(call, operands, types))


@functools.lru_cache(maxsize=256)
def _sample(function: Callable[..., Any], options: Any, *operands: tuple[int, Any]) -> Any:
    """The result for operands of one element, which shows its dtypes and checks the options."""
    return function(*[np.ones((1,) * rank, dtype) for rank, dtype in operands], **dict(options))


# Sorting


def _sort(result: Any, a: Any, axis: int, options: Any) -> None:
    result[...] = a
    result.sort(axis, **dict(options))


def _argsort(result: Any, a: Any, axis: int, options: Any) -> None:
    result[...] = a.argsort(axis, **dict(options))


@stepping(np.sort)
def sort(a: Any, axis: Any = -1, **options: Any) -> Array:
    a = ravel(a) if axis is None else as_array(a)
    _sample(np.sort, _frozen(options), (1, a.dtype))
    call = HostCall("sort", _sort, (as_axis(-1 if axis is None else axis, a.ndim), _frozen(options)))
    return opaque(call, [a], a.dtype, dense(a.dims, a.itemsize, axis_order(a, "K")))


@stepping(Method("sort"))
def _sort_in_place(a: Any, axis: Any = -1, **options: Any) -> None:
    assign(as_target(a), sort(a, as_axis(axis, a.ndim), **options))


@stepping(np.argsort, Method("argsort"))
def argsort(a: Any, axis: Any = -1, **options: Any) -> Array:
    a = ravel(a) if axis is None else as_array(a)
    _sample(np.argsort, _frozen(options), (1, a.dtype))
    call = HostCall("argsort", _argsort, (as_axis(-1 if axis is None else axis, a.ndim), _frozen(options)))
    return opaque(call, [a], I64, dense(a.dims, I64.itemsize))


def _partition(result: Any, a: Any, function: Any, kth: int, axis: int) -> None:
    result[...] = function(a, kth, axis)


def _partitioning(function: Any, a: Any, kth: Any, axis: Any = -1) -> Array:
    a = ravel(a) if axis is None else as_array(a)
    axis, kth = as_axis(-1 if axis is None else axis, a.ndim), int(as_size(kth))
    if not -a.dims[axis] <= kth < a.dims[axis]:
        raise ValueError("kth is out of range")
    dtype, order = (a.dtype, axis_order(a, "K")) if function is np.partition else (I64, None)
    call = HostCall(function.__name__, _partition, (function, kth, axis))
    return opaque(call, [a], dtype, dense(a.dims, dtype.itemsize, order))


stepping(np.partition)(functools.partial(_partitioning, np.partition))
stepping(np.argpartition, Method("argpartition"))(functools.partial(_partitioning, np.argpartition))


def _order_statistic(
    function: Any, a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any
) -> Array:
    a = as_array(a)
    axes, front = as_axes(axis, a.ndim), np.shape(map_nested(options.get("q", 0), specialise))
    kept = tuple(extent for k, extent in enumerate(a.dims) if k not in axes)
    if len(kept) > 1 or len(front) > 1 or options.keys() - {"q", "method"}:
        raise Unsupported("it is compiled for results with at most one axis of the array's")
    result = by_numpy(function, [a], options | {"axis": axes}, [(*front, *kept)])
    if front and kept and function in (np.nanquantile, np.nanpercentile):  # they work slice by slice
        result = copy(result, (1, 0))
    return expand_dims(result, [len(front) + k for k in axes]) if keepdims and axes else result


def _quantile(function: Any, a: Any, q: Any, *args: Any, **options: Any) -> Array:
    return pass_on(_order_statistic, function, a, *args, q=q, **options)


for _median in (np.median, np.nanmedian):
    stepping(_median)(functools.partial(_order_statistic, _median))
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    stepping(_function)(functools.partial(_quantile, _function))


# FFTs


def _transform(result: Any, a: Any, name: str, length: int | None, axis: int, norm: str | None) -> None:
    getattr(np.fft, name)(a, result.shape[axis] if name == "irfft" else length, axis, norm, out=result)


def _fft(name: str, a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Array:
    a = as_array(a)
    axis, n = as_axis(axis, a.ndim), None if n is None else int(as_size(n))
    length = n if n is not None else 2 * (a.dims[axis] - 1) if name == "irfft" else a.dims[axis]
    if length < 1:
        raise Unsupported("the number of points is not positive")
    dtype = as_dtype(_sample(getattr(np.fft, name), (("n", 2), ("norm", norm)), (1, a.dtype)).dtype)
    shape = (*a.dims[:axis], length // 2 + 1 if name == "rfft" else length, *a.dims[axis + 1 :])
    call = HostCall(name, _transform, (name, n, axis, norm))
    return opaque(call, [a], dtype, dense(shape, dtype.itemsize, axis_order(a, "K")))


def _fftn(name: str, default: Any, a: Any, s: Any = None, axes: Any = ..., norm: str | None = None) -> Array:
    a, axes = as_array(a), default if axes is ... else axes
    if (s is not None and axes is None) or not (axes is None or (isinstance(axes, tuple | list) and axes)):
        raise Unsupported("`s` comes without `axes`, or they are not a list of some")
    if not a.ndim:
        raise Unsupported("the array has no axes")
    axes = as_axes(axes, a.ndim)
    names = [name.replace("r", "")] * (len(axes) - 1) + [name]  # only the last axis is real
    steps = list(zip(names, [None] * len(axes) if s is None else s, axes, strict=True))
    for step, length, axis in steps if name == "irfft" else reversed(steps):
        a = _fft(step, a, length, axis, norm)
    return a


for _name in ("fft", "ifft", "rfft", "irfft"):
    stepping(f"numpy.fft.{_name}")(functools.partial(_fft, _name))
    stepping(f"numpy.fft.{_name}2")(functools.partial(_fftn, _name, (-2, -1)))
    stepping(f"numpy.fft.{_name}n")(functools.partial(_fftn, _name, None))


def _shift(sign: int, x: Any, axes: Any = None) -> Array:
    x = as_array(x)
    if not x.ndim or isinstance(axes, Array | np.ndarray):
        raise Unsupported("there are no axes, or they are given as an array")
    axes = as_axes(axes, x.ndim)
    return np.roll(x, [sign * (x.dims[axis] // 2) for axis in axes], axes)


lazy("numpy.fft.fftshift")(functools.partial(_shift, 1))
lazy("numpy.fft.ifftshift")(functools.partial(_shift, -1))


# Linear algebra. Each rule gives the shapes of the results for one matrix of m by n.

_RULES: dict[str, Callable[..., Sequence[Shape]]] = {
    "inv": lambda m, n: [(n, n)],
    "cholesky": lambda m, n, upper=False: [(n, n)],
    "det": lambda m, n: [()],
    "slogdet": lambda m, n: [(), ()],
    "eigh": lambda m, n, UPLO="L": [(n,), (n, n)],
    "eigvalsh": lambda m, n, UPLO="L": [(n,)],
    "pinv": lambda m, n, rcond=None: [(n, m)],
    "svdvals": lambda m, n: [(min(m, n),)],
    "svd": lambda m, n, full_matrices=True: (
        [(m, m), (min(m, n),), (n, n)] if full_matrices else [(m, min(m, n)), (min(m, n),), (min(m, n), n)]
    ),
    "qr": lambda m, n: [(m, min(m, n)), (min(m, n), n)],
}
_TAKE_ANY_MATRIX = ("pinv", "svdvals", "svd", "qr")


def _decompose(name: str, a: Any, **options: Any) -> Any:
    a = as_array(a)
    *batch, rows, columns = a.dims
    if rows != columns and name not in _TAKE_ANY_MATRIX:
        raise ValueError("the matrix is not square")
    shapes = [(*batch, *shape) for shape in pass_on(_RULES[name], rows, columns, **options)]
    return by_numpy(getattr(np.linalg, name), [a], options, shapes, raises="det" not in name)


for _name in _RULES:
    stepping(getattr(np.linalg, _name))(functools.partial(_decompose, _name))


@stepping(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    *batch, rows, columns = a.dims
    if not rows == columns == b.dims[-min(b.ndim, 2)]:
        raise ValueError("the sizes differ")
    shape = (*broadcast_shapes(tuple(batch), b.dims[:-2]), *b.dims[-2:])
    return by_numpy(np.linalg.solve, [a, b], {}, [shape], raises=True)
