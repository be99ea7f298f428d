"""Work along an axis whose length is known only at run time, in loops of exactly that length.

A result is written to a buffer, and keeps its formula. A later step computes that again in its own loop,
for as long as what it reads is unchanged. So a buffer is usually never read, and its loop is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.checks import can_fail
from numfuse.arrays.numpy import indexing, shapes
from numfuse.arrays.numpy.reductions import fold
from numfuse.arrays.operands import as_typed, constant
from numfuse.arrays.primitives import as_scalar, assign, cast, copy, empty
from numfuse.arrays.recorder import current
from numfuse.arrays.repetition import new_buffer, repeat, window_at
from numfuse.arrays.rules import xp
from numfuse.graph.indices import Offset
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.regions import UNBOUNDED, alias_root, walk
from numfuse.graph.sizes import Int
from numfuse.ops import reducers
from numfuse.ops.dtypes import C128, F64, I64, DType, component

At = Callable[[Array, int | None], Any]  # the elements from a position on, as `window_at` has them
_PACKET_BYTES = 128  # summed side by side
_LONGEST_NARROW_SUM = 1 << 14  # elements; beyond these, float32 is summed in float64


class Line:
    """`axis` counts from the end. `reads` has the views that `at` reads, each with its start if it follows
    the position."""

    def __init__(
        self, at: At, axis: int, reads: Sequence[tuple[Array, Any]], checked: Sequence[Node] = ()
    ) -> None:
        self.at, self.axis, self.reads = at, axis, reads
        self.checked = checked  # the results of the loops that have made its checks already
        self._values = [array.cell.value for array, _ in reads]

    @property
    def is_current(self) -> bool:
        return all(array.cell.value is node for (array, _), node in zip(self.reads, self._values))

    def unchecked(self, position: Array, width: int | None) -> Any:
        checks = current.get().checks
        known, value = len(checks), self.at(position, width)
        del checks[known:]
        return value


def line_of(values: Array, axis: int, start: Any) -> Line:
    first = as_typed(start, I64)
    return Line(
        lambda k, width: window_at(values, values.ndim + axis, k + first, width), axis, [(values, start)]
    )


def combined(function: Callable[..., Any], operands: Sequence[Any], axis: int) -> Line:
    """An element-wise function of lines, and of what is the same at each position."""
    lines = [each for each in operands if type(each) is Line]

    def part(operand: Any, position: Array, width: int | None) -> Any:
        if type(operand) is Line:
            return operand.at(position, width)
        has_axis = isinstance(operand, Array) and operand.ndim >= -axis
        return shapes.squeeze(operand, axis) if has_axis and not width else operand

    latest: list[Any] = [None, None, None]

    def at(position: Array, width: int | None) -> Any:
        """A formula that used this one twice would else double in size with each step."""
        if latest[0] is not position or latest[1] != width:
            latest[:] = position, width, function(*(part(each, position, width) for each in operands))
        return latest[2]

    reads = [(each, None) for each in operands if isinstance(each, Array) and not each.scalar]
    reads += {id(each): each for line in lines for each in line.reads}.values()
    return Line(at, axis, reads, [*dict.fromkeys(each for line in lines for each in line.checked)])


def computed(line: Line, length: Any, extent: Int) -> tuple[Array, Line]:
    """A new array of that extent, which starts with the line, and the formula for it."""
    recorder = current.get()
    known, like = len(recorder.checks), line.at(constant(0, I64), None)  # it is never computed
    has_checks = len(recorder.checks) > known
    del recorder.checks[known:]
    axis = like.ndim + 1 + line.axis
    values = new_array(like.dims, axis, length, extent, like.dtype)
    repeat(length, lambda k: assign(window_at(values, axis, k), line.at(k, None)), written=[values])
    return values, Line(
        line.at, line.axis, [*line.reads, (values, 0)], [*line.checked, *[values.cell.value] * has_checks]
    )


def new_array(others: Sequence[Int], axis: int, length: Any, extent: Int, dtype: DType) -> Array:
    if extent < UNBOUNDED:
        return empty((*others[:axis], extent, *others[axis:]), dtype)
    return xp.moveaxis(new_buffer(length, tuple(others), dtype), 0, axis)


def _takes_over_checks(line: Line) -> bool:
    """Whether the checks can be made now and not before, since nothing has happened that would show it."""
    graph = current.get().graph
    loops = [node.operands[0] for node in line.checked]
    if not loops or not all(each in graph.nodes for each in loops):
        return False
    later = graph.nodes[min(map(graph.nodes.index, loops)) :]
    if any(_has_effect(node) for node in later if node not in loops):
        return False
    for result, each in zip(line.checked, loops):
        checks = (node for node in walk([each]) if node.opcode is Opcode.CHECK)
        graph.provisional.update((node.operands[0], result) for node in checks)
    return True


def _has_effect(node: Node) -> bool:
    if node.regions:
        given = node.operands[1 : 1 + len(node.regions[0].arguments)]
        return node.raises or any(alias_root(each).opcode is not Opcode.EMPTY for each in given if each.shape)
    return node.opcode in WRITES or can_fail([node])


# Consumers


def reduced(ufunc: np.ufunc, line: Line, length: Any, dtype: DType, longest: Int | None) -> Array:
    """`ufunc.reduce` in `dtype`. A line that is likely to be long has its `longest`, and goes in packets."""
    name = ufunc.__name__
    at = line.at if not current.get().watch and _takes_over_checks(line) else line.unchecked
    is_sum = ufunc is np.add and dtype.kind in "fc"
    is_narrow = longest is not None and longest <= _LONGEST_NARROW_SUM and component(dtype).itemsize == 4
    working = (F64 if dtype.kind == "f" else C128) if is_sum and not is_narrow else dtype
    start, like = constant(reducers.start(name, working), working), line.unchecked(constant(0, I64), None)
    total, length = as_scalar(copy(shapes.broadcast(start, like.dims))), as_typed(length, I64)

    def term(position: Array, width: int | None = None) -> Array:
        return as_typed(as_typed(at(position, width), dtype), working)

    if longest is not None and not like.ndim and ufunc is not np.multiply:
        width = min(_PACKET_BYTES // working.itemsize, 32)
        first = [copy(shapes.broadcast(start, (width,)))]
        (packet,) = repeat(length // width, lambda k, sums: [ufunc(sums, term(k * width, width))], first)
        done, total = length & -width, fold(ufunc, packet, (0,), None, working)
        (total,) = repeat(length - done, lambda k, total: [ufunc(total, term(k + done))], [total])
    elif is_sum and dtype == working:
        total, lost = repeat(length, lambda k, *sums: _compensated(term(k), *sums), [total, total])
        total = xp.where(xp.isfinite(lost), total + lost, total)
    else:
        (total,) = repeat(length, lambda k, total: [ufunc(total, term(k))], [total])
    return as_scalar(cast(total, dtype))


def _compensated(term: Array, total: Array, lost: Array) -> list[Array]:
    """It is as accurate as a pairwise sum. The next addition waits for none of the extra work."""
    new = total + term
    added = new - total
    return [new, lost + ((total - (new - added)) + (term - added))]


def position_of_extreme(name: str, line: Line, length: Any, dtype: DType) -> Array:
    def step(position: Array, best: Array, place: Array) -> list[Array]:
        value = line.unchecked(position, None)
        wins = ~(value <= best if name == "argmax" else value >= best) & (best == best)
        return [xp.where(wins, value, best), xp.where(wins, position, place)]

    return repeat(length, step, [constant(reducers.start(name, dtype), dtype), constant(0, I64)])[1]


def running_sum(line: Line, length: Any, extent: Int, dtype: DType) -> Array:
    def step(position: Array, total: Array) -> list[Array]:
        total = xp.add(total, as_typed(line.unchecked(position, None), dtype))
        assign(window_at(values, 0, position), total)
        return [total]

    values = new_array((), 0, length, extent, dtype)
    repeat(length, step, [constant(-0.0 if dtype.kind == "f" else 0, dtype)], [values])
    return values


def store(target: Array, axis: int, start: Any, length: Any, value: Any) -> None:
    """The value is a line that does not `overlap` the target, or else the same at each position."""
    first, line = as_typed(start, I64), combined(lambda each: each, [value], axis)

    def write(position: Array) -> None:
        place = window_at(target, target.ndim + axis, position + first)
        new = line.unchecked(position, None)
        assign(place, indexing.stored_values(new[...] if type(value) is Line else new, place, place.ndim))

    repeat(length, write, written=[target])


def overlaps(line: Line, target: Array, start: Any, are_equal: Callable[[Any, Any], bool]) -> bool:
    """Whether it may read at one position what is written to the target at another."""
    return any(
        array.cell is target.cell
        and (first is None or not are_equal(first, start) or not _are_parallel(array, target))
        for array, first in line.reads
    )


def _are_parallel(one: Array, other: Array) -> bool:
    """Whether they are the same elements or have none in common, as two rows of a matrix do."""
    return one.dtype == other.dtype and [*_frame(one)] == [*_frame(other)]


def _frame(array: Array) -> Iterator[Any]:
    shape, strides, offset = array.layout
    yield from (shape, strides)
    if isinstance(offset, Offset):
        yield from (offset.base, *(shift[1:] for shift in offset.shifts))
        rows = [shift.stride for shift in offset.shifts if shift.stride not in strides]
        yield len(rows) == len(offset.shifts) or object()  # a window that moves along its own axis
    else:
        yield offset
