"""Turns the graph of one row into that of a block of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numfuse.datasets.compiler.graphs import Builder, Dims
from numfuse.datasets.compiler.rows import (
    ROWS,
    Collect,
    Histogram,
    Role,
    index_map_of,
    is_varying,
    region_of,
)
from numfuse.graph.layout import SCALAR, IndexMap, Layout, dense
from numfuse.graph.nodes import Node, Scatter
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import BOOL, I64, DType, component

NARROW = 16  # elements; below this, a row does not fill enough packets


class Batcher:
    """Takes a row's nodes in order. The `length` rows become the first axis of each varying value."""

    def __init__(
        self, builder: Builder, length: int, uniforms: Sequence[Node], rows_innermost: bool = False
    ) -> None:
        self.builder, self.length = builder, length
        self.values: dict[Node, Node] = {}
        self.start = builder.fresh(Opcode.SCALAR, None, (), I64, SCALAR)
        self._varying: set[Node] = set()
        self._uniforms = iter(uniforms)
        self._rows_innermost = rows_innermost

    def add(self, node: Node, earlier: Node | None = None) -> None:
        """A product over the rows goes on from that of the `earlier` ones."""
        if varies := is_varying(node, self._varying):
            self._varying.add(node)
        operands = [(self.values[x], x in self._varying) for x in node.operands]
        if earlier and type(node.attr) is Histogram:
            operands[0] = earlier, False
        elif earlier:
            operands[0] = self._continued(self._repeated(operands[0]), node.attr[1], earlier), True
        self.values[node] = self._batched(node, varies, operands)

    def _continued(self, factors: Node, reduced: Dims, earlier: Node) -> Node:
        """`factors` in C order, with the first along the `reduced` axes times `earlier`."""
        builder, dtype, axes = self.builder, factors.dtype, [axis + 1 for axis in reduced]
        extents = tuple(extent if axis in axes else 1 for axis, extent in enumerate(factors.shape))
        numbers = builder.add(Opcode.IOTA, None, (), I64, dense((math.prod(extents),), I64.itemsize))
        numbers = builder.view(numbers, dense(extents, I64.itemsize))
        kept = iter(zip(*earlier.layout[:2]))
        shape, strides = zip(*((1, 0) if axis in axes else next(kept) for axis in range(len(extents))))
        first = builder.map("multiply", dtype, builder.view(earlier, Layout(shape, strides)), factors)
        is_first = builder.map("equal", BOOL, numbers, builder.constant(0, I64))
        return builder.add(
            Opcode.MAP, "where", [is_first, first, factors], dtype, dense(factors.shape, dtype.itemsize)
        )

    def _layout(self, shape: Dims, dtype: DType, varies: bool) -> Layout:
        if not varies:
            return dense(shape, dtype.itemsize)
        is_innermost = self._rows_innermost or math.prod(shape) < NARROW
        order = (*range(1, len(shape) + 1), 0) if is_innermost else None
        return dense((self.length, *shape), dtype.itemsize, order)

    def _aligned(self, operand: tuple[Node, bool], rank: int) -> Node:
        """An operand that broadcasts to the rows and `rank` more axes."""
        node, varies = operand
        shape, strides, _ = node.layout
        missing = rank + 1 - len(shape) if varies else 0
        region = Layout(shape[:1] + (1,) * missing + shape[1:], strides[:1] + (0,) * missing + strides[1:])
        return self.builder.view(node, region)

    def _repeated(self, operand: tuple[Node, bool]) -> Node:
        """An operand with a row axis, even if it is the same for all rows."""
        node, varies = operand
        region = Layout((self.length, *node.shape), (0, *node.layout.strides))
        return node if varies else self.builder.view(node, region)

    def _region(self, node: Node, array: tuple[Node, bool], varies: bool) -> Layout:
        """The node's region, of the batched `array`."""
        strides, has_rows, region = array[0].layout.strides, array[1], node.where
        if (coordinates := _coordinates(node)) is not None:
            region = region_of(region.shape, coordinates, strides[has_rows:])
        if not varies:
            return region
        return Layout(
            (self.length, *region.shape), (strides[0] if has_rows else 0, *region.strides), region.offset
        )

    def _batched(self, node: Node, varies: bool, operands: list[tuple[Node, bool]]) -> Node:
        builder, kind, attr, dtype, rank = self.builder, node.kind, node.attr, node.dtype, len(node.shape)
        layout = self._layout(node.shape, dtype, varies)
        if node.region and _coordinates(node) is None:  # it runs across axes, so those have to stay in order
            operands[0] = builder.in_c_order(operands[0][0]), operands[0][1]
            layout = dense(layout.shape, dtype.itemsize)
        match kind:
            case Opcode.INPUT if attr.role is Role.UNIFORM:
                return next(self._uniforms)
            case Opcode.INPUT if attr.role is Role.NUMBER:
                return builder.map("add", I64, builder.add(Opcode.IOTA, None, (), I64, layout), self.start)
            case Opcode.INPUT:
                return builder.input(dtype, layout.shape)
            case Opcode.MAP if attr == "squared_size":
                return self._squared_size(operands[0][0])
            case Opcode.CONST | Opcode.EMPTY | Opcode.MAP:
                return builder.add(kind, attr, [self._aligned(x, rank) for x in operands], dtype, layout)
            case Opcode.VIEW if type(attr) is Collect:
                whole = self._repeated(operands[0])
                (_, *rest), (stride, *strides), _ = whole.layout
                shape = (-(-self.length // attr.step), *rest)
                return builder.view(whole, Layout(shape, (stride * attr.step, *strides)))
            case Opcode.VIEW:
                return builder.view(operands[0][0], self._region(node, operands[0], varies))
            case Opcode.REDUCE:
                has_rows = varies or ROWS in attr[1]
                values = self._repeated(operands[0]) if has_rows else operands[0][0]
                axes = tuple(axis + has_rows for axis in attr[1])
                indices = [self._aligned(operand, rank + len(axes)) for operand in operands[1:]]
                return builder.add(kind, (attr[0], axes), [values, *indices], dtype, layout)
            case Opcode.SCAN:
                return builder.add(kind, (attr[0], attr[1] + varies), [operands[0][0]], dtype, layout)
            case Opcode.SEARCH:
                table = builder.in_c_order(operands[0][0])
                return builder.add(kind, attr, [table, operands[1][0]], dtype, layout)
            case Opcode.GATHER:
                indices = [self._aligned(operand, rank) for operand in operands[1:]]
                region = self._region(node, operands[0], varies)
                return builder.add(kind, None, [operands[0][0], *indices], dtype, layout, region)
            case Opcode.OPAQUE:
                return self._opaque(node, operands)
        return self._write(node, varies, operands, layout)

    def _write(self, node: Node, varies: bool, operands: list[tuple[Node, bool]], layout: Layout) -> Node:
        builder, (old, has_rows) = self.builder, operands[0]
        if old.kind == Opcode.EMPTY:
            old = builder.add(Opcode.EMPTY, None, (), old.dtype, layout)
        elif has_rows != varies or old.layout != layout:
            old = builder.add(Opcode.MAP, "cast", [old], old.dtype, layout)
        region = self._region(node, (old, varies), varies or type(node.attr) is Histogram)
        others = [self._aligned(x, len(node.where.shape) - len(operands) + 2) for x in operands[1:]]
        attr = node.attr and Scatter(node.attr.combine)
        return builder.add(node.kind, attr, [old, *others], old.dtype, layout, region)

    def _squared_size(self, z: Node) -> Node:
        builder, dtype = self.builder, component(z.dtype)
        squares = [builder.map("square", dtype, builder.map(part, dtype, z)) for part in ("real", "imag")]
        infinity = builder.constant(math.inf, dtype)  # the size is infinite even if the other part is NaN
        is_infinite = builder.map("equal", BOOL, builder.map("fmax", dtype, *squares), infinity)
        return builder.map("where", dtype, is_infinite, infinity, builder.map("add", dtype, *squares))

    def _opaque(self, node: Node, operands: list[tuple[Node, bool]]) -> Node:
        builder, (call, (*axes, axis)) = self.builder, node.attr
        arranged = []
        for operand, position in zip(operands, axes):
            value = builder.in_c_order(operand[0] if position is None else self._repeated(operand))
            arranged.append(
                value if position is None else builder.view(value, _moved(value.layout, position))
            )
        if axis is None:
            return builder.add(
                Opcode.OPAQUE, call, arranged, node.dtype, dense(node.shape, node.dtype.itemsize)
            )
        shape = (*node.shape[:axis], self.length, *node.shape[axis:])
        value = builder.add(Opcode.OPAQUE, call, arranged, node.dtype, dense(shape, node.dtype.itemsize))
        return builder.view(
            value, value.layout.take_axes([axis, *(k for k in range(len(shape)) if k != axis)])
        )


def _coordinates(node: Node) -> IndexMap | None:
    return index_map_of(node.where, node.operands[0].layout)


def _moved(layout: Layout, position: int) -> Layout:
    axes = [*range(1, len(layout.shape))]
    axes.insert(position, 0)
    return layout.take_axes(axes)
