"""The few operations that make nodes. Every rule is a composition of these."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.recorder import Check, current
from numfuse.errors import Unsupported
from numfuse.graph import layout as layouts
from numfuse.graph.indices import Offset
from numfuse.graph.layout import SCALAR, Layout, dense, is_empty
from numfuse.graph.nodes import HostCall, Node, Scatter
from numfuse.graph.opcodes import MAP, Opcode
from numfuse.graph.sizes import Int, Shape
from numfuse.ops.dtypes import BOOL, I64, DType, is_bfloat16, native

_MOST_AXES = 32  # some of NumPy's functions raise beyond this, and all of them beyond 64


def record(
    opcode: Opcode,
    attr: Any,
    operands: tuple[Node, ...],
    dtype: DType,
    layout: Layout,
    window: Layout | None = None,
) -> Node:
    return current.get().graph.add(opcode, attr, operands, dtype, layout, window)


def new(
    opcode: Opcode,
    attr: Any,
    operands: tuple[Node, ...],
    dtype: DType,
    layout: Layout,
    window: Layout | None = None,
    scalar: bool = False,
) -> Array:
    """An array with a cell of its own."""
    if not dtype.isnative:
        raise Unsupported("the result would be byte-swapped")
    if len(layout.shape) > _MOST_AXES:
        raise Unsupported(f"it is compiled for up to {_MOST_AXES} axes")
    if layout.shape and is_empty(layout):
        opcode, attr, operands, window = Opcode.EMPTY, None, (), None
        layout = Layout(layout.shape, (0,) * len(layout.shape))
    recorder = current.get()
    cell = Cell(recorder.graph.add(opcode, attr, operands, dtype, layout, window))
    recorder.cells.append(weakref.ref(cell))
    return Array(recorder, cell, layout, dtype, scalar)


def compute(op: str, operands: tuple[Node, ...], dtype: DType, layout: Layout, scalar: bool = False) -> Array:
    return new(MAP, op, operands, dtype, layout, None, scalar)


def empty(shape: Shape, dtype: DType, order: tuple[int, ...] | None = None) -> Array:
    return new(Opcode.EMPTY, None, (), dtype, dense(shape, dtype.itemsize, order))


def iota(length: Int) -> Array:
    return new(Opcode.IOTA, None, (), I64, dense((length,), I64.itemsize))


def read(array: Array) -> Node:
    """The elements as they are now, in native byte order. The node must be used before the next write."""
    node, layout, dtype = array.cell.value, array.layout, array.dtype
    if (layout is node.layout or layout == node.layout) and dtype is node.dtype and dtype.isnative:
        return node
    packed = layouts.elementwise(dtype.itemsize, layout)
    if isinstance(layout.offset, Offset):
        return _gather(array, [], packed).cell.value
    node = record(Opcode.VIEW, None, (node,), native(dtype), packed, layout)
    return node if dtype.isnative else record(Opcode.MAP, "byteswap", (node,), node.dtype, packed)


def scalar_on(node: Node) -> Array:
    return Array(current.get(), Cell(node), SCALAR, node.dtype, scalar=True, writeable=False)


def as_window(layout: Layout) -> tuple[Layout, list[Node]]:
    """A view that starts where nodes say, as a window with an axis for each, and those nodes."""
    if not isinstance(layout.offset, Offset):
        return layout, []
    positions, extents, strides = zip(*layout.offset.shifts)
    return Layout(layout.shape + extents, layout.strides + strides, layout.offset.base), list(positions)


def cast(array: Array, dtype: DType, order: tuple[int, ...] | None = None) -> Array:
    """A copy, by default with the array's own order of axes."""
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unsupported("it discards an imaginary part, of which NumPy warns")
    order = layouts.memory_order(array.layout, array.itemsize) if order is None else order
    return compute("cast", (read(array),), dtype, dense(array.dims, dtype.itemsize, order), array.scalar)


def copy(array: Array, order: tuple[int, ...] | None = None) -> Array:
    return cast(array, array.dtype, order)


def view(array: Array, shape: Shape, strides: Shape, shift: Int = 0, dtype: DType | None = None) -> Array:
    """Other elements of the same memory, from `shift` bytes after the array's first."""
    return relaid(array, Layout(shape, strides, array.layout.offset + shift), dtype)


def relaid(array: Array, layout: Layout, dtype: DType | None = None) -> Array:
    """The elements at `layout` in the array's cell."""
    if len(layout.shape) > _MOST_AXES:
        raise Unsupported(f"it is compiled for up to {_MOST_AXES} axes")
    if array.scalar:  # which must never change
        array, layout = copy(array), layout._replace(offset=layout.offset - array.layout.offset)
    dtype = array.dtype if dtype is None else dtype
    return Array(array.owner, array.cell, layout, dtype, False, array.writeable)


def as_scalar(array: Array) -> Array:
    """What a NumPy function returns for a fresh result: a scalar if it has no axes."""
    array.scalar = not array.dims
    return array


def assign(target: Array, values: Array) -> None:
    """`target[...] = values`, which broadcast to it."""
    layouts.broadcast_to(values.layout, target.dims)
    if values.cell is target.cell and (values.layout, values.dtype) == (target.layout, target.dtype):
        _check_writeable(target)
        return  # the store that ends `a[i] += b`
    if isinstance(target.layout.offset, Offset):
        return scatter(target, target.layout, [], values, Scatter())
    cell, whole = target.cell, target.cell.value
    if values.dtype != target.dtype or (cell.fixed and values.cell.fixed and values.cell is not cell):
        values = cast(values, native(target.dtype))
    if _prepare_write(target):
        if not cell.fixed and target.layout == whole.layout and target.dtype == whole.dtype:
            cell.value = record(Opcode.MAP, "cast", (read(values),), whole.dtype, whole.layout)
        else:
            _write(cell, Opcode.UPDATE, None, (read(values),), target.layout)


