"""Find the gathers and scatters whose indices have no axes, and how those indices differ from each other."""

from __future__ import annotations

from typing import TypeAlias

from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.traversal import postorder
from numfuse.ops.dtypes import I64
from numfuse.schedule.exprs import Shift

_Sum: TypeAlias = dict[Node | None, int]  # the factor of each node, and under None a constant


def find_shifts(graph: Graph) -> dict[Node, Shift]:
    shifts = {}
    sums: dict[Node, _Sum] = {}
    for node in graph.nodes:
        if node.opcode not in (Opcode.GATHER, Opcode.SCATTER):
            continue
        indices = node.operands[1 if node.opcode == Opcode.GATHER else 2 :]
        if any(index.shape for index in indices):
            continue
        for each in postorder(indices, sums):
            sums[each] = _as_sum(each, [sums[operand] for operand in each.operands])
        bases = tuple(frozenset(term for term in sums[index].items() if all(term)) for index in indices)
        strides = node.where.strides[-len(indices) :]
        shifts[node] = Shift(bases, sum(sums[n].get(None, 0) * stride for n, stride in zip(indices, strides)))
    return shifts


def _as_sum(node: Node, operands: list[_Sum]) -> _Sum:
    if node.opcode == Opcode.CONST and node.dtype == I64:
        return {None: int.from_bytes(node.attr, "little", signed=True)}
    if node.opcode != Opcode.MAP or node.shape or any(each.dtype != I64 for each in (node, *node.operands)):
        return {node: 1}
    if node.attr == "cast":
        return operands[0]
    if node.attr in ("add", "subtract"):
        (left, right), sign = operands, 1 if node.attr == "add" else -1
        return {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
    for terms, factor in (operands, operands[::-1]) if node.attr == "multiply" else ():
        if factor.keys() == {None}:
            return {key: each * factor[None] for key, each in terms.items()}
    return {node: 1}
