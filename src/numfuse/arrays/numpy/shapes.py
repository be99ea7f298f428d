"""Views: the same memory under other shapes, strides and dtypes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.arguments import pass_on
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_axes, as_axis, as_axis_tuple, as_dtype, as_shape, as_size
from numfuse.arrays.primitives import as_scalar, compute, copy, read, view
from numfuse.arrays.rules import Attribute, Method, Role, lazy
from numfuse.arrays.symbols import peek
from numfuse.errors import Unsupported
from numfuse.graph import layout as layouts
from numfuse.graph.sizes import Int, Shape, product
from numfuse.ops.dtypes import component

viewing = functools.partial(lazy, role=Role.VIEWS)


def c_order(array: Array) -> tuple[int, ...]:
    return tuple(range(array.ndim))


def is_contiguous(array: Array, fortran: bool = False) -> bool:
    return layouts.is_contiguous(array.layout, array.itemsize, fortran)


def axis_order(array: Array, order: str | None) -> tuple[int, ...]:
    """The axes of a copy with NumPy's `order`, from the outermost in memory."""
    order = "K" if order is None else order.upper()
    if order == "A":
        order = "F" if is_contiguous(array, fortran=True) and not is_contiguous(array) else "C"
    if order == "K":
        return layouts.memory_order(array.layout, array.itemsize)
    return {"C": c_order(array), "F": layouts.fortran_order(array.ndim)}[order]


def permute(array: Array, axes: Sequence[int]) -> Array:
    return array if array.scalar else view(array, *array.layout.take_axes(axes)[:2])


@viewing(np.transpose, np.permute_dims, Attribute("T"))
def transpose(a: Any, axes: Any = None) -> Array:
    a = as_array(a)
    axes = layouts.fortran_order(a.ndim) if axes is None else as_axes(axes, a.ndim)
    if len(axes) != a.ndim:
        raise ValueError("the axes do not match the array")
    return permute(a, axes)


