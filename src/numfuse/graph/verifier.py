"""Checks that a graph with plain integer sizes keeps the rules in `nodes`."""

from collections.abc import Iterator

from numfuse.errors import InvalidIR
from numfuse.graph.layout import broadcast_shapes, span
from numfuse.graph.nodes import WRITES, Graph, Node
from numfuse.graph.printer import format_graph
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import I64
from numfuse.ops.records import OPS


def verify_graph(graph: Graph) -> None:
    usable: set[Node] = set()
    for number, node in enumerate(graph.nodes):
        faults = list(_faults(node))
        if not usable.issuperset(node.operands):
            faults.append("an operand is not yet defined, or already updated")
        if faults:
            raise InvalidIR(f"%{number}: {faults[0]}\n{format_graph(graph)}")
        if node.kind in WRITES:
            usable.remove(node.operands[0])
        usable.add(node)
    if not usable.issuperset(graph.outputs):
        raise InvalidIR(f"an output is undefined or updated\n{format_graph(graph)}")


def _faults(node: Node) -> Iterator[str]:
    operands = node.operands
    if 0 in node.shape and node.kind not in ("empty", "input"):
        yield "there is nothing to compute"
    if node.kind == "map":
        if node.attr not in OPS:
            yield "unknown operation"
        if not _fit(operands, node.shape):
            yield "the operands do not broadcast to the result"
    if node.kind == "reduce":
        kept = tuple(extent for axis, extent in enumerate(operands[0].shape) if axis not in node.attr[1])
        if kept != node.shape:
            yield "the result does not have the axes that are kept"
    if node.kind in WRITES and (node.layout, node.dtype) != (operands[0].layout, operands[0].dtype):
        yield "a write changes its array's layout or dtype"
    if node.kind == "update" and not _fit(operands[1:], node.where.shape):
        yield "the new values do not fit the region"
    if node.kind in ("gather", "scatter"):
        indices = operands[1 if node.kind == "gather" else 2 :]
        if any(index.dtype != I64 for index in indices) or not _fit(
            operands[1:], node.where.shape[: -len(indices)]
        ):
            yield "the indices are not int64, or do not fit the region"
    if node.kind in ("view", "gather", *WRITES):
        low, high = span(node.where, (operands[1] if node.kind in WRITES else node).dtype.itemsize)
        first, end = span(operands[0].layout, operands[0].dtype.itemsize)
        if low < first or high > end:
            yield "the region leaves its array"


def _fit(operands: tuple[Node, ...], shape: Shape) -> bool:
    try:
        return broadcast_shapes(shape, *(operand.shape for operand in operands)) == shape
    except ValueError:
        return False
