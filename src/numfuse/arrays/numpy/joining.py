"""Arrays put together from pieces. Each piece is an update, which the scheduler may compute inline."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.checks import checked_index
from numfuse.arrays.intrinsics import is_transformed
from numfuse.arrays.numpy import creation
from numfuse.arrays.numpy.indexing import as_index, pick
from numfuse.arrays.numpy.shapes import (
    at_least,
    axis_order,
    broadcast,
    c_order,
    expand_dims,
    flip,
    narrow,
    ravel,
    reshape,
)
from numfuse.arrays.operands import (
    as_array,
    as_arrays,
    as_axes,
    as_axis,
    as_dtype,
    as_shape,
    as_size,
    as_target,
    as_typed,
)
from numfuse.arrays.primitives import assign, cast, copy, empty, iota, read, relaid
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Method, lazy, xp
from numfuse.arrays.symbols import NUMBERS, is_varying
from numfuse.errors import Unsupported
from numfuse.graph.indices import Shift, shifted
from numfuse.graph.layout import Layout, is_contiguous, is_empty
from numfuse.graph.sizes import Int
from numfuse.nested import leaves


def _joint_order(pieces: list[Array]) -> tuple[int, ...]:
    """The order of axes in memory that the pieces share, and C's where they disagree."""
    order: list[int] = []  # outermost first, sorted by insertion because some pairs have no order
    for axis in range(pieces[0].ndim):
        place = len(order)
        for position, other in reversed(list(enumerate(order))):
            voters = [
                each.layout.strides for each in pieces if each.dims[axis] != 1 and each.dims[other] != 1
            ]
            if not all(abs(strides[axis]) > abs(strides[other]) for strides in voters):
                break
            if voters:
                place = position
        order.insert(place, axis)
    return tuple(order)


def _is_stack(arrays: Any, rank: int) -> bool:
    """Whether the pieces are the rows of one array, and need not be taken one by one."""
    is_array = type(arrays) is Array and arrays.ndim >= rank and arrays.dtype.isnative
    return is_array and not is_empty(arrays.layout) and is_contiguous(arrays.layout, arrays.itemsize)


