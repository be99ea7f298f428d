"""A program as steps: the subgraphs that are scheduled, and the loops and branches between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import LEAVES, Opcode
from numfuse.graph.regions import consumed, is_control_result, is_unbounded, results_by_node
from numfuse.graph.subgraphs import Subgraph, list_needed


class Block(NamedTuple):
    """A region's steps."""

    arguments: Sequence[Node]
    steps: list[Step]
    results: Sequence[Node]


class Control(NamedTuple):
    """A loop or a branch. Its last four fields are as a subgraph's."""

    node: Node
    given: list[Node]  # the memory for each operand that it consumes
    blocks: list[Block]
    nodes: list[Node]
    inputs: list[Node]
    scalars: list[Node]
    outputs: list[Node]  # the results that are used


Step: TypeAlias = Subgraph | Control


def list_steps(region: Region) -> list[Step]:
    """What it takes to compute the region's results, and to raise its errors."""
    needed, results = set(region.results), results_by_node(region.nodes)
    steps: list[Step] = []
    for subgraph in reversed(region.subgraphs):
        made: list[Node] = []  # for the control node that follows
        for nodes, node in reversed(_split(subgraph)):
            outputs = [each for each in results.get(node, ()) if each in needed] if node else []
            if node and (outputs or node.raises):
                steps.append(control := _control(node, outputs))
                needed.update(control.inputs)
                made = [new for new, old in zip(control.given, consumed(node)) if new is not old]
            steps += _subgraphs([*nodes, *made], needed)
            made = []
    return steps[::-1]


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps and all that are inside them, in the program's order."""
    for step in steps:
        yield step
        for block in step.blocks if isinstance(step, Control) else ():
            yield from walk_steps(block.steps)


def subgraphs_in(steps: Iterable[Step]) -> list[Subgraph]:
    return [step for step in walk_steps(steps) if isinstance(step, Subgraph)]


def _split(subgraph: Sequence[Node]) -> list[tuple[list[Node], Node | None]]:
    """Each run of plain nodes, with the control node that ends it."""
    runs: list[tuple[list[Node], Node | None]] = []
    nodes: list[Node] = []
    for node in subgraph:
        if node.regions:
            runs.append((nodes, node))
            nodes = []
        elif not is_control_result(node):
            nodes.append(node)
    return [*runs, (nodes, None)]


def _subgraphs(nodes: list[Node], needed: set[Node]) -> list[Subgraph]:
    needed.update(node for node in nodes if node.raises)
    return [subgraph] if (subgraph := list_needed(nodes, needed)) else []


def _control(node: Node, outputs: list[Node]) -> Control:
    given = [_in_memory(each) for each in consumed(node)]
    operands = dict.fromkeys((node.operands[0], *given, *node.operands[1 + len(given) :]))
    inputs = [each for each in operands if each.opcode not in LEAVES]
    scalars = [each for each in operands if each.opcode == Opcode.SCALAR]
    blocks = [Block(region.arguments, list_steps(region), region.results) for region in node.regions]
    return Control(node, given, blocks, [node], inputs, scalars, outputs)


def _in_memory(node: Node) -> Node:
    if node.opcode in LEAVES:
        return Node(Opcode.MAP, "cast", (node,), node.dtype, node.layout)
    if node.opcode == Opcode.EMPTY and is_unbounded(node):  # it starts with one row
        return Node(Opcode.EMPTY, None, (), node.dtype, node.layout._replace(shape=(1, *node.shape[1:])))
    return node
