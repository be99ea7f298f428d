"""Find the loads of a loop that read what the round before wrote last, as `x[i - 1]` does after `x[i] = ...`.

Such a value is carried in registers. Its way through memory would take several times as long as an addition.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from numfuse.graph.affine import Affine, affine, combined
from numfuse.graph.blocks import Control
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.sizes import Int
from numfuse.graph.subgraphs import Subgraph
from numfuse.ops.dtypes import I64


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
                following = [each and combined(each, {None: each.get(index, 0)}) for each in read]
                if None not in read and following == written and _window(load) == _window(write):
                    first = [{n: k for n, k in each.items() if n is not index} for each in read if each]
                    yield Forward(position, load, write, first)


def _window(node: Node) -> tuple[object, tuple[Int, ...], tuple[Int, ...], Int]:
    values, *indices = node.operands[1:] if node.opcode in WRITES else (node, *node.operands[1:])
    shape, strides, offset = node.where
    return values.dtype, shape[: len(shape) - len(indices)], strides, offset


def _affine(node: Node, inside: Container[Node]) -> Affine | None:
    """In nodes from outside the loop, and its index."""
    found = None if node.shape or node.dtype != I64 else affine(node, inside)
    return None if found is None or any(each in inside for each in found) else found
