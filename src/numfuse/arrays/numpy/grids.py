"""Coordinate grids, and NumPy's subscripted builders: `mgrid`, `ogrid`, `r_` and `c_`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.checks import require
from numfuse.arrays.numpy.creation import arange, creating, linspace
from numfuse.arrays.numpy.shapes import at_least, broadcast, c_order, expand_dims, ravel
from numfuse.arrays.operands import as_array, as_dtype, as_operand, as_shape, as_size, as_typed, result_type
from numfuse.arrays.primitives import assign, cast, copy, empty, iota
from numfuse.arrays.rules import lazy, xp
from numfuse.arrays.symbols import derive, peek, specialise
from numfuse.errors import Unsupported
from numfuse.graph.layout import dense
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import I64, DType


def _crossed(lines: list[Array]) -> tuple[Array, ...]:
    """Each vector along an axis of its own."""
    axes = range(len(lines))
    return tuple(expand_dims(line, [k for k in axes if k != axis]) for axis, line in enumerate(lines))


def _stacked(lines: list[Array], dtype: DType) -> Array:
    result = empty((len(lines), *(line.dims[0] for line in lines)), dtype)
    for axis, line in enumerate(_crossed(lines)):
        assign(result[axis], line)
    return result


@lazy(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("the indexing is unknown")
    lines, places = [ravel(x) for x in xi], list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        places[:2] = 1, 0
    grids = _crossed([lines[place] for place in places])
    shape = tuple(lines[place].dims[0] for place in places)
    return tuple(copy(grids[k] if sparse else broadcast(grids[k], shape), c_order(grids[k])) for k in places)


@creating(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = [arange(extent, dtype=dtype) for extent in as_shape(tuple(dimensions))]
    return _crossed(lines) if sparse else _stacked(lines, as_dtype(dtype))


@lazy(np.ix_)
def _open_mesh(*args: Any) -> tuple[Array, ...]:
    lines = [as_array(line) for line in args]
    if any(line.ndim != 1 or line.dtype.kind not in "iu" for line in lines):
        raise Unsupported("it is compiled for vectors of integers")
    return _crossed(lines)


def _bounds(part: slice) -> tuple[Any, Any, Any]:
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def _is_count(step: Any) -> bool:
    """An imaginary step stands for a number of points."""
    return isinstance(peek(step), complex)


def _grid_line(start: Any, stop: Any, step: Any, dtype: DType) -> Array:
    count: Int
    if _is_count(step):
        count = int(abs(specialise(step)))
        step = 1 if count == 1 else (stop - start) / (count - 1)
    else:
        count = as_size(derive(math.ceil, (stop - start) / step))
    return cast(iota(*as_shape(count)), dtype) * step + start


@creating(type(np.mgrid).__getitem__)
def grid(builder: Any, key: Any) -> Any:
    parts = [_bounds(part) for part in (key if type(key) is tuple else (key,))]
    if type(key) is slice and not _is_count(key.step):
        return arange(*parts[0])
    numbers = [number for part in parts for number in part]
    if any(type(peek(number)) not in (int, float, complex, np.float64, np.int64) for number in numbers):
        raise Unsupported("it is compiled for bounds that are Python numbers")
    dtype = result_type(*(1.0 if _is_count(number) else number for number in numbers))
    lines = [_grid_line(*part, dtype) for part in parts]
    if type(key) is slice:
        return lines[0]
    return _crossed(lines) if builder.sparse else _stacked(lines, dtype)


def _piece(item: Any) -> Any:
    if type(item) is not slice:
        return as_operand(item)
    start, stop, step = _bounds(item)
    return linspace(start, stop, int(abs(specialise(step)))) if _is_count(step) else arange(start, stop, step)


@creating(type(np.r_).__getitem__)
def join(builder: Any, key: Any) -> Array:
    pieces = [_piece(item) for item in (key if type(key) is tuple else (key,))]
    dtype = result_type(*pieces)
    pieces = [at_least(1, as_typed(piece, dtype)) for piece in pieces]
    if builder is np.c_:
        return xp.concatenate([piece if piece.ndim > 1 else piece[:, None] for piece in pieces], -1)
    if builder is not np.r_:
        raise Unsupported("it is compiled for r_ and c_")
    return xp.concatenate(pieces)


@lazy(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    flat, layout = as_array(indices), dense(as_shape(shape), 1)
    if flat.dtype.kind not in "iu" or not layout.shape or layout.size == 0:
        raise Unsupported("it is compiled for integers, and a shape that has elements")
    flat = cast(flat, I64, c_order(flat))
    require((flat >= 0) & (flat < layout.size), ValueError, "an index is out of bounds for the shape")
    coordinates = [flat // step % extent for extent, step in zip(layout.shape, layout.strides)]
    if not flat.ndim:
        return tuple(coordinates)
    table = xp.stack(coordinates, -1)  # NumPy's results are the columns of one array
    table = copy(table, c_order(table))
    return tuple(table[..., axis] for axis in range(len(coordinates)))
