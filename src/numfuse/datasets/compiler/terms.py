"""Chooses the terms: what depends on the data alone, and is cheaper to load than to compute again.

The choice looks at nothing but the graph. Terms are always computed by a program of their own, so whether
there is room to keep them never changes how a sum is rounded.
"""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.datasets.compiler.rows import Role, RowBuilder, Spread, width
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import component
from numfuse.ops.records import OPS

_LOAD_COST = 6  # in vector instructions: a division or a root is worth keeping, a few products are not
_CHEAP = 4


def choose_terms(rows: RowBuilder, results: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The terms, and the results as they are computed from those."""
    nodes = rows.backward_slice(results)
    used = {x for node in nodes if node in rows.parametric or node in results for x in node.operands}
    candidates = {_peeled(rows, x) for x in (used & rows.varying) - rows.parametric}
    chosen: set[Node] = set()
    for node in filter(candidates.__contains__, nodes):
        needed = rows.varying.intersection(rows.backward_slice([node], chosen))
        if sum(map(_cost, needed)) >= _LOAD_COST * width(node):
            chosen.add(node)
    terms: list[Node] = []
    new: dict[Node, Node] = {}

    def load(node: Node) -> Node:
        terms.append(node)
        return rows.read(Role.TERM, len(terms) - 1, node.dtype, node.shape, rows.lists.get(node))

    for node in nodes:
        rows.source = node.source
        if node in chosen and node.dtype.kind == "c":  # apart, so that loading them needs no shuffle
            new[node] = rows.map("complex", node.dtype, *map(load, rows.parts(node)))
        elif node in chosen:
            new[node] = load(node)
        else:
            new[node] = rows.clone(node, [new[x] for x in node.operands]) if node.operands else node
    return terms, [new[result] for result in results]


def _peeled(rows: RowBuilder, node: Node) -> Node:
    """What is left without cheap last steps, such as a conjugate: that serves its other users too."""
    while (
        node.opcode == Opcode.MAP
        or type(node.attr) is Spread
        or (node.opcode == Opcode.VIEW and width(node) >= width(node.operands[0]))
    ):
        if type(node.attr) is Spread:  # there are fewer rows than items
            node = node.operands[0]
            if node not in rows.varying:
                break
            continue
        inner, *others = rows.varying.intersection(node.operands)
        if others or _cost(node) > _CHEAP * width(node) or (inner.dtype.kind == "c" != node.dtype.kind):
            break
        node = inner
    return node


def _cost(node: Node) -> int:
    if not node.operands or node.opcode == Opcode.UPDATE:
        return 0
    source = node.operands[0]
    if node.opcode == Opcode.MAP:
        each = 8 if node.attr == "squared_size" else OPS[node.attr].cost(source.dtype)
        return width(node) * (each if component(source.dtype).kind != "b" else 1)
    if node.opcode == Opcode.VIEW:  # one of the columns of a table is loaded with a stride
        return _LOAD_COST if not node.shape and width(source) > 1 else 0
    return width(source) if node.opcode in (Opcode.REDUCE, Opcode.SCAN) else _LOAD_COST * width(node)
