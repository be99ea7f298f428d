"""Rough costs of nodes, for the passes that weigh computing against memory traffic."""

from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.records import OPS

LARGE = 256  # elements, which take longer to walk than a kernel takes to launch
HUGE = 1 << 17  # elements, which do not stay in a core's own cache
_WHOLE_PASS = 64  # what does not fuse with its users


def element_cost(node: Node) -> int:
    """Vector instructions for each element. Arithmetic on single numbers is done once, and is free."""
    if node.opcode == Opcode.MAP:
        is_copy = node.attr == "cast" and node.dtype == node.operands[0].dtype
        return 0 if is_copy or not node.shape else OPS[node.attr].cost(node.operands[0].dtype)
    if node.opcode in (Opcode.REDUCE, Opcode.SCAN, Opcode.SEARCH, Opcode.OPAQUE) or node.regions:
        return _WHOLE_PASS
    return 0 if node.opcode == Opcode.VIEW or not node.shape else 1
