"""Drop the copies of whole arrays in regions, which would make a round that touches one row walk them all."""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import LEAVES, WRITES, Opcode
from numfuse.graph.regions import consumed, walk
from numfuse.loops.rewriting import keep, rewrite_controls, with_regions

_HOLD_MEMORY = frozenset({Opcode.ARGUMENT, Opcode.RESULT, *WRITES})
_NEVER = 1 << 62


def elide_copies(program: Region) -> Region:
    """Dead nodes count as uses, so it comes after `prune`."""
    return _without_copies(rewrite_controls(program, _elide))


def _elide(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    regions = [_reading_copies(_without_copies(region)) for region in node.regions]
    return keep(with_regions(node, [node.operands[0], *consumed(node)], regions), results, nodes)


def _without_copies(region: Region) -> Region:
    nodes = region.nodes
    own, end = {*region.arguments, *nodes}, len(nodes)
    last_use: dict[Node, int] = {}
    taken: dict[Node, int] = {}  # where its memory is written or passed on
    for position, node in enumerate(nodes):
        last_use.update(dict.fromkeys(_memories(node.operands), position))
        taken.update(dict.fromkeys(consumed(node), position))
    last_use.update(dict.fromkeys(_memories(region.results), end))
    taken.update(dict.fromkeys(region.results, end))
    originals: dict[Node, Node] = {}
    for copy in filter(_is_copy, nodes):
        source = originals.get(copy.operands[0], copy.operands[0])
        if source in own and source.opcode not in _HOLD_MEMORY:
            continue  # the scheduler fuses these
        if copy not in taken:
            is_needless = last_use.get(copy, 0) < taken.get(source, _NEVER)
        else:
            is_free = source in own and source not in taken and last_use[source] < taken[copy]
            is_needless = is_free and (source.opcode in WRITES or not _is_stencil(nodes[taken[copy] :][:1]))
        if is_needless:
            originals[copy] = source
            last_use[source] = max(last_use[source], last_use.get(copy, 0))
            taken.update({source: taken[copy]} if copy in taken else {})
    only = {*walk(nodes)}.difference(originals)
    return rewrite_controls(region, keep, _TransitiveRenames(originals), only) if originals else region


def _reading_copies(region: Region) -> Region:
    """After `old = u.copy()`, a stencil over `u` reads `old`, and so needs no snapshot of its own."""
    nodes = region.nodes
    positions = {node: position for position, node in enumerate(nodes)}
    last_use = {operand: positions[node] for node in nodes for operand in node.operands}
    copies: dict[Node, Node] = {}  # that outlive their originals
    views = {}
    for node in nodes:
        if _is_copy(node):
            (source,) = node.operands
            if last_use.get(node, 0) > last_use[source] and _is_stencil([nodes[last_use[source]]]):
                copies[source] = node
        elif node.opcode == Opcode.VIEW and node.operands[0] in copies:
            views[node] = node.with_operands([copies[node.operands[0]]])
    return rewrite_controls(region, keep, views) if views else region


def _memories(operands: Sequence[Node]) -> list[Node]:
    """To use a view is to read the memory under it."""
    return [*operands, *(node.operands[0] for node in operands if node.opcode == Opcode.VIEW)]


def _is_copy(node: Node) -> bool:
    if node.opcode != Opcode.MAP or node.attr != "cast" or not node.shape:
        return False
    (source,) = node.operands
    is_alike = (source.dtype, source.layout) == (node.dtype, node.layout)
    return is_alike and source.opcode != Opcode.VIEW and source.opcode not in LEAVES


def _is_stencil(writes: Sequence[Node]) -> bool:
    """Writing most of an array from its own elements is quicker in a second one."""
    return any(node.opcode == Opcode.UPDATE and node.where.size * 2 > node.layout.size for node in writes)


class _TransitiveRenames(dict[Node, Node]):
    """For `rewrite_controls`, which may go on to rename what replaces a copy."""

    def get(self, node: Node, default: Node) -> Node:  # type: ignore[override]
        found = super().get(node, default)
        return super().get(found, found)
