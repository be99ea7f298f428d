"""The graph of one row. It has no axis for the rows, and so serves any number of them.

Its nodes are dense and in C order. Its inputs say what they stand for, by an `Input`. A value is *varying*
if it differs among the rows, and otherwise *uniform*. The results of a pass combine all the rows:

| opcode | attr | value |
|---|---|---|
| reduce | `ROWS` among its axes | reduced over the rows too |
| scatter | `Histogram` | a scatter of all rows into one array |
| opaque | `BatchedCall` without a last axis | a product of two matrices, whose inner axis is the rows |
| view | `Collect` | the rows' values, end to end |

Where a row has lists, a node may stand for one of their items instead, and a result then combines all the
items. Columns whose lists have the same lengths are a group, which is known by the name of its first column.

| opcode | attr | operands | value |
|---|---|---|---|
| gather | `Spread` | of the row, owners | `window` of the row's value, for each of its items |
| scatter | `Fold` | of the row, of an item, owners | the row's value, with its items combined into `window` |
"""

from __future__ import annotations

import enum
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from numfuse.datasets.compiler.graphs import Dims, StagedBuilder
from numfuse.datasets.derived import Owners
from numfuse.graph.layout import SCALAR, IndexMap, Layout, broadcast_shapes, broadcast_to, dense, index_map
from numfuse.graph.nodes import HostCall, Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import I64, DType, component

ROWS = -1  # their axis, which comes before all others


class Role(enum.Enum):
    COLUMN = enum.auto()
    TERM = enum.auto()  # what another program has computed for this row
    NUMBER = enum.auto()  # of the row, in the whole dataset
    UNIFORM = enum.auto()  # a node of the shared graph
    SLICED = enum.auto()  # this row's entry of one


class Input(NamedTuple):
    role: Role
    key: Any = None  # a column's name, or a term's position
    lists: Any = None  # the group, if it has a value for each item


class Spread(NamedTuple):
    lists: Any


class Fold(NamedTuple):
    lists: Any
    combine: str


class Histogram(NamedTuple):
    combine: str


class Collect(NamedTuple):
    step: int  # it takes every so many rows


class BatchedCall(NamedTuple):
    call: HostCall
    axes: tuple[int | None, ...]  # where the call has the rows: in each operand, and then in its result
    position: int | None = None  # of that result, if the call has several


