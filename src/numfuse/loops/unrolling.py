"""Unroll light loops over large arrays, so that several rounds share one pass through memory.

A loop becomes a row of loops, each with half the rounds in its body of the one before. So the code is the
same for every count, and no count takes many more passes than if it were unrolled in full.
"""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import Loop, argument_like, consumed, is_unbounded, known_count, loop_index
from numfuse.graph.sizes import Int, Size, larger
from numfuse.loops.costs import element_cost
from numfuse.loops.rewriting import (
    append_control,
    constant,
    integer,
    keep,
    rewrite_controls,
    scalar,
    with_operands,
    with_regions,
)

_LARGE = 256  # elements
_WHOLE = (Opcode.MAP, Opcode.UPDATE)  # what a round makes a carried array with, if it walks all of it
_BALANCED = 48  # vector instructions for each element, which take longer than its trip to memory and back
_MOST_ROUNDS = 16
_MOST_NODES = 128


def unroll_loops(program: Region) -> Region:
    return rewrite_controls(program, _unroll)


def _unroll(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    count = known_count(node) if node.kind is Opcode.LOOP else None
    if count is None or (rounds := _rounds_at_once(node.regions[0])) == 1:
        return keep(node, results, nodes)
    values = list(consumed(node))
    types = {k: (each.dtype, each.layout) for k, each in enumerate(node.regions[0].arguments)}
    done: Int = 0
    count = larger(count, 0)
    while rounds:
        repeats, index = (count - done) // rounds, loop_index()
        if isinstance(repeats, Size) or repeats:
            body = _repeated(node.regions[0], node.attr.index, index, done, rounds)
            loop = with_regions(node, [scalar(repeats), *values], [body], Loop(index))
            values = list(append_control(loop, types, nodes).values())
        done, rounds = done + repeats * rounds, rounds // 2
    return dict(enumerate(values)) if isinstance(count, Size) or count else keep(node, results, nodes)


def _rounds_at_once(body: Region) -> int:
    nodes = body.nodes
    if len(body.subgraphs) != 1 or any(map(is_unbounded, body.arguments)):
        return 1
    large = [node for node in body.results if node.kind in _WHOLE and node.layout.size >= _LARGE]
    if not large or any(node.regions for node in nodes):
        return 1
    inside = {*body.arguments, *nodes}
    if any(node.kind == Opcode.VIEW and node.shape and node.operands[0] in inside for node in nodes):
        # Neighbours come from the round before. Two steps in place take turns with a second buffer.
        writes = any(node.kind == Opcode.UPDATE and node.where.size * 2 > node.layout.size for node in nodes)
        return 2 if writes and len(nodes) * 2 <= _MOST_NODES and not any(n.raises for n in nodes) else 1
    cost, rounds = sum(map(element_cost, nodes)), 1
    while rounds < _MOST_ROUNDS and rounds * cost < _BALANCED and 2 * rounds * len(nodes) <= _MOST_NODES:
        rounds *= 2
    return rounds


def _repeated(body: Region, old_index: Node, index: Node, start: Int, rounds: int) -> Region:
    """A body that does `rounds` rounds of `body`, from `start + index * rounds` on."""
    scaled = integer("multiply", index, constant(rounds))
    first = integer("add", scaled, scalar(start))
    nodes = [scaled, first]
    values = arguments = tuple(map(argument_like, body.arguments))
    for step in range(rounds):
        nodes.append(integer("add", first, constant(step)))
        copies = {old_index: nodes[-1], **dict(zip(body.arguments, values))}
        for node in body.nodes:
            copies[node] = with_operands(node, [copies.get(operand, operand) for operand in node.operands])
            nodes.append(copies[node])
        values = tuple(copies[result] for result in body.results)
    return Region(arguments, (tuple(nodes),), values)