@lazy(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if out is not None and dtype is not None:
        raise TypeError("`out` and `dtype` exclude each other")
    if _is_stack(arrays, 2) and type(axis) is int and axis == 0 and out is None and dtype is None:
        return reshape(copy(arrays), (-1, *arrays.dims[2:]))
    pieces = [ravel(piece) if axis is None else piece for piece in as_arrays(arrays)]
    first = pieces[0]
    axis = as_axis(0 if axis is None else axis, first.ndim)
    dtype = as_dtype(np.result_type(*[piece.dtype for piece in pieces]) if dtype is None else dtype)
    for piece in pieces:
        extents = enumerate(zip(piece.dims, first.dims, strict=True))
        others_agree = all(k == axis or own == common for k, (own, common) in extents)
        if not others_agree or not np.can_cast(piece.dtype, dtype, "same_kind"):
            raise ValueError("the pieces do not fit together")
    shape = (*first.dims[:axis], sum(piece.dims[axis] for piece in pieces), *first.dims[axis + 1 :])
    result = empty(shape, dtype, _joint_order(pieces)) if out is None else as_target(out)
    if (result.dims, result.dtype) != (shape, dtype):
        raise Unsupported("`out` has another shape or dtype than the result")
    start: Int = 0
    for piece in pieces:
        assign(narrow(result, axis, start, piece.dims[axis]), piece)
        start = start + piece.dims[axis]
    return result if out is None else out


@lazy(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if _is_stack(arrays, 1) and out is None and dtype is None:
        return copy(moved := xp.moveaxis(arrays, 0, as_axis(axis, arrays.ndim)), c_order(moved))
    pieces = as_arrays(arrays)
    axis = as_axis(axis, pieces[0].ndim + 1)
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis, out, dtype=dtype)


@lazy(np.hstack)
def hstack(tup: Any) -> Array:
    if _is_stack(tup, 1) and tup.ndim <= 2:
        return ravel(copy(tup))
    pieces = [at_least(1, piece) for piece in as_arrays(tup)]
    return concatenate(pieces, min(pieces[0].ndim - 1, 1))


@lazy(np.vstack)
def vstack(tup: Any) -> Array:
    if _is_stack(tup, 1):
        return concatenate(reshape(tup, (tup.dims[0], *[1] * (3 - tup.ndim), *tup.dims[1:])))
    return concatenate([at_least(2, piece) for piece in as_arrays(tup)])


lazy(np.dstack)(lambda tup: concatenate([at_least(3, piece) for piece in as_arrays(tup)], 2))
lazy(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@lazy(np.column_stack)
def column_stack(tup: Any) -> Array:
    if _is_stack(tup, 2) and tup.ndim == 2:
        return stack(tup, 1)
    return concatenate([a if a.ndim > 1 else at_least(2, a).T for a in as_arrays(tup)], 1)


@lazy(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    a = ravel(arr) if axis is None else as_array(arr)
    if as_array(obj).ndim or as_array(obj).dtype.kind not in "iu":
        raise Unsupported("it is compiled for one index")
    axis, index = as_axis(0 if axis is None else axis, a.ndim), as_index(obj)
    extent = a.dims[axis]
    if is_varying(index):
        places = iota(extent - 1)
        kept = places + (places >= checked_index(as_array(index), extent, axis))
        return cast(pick(a, axis, kept), a.dtype, axis_order(a, "A"))
    if not -extent <= index < extent:
        raise IndexError("the index is out of range")
    index = index % extent
    pieces = [narrow(a, axis, 0, index), narrow(a, axis, index + 1, extent - index - 1)]
    return cast(concatenate(pieces, axis), a.dtype, axis_order(a, "A"))


@lazy(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = as_array(a)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.dims)
    axes = as_axes(axis, a.ndim)
    if isinstance(shift, Array) and shift.ndim == 1:
        shift = [shift[k] for k in range(int(shift.dims[0]))]
    distances = shift if isinstance(shift, tuple | list) else [shift] * len(axes)
    if len(distances) != len(axes):
        raise Unsupported("it is compiled for one shift, or one for each axis")
    for along, distance in zip(axes, distances):
        source, a, extent = a, creation.empty_like(a), a.dims[along]
        if is_varying(distance := as_index(distance)):
            assign(a, _rolled(source, along, distance % extent) if extent else source)
            continue
        moved = as_size(distance) % max(extent, 1)
        assign(narrow(a, along, moved, extent - moved), narrow(source, along, 0, extent - moved))
        assign(narrow(a, along, 0, moved), narrow(source, along, extent - moved, moved))
    return a if axes else copy(a)


def _rolled(a: Array, axis: int, distance: Any) -> Array:
    """By a distance that is known only at run time. Packets of consecutive elements are not gathered."""
    extent = a.dims[axis]
    if a.layout.strides[axis] != a.itemsize:
        positions = iota(extent) - distance
        return pick(a, axis, xp.where(positions < 0, positions + extent, positions))
    twice = concatenate([a, a], axis)
    start = Shift(read(xp.subtract(extent, as_array(distance))), extent + 1, twice.layout.strides[axis])
    offset: Any = shifted(0, start)
    return relaid(twice, Layout(a.dims, twice.layout.strides, offset))


def _pairs(given: Any, rank: int) -> list[Any]:
    """A (before, after) for each axis, from any of the ways that `np.pad` takes them."""
    if any(isinstance(item, Array | np.ndarray) and item.ndim for item in leaves(given)):
        raise Unsupported("the padding is given as an array")
    if not isinstance(given, tuple | list):
        return [(given, given)] * rank
    if not isinstance(given[0], tuple | list):
        given = [given]
    pairs = [tuple(pair) * 2 if len(pair) == 1 else tuple(pair) for pair in given]
    if len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs):
        raise ValueError("the padding does not match the array")
    return pairs * rank if len(pairs) == 1 else pairs


@lazy(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Array:
    a = as_array(array)
    widths, order = [as_shape(pair) for pair in _pairs(pad_width, a.ndim)], axis_order(a, "A")
    values = options.pop("constant_values", 0) if mode == "constant" else None
    if options or not a.ndim:
        raise Unsupported("it has other options than constant_values")
    if isinstance(values, NUMBERS) or (isinstance(values, Array | np.ndarray) and not values.ndim):
        shape = tuple(before + extent + after for extent, (before, after) in zip(a.dims, widths))
        result = inside = creation.filled(shape, a.dtype, order, as_typed(values, a.dtype))
        for axis, (before, _) in enumerate(widths):
            inside = narrow(inside, axis, before, a.dims[axis])
        assign(inside, a)
        return result
    for axis, ((before, after), constants) in enumerate(zip(widths, _pairs(values, a.ndim))):
        borders = [_border(a, axis, mode, *each) for each in zip((before, after), (False, True), constants)]
        a = concatenate([borders[0], a, borders[1]], axis)
    return cast(a, as_array(array).dtype, order)


def _border(a: Array, axis: int, mode: str, width: Int, at_end: bool, value: Any) -> Array:
    extent, shape = a.dims[axis], (*a.dims[:axis], width, *a.dims[axis + 1 :])
    skipped = int(mode == "reflect")
    if mode == "constant":
        return broadcast(as_typed(value, a.dtype), shape)
    if mode == "edge" and extent > 0:
        return broadcast(narrow(a, axis, extent - 1 if at_end else 0, 1), shape)
    if mode not in ("wrap", "reflect", "symmetric") or width + skipped > extent:
        raise Unsupported("it is compiled for constant, edge, wrap, reflect and symmetric, within the array")
    piece = narrow(a, axis, extent - width - skipped if at_end != (mode == "wrap") else skipped, width)
    return piece if mode == "wrap" or width == 0 else flip(piece, axis)


@lazy("numpy.matlib.repmat")
def _repmat(a: Any, m: Any, n: Any) -> Array:
    if as_array(a).ndim > 2:
        raise Unsupported("the array has more than two axes")
    return copy(tile(a, (m, n)), (0, 1))


@lazy(np.tile)
def tile(A: Any, reps: Any) -> Array:
    a, counts = as_array(A), as_shape(reps)
    if all(count == 1 for count in counts):
        return creation.array(a, ndmin=len(counts))
    counts, dims = (1,) * (a.ndim - len(counts)) + counts, (1,) * (len(counts) - a.ndim) + a.dims
    spaced = reshape(a, [size for extent in dims for size in (1, extent)])
    tiled = broadcast(spaced, tuple(size for pair in zip(counts, dims) for size in pair))
    return reshape(copy(tiled, c_order(tiled)), [count * extent for count, extent in zip(counts, dims)])


@lazy(np.repeat, Method("repeat"))
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    a = ravel(a) if axis is None else as_array(a)
    if np.ndim(as_array(repeats)):
        if not is_transformed(a):
            raise Unsupported("the length depends on the counts")
        axis = as_axis(0 if axis is None else axis, a.ndim)
        return xp.take(a, np.arange(int(a.dims[axis])).repeat(current.get().value(as_array(repeats))), axis)
    axis, (count,) = as_axis(0 if axis is None else axis, a.ndim), as_shape(repeats)
    before, extent, after = a.dims[:axis], a.dims[axis], a.dims[axis + 1 :]
    repeated = broadcast(expand_dims(a, axis + 1), (*before, extent, count, *after))
    return reshape(copy(repeated, c_order(repeated)), (*before, extent * count, *after))
