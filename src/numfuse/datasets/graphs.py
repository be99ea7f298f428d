"""Builds pure graphs with plain integer sizes, and links them into calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numfuse.errors import NOWHERE, Source
from numfuse.graph import layout as layouts
from numfuse.graph.layout import SCALAR, Layout, dense
from numfuse.graph.listing import Segment, list_segments
from numfuse.graph.nodes import LEAVES, WRITES, Node
from numfuse.graph.sizes import Tape
from numfuse.ops.dtypes import DType
from numfuse.programs import Signature, link

Dims: TypeAlias = tuple[Any, ...]  # plain integers
_LARGEST_PACKED = 64  # elements; a larger array is not worth copying to save an argument


class Builder:
    """Equal nodes are one. A write leaves its operand as it was, until `segments` finds that it need not."""

    def __init__(self) -> None:
        self.serials: dict[Node, int] = {}
        self.source: Source = NOWHERE
        self._known: dict[Hashable, Node] = {}

    def fresh(
        self,
        kind: str,
        attr: Any,
        operands: Sequence[Node],
        dtype: DType,
        layout: Layout,
        region: Layout | None = None,
    ) -> Node:
        node = Node(kind, attr, tuple(operands), dtype, layout, region, self.source)
        self.serials[node] = len(self.serials)
        return node

    def add(
        self,
        kind: str,
        attr: Any,
        operands: Sequence[Node],
        dtype: DType,
        layout: Layout,
        region: Layout | None = None,
    ) -> Node:
        is_copy = (kind, attr) == ("map", "cast") and (operands[0].dtype, operands[0].layout) == (
            dtype,
            layout,
        )
        if is_copy and operands[0].kind not in LEAVES:
            return operands[0]
        key = (kind, repr(attr) if kind == "scalar" else attr, *operands, dtype, layout, region)
        if key not in self._known:
            self._known[key] = self.fresh(kind, attr, operands, dtype, layout, region)
        return self._known[key]

    def input(self, dtype: DType, shape: Dims) -> Node:
        return self.fresh("input", None, (), dtype, dense(shape, dtype.itemsize))

    def constant(self, number: Any, dtype: DType) -> Node:
        return self.add("const", np.array(number, dtype).tobytes(), (), dtype, SCALAR)

    def view(self, source: Node, region: Layout) -> Node:
        if region == source.layout:
            return source
        layout = layouts.elementwise(source.dtype.itemsize, region)
        return self.add("view", None, [source], source.dtype, layout, region)

    def map(self, op: str, dtype: DType, *operands: Node) -> Node:
        layout = layouts.elementwise(dtype.itemsize, *(operand.layout for operand in operands))
        return self.add("map", op, operands, dtype, layout)

    def copy(self, node: Node, layout: Layout) -> Node:
        """A node that is nobody else's, so that it can be a result."""
        if layouts.is_empty(layout):
            return self.fresh("empty", None, (), node.dtype, layout)
        return self.fresh("map", "cast", [node], node.dtype, layout)

    def in_c_order(self, node: Node) -> Node:
        layout = dense(node.shape, node.dtype.itemsize)
        return node if node.layout == layout else self.add("map", "cast", [node], node.dtype, layout)

    def cone(self, wanted: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
        """What has to be computed for `wanted`, in the order in which it was built."""
        found, pending = set(), list(wanted)
        while pending:
            node = pending.pop()
            if node not in found and node not in known and node.kind != "input" and node.kind not in LEAVES:
                found.add(node)
                pending += node.operands
        return sorted(found, key=self.serials.__getitem__)


def segments_of(
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    longest: int,
    overwritten: Container[Node] = (),
    last: Container[Node] = (),
) -> tuple[list[Segment], dict[Node, Node]]:
    """Segments of at most `longest` nodes, and their twin of each node.

    A write takes a copy first if its operand is still needed, unless it is one of the `overwritten`.
    The `last` nodes are planned apart from the others.
    """
    last_use = {operand: node for node in nodes for operand in node.operands}
    kept = set(outputs)
    twins: dict[Node, Node] = {}
    main: list[Node] = []
    ending: list[Node] = []
    for node in nodes:
        operands = [twins.get(operand, operand) for operand in node.operands]
        listed = ending if node in last else main
        if node.kind in WRITES and node not in overwritten:
            old = node.operands[0]
            if old not in twins or old in kept or last_use[old] is not node or old in node.operands[1:]:
                operands[0] = Node("map", "cast", (operands[0],), old.dtype, old.layout, None, node.source)
                listed.append(operands[0])
        twins[node] = Node(
            node.kind, node.attr, tuple(operands), node.dtype, node.layout, node.region, node.source
        )
        listed.append(twins[node])
    stretches = [run[at : at + longest] for run in (main, ending) for at in range(0, len(run), longest)]
    return list_segments(stretches, [twins[output] for output in outputs]), twins


def call_of(segments: Sequence[Segment], signature: Signature, device: Any) -> Callable[..., Any]:
    tape = Tape()
    return link(segments, signature, tape, device).bind(tape.values)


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
        self.places: list[tuple[int, int]] = []  # of each item: its pack, and its first element there
        numbers: dict[Hashable, int] = {}
        for item in items:
            size = math.prod(item.shape)
            if item.is_solitary or size > _LARGEST_PACKED:
                self.places.append((len(self.packs), 0))
                self.packs.append(item._replace(is_solitary=True))
                continue
            number = numbers.setdefault((item.dtype, item.group), len(self.packs))
            if number == len(self.packs):
                self.packs.append(item._replace(shape=(0,)))
            (length,) = self.packs[number].shape
            self.places.append((number, length))
            self.packs[number] = item._replace(shape=(length + size,))

    def region(self, position: int, shape: Dims | None = None) -> Layout:
        """Where an item is in its pack. With a `shape`, the items that follow it are part of the region."""
        item = self.items[position]
        layout = dense(item.shape if shape is None else shape, item.dtype.itemsize)
        return layout._replace(offset=self.places[position][1] * item.dtype.itemsize)

    def pack(self, builder: Builder, nodes: Sequence[Node]) -> list[Node]:
        packs: dict[int, Node] = {}
        for position, (node, (number, _)) in enumerate(zip(nodes, self.places)):
            dtype, shape, _, is_solitary = self.packs[number]
            if is_solitary:
                packs[number] = builder.in_c_order(node)
                continue
            layout = dense(shape, dtype.itemsize)
            old = packs.get(number) or builder.fresh("empty", None, (), dtype, layout)
            # With more axes than its array it is a plain store, which compiles sooner than a choice by lane.
            shape, strides, offset = self.region(position)
            region = Layout((1, 1, *shape), (0, 0, *strides), offset)
            packs[number] = builder.fresh("update", None, (old, node), dtype, layout, region)
        return list(packs.values())
