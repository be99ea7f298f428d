"""Loops and branches that a lowering rule records, and the buffers that grow as they fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.control import OpenRegion, array_on, branch, copy_of, loop
from numfuse.arrays.operands import as_typed
from numfuse.arrays.primitives import as_scalar, copy, read, record, relaid, scalar_on
from numfuse.arrays.recorder import current
from numfuse.graph.indices import Shift, shifted
from numfuse.graph.layout import Layout, dense
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import BUFFER, UNBOUNDED, Loop, is_unbounded, loop_index
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import I64, DType


def _prepared(written: Sequence[Array]) -> list[Cell]:
    recorder, cells = current.get(), list(dict.fromkeys(array.cell for array in written))
    if recorder.watch:
        recorder.watch.catch_up()
    for cell in cells:
        recorder.before_write(cell)
    return cells


def _inside(region: OpenRegion, cells: Sequence[Cell], code: Callable[[], Sequence[Array]]) -> list[Node]:
    """Record the code with the region's first arguments in those cells. Gives the region's results."""
    recorder, outside = current.get(), [cell.value for cell in cells]
    watch = recorder.watch
    try:
        with region.entered():
            for cell, argument in zip(cells, region.arguments):
                cell.value = argument
            if watch:
                recorder.watch = inner = watch.apart()
                values = inner.run(np.add, code, (), {})
                inner.finish()
            else:
                values = code()
            return [*(cell.value for cell in cells), *map(read, values or ())]
    finally:
        recorder.watch = watch
        for cell, node in zip(cells, outside):
            cell.value = node


def repeat(
    count: Any, body: Callable[..., Any], initial: Sequence[Array] = (), written: Sequence[Array] = ()
) -> list[Array]:
    """`carried = body(position, *carried)`, for each position below `count`. It may write those arrays."""
    cells, index = _prepared(written), loop_index()
    first = [*(cell.value for cell in cells), *(copy_of(read(each)) for each in initial)]
    region = OpenRegion(first)
    carried = [as_scalar(array_on(node)) for node in region.arguments[len(cells) :]]
    results = _inside(region, cells, lambda: body(scalar_on(index), *carried))
    nodes = loop(read(as_typed(count, I64)), first, region.finish(results), Loop(index, is_one_call=True))
    for cell, node in zip(cells, nodes):
        cell.value = node
    return [as_scalar(array_on(node)) for node in nodes[len(cells) :]]


def when(condition: Array, code: Callable[[], Any], written: Sequence[Array]) -> None:
    cells = _prepared(written)
    given = [cell.value for cell in cells]
    then, otherwise = OpenRegion(given), OpenRegion(given)
    regions = then.finish(_inside(then, cells, code)), otherwise.finish(otherwise.arguments)
    for cell, node in zip(cells, branch(read(condition), given, *regions)):
        cell.value = node


def window_at(array: Array, axis: int, position: Array, width: int | None = None) -> Array:
    """A view of that many elements along an axis, or of one without the axis. It has to lie in the array."""
    shape, strides, offset = array.layout
    offset = shifted(offset, Shift(read(position), shape[axis] - (width or 1) + 1, strides[axis]))  # type: ignore[assignment]
    kept = (width,) if width else ()
    strides = (*strides[: axis + len(kept)], *strides[axis + 1 :])
    return relaid(array, Layout((*shape[:axis], *kept, *shape[axis + 1 :]), strides, offset))


def load(array: Array, position: Array) -> Array:
    return as_scalar(copy(window_at(array, 0, position)))


def new_buffer(rows: Any, row: Shape, dtype: DType) -> Array:
    """An array of any number of rows, with room for these. Only they, and one more, may be touched."""
    buffer = array_on(record(Opcode.EMPTY, BUFFER, (), dtype, dense((UNBOUNDED, *row), dtype.itemsize)))
    reserve([buffer], rows)
    return buffer


def is_buffer(array: Array) -> bool:
    return is_unbounded(array.cell.value)


def reserve(buffers: Sequence[Array], rows: Any) -> None:
    cells = _prepared(buffers)
    given = [cell.value for cell in cells]
    region = OpenRegion(given)
    count = copy_of(read(as_typed(rows, I64)))  # the executor reads it from memory
    nodes = loop(count, given, region.finish(region.arguments), Loop(loop_index(), reserves=True))
    for cell, node in zip(cells, nodes):
        cell.value = node
