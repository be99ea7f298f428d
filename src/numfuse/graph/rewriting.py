"""Makes one graph from another, node by node."""

from collections.abc import Callable

from numfuse.graph.nodes import Graph, Node


def rewrite_graph(graph: Graph, change: Callable[[Node, Node, list[Node]], Node]) -> Graph:
    """Replace each node with `change(original, node on the new operands, nodes so far)`.

    That gives an earlier node or a new one, and adds any others that it needs. The leaves all stay.
    """
    nodes: list[Node] = []
    changed: dict[Node, Node] = {}
    for original in graph.nodes:
        node = original
        if not changed.keys().isdisjoint(original.operands):
            node = original.with_operands(changed.get(operand, operand) for operand in original.operands)
        nodes.append(change(original, node, nodes))
        if nodes[-1] is not original:
            changed[original] = nodes[-1]
    if not changed:
        return graph
    outputs = [changed.get(output, output) for output in graph.outputs]
    live = {*outputs, *(node for node in nodes if not node.operands)}
    for node in reversed(nodes):
        if node in live:
            live.update(node.operands)
    return Graph([node for node in dict.fromkeys(nodes) if node in live], outputs)
