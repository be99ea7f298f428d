"""Turns the graph of one row into that of a block of rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numfuse.datasets.compiler.graphs import Builder, Dims, moved_axes, with_unit_axes
from numfuse.datasets.compiler.rows import (
    ROWS,
    Collect,
    Fold,
    Histogram,
    Role,
    Spread,
    index_map_of,
    is_varying,
    lists_of,
    reducer_of,
    window_of,
)
from numfuse.graph.layout import SCALAR, Layout, dense
from numfuse.graph.nodes import Node, Scatter
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, product
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL, I64, component
from numfuse.ops.linalg.routines import NAMES

NARROW = 16  # elements; below this, a row does not fill enough packets


class Batcher:
    """Takes a row's nodes in order. The rows, or their items, become the first axis of each varying value.

    `lengths` has the number of items by each group of lists, and that of the rows under None.
    """

    def __init__(
        self,
        builder: Builder,
        lengths: Mapping[Any, Int],
        uniforms: Sequence[Node],
        rows_innermost: bool = False,
    ) -> None:
        self.builder, self._lengths = builder, lengths
        self.length = lengths[None]  # that the latest node is computed for
        self._lists: dict[Node, Any] = {}
        self.values: dict[Node, Node] = {}
        self.start = builder.fresh(Opcode.SCALAR, None, (), I64, SCALAR)
        self._varying: set[Node] = set()
        self._uniforms = iter(uniforms)
        self._rows_innermost = rows_innermost

    def add(self, node: Node, earlier: Node | None = None) -> None:
        """A product over the rows goes on from that of the `earlier` ones."""
        lists = lists_of(node, self._lists)
        self.length = self._lengths[lists]
        if is_varying(node, self._varying):
            self._varying.add(node)
            self._lists |= {} if lists is None else {node: lists}
        is_idle = lists is not None and node.operands and self.length == 0
        self.values[node] = self._without_items(node, earlier) if is_idle else self._batched(node, earlier)

    def _without_items(self, node: Node, earlier: Node | None) -> Node:
        builder = self.builder
        if (reducer := reducer_of(node)) is None:
            layout = Layout((0, *node.shape), (0,) * (1 + len(node.shape)))
            return builder.add(Opcode.EMPTY, None, (), node.dtype, layout)
        start = earlier or builder.constant(reducers.start(reducer, node.dtype), node.dtype)
        return builder.add(Opcode.MAP, "cast", [start], node.dtype, node.layout)

    def _by_owner(self, window: Layout, lists: Any) -> Layout:
        """A window that runs down the rows, as one that picks each item's row."""
        (_, *shape), (step, *strides), offset = window
        return Layout((self._lengths[lists], *shape, self._lengths[None]), (0, *strides, step), offset)

    def _batched(self, node: Node, earlier: Node | None) -> Node:
        builder, attr, varies, rank = self.builder, node.attr, node in self._varying, len(node.shape)
        operands, layout, window = [self.values[x] for x in node.operands], node.layout, None
        if varies:
            is_innermost = self._rows_innermost or node.layout.size < NARROW
            order = (*range(1, rank + 1), 0) if is_innermost and not _crosses_axes(node) else None
            layout = dense((self.length, *node.shape), node.dtype.itemsize, order)
        match node.opcode:
            case Opcode.INPUT if attr.role is Role.UNIFORM:
                return next(self._uniforms)
            case Opcode.INPUT if attr.role is Role.NUMBER:
                return builder.map("add", I64, builder.iota(self.length), self.start)
            case Opcode.INPUT:
                return builder.input(node.dtype, layout.shape)
            case Opcode.MAP if attr == "squared_size":
                return self._squared_size(*operands)
            case Opcode.MAP:
                operands = self._aligned(node.operands, rank)
            case Opcode.VIEW if type(attr) is Collect:
                whole = self._repeated(node.operands[0])
                (_, *rest), (stride, *strides), _ = whole.layout
                shape = (-(-self.length // attr.step), *rest)
                return builder.view(whole, Layout(shape, (stride * attr.step, *strides)))
            case Opcode.VIEW | Opcode.GATHER:
                array = builder.in_c_order(operands[0]) if _crosses_axes(node) else operands[0]
                window = self._window(node, array, node.operands[0] in self._varying, varies)
                if node.opcode == Opcode.VIEW:
                    return builder.view(array, window)
                if type(attr) is Spread:
                    window, attr = self._by_owner(window, attr.lists), None
                operands = [array, *self._aligned(node.operands[1:], rank)]
            case Opcode.REDUCE:
                has_rows = varies or ROWS in attr[1]
                values = self._repeated(node.operands[0]) if has_rows else operands[0]
                attr = attr[0], tuple(axis + has_rows for axis in attr[1])
                values = self._continued(values, attr[1], earlier) if earlier else values
                operands = [values, *self._aligned(node.operands[1:], rank + len(attr[1]))]
            case Opcode.SCAN:
                attr = attr[0], attr[1] + varies
            case Opcode.SEARCH:
                operands[0] = builder.in_c_order(operands[0])
            case Opcode.OPAQUE:
                return self._opaque(node)
            case Opcode.UPDATE | Opcode.SCATTER:
                old = earlier or operands[0]
                if old.opcode == Opcode.EMPTY:
                    old = builder.add(Opcode.EMPTY, None, (), old.dtype, layout)
                elif old.layout != layout:
                    old = builder.add(Opcode.MAP, "cast", [old], old.dtype, layout)
                window = self._window(node, old, varies, varies or type(attr) is Histogram)
                rank = len(node.where.shape) - len(operands) + 2
                if type(attr) is Fold:
                    if self._lengths[attr.lists] == 0:
                        return old
                    window, rank = self._by_owner(window, attr.lists), rank + 1
                operands = [old, *self._aligned(node.operands[1:], rank)]
                attr = attr and Scatter(attr.combine, is_sorted=type(attr) is Fold)
        return builder.add(node.opcode, attr, operands, node.dtype, layout, window)

    def _aligned(self, operands: Sequence[Node], rank: int) -> list[Node]:
        """Their values, such that they broadcast to the rows and `rank` more axes."""
        aligned = []
        for operand in operands:
            value, missing = (
                self.values[operand],
                rank - len(operand.shape) if operand in self._varying else 0,
            )
            aligned.append(self.builder.view(value, with_unit_axes(value.layout, range(1, 1 + missing))))
        return aligned

    def _repeated(self, operand: Node) -> Node:
        """Its value with an axis for the rows, even if it is uniform."""
        value = self.values[operand]
        window = Layout((self.length, *value.shape), (0, *value.layout.strides))
        return value if operand in self._varying else self.builder.view(value, window)

    def _window(self, node: Node, array: Node, array_varies: bool, varies: bool) -> Layout:
        """The node's window, of the batched `array`."""
        strides, window = array.layout.strides, node.where
        if (coordinates := index_map_of(window, node.operands[0].layout)) is not None:
            window = window_of(window.shape, coordinates, strides[array_varies:])
        step = strides[0] if array_varies else 0
        return (
            Layout((self.length, *window.shape), (step, *window.strides), window.offset) if varies else window
        )

    def _continued(self, factors: Node, axes: Dims, earlier: Node) -> Node:
        """`factors` in C order, with the first along `axes` times `earlier`."""
        builder, dtype = self.builder, factors.dtype
        extents = tuple(extent if axis in axes else 1 for axis, extent in enumerate(factors.shape))
        numbers = builder.view(builder.iota(product(extents)), dense(extents, I64.itemsize))
        first = builder.map(
            "multiply", dtype, builder.view(earlier, with_unit_axes(earlier.layout, axes)), factors
        )
        operands = builder.map("equal", BOOL, numbers, builder.constant(0, I64)), first, factors
        return builder.add(Opcode.MAP, "where", operands, dtype, dense(factors.shape, dtype.itemsize))

    def _squared_size(self, z: Node) -> Node:
        builder, dtype = self.builder, component(z.dtype)
        squares = [builder.map("square", dtype, builder.map(part, dtype, z)) for part in ("real", "imag")]
        infinity = builder.constant(math.inf, dtype)  # the size is infinite even if the other part is NaN
        is_infinite = builder.map("equal", BOOL, builder.map("fmax", dtype, *squares), infinity)
        return builder.map("where", dtype, is_infinite, infinity, builder.map("add", dtype, *squares))

    def _opaque(self, node: Node) -> Node:
        builder, (call, (*axes, axis), position), operands = self.builder, node.attr, []
        is_stack = call.name in NAMES and axis == 0  # its kernel takes a row in each lane
        for operand, k in zip(node.operands, axes):
            value = self.values[operand] if k is None else self._repeated(operand)
            value = value if is_stack else builder.in_c_order(value)
            order = moved_axes(len(value.shape), 0, k or 0)
            operands.append(builder.view(value, value.layout.take_axes(order)))
        shape = node.shape if axis is None else (*node.shape[:axis], self.length, *node.shape[axis:])
        layout = dense(shape, node.dtype.itemsize, (*range(1, len(shape)), 0) if is_stack else None)
        if position is None:
            value = builder.add(Opcode.OPAQUE, call, operands, node.dtype, layout)
        else:
            several = builder.add(Opcode.OPAQUE, call, operands, BOOL, SCALAR)
            value = builder.add(Opcode.RESULT, position, [several], node.dtype, layout)
        return builder.view(value, value.layout.take_axes(moved_axes(len(shape), axis or 0, 0)))


def _crosses_axes(node: Node) -> bool:
    """Whether an axis of its window runs across several of its array, which then has to be in C order."""
    return bool(node.window) and index_map_of(node.where, node.operands[0].layout) is None