class RowBuilder(StagedBuilder):
    """Builds the graph of a row of one dataset."""

    def __init__(self, shared: StagedBuilder) -> None:
        super().__init__()
        self.varying: set[Node] = set()
        self.lists: dict[Node, Any] = {}  # the group of each node that stands for an item
        self.origins: dict[Node, Node] = {}  # the shared node that each uniform or sliced input stands for
        self._shared = shared
        self._imports: dict[tuple[Node, Role], Node] = {}

    def fresh(self, *fields: Any) -> Node:
        node = self.mark(super().fresh(*fields))
        if is_varying(node, self.varying):
            self.varying.add(node)
            if (lists := lists_of(node, self.lists)) is not None:
                self.lists[node] = lists
        return node

    def op(
        self,
        opcode: Opcode,
        attr: Any,
        operands: Sequence[Node],
        dtype: DType,
        shape: Dims = (),
        window: Layout | None = None,
    ) -> Node:
        return self.add(opcode, attr, operands, dtype, dense(shape, dtype.itemsize), window)

    def read(self, role: Role, key: Any, dtype: DType, shape: Dims = (), lists: Any = None) -> Node:
        return self.op(Opcode.INPUT, Input(role, key, lists), (), dtype, shape)

    def owners(self, lists: Any) -> Node:
        """Which row of its block has the item. Only a `Spread` or a `Fold` can use that."""
        return self.read(Role.COLUMN, Owners(lists), I64, (), lists)

    def spread(self, node: Node, lists: Any, window: Layout | None = None) -> Node:
        """A row's value, or a uniform one, for each item."""
        window = window or node.layout
        return self.op(
            Opcode.GATHER, Spread(lists), [node, self.owners(lists)], node.dtype, window.shape, window
        )

    def imported(self, origin: Node, role: Role = Role.UNIFORM) -> Node:
        """The input that stands for a shared node."""
        if (origin, role) not in self._imports:
            layout = dense(origin.shape[role is Role.SLICED :], origin.dtype.itemsize)
            node = self._imports[origin, role] = self.fresh(
                Opcode.INPUT, Input(role), (), origin.dtype, layout
            )
            self.origins[node], self.levels[node] = origin, self._shared.levels.get(origin, 0)
            if origin in self._shared.parametric:
                self.parametric.add(node)
        return self._imports[origin, role]

    def imports(self, results: Sequence[Node], role: Role) -> list[Node]:
        """The shared nodes that `results` take in that role."""
        return [self.origins[node] for node in self.backward_slice(results) if role_of(node) is role]

    def map(self, op: str, dtype: DType, *operands: Node) -> Node:
        first = operands[0]
        if op == "cast" and first.dtype == dtype:
            return first
        if op == "multiply" and dtype.kind == "f" and (one := self.constant(1, dtype)) in operands:
            return operands[1] if first is one else first  # a gradient starts with this
        is_square = op == "square" or (op == "multiply" and first is operands[1])
        is_absolute = (first.opcode, first.attr) == (Opcode.MAP, "absolute")
        if is_square and is_absolute and first.operands[0].dtype.kind == "c":
            op, operands = "squared_size", first.operands  # it needs no root, and is a polynomial
        return self.op(Opcode.MAP, op, operands, dtype, broadcast_shapes(*(x.shape for x in operands)))

    def part(self, name: str, node: Node) -> Node:
        dtype = component(node.dtype)
        if (node.opcode, node.attr) == (Opcode.MAP, "negative"):
            return self.map("negative", dtype, self.part(name, node.operands[0]))
        return self.map(name, dtype, node)

    def parts(self, node: Node) -> list[Node]:
        return [self.part("real", node), self.part("imag", node)]

    def view(self, source: Node, window: Layout) -> Node:
        if window == broadcast_to(source.layout, source.shape):
            return source
        return self.op(Opcode.VIEW, None, [source], source.dtype, window.shape, window)

    def broadcast(self, node: Node, shape: Dims) -> Node:
        return self.view(node, broadcast_to(node.layout, shape))

    def total(self, reducer: str, node: Node, axes: Dims = ()) -> Node:
        shape = tuple(extent for axis, extent in enumerate(node.shape) if axis not in axes)
        return self.op(Opcode.REDUCE, (reducer, (ROWS, *axes)), [node], node.dtype, shape)

    def collect(self, node: Node, step: int = 1) -> Node:
        return self.op(Opcode.VIEW, Collect(step), [node], node.dtype, node.shape)

    def clone(self, node: Node, operands: Sequence[Node]) -> Node:
        self.source = node.source
        return self.add(node.opcode, node.attr, operands, node.dtype, node.layout, node.window)


def role_of(node: Node) -> Role | None:
    return node.attr.role if node.opcode == Opcode.INPUT else None


def width(node: Node) -> int:
    return int(node.layout.size)


def reducer_of(node: Node) -> str | None:
    """If it is reduced over the rows, the ufunc that combines the results of two blocks."""
    if type(node.attr) is Histogram:
        return "add" if node.attr.combine == "subtract" else node.attr.combine
    if type(node.attr) is BatchedCall:
        return "add" if node.attr.axes[-1] is None else None
    return node.attr[0] if node.opcode == Opcode.REDUCE and ROWS in node.attr[1] else None


def is_varying(node: Node, varying: Container[Node]) -> bool:
    """`varying` has those of its operands that are."""
    if node.opcode == Opcode.INPUT:
        return node.attr.role is not Role.UNIFORM
    if reducer_of(node) or type(node.attr) is Collect:
        return False
    return type(node.attr) is BatchedCall or any(operand in varying for operand in node.operands)


def lists_of(node: Node, known: Mapping[Node, Any]) -> Any:
    """The group over whose items a node is computed, if any. `known` has those of its operands."""
    if node.opcode == Opcode.INPUT:
        return node.attr.lists
    if not known or type(node.attr) is Fold:
        return None
    return next((known[operand] for operand in node.operands if operand in known), None)


def element(dtype: DType, position: int) -> Layout:
    return SCALAR._replace(offset=position * dtype.itemsize)


def index_map_of(window: Layout, array: Layout) -> IndexMap | None:
    """As `index_map`, but the array may be an argument with any strides."""
    if any(stride <= 0 and extent != 1 for extent, stride in zip(*array[:2])):
        return None
    return index_map(window._replace(offset=window.offset - array.offset), array)


def window_of(shape: Dims, coordinates: IndexMap, strides: Dims) -> Layout:
    """The inverse of `index_map`, for an array with these strides."""
    steps: list[Any] = [0] * len(shape)
    for coordinate, stride in zip(coordinates, strides):
        for axis, step in coordinate.steps:
            steps[axis] += step * stride
    return Layout(shape, tuple(steps), sum(c.start * stride for c, stride in zip(coordinates, strides)))
