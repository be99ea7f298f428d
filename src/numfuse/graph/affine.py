"""A scalar int64 node as a sum of multiples of other nodes."""

from __future__ import annotations

import collections
from collections.abc import Container
from typing import TypeAlias

from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import I64

Affine: TypeAlias = dict[Node | None, int]  # the factor of each node, and under None the constant


def affine(node: Node, inside: Container[Node] | None = None) -> Affine:
    """With `inside`, it looks only through those nodes."""
    whole: Affine = {None: 0, node: 1}
    if node.opcode is Opcode.CONST:
        return {None: int.from_bytes(node.attr, "little", signed=True)}
    if node.opcode is Opcode.SCALAR and type(node.attr) is int:
        return {None: node.attr}
    is_linear = node.opcode is Opcode.MAP and node.attr in ("cast", "add", "subtract", "multiply")
    if not is_linear or (inside is not None and node not in inside) or node.operands[0].dtype != I64:
        return whole
    left, *right = (affine(each, inside) for each in node.operands)
    if node.attr != "multiply":
        return combined(left, right[0], 1 if node.attr == "add" else -1) if right else left
    factor, other = sorted((left, *right), key=len)
    return combined({}, other, factor[None]) if len(factor) == 1 else whole


def combined(left: Affine, right: Affine, factor: int = 1) -> Affine:
    """`left + right * factor`."""
    total = collections.Counter(left)
    total.update({node: k * factor for node, k in right.items()})
    return {node: k for node, k in total.items() if k or node is None}
