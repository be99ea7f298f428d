"""Move a reshape that merges axes past its users, which then work on the axes as they were.

An index along a merged axis would have to be divided to find the element, so the source would be stored.
Splitting an axis, as the users' other operands now need, costs nothing.
"""

from __future__ import annotations

from numfuse.graph.layout import Layout, broadcast_to, dense, index_map
from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, Shape
from numfuse.graph.traversal import rewrite_graph


def sink_reshapes(graph: Graph) -> Graph:
    def sink(_: Node, node: Node, nodes: list[Node]) -> Node:
        parts = _refinement(node) if node.opcode in (Opcode.MAP, Opcode.REDUCE, Opcode.UPDATE) else None
        return _on_parts(node, parts, nodes) if parts else node

    return rewrite_graph(graph, sink)


def _domain(node: Node) -> Shape:
    return (
        node.where.shape
        if node.opcode == Opcode.UPDATE
        else node.operands[0].shape
        if node.opcode == Opcode.REDUCE
        else node.shape
    )


def is_whole_reshape(node: Node) -> bool:
    """Whether it is all of its source's memory, in the same order."""
    source = node.operands[0] if node.opcode == Opcode.VIEW else node
    same_bytes = source is not node and source.dtype == node.dtype and node.where == node.layout
    return (
        same_bytes
        and source.layout.size == node.layout.size
        and source.opcode in (Opcode.MAP, Opcode.REDUCE, Opcode.GATHER, Opcode.UPDATE)
    )


def _refinement(node: Node) -> list[Shape] | None:
    """The extents that each axis was merged from, if an operand is such a reshape of computed values."""
    shape = _domain(node)
    for view in node.operands[node.opcode == Opcode.UPDATE :]:
        if not is_whole_reshape(view) or view.shape != shape or view.operands[0].opcode == Opcode.REDUCE:
            continue
        source = view.operands[0]
        in_order = all(each.layout == dense(each.shape, each.dtype.itemsize) for each in (view, source))
        if in_order and index_map(view.where, source.layout) is None:
            return _parts(shape, source.shape)
    return None


def _parts(merged: Shape, shape: Shape) -> list[Shape] | None:
    extents, parts = [extent for extent in shape if extent != 1], []
    for whole in merged:
        part: list[Int] = []
        left = whole
        while left != 1:
            if left % extents[0] != 0:
                return None
            part.append(extents.pop(0))
            left = left // part[-1]
        parts.append(tuple(part))
    return parts


def _split(layout: Layout, parts: list[Shape]) -> Layout:
    strides = [
        each * stride for part, stride in zip(parts, layout.strides) for each in dense(part, 1).strides
    ]
    return Layout(sum(parts, ()), tuple(strides), layout.offset)


def _on_parts(node: Node, parts: list[Shape], nodes: list[Node]) -> Node:
    """What replaces `node`. The nodes that it needs are added to `nodes`."""
    shape = _domain(node)

    def split(operand: Node) -> Node:
        if not operand.shape:
            return operand
        source, layout = (
            (operand.operands[0], operand.where) if is_whole_reshape(operand) else (operand, operand.layout)
        )
        window = _split(broadcast_to(layout, shape), parts)
        # Broadcast axes stay short, so that what is computed along them is not repeated.
        window = window._replace(shape=tuple(1 if s == 0 else n for n, s in zip(*window[:2])))
        packed = dense(window.shape, operand.dtype.itemsize)
        nodes.append(Node(Opcode.VIEW, None, (source,), operand.dtype, packed, window, node.source))
        return nodes[-1]

    if node.opcode == Opcode.UPDATE:
        operands = (node.operands[0], split(node.operands[1]))
        return Node(
            Opcode.UPDATE, None, operands, node.dtype, node.layout, _split(node.where, parts), node.source
        )
    attr, kept = node.attr, parts
    if node.opcode == Opcode.REDUCE:
        owners = [axis for axis, part in enumerate(parts) for _ in part]
        attr = (attr[0], tuple(new for new, old in enumerate(owners) if old in attr[1]))
        kept = [part for axis, part in enumerate(parts) if axis not in node.attr[1]]
    values = tuple(map(split, node.operands))
    nodes.append(Node(node.opcode, attr, values, node.dtype, _split(node.layout, kept), None, node.source))
    return Node(Opcode.VIEW, None, (nodes[-1],), node.dtype, node.layout, node.layout, node.source)
