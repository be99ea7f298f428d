"""`a[mask]` without packing it: element-wise work is done on all of `a`, and the mask is applied last."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.primitives import assign, copy, read, view
from numfuse.arrays.recorder import current
from numfuse.errors import Unsupported
from numfuse.graph.layout import memory_order
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import LEAVES, Opcode

_DEEPEST_COMPARISON = 7
_COMPARED = frozenset({Opcode.MAP, Opcode.VIEW, Opcode.IOTA, *LEAVES})


def select(array: Array, mask: Array) -> Selection:
    """In memory the rows are outermost, as they will be once packed."""
    inner = [axis for axis in memory_order(array.layout, array.itemsize) if axis >= mask.ndim]
    return Selection(copy(array, (*range(mask.ndim), *inner)), copy(mask))


def spread(mask: Array, rank: int) -> Array:
    """`mask` with axes added at the end, so that it broadcasts against the array that it selects from."""
    added = rank - mask.ndim
    return view(mask, mask.dims + (1,) * added, mask.layout.strides + (0,) * added)


def unpacked(operand: Any, mask: Array, rank: int) -> Any:
    """An operand of a selection with `rank` axes, as an operand of the whole array."""
    if isinstance(operand, Selection):
        if operand.concrete_array is None and operand.ndim == rank and _same(read(operand.mask), read(mask)):
            return operand.values
    elif not isinstance(operand, Array) or operand.ndim < rank:
        return operand
    elif operand.ndim == rank and type(operand.dims[0]) is int and operand.dims[0] == 1:
        return view(operand, operand.dims[1:], operand.layout.strides[1:])
    raise Unsupported("the length of a[mask] depends on the data")


def each(function: Callable[..., Array], operands: Sequence[Any]) -> Selection:
    """An element-wise function of operands among which are selections."""
    first = next(operand for operand in operands if isinstance(operand, Selection))
    checks = len(current.get().checks)
    values = function(*[unpacked(operand, first.mask, first.ndim) for operand in operands])
    if len(current.get().checks) > checks:
        del current.get().checks[checks:]
        raise Unsupported("it could raise for an element that the mask leaves out")
    return Selection(values, first.mask)


def replace(target: Selection, new: Array) -> None:
    values = unpacked(new, target.mask, target.ndim)
    if values.dims != target.values.dims:
        raise ValueError("the shapes differ")
    assign(target.values, values)


def _same(left: Node, right: Node, depth: int = _DEEPEST_COMPARISON) -> bool:
    """Whether two nodes surely hold equal values, as do the masks of `a[a < 0] = -a[a < 0]`."""
    left, right = (original(each, current.get().computed) for each in (left, right))
    if left is right:
        return True
    if not current.get().computed.keys().isdisjoint((left, right)):  # others may have written its memory
        return False
    if not depth or left.opcode not in _COMPARED or left.opcode != right.opcode:
        return False
    is_plain = type(left.attr) in (str, bytes, int, float) and type(right.attr) is type(left.attr)
    if left.attr is not right.attr and not (is_plain and repr(left.attr) == repr(right.attr)):  # -0.0 == 0.0
        return False
    if left.opcode == Opcode.VIEW and left.operands[0].layout != right.operands[0].layout:
        return False
    alike = (left.dtype, left.shape, left.window) == (right.dtype, right.shape, right.window)
    return alike and all(_same(a, b, depth - 1) for a, b in zip(left.operands, right.operands))


def original(node: Node, computed: Container[Node] = ()) -> Node:
    """What it is a copy of."""
    while node.opcode == Opcode.MAP and node.attr == "cast" and node not in computed:
        (source,) = node.operands
        if (source.dtype, source.shape) != (node.dtype, node.shape):
            break
        node = source
    return node
