"""Take the last round out of a loop that computes large values which only the code after it reads.

`prune` then drops them from all the other rounds.
"""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import consumed, known_count
from numfuse.graph.traversal import backward_slice
from numfuse.loops.costs import LARGE
from numfuse.loops.rewriting import append_loop, append_round, keep, rewrite_controls, scalar


def peel_last_rounds(program: Region) -> Region:
    return rewrite_controls(program, _peel)


def _peel(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    count = known_count(node) if node.opcode is Opcode.LOOP else None
    if count is None or not _works_in_vain(body := node.regions[0]) or count < 1:
        return keep(node, results, nodes)
    values = append_loop(node, count - 1, consumed(node), body, node.attr, nodes)
    return dict(enumerate(append_round(node, scalar(count - 1), values, nodes)))


def _works_in_vain(body: Region) -> bool:
    nodes = body.nodes
    if len(body.subgraphs) != 1 or any(node.regions for node in nodes):
        return False
    used = {*(operand for node in nodes for operand in node.operands), *body.results}
    needed = {result for argument, result in zip(body.arguments, body.results) if argument in used}
    stored = set(body.results) - needed
    needed.update(node for node in nodes if node.raises)
    computed = set(nodes).difference(backward_slice(nodes, needed))
    return any(node.layout.size >= LARGE for node in stored | computed)
