"""Subgraphs, the units of scheduling, and their hashable keys, by which compiled ones are found again."""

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

# opcode, attr, positions of the operands, dtype, layout, window
Instruction: TypeAlias = tuple[Opcode, Any, tuple[int, ...], DType, Layout, Layout | None]
_LARGEST_ITEM = 16


class GraphKey(NamedTuple):
    """All of a graph that decides its plan: not its inputs' addresses, nor its scalars' values."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def graph(self, sources: Sequence[Source] = ()) -> Graph:
        nodes: list[Node] = []
        for instruction, source in zip(self.instructions, sources or [NOWHERE] * len(self.instructions)):
            opcode, attr, operands, dtype, layout, window = instruction
            nodes.append(Node(opcode, attr, tuple(nodes[k] for k in operands), dtype, layout, window, source))
        return Graph(nodes, [nodes[k] for k in self.outputs])

    def with_layouts(self, change: Callable[[Layout], Layout]) -> GraphKey:
        changed: dict[Layout | None, Any] = {None: None}
        instructions = []
        for opcode, attr, operands, dtype, layout, window in self.instructions:
            for each in (layout, window):
                if each not in changed:
                    changed[each] = change(each)  # type: ignore[arg-type]
            instructions.append((opcode, attr, operands, dtype, changed[layout], changed[window]))
        return GraphKey(tuple(instructions), self.outputs)

    def with_sizes(self, extent: Callable[[Any], Int], distance: Callable[[Any], Int]) -> GraphKey:
        """The key with its extents, and its distances in bytes, passed through two functions."""
        return self.with_layouts(
            lambda old: Layout(
                tuple(map(extent, old.shape)), tuple(map(distance, old.strides)), distance(old.offset)
            )
        )

    def generalised(self) -> tuple[GraphKey, list[Int]]:
        """The key with its sizes numbered in order of appearance, equal ones alike, and those sizes."""
        positions: dict[tuple[bool, int], int] = {}
        sizes: list[Int] = []

        def number(is_extent: bool, size: Int) -> int:
            position = positions.setdefault((is_extent, current(size)), len(sizes))
            if position == len(sizes):
                sizes.append(size)
            operator.eq(sizes[position], size)  # guards that they stay equal
            return _LARGEST_ITEM + 1 + position

        graph_key = self.with_sizes(
            lambda size: int(size) if size <= 1 else number(True, size),
            lambda size: int(size) if abs(size) <= _LARGEST_ITEM else number(False, size),
        )
        return graph_key, sizes

    def aliases(self) -> list[int | None]:
        """For each output, which input it is written into, or None if it needs memory of its own."""
        inputs = [
            position for position, instruction in enumerate(self.instructions) if instruction[0] == INPUT
        ]
        aliases = []
        for position in self.outputs:
            while self.instructions[position][0] in WRITES:
                position = self.instructions[position][2][0]
            aliases.append(inputs.index(position) if position in inputs else None)
        return aliases

    def specialised(self, sizes: Sequence[Int]) -> GraphKey:
        """The inverse of `generalised`."""

        def size(number: int) -> Int:
            return number if number <= _LARGEST_ITEM else sizes[number - _LARGEST_ITEM - 1]

        return self.with_sizes(size, size)


class Subgraph(NamedTuple):
    """Consecutive nodes of a recorded program that are scheduled together, with their boundary."""

    graph_key: GraphKey
    nodes: list[Node]  # one for each instruction
    inputs: list[Node]  # real inputs, and results of earlier subgraphs
    scalars: list[Node]
    outputs: list[Node]


def extract_subgraph(nodes: Iterable[Node], outputs: list[Node]) -> Subgraph:
    """The subgraph of `nodes`, which are in the program's order. Any other node that they use is an input."""
    positions: dict[Node, int] = {}
    instructions: list[Instruction] = []
    inputs, scalars = [], []
    for node in nodes:
        operands = []
        for operand in node.operands:
            position = positions.get(operand)
            if position is None:
                position = positions[operand] = len(instructions)
                opcode, attr = operand.opcode, None
                if opcode not in LEAVES:
                    opcode = INPUT
                    inputs.append(operand)
                elif opcode == CONST:
                    attr = operand.attr
                else:
                    scalars.append(operand)
                instructions.append((opcode, attr, (), operand.dtype, operand.layout, None))
            operands.append(position)
        positions[node] = len(instructions)
        instructions.append((node.opcode, node.attr, tuple(operands), node.dtype, node.layout, node.window))
    graph_key = GraphKey(tuple(instructions), tuple(map(positions.__getitem__, outputs)))
    return Subgraph(graph_key, list(positions), inputs, scalars, outputs)


def extract_subgraphs(parts: Sequence[Sequence[Node]], wanted: Iterable[Node]) -> list[Subgraph]:
    """The backward slice of `wanted`, as one subgraph for each of `parts` that contributes to it."""
    needed = set(wanted)
    subgraphs = [list_needed(part, needed) for part in reversed(parts)]
    return [subgraph for subgraph in reversed(subgraphs) if subgraph]


def list_needed(nodes: Sequence[Node], needed: set[Node]) -> Subgraph | None:
    """What computes those of `nodes` that are `needed`, if any are. What that uses is added to the set."""
    outputs = [*filter(needed.__contains__, nodes)]
    return extract_subgraph(backward_slice(nodes, needed), outputs) if outputs else None
