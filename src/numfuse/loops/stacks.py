"""Turn each stack into a carried array, of which every round writes one row.

The row's last step then fuses with that write, and nothing further down has to know about stacks.
"""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node, Region, Scatter
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import argument_like, consumed
from numfuse.loops.rewriting import keep, rewrite_controls, with_regions


def carry_stacks(program: Region) -> Region:
    return rewrite_controls(program, _carry)


def _carry(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    if node.opcode is not Opcode.LOOP or not node.attr.stacked:
        return keep(node, results, nodes)
    (body,), loop = node.regions, node.attr
    carried = len(body.arguments)
    by_position = {result.attr: result for result in results}
    stacks = [by_position[carried + k] for k in range(loop.stacked)]
    initial = [Node(Opcode.EMPTY, None, (), each.dtype, each.layout, None, node.source) for each in stacks]
    arguments = [argument_like(stack) for stack in stacks]
    filled = {row: write_row(stack, row, loop.index) for stack, row in zip(arguments, body.results[carried:])}

    # Each write follows its row, so that the row needs no memory of its own.
    subgraphs = [
        [each for n in subgraph for each in (n, filled.get(n)) if each] for subgraph in body.subgraphs
    ]
    subgraphs += [[filled[each]] for each in body.arguments if each in filled]
    written = tuple(tuple(n for n in subgraph if n not in arguments) for subgraph in subgraphs)
    body = Region((*body.arguments, *arguments), written, tuple(filled.get(n, n) for n in body.results))
    nodes += initial
    own = [node.operands[0], *consumed(node), *initial]
    return keep(with_regions(node, own, [body], loop._replace(stacked=0)), results, nodes)


def write_row(stack: Node, row: Node, index: Node) -> Node:
    if 0 in row.shape:
        return stack
    shape, strides, _ = stack.layout
    window = Layout((*shape[1:], shape[0]), (*strides[1:], strides[0]))
    return Node(Opcode.SCATTER, Scatter(), (stack, row, index), stack.dtype, stack.layout, window, row.source)
