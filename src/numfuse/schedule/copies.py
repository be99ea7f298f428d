"""Drop the copies that nothing could tell from their source. Otherwise BLAS or a gather has them stored."""

from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.traversal import rewrite_graph

_COMPUTED = frozenset(
    {Opcode.MAP, Opcode.REDUCE, Opcode.SCAN, Opcode.GATHER, Opcode.SEARCH, Opcode.OPAQUE, Opcode.RESULT}
)


def drop_copies(graph: Graph) -> Graph:
    overwritten = {node.operands[0] for node in graph.nodes if node.opcode in WRITES}
    results = set(graph.outputs)
    taken: set[Node] = set()  # as results, each of which needs memory of its own

    def drop(original: Node, node: Node, _: list[Node]) -> Node:
        source = node.operands[0] if node.opcode == Opcode.MAP and node.attr == "cast" else node
        # A step that reads a view reads the memory under it, which may be overwritten by then.
        is_copy = source.opcode != Opcode.VIEW and (source.dtype, source.layout) == (node.dtype, node.layout)
        if is_copy and overwritten.isdisjoint((original, *original.operands)):
            may_be_result = source.opcode in _COMPUTED and source not in taken
            node = source if may_be_result or original not in results else node
        if original in results:
            taken.add(node)
        return node

    return rewrite_graph(graph, drop)
