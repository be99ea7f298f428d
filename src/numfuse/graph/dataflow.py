"""How values pass through loops and branches."""

from __future__ import annotations

from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode


def sources_of(result: Node) -> list[Node]:
    """The nodes in the regions whose values a result of their node may have."""
    (node,), position = result.operands, result.attr
    if node.kind is Opcode.LOOP and position < len(node.regions[0].arguments):
        return [node.regions[0].arguments[position], node.regions[0].results[position]]
    return [region.results[position] for region in node.regions]


def deciders(node: Node) -> tuple[Node, ...]:
    """The values that say which regions run, and how often."""
    exits = node.kind is Opcode.LOOP and node.attr.exits
    return (node.operands[0], node.regions[0].results[-1]) if exits else node.operands[:1]
