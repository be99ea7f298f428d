"""How values pass through loops and branches, and how those inside them are asked for afterwards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from numfuse.graph.layout import SCALAR, Layout, dense, is_contiguous, memory_order
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import consumed, is_control_result, stack_layout, walk
from numfuse.graph.sizes import Int
from numfuse.graph.traversal import reachable
from numfuse.ops.dtypes import I64


class Saved(NamedTuple):
    """The attr of a result that was not there when its loop or branch was made. `loops.saving` adds it.

    From a loop it is the stack of the values of a node of the body. From a branch it is the value of a node
    of either arm, and undefined if the other has run. That node may itself be such a result, in no list.
    """

    node: Node | None  # None for the number of rounds that have run
    every: Int | None = None  # row `k` is that of round `k * every`


def is_saved(node: Node) -> bool:
    return type(node.attr) is Saved


def saved_result(control: Node, node: Node | None, rows: Int = 0, every: Int | None = None) -> Node:
    dtype, layout = (I64, SCALAR) if node is None else (node.dtype, packed_layout(node))
    if node and control.opcode is Opcode.LOOP:
        layout = stack_layout(Node(Opcode.EMPTY, None, (), dtype, layout), rows)
    return Node(Opcode.RESULT, Saved(node, every), (control,), dtype, layout, None, control.source)


def is_dense(node: Node) -> bool:
    """Whether its elements fill its memory. Only an outside array can have gaps."""
    shape, strides, offset = node.layout
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    return offset == 0 and is_contiguous(node.layout.take_axes(axes), node.dtype.itemsize)


def packed_layout(node: Node) -> Layout:
    """The layout that a copy would have."""
    itemsize = node.dtype.itemsize
    if node.opcode not in _MAY_LIE_OUTSIDE or is_saved(node) or is_dense(node):
        return node.layout
    return dense(node.shape, itemsize, memory_order(node.layout, itemsize))


_MAY_LIE_OUTSIDE = frozenset({Opcode.INPUT, Opcode.UPDATE, Opcode.SCATTER, Opcode.ARGUMENT, Opcode.RESULT})


def sources_of(result: Node) -> list[Node]:
    """The nodes in the regions whose values a result of their node may have."""
    (node,), position = result.operands, result.attr
    if is_saved(result):
        return [position.node] if position.node else []
    if node.opcode is Opcode.LOOP and position < len(node.regions[0].arguments):
        return [node.regions[0].arguments[position], node.regions[0].results[position]]
    return [region.results[position] for region in node.regions]


def deciders(node: Node) -> tuple[Node, ...]:
    """The values that say which regions run, and how often."""
    exits = node.opcode is Opcode.LOOP and node.attr.exits
    return (node.operands[0], node.regions[0].results[-1]) if exits else node.operands[:1]


def ancestors(
    wanted: Iterable[Node], nodes: Iterable[Node], within: Callable[[Node], bool] = lambda _: True
) -> set[Node]:
    """`wanted` and all that it is computed from, through `nodes` and their regions."""
    feeds: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in walk(nodes):
        feeds[node] += deciders(node) if node.regions else node.operands
        for region in node.regions:
            for position, (argument, given) in enumerate(zip(region.arguments, consumed(node))):
                feeds[argument] += (
                    [given, region.results[position]] if node.opcode is Opcode.LOOP else [given]
                )

    def inputs(node: Node) -> Iterable[Node]:
        is_inner_result = is_control_result(node) and node.operands[0] in feeds
        return filter(counts, [*node.operands, *sources_of(node)] if is_inner_result else feeds.get(node, ()))

    def counts(node: Node) -> bool:
        return is_saved(node) or within(node)

    return set(reachable(filter(counts, wanted), inputs))
