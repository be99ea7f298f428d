"""Drop the nodes that no result or error depends on, and what loops and branches pass on in vain."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import consumed, is_control_result, walk
from numfuse.graph.traversal import reachable
from numfuse.loops.rewriting import append_control, keep, rewrite_controls, with_regions


def prune(program: Region) -> Region:
    """The program must have no stacks."""
    needed = _needed(program)
    return rewrite_controls(program, functools.partial(_narrow, needed), only=needed)


def drop_idle_checks(program: Region, provisional: Mapping[Node, Node]) -> Region:
    """`provisional` has the offenders of checks that are made for the sake of one node, and those nodes."""
    nodes = list(walk(program.nodes)) if provisional else []
    used = {*program.results, *(operand for node in nodes for operand in node.operands)}
    used.update(result for node in nodes for region in node.regions for result in region.results)
    offenders = {offender for offender, node in provisional.items() if node not in used}
    idle = {node for node in nodes if node.opcode is Opcode.CHECK and node.operands[0] in offenders}
    return rewrite_controls(program, keep, only=set(nodes) - idle) if idle else program


def _needed(program: Region) -> set[Node]:
    needs: dict[Node, list[Node]] = {}  # where that is not just the operands
    roots = list(program.results)
    for node in walk(program.nodes):
        if node.raises:
            roots.append(node)
        if node.regions:
            exits = node.opcode is Opcode.LOOP and node.attr.exits
            needs[node] = [node.operands[0], *node.regions[0].results[-1:] * exits]
            for position, given in enumerate(consumed(node)):
                for region in node.regions:
                    needs[region.arguments[position]] = [given, *_at(node, position)]
        elif is_control_result(node):
            needs[node] = [*node.operands, *_at(node.operands[0], node.attr)]
    return set(reachable(roots, lambda node: needs.get(node, node.operands)))


def _at(node: Node, position: int) -> list[Node]:
    """The arguments and results in one position. They stay or go together, and so stay in place."""
    groups = (group for region in node.regions for group in (region.arguments, region.results))
    return [group[position] for group in groups if position < len(group)]


def _narrow(needed: set[Node], node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    first = node.regions[0]
    given = [k for k, argument in enumerate(first.arguments) if argument in needed]
    kept = sorted({*(k for k in given if k < len(first.results)), *(result.attr for result in results)})
    kept += [-1] * (node.opcode is Opcode.LOOP and node.attr.exits)
    regions = [
        Region(tuple(each.arguments[k] for k in given), each.subgraphs, tuple(each.results[k] for k in kept))
        for each in node.regions
    ]
    narrow = with_regions(node, [node.operands[0], *(node.operands[1 + k] for k in given)], regions)
    if narrow is node:
        return keep(node, results, nodes)
    new = append_control(narrow, {kept.index(n.attr): (n.dtype, n.layout) for n in results}, nodes)
    return {kept[position]: result for position, result in new.items()}
