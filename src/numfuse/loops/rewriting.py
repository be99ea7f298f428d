"""Makes one region from another, by replacing its loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias

from numfuse.graph.layout import SCALAR, Layout
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import LEAVES, RESULT, Opcode
from numfuse.graph.regions import Loop, captured_by, results_by_node
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import I64, DType

# Given a node with regions, the nodes that take its results, and the subgraph so far. It appends what
# replaces them to that, and returns the new value of each result, by position.
Change: TypeAlias = Callable[[Node, Sequence[Node], list[Node]], Mapping[int, Node]]


def rewrite_controls(
    region: Region,
    change: Change,
    renamed: dict[Node, Node] | None = None,
    only: Container[Node] | None = None,
) -> Region:
    """Apply `change` to each node with regions, the inner ones first, and replace what is `renamed`.

    A node or a region is copied only if something in it changes. With `only`, all other nodes are left out.
    """
    renamed = {} if renamed is None else renamed
    results = results_by_node(region.nodes if only is None else filter(only.__contains__, region.nodes))
    subgraphs, are_kept = [], renamed.keys().isdisjoint
    for subgraph in region.subgraphs:
        nodes: list[Node] = []
        for node in subgraph if only is None else filter(only.__contains__, subgraph):
            if node.regions:
                regions = [rewrite_controls(each, change, renamed, only) for each in node.regions]
                own = [renamed.get(each, each) for each in node.operands[: 1 + len(regions[0].arguments)]]
                old = results.get(node, ())
                new = change(with_regions(node, own, regions), old, nodes)
                renamed.update({each: new[each.attr] for each in old if new.get(each.attr, each) is not each})
            elif node.opcode is not RESULT or not node.operands[0].regions:
                if not are_kept(node.operands):
                    renamed[node] = node.with_operands(map(renamed.get, node.operands, node.operands))
                nodes.append(renamed.get(node, node))
        subgraphs.append(tuple(nodes))
    arguments, last = (tuple(map(renamed.get, each, each)) for each in (region.arguments, region.results))
    made = Region(arguments, tuple(subgraphs), last)
    return region if made == region else made


def keep(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    """The identity, as a `change` for `rewrite_controls`."""
    if all(each.operands[0] is node for each in results):
        nodes += [node, *results]
        return {each.attr: each for each in results}
    return append_control(node, {each.attr: (each.dtype, each.layout) for each in results}, nodes)


def append_control(
    node: Node, types: Mapping[int, tuple[DType, Layout]], nodes: list[Node]
) -> dict[int, Node]:
    """Append the node and the results that `types` names."""
    results = {k: Node(Opcode.RESULT, k, (node,), *each, None, node.source) for k, each in types.items()}
    nodes += [node, *results.values()]
    return results


def append_loop(
    like: Node, count: Int, initial: Sequence[Node], body: Region, how: Loop, nodes: list[Node]
) -> list[Node]:
    """Append a loop without stacks, and return the values that it carries."""
    loop = with_regions(like, [scalar(count), *initial], [body], how)
    types = {k: (each.dtype, each.layout) for k, each in enumerate(body.arguments)}
    return list(append_control(loop, types, nodes).values())


def append_round(loop: Node, index: Node, values: Sequence[Node], nodes: list[Node]) -> list[Node]:
    """Append a copy of a body that has no regions in it, and return its results."""
    (body,) = loop.regions
    copies = {loop.attr.index: index}
    for argument, value in zip(body.arguments, values):
        if value.opcode in LEAVES:  # the round may write it
            nodes.append(value := Node(Opcode.MAP, "cast", (value,), value.dtype, value.layout))
        copies[argument] = value
    for node in body.nodes:
        copies[node] = node.with_operands(copies.get(operand, operand) for operand in node.operands)
        nodes.append(copies[node])
    return [copies[result] for result in body.results]


def with_regions(node: Node, own: Sequence[Node], regions: Sequence[Region], attr: Any = None) -> Node:
    """A loop or branch like `node`. `own` are its count or condition, and the operands that it consumes."""
    attr = attr or node.attr
    if attr is node.attr and tuple(regions) == node.regions and tuple(own) == node.operands[: len(own)]:
        return node
    operands = (*own, *captured_by(regions, attr.index if attr else None))
    return Node(node.opcode, attr, operands, node.dtype, node.layout, None, node.source, tuple(regions))


def scalar(number: Int) -> Node:
    return Node(Opcode.SCALAR, number, (), I64, SCALAR)


def constant(number: int) -> Node:
    return Node(Opcode.CONST, I64.type(number).tobytes(), (), I64, SCALAR)


def integer(op: str, *operands: Node) -> Node:
    return Node(Opcode.MAP, op, operands, I64, SCALAR)
