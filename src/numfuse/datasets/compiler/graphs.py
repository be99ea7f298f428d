"""Builds pure graphs with plain integer sizes, and links them into calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from numfuse.graph import layout as layouts
from numfuse.graph.builder import GraphBuilder
from numfuse.graph.layout import SCALAR, Layout, dense
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import LEAVES, WRITES, Opcode
from numfuse.graph.sizes import ShapeEnv
from numfuse.graph.subgraphs import Subgraph, extract_subgraphs
from numfuse.graph.traversal import reachable
from numfuse.ops.dtypes import I64, DType
from numfuse.runtime.programs import Signature, link

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

Dims: TypeAlias = tuple[Any, ...]  # plain integers
_GIVEN = LEAVES | {Opcode.INPUT}
_PARTS = ("real", "imag")
_LARGEST_PACKED = 64  # elements; a larger array is not worth copying to save an argument


class Builder(GraphBuilder):
    """Equal nodes are one. A write keeps its operand, until `subgraphs_of` finds that it need not."""

    def __init__(self) -> None:
        super().__init__()
        self.serials: dict[Node, int] = {}
        self.definitions: dict[Node, Node] = {}  # of placeholders, which are used before they are planned
        self._known: dict[Hashable, Node] = {}

    def fresh(self, *fields: Any) -> Node:
        """As `add`, but no other node is equal to it."""
        node = super().add(*fields)
        self.serials[node] = len(self.serials)
        return node

    def add(
        self,
        opcode: Opcode,
        attr: Any,
        operands: Sequence[Node],
        dtype: DType,
        layout: Layout,
        window: Layout | None = None,
        regions: tuple[Region, ...] = (),
    ) -> Node:
        is_cast = (opcode, attr) == (Opcode.MAP, "cast") and operands[0].opcode not in LEAVES
        if is_cast and (operands[0].dtype, operands[0].layout) == (dtype, layout):
            return operands[0]
        if opcode == Opcode.MAP and attr in _PARTS and operands[0].attr == "complex":
            part = operands[0].operands[_PARTS.index(attr)]
            if (part.dtype, part.layout) == (dtype, layout) and part.opcode not in LEAVES:
                return part
        key = (opcode, repr(attr) if opcode == Opcode.SCALAR else attr, *operands, dtype, layout, window)
        if key not in self._known:
            self._known[key] = self.fresh(opcode, attr, tuple(operands), dtype, layout, window, regions)
        return self._known[key]

    def input(self, dtype: DType, shape: Dims) -> Node:
        return self.fresh(Opcode.INPUT, None, (), dtype, dense(shape, dtype.itemsize))

    def constant(self, number: Any, dtype: DType) -> Node:
        return self.add(Opcode.CONST, np.array(number, dtype).tobytes(), (), dtype, SCALAR)

    def iota(self, length: Any) -> Node:
        return self.add(Opcode.IOTA, None, (), I64, dense((length,), I64.itemsize))

    def view(self, source: Node, window: Layout) -> Node:
        if window == source.layout:
            return source
        layout = layouts.elementwise(source.dtype.itemsize, window)
        return self.add(Opcode.VIEW, None, [source], source.dtype, layout, window)

    def map(self, op: str, dtype: DType, *operands: Node) -> Node:
        layout = layouts.elementwise(dtype.itemsize, *(operand.layout for operand in operands))
        return self.add(Opcode.MAP, op, operands, dtype, layout)

    def copy(self, node: Node, layout: Layout) -> Node:
        """A node that is nobody else's, so that it can be a result."""
        if layouts.is_empty(layout):
            return self.fresh(Opcode.EMPTY, None, (), node.dtype, layout)
        return self.fresh(Opcode.MAP, "cast", (node,), node.dtype, layout)

    def in_c_order(self, node: Node) -> Node:
        layout = dense(node.shape, node.dtype.itemsize)
        return node if node.layout == layout else self.add(Opcode.MAP, "cast", [node], node.dtype, layout)

    def backward_slice(self, wanted: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
        """`wanted` and what they are made of, short of the `known`, in the order in which they were built."""
        found = reachable(wanted, lambda node: () if node in known else self.definition(node).operands)
        return sorted((node for node in found if node not in known), key=self.serials.__getitem__)

    def work_for(self, wanted: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
        """The part of that slice that has to be computed."""
        nodes = self.backward_slice(wanted, known)
        return [node for node in nodes if self.definition(node).opcode not in _GIVEN]

    def definition(self, node: Node) -> Node:
        return self.definitions.get(node, node)

    def subgraphs_of(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        longest: int,
        overwritten: Container[Node] = (),
        last: Container[Node] = (),
    ) -> tuple[list[Subgraph], dict[Node, Node]]:
        """Subgraphs of about `longest` nodes at most, and their clone of each node.

        A write takes a copy first if its operand is still needed, unless it is one of the `overwritten`.
        The `last` nodes are scheduled apart from the others.
        """
        last_use = {operand: node for node in nodes for operand in self.definition(node).operands}
        kept = set(outputs)
        clones: dict[Node, Node] = {}
        main, ending = GraphBuilder(), GraphBuilder()
        for node in nodes:
            graph, each = ending if node in last else main, self.definition(node)
            graph.source = node.source
            if len(graph.nodes) >= longest and node.opcode != Opcode.RESULT:  # it stays with its call
                graph.end_subgraph()
            operands = [clones.get(operand, operand) for operand in each.operands]
            if node.opcode in WRITES and node not in overwritten:
                old = node.operands[0]
                if old not in clones or old in kept or last_use[old] is not node or old in node.operands[1:]:
                    operands[0] = graph.add(Opcode.MAP, "cast", (operands[0],), old.dtype, old.layout)
            clones[node] = graph.add(
                each.opcode, each.attr, (*operands,), node.dtype, node.layout, each.window
            )
        subgraphs = [*main.subgraphs, main.nodes, *ending.subgraphs, ending.nodes]
        return extract_subgraphs(subgraphs, [clones[output] for output in outputs]), clones


class StagedBuilder(Builder):
    """Knows what its marked nodes have to wait for."""

    def __init__(self) -> None:
        super().__init__()
        self.parametric: set[Node] = set()  # what depends on the parameters
        # How many passes come before each. Those without parameters are over before the others start.
        self.levels: dict[Node, int] = {}

    def mark(self, node: Node) -> Node:
        if node.operands:
            if parametric := self.parametric.intersection(node.operands):
                self.parametric.add(node)
            self.levels[node] = max(self.levels.get(operand, 0) for operand in parametric or node.operands)
        return node


def moved_axes(rank: int, source: int, destination: int) -> tuple[int, ...]:
    """The order of axes that `np.moveaxis` gives."""
    others = [axis for axis in range(rank) if axis != source]
    return (*others[:destination], source, *others[destination:])[:rank]


def with_unit_axes(layout: Layout, axes: Collection[int]) -> Layout:
    kept = zip(*layout[:2])
    pairs = [(1, 0) if axis in axes else next(kept) for axis in range(len(layout.shape) + len(axes))]
    return Layout(tuple(extent for extent, _ in pairs), tuple(stride for _, stride in pairs))


def call_of(subgraphs: Sequence[Subgraph], signature: Signature, device: Gpu | None) -> Callable[..., Any]:
    shape_env = ShapeEnv()
    return link(subgraphs, signature, shape_env, device).bind(shape_env.values)


class Item(NamedTuple):
    dtype: DType
    shape: Dims
    group: Hashable = None  # only items of one group share an array
    is_solitary: bool = False


class Packing:
    """Puts small arrays end to end, since each argument or result costs a transfer, or time in Python."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.packs: list[Item] = []
        self.slots: list[tuple[int, int]] = []  # of each item: its pack, and its first element there
        numbers: dict[Hashable, int] = {}
        for item in items:
            size = math.prod(item.shape)
            if item.is_solitary or size > _LARGEST_PACKED:
                self.slots.append((len(self.packs), 0))
                self.packs.append(item._replace(is_solitary=True))
                continue
            number = numbers.setdefault((item.dtype, item.group), len(self.packs))
            if number == len(self.packs):
                self.packs.append(item._replace(shape=(0,)))
            (length,) = self.packs[number].shape
            self.slots.append((number, length))
            self.packs[number] = item._replace(shape=(length + size,))

    def window(self, position: int, shape: Dims | None = None) -> Layout:
        """Where an item is in its pack. With a `shape`, the items that follow it are part of the window."""
        item = self.items[position]
        layout = dense(item.shape if shape is None else shape, item.dtype.itemsize)
        return layout._replace(offset=self.slots[position][1] * item.dtype.itemsize)

    def unpack(self, builder: Builder, packs: dict[int, Node]) -> dict[int, Node]:
        """The items that are in these packs, by their positions."""
        return {
            n: builder.view(packs[k], self.window(n)) for n, (k, _) in enumerate(self.slots) if k in packs
        }

    def pack(self, builder: Builder, nodes: Sequence[Node]) -> list[Node]:
        packs: dict[int, Node] = {}
        for position, (node, (number, _)) in enumerate(zip(nodes, self.slots)):
            dtype, shape, _, is_solitary = self.packs[number]
            if is_solitary:
                packs[number] = builder.in_c_order(node)
                continue
            layout = dense(shape, dtype.itemsize)
            old = packs.get(number) or builder.fresh(Opcode.EMPTY, None, (), dtype, layout)
            # With more axes than its array it is a plain store, which compiles sooner than a choice by lane.
            shape, strides, offset = self.window(position)
            window = Layout((1, 1, *shape), (0, 0, *strides), offset)
            packs[number] = builder.fresh(Opcode.UPDATE, None, (old, node), dtype, layout, window)
        return list(packs.values())