@viewing(Method("transpose"))
def _transpose_method(a: Any, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@viewing(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    a = as_array(a)
    first, second = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return permute(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


viewing(Method("swapaxes"))(lambda a, axis1, axis2, /: swapaxes(a, axis1, axis2))


@viewing(np.matrix_transpose, np.linalg.matrix_transpose, Attribute("mT"))
def matrix_transpose(x: Any) -> Array:
    return swapaxes(x, -1, -2)


@viewing(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    a = as_array(a)
    moves = dict(zip(as_axes(destination, a.ndim), as_axes(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moves.values())
    return permute(a, [moves[place] if place in moves else next(others) for place in range(a.ndim)])


def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    a = as_array(a)
    sizes = [as_size(size) for size in (shape if isinstance(shape, tuple | list) else [shape])]
    if order not in ("C", "F"):
        raise Unsupported(f"the order is {order!r}")
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1], copy=copy))
    known = [size for size in sizes if size >= 0]
    if len(known) == len(sizes) - 1 and 0 not in known:
        sizes = [size if size >= 0 else a.layout.size // product(known) for size in sizes]
    if any(size < 0 for size in sizes) or product(sizes) != a.layout.size:
        raise ValueError("the sizes differ")
    layout = None if copy else layouts.reshaped(a.layout, tuple(sizes), a.itemsize)
    if layout is None and copy is not None and not copy:
        raise ValueError("it takes a copy")
    return reshape(_copy(a, c_order(a)), sizes) if layout is None else view(a, layout.shape, layout.strides)


_copy = copy


@viewing(np.reshape)
def _reshape_keeping_scalars(a: Any, /, *args: Any, **options: Any) -> Array:
    result = pass_on(reshape, a, *args, **options)
    return as_scalar(result) if isinstance(a, Array) and a.scalar else result


@viewing(Method("reshape"))
def _reshape_method(a: Any, first: Any, /, *more: Any, **options: Any) -> Array:
    return _reshape_keeping_scalars(a, (first, *more) if more else first, **options)


@viewing(np.ravel, Method("ravel"))
def ravel(a: Any, order: str = "C") -> Array:
    a = as_array(a)
    if order in ("K", "k") and not (is_contiguous(a) or is_contiguous(a, fortran=True)):
        raise Unsupported("order='K' is compiled for contiguous arrays only")
    a = permute(a, axis_order(a, order))
    if is_contiguous(a):
        return view(a, (a.layout.size,), (a.itemsize,))
    flat = reshape(a, a.layout.size)
    return copy(flat) if flat.cell is a.cell else flat


@lazy(Method("flatten"))
def _flatten(a: Any, order: str = "C") -> Array:
    return copy(ravel(a, order))


def squeeze(a: Any, axis: Any = None) -> Array:
    a = as_array(a)
    dropped = [k for k, extent in enumerate(a.dims) if extent == 1] if axis is None else as_axes(axis, a.ndim)
    if any(a.dims[k] != 1 for k in dropped):
        raise ValueError("the axis is longer than 1")
    return permute(a, [k for k in range(a.ndim) if k not in dropped]) if dropped else a


@viewing(np.squeeze, Method("squeeze"))
def _squeeze_given(a: Any, axis: Any = None) -> Array:
    return squeeze(a, None if axis is None else as_axis_tuple(axis, as_array(a).ndim))


@viewing(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    a = as_array(a)
    if axis is None or type(axis) is range:
        raise TypeError("the axes are not in a list or tuple")
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added, kept = as_axes(axis, rank), iter(a.dims)
    return reshape(a, [1 if k in added else next(kept) for k in range(rank)])


def at_least(rank: int, array: Any, /) -> Array:
    array = as_array(array)
    if array.ndim >= rank and not array.scalar:
        return array
    if rank == 3 and array.ndim:  # as an image with one channel
        return expand_dims(array, (0, 2) if array.ndim == 1 else 2)
    return expand_dims(array, tuple(range(rank - array.ndim)))


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    viewing(_function)(functools.partial(at_least, _rank))


def broadcast(array: Array, shape: Shape) -> Array:
    return view(array, *layouts.broadcast_to(array.layout, shape)[:2])


def read_only(array: Array) -> Array:
    array.writeable = False
    return array


@viewing(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    return read_only(broadcast(as_array(array), as_shape(shape)))


@viewing(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_array(array) for array in args]
    shape = layouts.broadcast_shapes(*(array.dims for array in arrays))
    return tuple(a if a.dims == shape and not a.scalar else broadcast(a, shape) for a in arrays)


def narrow(array: Array, axis: int, start: Int, length: Int, step: Int = 1) -> Array:
    """A slice along one axis, which is known to be in range."""
    shape, strides = list(array.dims), list(array.layout.strides)
    shift = start * strides[axis]
    shape[axis], strides[axis] = length, strides[axis] * step
    return view(array, tuple(shape), tuple(strides), shift)


@viewing(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    m = as_array(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@viewing(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    m, turns = as_array(m), int(as_size(k) % 4)
    first, second = as_axes(tuple(axes), m.ndim)
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


viewing(np.flipud)(lambda m: flip(m, 0))
viewing(np.fliplr)(lambda m: flip(m, 1))


@viewing(np.diagonal, Method("diagonal"))
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    offset = as_size(offset)
    (*shape, rows, columns), (*strides, down, across) = a.layout[:2]
    length = max(min(rows, columns - offset) if offset >= 0 else min(rows + offset, columns), 0)
    shift = 0 if length == 0 else offset * across if offset >= 0 else -offset * down
    return read_only(view(a, (*shape, length), (*strides, down + across), shift))


viewing(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))


@viewing(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    x = as_array(x)
    shape, strides = list(x.dims), list(x.layout.strides)
    for along, window in zip(as_axes(axis, x.ndim), as_shape(window_shape), strict=True):
        if not 0 < window <= shape[along]:
            raise Unsupported("the window does not fit")
        shape[along] = shape[along] - window + 1
        shape.append(window)
        strides.append(strides[along])
    return read_only(view(x, tuple(shape), tuple(strides)))


@viewing(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = as_array(ary)
    axis = as_axis(axis, array.ndim)
    if isinstance(indices_or_sections, tuple | list):
        bounds = [None, *indices_or_sections, None]
    else:
        count = int(as_size(indices_or_sections))
        if count < 1:
            raise ValueError("there are no parts")
        length, longer = array.dims[axis] // count, array.dims[axis] % count
        bounds = [part * length + min(part, longer) for part in range(count + 1)]
    return [array[(slice(None),) * axis + (slice(*pair),)] for pair in itertools.pairwise(bounds)]


@viewing(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if not isinstance(indices_or_sections, tuple | list) and parts[0].dims != parts[-1].dims:
        raise ValueError("the parts are not equal")
    return parts


viewing(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(np.ndim(ary) > 1)))
viewing(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, -max(np.ndim(ary), 2)))
viewing(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@viewing(np.unstack)
def unstack(x: Any, *, axis: Any = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, as_axis(axis, as_array(x).ndim), 0))


@viewing(Method("view"))
def _view_as(a: Any, dtype: Any = None) -> Array:
    a = as_array(a)
    dtype = a.dtype if dtype is None else as_dtype(dtype)
    shape, strides = a.layout[:2]
    is_bool = a.dtype.kind == "b"
    if (is_bool and dtype.itemsize > 1) or (dtype.kind == "b" and not is_bool):
        raise Unsupported("a kernel would not keep the bytes of a bool")
    if dtype.itemsize != a.itemsize:
        row = shape[-1] * a.itemsize
        if (shape[-1] != 1 and strides[-1] != a.itemsize) or row % max(dtype.itemsize, a.itemsize) != 0:
            raise ValueError("the last axis does not fit the new dtype")
        if a.itemsize % dtype.itemsize and dtype.itemsize % a.itemsize:
            raise ValueError("the item sizes do not divide")
        shape, strides = (*shape[:-1], row // dtype.itemsize), (*strides[:-1], dtype.itemsize)
    result = view(a, shape, strides, dtype=dtype)
    result.scalar = a.scalar
    return result


def _part(imaginary: bool) -> Callable[[Any], Array]:
    def part(val: Any) -> Array:
        a = as_array(val)
        if type(a) is not Array:  # a view of a selection needs it packed
            if imaginary or a.dtype.kind == "c":
                raise Unsupported("the length of a[mask] depends on the data")
            return a
        if not a.dtype.isnative:
            raise Unsupported("the array is byte-swapped")
        dtype = component(a.dtype)
        if a.scalar or (imaginary and dtype == a.dtype):
            layout = layouts.dense(a.dims, dtype.itemsize, axis_order(a, "A"))
            return read_only(compute("imag" if imaginary else "real", (read(a),), dtype, layout, a.scalar))
        return a if dtype == a.dtype else view(a, *a.layout[:2], imaginary * dtype.itemsize, dtype)

    return part


real = viewing(np.real, Attribute("real"))(_part(imaginary=False))
imag = viewing(np.imag, Attribute("imag"))(_part(imaginary=True))


@viewing(len)
def _length(a: Array) -> int:
    return int(a.dims[0])


@viewing(iter)
def _rows(a: Array) -> Iterator[Any]:
    return map(a.__getitem__, range(_length(a)))


viewing(np.shape)(lambda a: tuple(map(int, as_array(a).dims)))
viewing(np.ndim)(lambda a: as_array(a).ndim)
viewing(np.size)(
    lambda a, axis=None: as_array(a).size if axis is None else int(as_array(a).dims[as_size(axis)])
)
viewing(Attribute("strides"))(lambda a: tuple(map(int, a.layout.strides)))
viewing(np.result_type)(
    lambda *args: np.result_type(*[a.dtype if isinstance(a, Array) else peek(a) for a in args])
)
viewing(np.isscalar)(lambda element: isinstance(element, Array) and element.scalar)
viewing(np.iscomplexobj)(lambda x: as_array(x).dtype.kind == "c")
viewing(np.isrealobj)(lambda x: as_array(x).dtype.kind != "c")
viewing(Method("__array_namespace__"))(lambda a, **options: a.__array_namespace__(**options))
