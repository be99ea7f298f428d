"""Graphs as hashable values, so that one which was compiled before is recognised."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from numfuse.errors import NOWHERE, Source
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import CONST, INPUT, LEAVES, WRITES, Opcode
from numfuse.graph.sizes import Int, current
from numfuse.graph.traversal import backward_slice
from numfuse.ops.dtypes import DType

# kind, attr, positions of the operands, dtype, layout, region
Row: TypeAlias = tuple[Opcode, Any, tuple[int, ...], DType, Layout, Layout | None]
_LARGEST_ITEM = 16


class Listing(NamedTuple):
    """All of a graph that decides its plan: not its inputs' addresses, nor its scalars' values."""

    rows: tuple[Row, ...]
    outputs: tuple[int, ...]

    def graph(self, sources: Sequence[Source] = ()) -> Graph:
        nodes: list[Node] = []
        for row, source in zip(self.rows, sources or [NOWHERE] * len(self.rows)):
            kind, attr, operands, dtype, layout, region = row
            nodes.append(Node(kind, attr, tuple(nodes[k] for k in operands), dtype, layout, region, source))
        return Graph(nodes, [nodes[k] for k in self.outputs])

    def with_layouts(self, change: Callable[[Layout], Layout]) -> Listing:
        changed: dict[Layout | None, Any] = {None: None}
        rows = []
        for kind, attr, operands, dtype, layout, region in self.rows:
            for each in (layout, region):
                if each not in changed:
                    changed[each] = change(each)  # type: ignore[arg-type]
            rows.append((kind, attr, operands, dtype, changed[layout], changed[region]))
        return Listing(tuple(rows), self.outputs)

    def with_sizes(self, extent: Callable[[Any], Int], distance: Callable[[Any], Int]) -> Listing:
        """The listing with its extents, and its distances in bytes, passed through two functions."""
        return self.with_layouts(
            lambda old: Layout(
                tuple(map(extent, old.shape)), tuple(map(distance, old.strides)), distance(old.offset)
            )
        )

    def generalised(self) -> tuple[Listing, list[Int]]:
        """The listing with its sizes numbered in order of appearance, equal ones alike, and those sizes."""
        positions: dict[tuple[bool, int], int] = {}
        sizes: list[Int] = []

        def number(is_extent: bool, size: Int) -> int:
            position = positions.setdefault((is_extent, current(size)), len(sizes))
            if position == len(sizes):
                sizes.append(size)
            operator.eq(sizes[position], size)  # guards that they stay equal
            return _LARGEST_ITEM + 1 + position

        listing = self.with_sizes(
            lambda size: int(size) if size <= 1 else number(True, size),
            lambda size: int(size) if abs(size) <= _LARGEST_ITEM else number(False, size),
        )
        return listing, sizes

    def homes(self) -> list[int | None]:
        """For each output, which input it is written into, or None if it needs memory of its own."""
        inputs = [position for position, row in enumerate(self.rows) if row[0] == INPUT]
        homes = []
        for position in self.outputs:
            while self.rows[position][0] in WRITES:
                position = self.rows[position][2][0]
            homes.append(inputs.index(position) if position in inputs else None)
        return homes

    def specialised(self, sizes: Sequence[Int]) -> Listing:
        """The inverse of `generalised`."""

        def size(number: int) -> Int:
            return number if number <= _LARGEST_ITEM else sizes[number - _LARGEST_ITEM - 1]

        return self.with_sizes(size, size)


class Segment(NamedTuple):
    """A stretch of a recorded program that is planned on its own."""

    listing: Listing
    nodes: list[Node]  # one for each row
    inputs: list[Node]  # real inputs, and results of earlier segments
    scalars: list[Node]
    outputs: list[Node]


def list_segment(nodes: Iterable[Node], outputs: list[Node]) -> Segment:
    """List `nodes`, given in the program's order. Any other node that they use becomes an input."""
    positions: dict[Node, int] = {}
    rows: list[Row] = []
    inputs, scalars = [], []
    for node in nodes:
        operands = []
        for operand in node.operands:
            position = positions.get(operand)
            if position is None:
                position = positions[operand] = len(rows)
                kind, attr = operand.kind, None
                if kind not in LEAVES:
                    kind = INPUT
                    inputs.append(operand)
                elif kind == CONST:
                    attr = operand.attr
                else:
                    scalars.append(operand)
                rows.append((kind, attr, (), operand.dtype, operand.layout, None))
            operands.append(position)
        positions[node] = len(rows)
        rows.append((node.kind, node.attr, tuple(operands), node.dtype, node.layout, node.region))
    listing = Listing(tuple(rows), tuple(map(positions.__getitem__, outputs)))
    return Segment(listing, list(positions), inputs, scalars, outputs)


def list_segments(stretches: Sequence[Sequence[Node]], wanted: Iterable[Node]) -> list[Segment]:
    """List what it takes to compute `wanted`, with one segment for each stretch that contributes."""
    needed = set(wanted)
    segments = [list_needed(stretch, needed) for stretch in reversed(stretches)]
    return [segment for segment in reversed(segments) if segment]


def list_needed(nodes: Sequence[Node], needed: set[Node]) -> Segment | None:
    """What computes those of `nodes` that are `needed`, if any are. What that uses is added to the set."""
    outputs = [*filter(needed.__contains__, nodes)]
    return list_segment(backward_slice(nodes, needed), outputs) if outputs else None