def overwrite(target: Array, node: Node) -> None:
    """Write a node over all of a cell, in place. The recorder's `before_write` has been called."""
    _write(target.cell, Opcode.UPDATE, None, (node,), target.layout)


def _check_writeable(target: Array) -> None:
    if target.scalar or not target.writeable:
        raise ValueError("the array is read-only")


def _prepare_write(target: Array) -> bool:
    """Whether there is anything to write."""
    _check_writeable(target)
    if is_empty(target.layout):
        return False
    if not target.dtype.isnative or layouts.overlaps_itself(target.layout, target.itemsize):
        raise Unsupported("the array is byte-swapped, or its elements share memory")
    recorder = current.get()
    if recorder.watch:
        recorder.watch.catch_up()
    recorder.before_write(target.cell)
    recorder.cells.append(weakref.ref(target.cell))
    return True


def _write(cell: Cell, opcode: Opcode, attr: Any, operands: tuple[Node, ...], window: Layout) -> None:
    old = cell.value
    cell.value = record(opcode, attr, (old, *operands), old.dtype, old.layout, window)


def _refuse_bfloat16(*arrays: Array) -> None:
    if any(is_bfloat16(array.dtype) for array in arrays):
        raise Unsupported("it is not compiled for bfloat16")


def reduce(reducer: str, array: Array, axes: tuple[int, ...], indices: Array | None = None) -> Array:
    """Drop `axes`, which are not empty. With `indices`, the result is the index of the winner."""
    _refuse_bfloat16(array)
    axes = tuple(sorted(axes))
    operands = (read(array),) if indices is None else (read(array), read(indices))
    dtype = operands[-1].dtype
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    order = [kept.index(axis) for axis in layouts.iteration_order(array.dims, array.layout) if axis in kept]
    layout = dense(
        tuple(array.dims[a] for a in kept), dtype.itemsize, tuple(order) if indices is None else None
    )
    return new(Opcode.REDUCE, (reducer, axes), operands, dtype, layout, scalar=not kept)


def scan(op: str, array: Array, axis: int) -> Array:
    _refuse_bfloat16(array)
    node = read(array)
    layout = layouts.elementwise(array.itemsize, array.layout)
    if array.dims[axis] == 1:
        return compute("cast", (node,), node.dtype, layout)
    return new(Opcode.SCAN, (op, axis), (node,), node.dtype, layout)


def gather(source: Array, indices: Sequence[Array], order: tuple[int, ...] | None = None) -> Array:
    """The last axes of `source` picked by `indices`, which are in range and broadcast to its other axes."""
    return _gather(source, indices, dense(source.dims[: -len(indices)], source.itemsize, order))


def _gather(source: Array, indices: Sequence[Array], layout: Layout) -> Array:
    window, positions = as_window(source.layout)
    current.get().before_access(source.cell, positions, is_write=False)
    operands = (source.cell.value, *map(read, indices), *positions)
    return new(Opcode.GATHER, None, operands, source.dtype, layout, window)


def scatter(target: Array, window: Layout, indices: Sequence[Array], values: Array, how: Scatter) -> None:
    """Write to the elements of `target` that `gather` would read through `window`."""
    window, positions = as_window(window)
    layouts.broadcast_to(values.layout, window.shape[: -len(indices) - len(positions)])
    current.get().before_access(target.cell, positions, is_write=True)
    if how.combine:
        _refuse_bfloat16(target)
    operands = [cast(values, target.dtype), *map(copy, indices)]
    if _prepare_write(target) and not is_empty(window):
        _write(target.cell, Opcode.SCATTER, how, (*map(read, operands), *positions), window)


def search(table: Array, values: Array, side: str) -> Array:
    _refuse_bfloat16(table)
    operands = (read(copy(table)), read(values))
    return new(Opcode.SEARCH, side, operands, I64, dense(values.dims, I64.itemsize), scalar=not values.dims)


def opaque(call: HostCall, operands: Sequence[Array], dtype: DType, layout: Layout) -> Array:
    result = new(Opcode.OPAQUE, call, _for_host(operands), dtype, layout, scalar=not layout.shape)
    if call.raises:
        current.get().add_step(result.cell.value)
    return result


def opaque_results(
    call: HostCall, operands: Sequence[Array], types: Sequence[tuple[DType, Layout]]
) -> list[Array]:
    node = record(Opcode.OPAQUE, call, _for_host(operands), BOOL, SCALAR)
    results = [
        new(Opcode.RESULT, k, (node,), *each, scalar=not each[1].shape) for k, each in enumerate(types)
    ]
    if call.raises:
        current.get().add_step(node)
    return results


def _for_host(operands: Sequence[Array]) -> tuple[Node, ...]:
    _refuse_bfloat16(*operands)
    if any(is_empty(operand.layout) for operand in operands):
        raise Unsupported("an operand is empty")
    return tuple(map(read, operands))


def check(call: HostCall, offender: Array, sizes: Shape = ()) -> None:
    """Have `call` raise unless the int64 `offender` is zero."""
    current.get().checks.append(Check(call, offender, sizes))
