"""Subscripts: slices are views, index arrays gather and scatter, and masks select."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import checked_index, expect, require
from numfuse.arrays.numpy import selections
from numfuse.arrays.numpy.shapes import diagonal, expand_dims, ravel, reshape
from numfuse.arrays.operands import (
    as_array,
    as_axis,
    as_operand,
    as_size,
    as_target,
    as_typed,
    deliver,
    result_type,
)
from numfuse.arrays.primitives import (
    as_scalar,
    assign,
    cast,
    copy,
    gather,
    iota,
    read,
    relaid,
    scalar_on,
    scatter,
    view,
)
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Method, Role, lazy, xp
from numfuse.arrays.symbols import NUMBERS, Symbol, is_varying, peek
from numfuse.errors import Unsupported
from numfuse.graph import layout as layouts
from numfuse.graph import sizes
from numfuse.graph.indices import Shift, shifted
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Scatter
from numfuse.graph.sizes import Int, Size, ceil_div
from numfuse.ops.dtypes import BOOL, F64, I64, DType

_SMALL_ROW = 1 << 14  # elements
_PLAIN_BOUNDS = frozenset({int, type(None)})


class _Pick(NamedTuple):
    array: Array
    axis: int  # in the window
    named_axis: int  # in the array, for an error's message


class _Subscript(NamedTuple):
    window: Array  # what the slices and integers leave
    picks: list[_Pick]
    position: int  # where the picked dimensions go in the result
    is_element: bool


def as_index(value: Any) -> Any:
    """A size, or a varying int."""
    if is_varying(value) and type(value.value) is int:
        return value
    if varying.varies(value) and not np.ndim(as_array(value)) and as_array(value).dtype.kind in "iu":
        return varying.as_python(value)
    return as_size(value)


def _is_symbolic_int(item: Any) -> bool:
    if type(item) is not Symbol:
        return False
    return type(item.value) is int or (isinstance(item.value, np.integer) and not is_varying(item))


def _item(item: Any) -> Any:
    if item is None or item is ... or type(item) in (slice, int, Size) or _is_symbolic_int(item):
        return item
    if isinstance(item, NUMBERS) and not isinstance(peek(item), bool | np.bool_):
        return as_index(item)
    index = as_array(item)
    if index.dtype == BOOL and not index.ndim:
        raise Unsupported("an index is a single bool")
    return index


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Array) and item.dtype == BOOL else 1


def _parse(array: Array, key: Any) -> _Subscript:
    items = key if type(key) is tuple else (key,)
    if plain := plain_window(array.layout, items):
        return _Subscript(relaid(array, plain[0]), [], 0, plain[1])
    items = tuple(map(_item, items))
    is_element = _is_element(array.layout, items)
    if not is_element and not any(isinstance(item, Array) and item.ndim for item in items):
        # NumPy's scalars give a view, as Python's do.
        items = tuple([as_index(x) if isinstance(x, Array) and x.scalar else x for x in items])
    layout, picks, position = _window(array.layout, items)
    return _Subscript(relaid(array, layout), picks, position, is_element)


def plain_window(layout: Layout, items: tuple[Any, ...]) -> tuple[Layout, bool] | None:
    """What plain ints and slices leave, and whether that is an element. Loops repeat a few such keys."""
    parts = []
    for item in items:
        if type(item) is slice:
            item = (item.start, item.stop, item.step)
            if not _PLAIN_BOUNDS.issuperset(map(type, item)):
                return None
        elif type(item) not in _PLAIN_BOUNDS and item is not ...:
            return None
        parts.append(item)
    return _cached_window(layout, tuple(parts))


@layouts.cached
def _cached_window(layout: Layout, parts: tuple[Any, ...]) -> tuple[Layout, bool]:
    items = tuple(slice(*part) if type(part) is tuple else part for part in parts)
    return _window(layout, items)[0], _is_element(layout, items)


def _is_element(layout: Layout, items: tuple[Any, ...]) -> bool:
    taken = 0
    for item in items:
        if item is None or item is ... or type(item) is slice:
            return False
        taken += _axes_taken(item)
    return taken == len(layout.shape)


def _window(layout: Layout, items: tuple[Any, ...]) -> tuple[Layout, list[_Pick], int]:
    """What the slices and integers leave, the index arrays, and where their dimensions go."""
    old_shape, old_strides, offset = layout
    spare = len(old_shape) - sum(map(_axes_taken, items))
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError("there are too many indices")
    shape: list[Int] = []
    strides: list[Int] = []
    picks, advanced, axis = [], [], 0
    for number, item in enumerate(items):
        taken = spare if item is ... else _axes_taken(item)
        if item is None:
            shape.append(1)
            strides.append(0)
        elif type(item) is slice and (varying.varies(item.start) or varying.varies(item.stop)):
            lowest, length, step = _moving_range(item, old_shape[axis])
            offset = _moved(offset, lowest, old_shape[axis] - (length - 1) * abs(step), old_strides[axis])
            offset = offset + (length - 1) * max(-step, 0) * old_strides[axis]
            shape.append(length)
            strides.append(step * old_strides[axis])
        elif type(item) is slice:
            start, length, step = _range(item, old_shape[axis])
            offset = offset + start * old_strides[axis]
            shape.append(length)
            strides.append(step * old_strides[axis])
        elif item is ... or isinstance(item, Array):
            if item is not ...:
                picks.append(_Pick(item, len(shape), axis))
                advanced.append((number, len(shape)))
            shape += old_shape[axis : axis + taken]
            strides += old_strides[axis : axis + taken]
        elif is_varying(item):
            offset = _moved(
                offset, _position(item, old_shape[axis], axis), old_shape[axis], old_strides[axis]
            )
            advanced.append((number, len(shape)))
        elif type(item) is Symbol and (position := _counted(item, old_shape, axis)) is not None:
            offset = _moved(offset, position, old_shape[axis], old_strides[axis])
            advanced.append((number, len(shape)))
        else:
            item = as_size(item)
            if not -old_shape[axis] <= item < old_shape[axis]:
                raise IndexError("the index is out of range")
            offset = offset + (item + old_shape[axis] if item < 0 else item) * old_strides[axis]
            advanced.append((number, len(shape)))
        axis += taken
    adjacent = picks and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    window = Layout((*shape, *old_shape[axis:]), (*strides, *old_strides[axis:]), offset)
    return window, picks, advanced[0][1] if adjacent else 0


def _range(part: slice, extent: Int) -> tuple[Int, Int, Int]:
    """The start, length and step of a slice."""
    step = 1 if part.step is None else int(as_size(part.step))
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(given: Any, default: Int) -> Int:
        if given is None:
            return default
        size = as_size(given)
        return max(size + extent, low) if size < 0 else min(size, high)

    start, stop = bound(part.start, low if step > 0 else high), bound(part.stop, high if step > 0 else low)
    length = ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step)
    return (start, length, step) if length > 0 else (0, 0, 1)


def _counted(index: Symbol, shape: Sequence[Int], axis: int) -> Array | None:
    """A counter as a position. Only small rows gain from that: large ones are better plain views."""
    is_small = math.prod(map(sizes.current, (*shape[:axis], *shape[axis + 1 :]))) <= _SMALL_ROW
    position = index.evaluator.position(index, shape[axis]) if is_small else None
    return None if position is None else copy(scalar_on(varying.node_of(position)))


def _moved(offset: Any, position: Array, extent: Int, stride: Int) -> Any:
    return shifted(offset, Shift(read(position), extent, stride))


def _position(number: Any, extent: Int, axis: int) -> Array:
    """A varying index, counted from the front. It is checked only if its bounds leave a doubt."""
    index, array = varying.index_of(number), scalar_on(varying.node_of(number))
    if not index.lies_in(-extent, extent - 1):
        return checked_index(array, extent, axis)
    return array if index.low >= 0 else xp.where(array < 0, array + extent, array)


def _moving_range(part: slice, extent: Int) -> tuple[Array, Int, Int]:
    """The lowest position, the length and the step of a slice such as `t : t + 3`."""
    step = 1 if part.step is None else int(as_size(part.step))
    if not is_varying(part.start) or not is_varying(part.stop) or not step:
        raise Unsupported("the length of a slice is known only at run time")
    start, stop = (varying.index_of(as_index(bound)) for bound in (part.start, part.stop))
    distance = stop - start if step > 0 else start - stop
    if distance.terms or not 0 < distance.constant < extent + (step > 0):
        raise Unsupported("the length of a slice is known only at run time")
    first = part.start if step > 0 else part.stop
    first = first + extent if start.high < 0 and stop.high < 0 else first
    position, last = scalar_on(varying.node_of(first)), extent - distance.constant - (step < 0)
    if not varying.index_of(first).lies_in(0, last):
        if varying.index_of(first).lies_in(0, extent):
            raise Unsupported("the last slices are shorter than the others")
        expect((position >= 0) & (position <= last))
        position = xp.clip(position, 0, last)
    length = ceil_div(distance.constant, abs(step))
    return (position if step > 0 else position + (distance.constant + (length - 1) * step)), length, step


def _mask(subscript: _Subscript) -> Array | None:
    """The boolean index, if there is one. It is then the only index array."""
    if all(pick.array.dtype != BOOL for pick in subscript.picks):
        return None
    ((mask, axis, _), *others) = subscript.picks
    if others or axis != subscript.position:
        raise Unsupported("a mask is mixed with other index arrays")
    if mask.dims != subscript.window.dims[axis : axis + mask.ndim]:
        raise Unsupported("the mask does not match the array")
    return mask


def masked_window(array: Array, items: tuple[Any, ...]) -> tuple[Array, Array, int]:
    """For a subscript with one mask: what the rest leaves, the mask, and the first axis that it covers."""
    subscript = _parse(array, items)
    mask = _mask(subscript)
    assert mask is not None
    return subscript.window, mask, subscript.position


def axis_at(rank: int, items: Sequence[Any], position: int) -> int:
    """The first axis that one item of a subscript applies to."""
    if any(item is ... for item in items[:position]):
        return rank - sum(map(_axes_taken, items[position:]))
    return sum(map(_axes_taken, items[:position]))


def _picked(subscript: _Subscript, checked: bool = True) -> tuple[Array, list[Array], tuple[int, ...]]:
    """The window and indices that `gather` takes, and the order in memory that NumPy gives the result."""
    window, picks, position, _ = subscript
    picked = [pick.axis for pick in picks]
    rest = window.layout.take_axes([axis for axis in range(window.ndim) if axis not in picked])
    shape = layouts.broadcast_shapes(*(pick.array.dims for pick in picks))
    if 0 in shape and any(0 not in pick.array.dims for pick in picks):
        raise Unsupported("an index is broadcast to nothing")
    indices = [checked_index(i, window.dims[axis], named) if checked else i for i, axis, named in picks]
    indices = [selections.spread(index, index.ndim + len(rest.shape) - position) for index in indices]
    last = window.layout.take_axes(picked)
    dims = (*rest.shape[:position], *shape, *rest.shape[position:], *last.shape)
    strides = (*rest.strides[:position], *[0] * len(shape), *rest.strides[position:], *last.strides)
    outer = layouts.iteration_order(shape, *(pick.array.layout for pick in picks))
    inner = sorted(range(len(rest.shape)), key=lambda axis: -abs(rest.strides[axis]))
    order = (*(position + axis for axis in outer), *(a if a < position else a + len(shape) for a in inner))
    return view(window, dims, strides), indices, order


def pick(array: Array, axis: int, index: Array, checked: bool = False) -> Array:
    """`np.take`, by default of int64 indices that are known to be in range."""
    source, indices, _ = _picked(_Subscript(array, [_Pick(index, axis, axis)], axis, False), checked)
    return as_scalar(gather(source, indices))


@lazy(operator.getitem, role=Role.VIEWS)
def getitem(a: Any, key: Any) -> Array:
    subscript = _parse(as_target(a), key)
    if not subscript.picks:
        return as_scalar(copy(subscript.window)) if subscript.is_element else subscript.window
    if (mask := _mask(subscript)) is not None:
        if subscript.position:
            raise Unsupported("the length of a[:, mask] depends on the data")
        if current.get().selects:
            return selections.select(subscript.window, mask)
        return getitem(subscript.window, xp.nonzero(mask))
    result = gather(*_picked(subscript))
    return as_scalar(result) if subscript.is_element else result


def _require_fit(scalar: Array, dtype: DType) -> None:
    """NumPy stores a scalar in an integer array by way of a Python int, which has to fit."""
    if np.can_cast(scalar.dtype, dtype) or dtype.kind == "u":
        return
    limits = np.iinfo(dtype)
    if scalar.dtype.kind == "f":
        require(~xp.isnan(scalar), ValueError, "cannot convert float NaN to integer")
        scalar = xp.trunc(cast(scalar, F64))
    fits = (scalar >= limits.min) & (scalar < limits.max + 1 if scalar.dtype == F64 else scalar <= limits.max)
    require(fits, OverflowError, f"a scalar is out of bounds for {dtype}")


def stored_values(value: Any, target: Array, rank: int) -> Array:
    """The right side of an assignment, without the leading axes of length 1 that NumPy lets pass."""
    values = as_typed(value, target.dtype)
    if isinstance(value, Array) and value.scalar and target.dtype.kind in "iu":
        _require_fit(value, target.dtype)
    return reshape(values, values.dims[values.ndim - rank :]) if values.ndim > rank else values


@lazy(operator.setitem, role=Role.VIEWS)
def setitem(a: Any, key: Any, value: Any) -> None:
    target = as_target(a)
    if target.scalar:
        raise TypeError("a scalar is immutable")
    subscript = _parse(target, key)
    window = subscript.window
    if not subscript.picks:
        if subscript.is_element and not isinstance(value, NUMBERS) and as_array(value).ndim:
            raise ValueError("an element is set to a sequence")
        assign(window, stored_values(value, window, window.ndim))
    elif (mask := _mask(subscript)) is not None:
        rank = window.ndim - subscript.position - mask.ndim + 1
        if subscript.position and isinstance(value, Array) and type(value) is not Array:
            raise Unsupported("the length of a[mask] depends on the data")
        values = stored_values(selections.unpacked(as_operand(value), mask, rank), window, window.ndim)
        assign(window, xp.where(selections.spread(mask, window.ndim - subscript.position), values, window))
    else:
        _scatter(subscript, value, Scatter())


def _scatter(subscript: _Subscript, value: Any, how: Scatter) -> None:
    source, indices, _ = _picked(subscript)
    values = stored_values(value, source, source.ndim - len(indices))
    scatter(subscript.window, source.layout, indices, values, how)


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    target, b = as_target(a), as_operand(b)
    subscript = _parse(target, indices)
    same_dtype = target.dtype.kind != "b" and result_type(target, as_array(b)) == target.dtype
    if not subscript.picks or _mask(subscript) is not None or not same_dtype:
        raise Unsupported("it is compiled for index arrays and values of the array's own dtype")
    _scatter(subscript, b, Scatter(ufunc.__name__))


for _ufunc in (np.add, np.subtract, np.multiply, np.maximum, np.minimum):
    lazy(_ufunc.at)(functools.partial(_at, _ufunc))


def accumulate_at(bins: Array, indices: Sequence[Array], values: Array, block: int | None = None) -> None:
    """Add `values` to `bins`, at indices that are in range and have one axis."""
    window = Layout((*indices[0].dims, *bins.dims), (0, *bins.layout.strides))
    scatter(bins, window, indices, values, Scatter("add", block))


@lazy(np.take, Method("take"))
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    a, index = ravel(a) if axis is None else as_array(a), as_array(indices)
    axis = as_axis(0 if axis is None else axis, a.ndim)
    if mode != "raise":
        if mode not in ("wrap", "clip") or index.dtype.kind not in "iu" or a.dims[axis] == 0:
            raise Unsupported("it is compiled for integers that wrap or are clipped to an axis")
        index = cast(index, I64)
        index = {"wrap": index % a.dims[axis], "clip": xp.clip(index, 0, a.dims[axis] - 1)}[mode]
    return deliver(pick(a, axis, index, checked=mode == "raise"), out)


@lazy(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    target, where, given = as_target(a), as_typed(mask, BOOL), as_operand(values)
    if isinstance(given, Array) and given.dims not in ((), target.dims):
        raise Unsupported("it is compiled for a scalar, or values of the array's shape")
    if where.dims != target.dims or result_type(target, given) != target.dtype:
        raise Unsupported("it is compiled for a mask of the array's shape, and values of its dtype")
    assign(target, xp.where(where, given, target))


@lazy(np.extract)
def _extract(condition: Any, arr: Any) -> Array:
    return getitem(ravel(arr), as_typed(ravel(condition), BOOL))


def _along(array: Array, indices: Any, axis: Any) -> tuple[Array, ...]:
    axis, index = as_axis(axis, array.ndim), as_array(indices)
    if index.ndim != array.ndim or index.dtype == BOOL:
        raise ValueError("the indices do not match the array")
    others = [tuple(other for other in range(array.ndim) if other != k) for k in range(array.ndim)]
    return tuple(index if k == axis else expand_dims(iota(n), others[k]) for k, n in enumerate(array.dims))


@lazy(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    return getitem(arr, _along(as_array(arr), indices, axis))


@lazy(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    setitem(arr, _along(as_array(arr), indices, axis), values)


@lazy(Method("fill"))
def _fill(a: Any, value: Any, /) -> None:
    if np.ndim(as_array(value)):
        raise Unsupported("the value is not a scalar")
    setitem(a, ..., value)


@lazy(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    target = as_target(a)
    if target.ndim != 2 or as_array(val).dims not in ((), (min(target.dims),)):
        raise Unsupported("it is compiled for a matrix, and a scalar or a whole diagonal")
    line = diagonal(target)
    line.writeable = target.writeable
    setitem(line, ..., val)
