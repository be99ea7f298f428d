"""Spare large arrays the work that NumPy skips: reading on after `any` has its answer, and writing zeros.

Each becomes a host step that has a kernel of its own in `lower/cpu/shortcuts.py`.
"""

from __future__ import annotations

import enum
import sys
from typing import Any

from numfuse.graph.layout import SCALAR, is_contiguous
from numfuse.graph.nodes import Graph, HostCall, Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.sizes import Int, product
from numfuse.graph.traversal import rewrite_graph
from numfuse.ops.dtypes import BOOL

_LONG_SEARCH = 1 << 15  # bools
_MAPPED = 32 << 20  # bytes from which `calloc` always takes new pages, which are zero until they are touched
_SPARSE = 16  # an array is this many times larger than what is written into it
_FEW_PAGES = 256  # elements, which at worst have a small page each


class Shortcut(enum.Enum):
    ANY = "logical_or"
    ALL = "logical_and"
    ZEROS = "zeros"
    SMALL_PAGES = "small pages"  # of zeros, so that a write to one element does not clear a huge page
    HUGE_PAGES = "huge pages"  # again, for whatever comes after those writes

    is_native = enum.nonmember(True)


def take_shortcuts(graph: Graph) -> Graph:
    writes = {node.operands[0]: node for node in graph.nodes if node.opcode in WRITES}
    last_writes: dict[Node, Node | None] = {}  # to small pages, and what takes their place

    def replace(original: Node, node: Node, _: list[Node]) -> Node:
        if original in last_writes:
            last_writes[original] = node
        if _searches_an_input(node):
            return _step(Shortcut(node.attr[0]), node, node.operands)
        chain = _writes_to_zeros(original, writes)
        if not chain or (count := sum(map(_written, chain))) * _SPARSE > node.layout.size:
            return node
        if count > _FEW_PAGES:
            return _step(Shortcut.ZEROS, node, ())
        last_writes[chain[-1]] = None
        return _step(Shortcut.SMALL_PAGES, node, ())

    graph = rewrite_graph(graph, replace)
    flag = Node(Opcode.EMPTY, None, (), BOOL, SCALAR)
    after = [_step(Shortcut.HUGE_PAGES, flag, (node,)) for node in last_writes.values() if node]
    return Graph([*graph.nodes, *after], graph.outputs) if after else graph


def _step(shortcut: Shortcut, like: Node, operands: tuple[Node, ...]) -> Node:
    call = HostCall(shortcut.name.lower(), _has_a_kernel, (shortcut,))
    return Node(Opcode.OPAQUE, call, operands, like.dtype, like.layout, None, like.source)


def _has_a_kernel(*_: Any) -> None:
    raise NotImplementedError


def _searches_an_input(node: Node) -> bool:
    """Anything else has been computed in full by NumPy too, and is better fused."""
    if node.opcode != Opcode.REDUCE or node.shape or node.attr[0] not in ("logical_or", "logical_and"):
        return False
    (flags,) = node.operands
    if flags.opcode != Opcode.INPUT or flags.dtype != BOOL or flags.layout.size < _LONG_SEARCH:
        return False
    return is_contiguous(flags.layout, 1) or is_contiguous(flags.layout, 1, fortran=True)


def _writes_to_zeros(node: Node, writes: dict[Node, Node]) -> list[Node]:
    """In order, if it is a large array of zeros."""
    source = node.operands[0] if node.opcode == Opcode.MAP and node.attr == "cast" else node
    if node not in writes or source.opcode != Opcode.CONST or any(source.attr) or sys.platform != "linux":
        return []
    chain = [writes[node]] if node.layout.size * node.dtype.itemsize >= _MAPPED else []
    while chain and chain[-1] in writes:
        chain.append(writes[chain[-1]])
    return chain


def _written(write: Node) -> Int:
    return product(write.where.shape[: len(write.where.shape) - len(write.operands[2:])])
