"""Find the loads of a loop that read what the round before wrote last, as `x[i - 1]` does after `x[i] = ...`.

Such a value is carried in registers. Its way through memory would take several times as long as an addition.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterator
from typing import NamedTuple, TypeAlias

from numfuse.graph.blocks import Control
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.sizes import Int
from numfuse.graph.subgraphs import Subgraph
from numfuse.ops.dtypes import I64

Affine: TypeAlias = dict[Node | None, int]  # the factor of each node, and under None the constant


class Forward(NamedTuple):
    position: int  # of the carried array
    load: Node
    write: Node
    first_indices: list[Affine]  # of the load in the first round, in nodes from outside the loop


def find_forwards(loop: Control) -> Iterator[Forward]:
    (block,), index = loop.blocks, loop.node.attr.index
    inside = {*block.arguments, *loop.node.regions[0].nodes}
    nodes = [
        n for step in block.steps if isinstance(step, Subgraph) for n in step.nodes if n not in step.inputs
    ]
    for position, (argument, write) in enumerate(zip(block.arguments, block.results)):
        if write.opcode not in WRITES or write not in nodes or (write.attr and write.attr.combine):
            continue
        written = [_affine(each, inside) for each in write.operands[2:]]
        for load in nodes:
            if load.opcode in (Opcode.VIEW, Opcode.GATHER) and load.operands[0] is argument:
                read = [_affine(each, inside) for each in load.operands[1:]]
                following = [each and _sum(each, {None: each.get(index, 0)}) for each in read]
                if None not in read and following == written and _window(load) == _window(write):
                    first = [{n: k for n, k in each.items() if n is not index} for each in read if each]
                    yield Forward(position, load, write, first)


def _window(node: Node) -> tuple[object, tuple[Int, ...], tuple[Int, ...], Int]:
    values, *indices = node.operands[1:] if node.opcode in WRITES else (node, *node.operands[1:])
    shape, strides, offset = node.where
    return values.dtype, shape[: len(shape) - len(indices)], strides, offset


def _affine(node: Node, inside: Container[Node]) -> Affine | None:
    if node.shape or node.dtype != I64:
        return None
    if node.opcode == Opcode.CONST:
        return {None: int.from_bytes(node.attr, "little", signed=True)}
    if node not in inside:
        return {None: 0, node: 1}
    if node.opcode != Opcode.MAP or node.attr not in ("cast", "add", "subtract", "multiply"):
        return None
    left, right = _affine(node.operands[0], inside), None
    if node.attr == "cast" or not left or not (right := _affine(node.operands[1], inside)):
        return left if node.attr == "cast" else None
    if node.attr != "multiply":
        return _sum(left, right, 1 if node.attr == "add" else -1)
    factor, other = sorted((left, right), key=len)
    return _sum({}, other, factor[None]) if len(factor) == 1 else None


def _sum(left: Affine, right: Affine, factor: int = 1) -> Affine:
    total = collections.Counter(left)
    total.update({node: k * factor for node, k in right.items()})
    return {node: k for node, k in total.items() if k or node is None}
