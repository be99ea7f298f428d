"""A graph as text."""

import numpy as np

from numfuse.graph.nodes import Graph, HostCall, Node


def format_graph(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    lines = []
    for node in graph.nodes:
        words = [node.kind, _attribute(node), ", ".join(names[operand] for operand in node.operands)]
        if node.region:
            words.append(f"at {node.region}")
        lines.append(f"{names[node]}: {node.dtype}{list(node.shape)} = {' '.join(filter(None, words))}")
    return "\n".join([*lines, "return " + ", ".join(names[node] for node in graph.outputs)])


def _attribute(node: Node) -> str:
    if node.kind == "const":
        return str(np.frombuffer(node.attr, node.dtype)[0])
    if isinstance(node.attr, HostCall):
        return node.attr.name
    return "" if node.attr is None else str(node.attr)
