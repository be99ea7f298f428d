"""Caches the node that an element-wise rule recorded, so that a call on like operands skips the rule."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays.array import Array, Owner
from numfuse.arrays.operands import scalar_node
from numfuse.arrays.primitives import compute
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import DType
from numfuse.ops.records import OPS

# For these, only the operands' types and layouts decide the node. An exponent's value would too.
_OPERATORS = "add sub mul truediv neg lt le gt ge eq ne and_ or_ invert"
_STEADY: set[Any] = {op.ufunc for op in OPS.values()} - {None, np.power}
_STEADY |= {abs, *(getattr(operator, name) for name in _OPERATORS.split())}
_MOST_SHORTCUTS = 4096
_EXACT_INTEGERS = range(-(2**53), 2**53)


class Shortcut(NamedTuple):
    op: str
    types: tuple[DType, ...]  # of the operands' nodes
    dtype: DType
    layout: Layout

    def follow(self, args: Sequence[Any]) -> Array:
        operands = [x.cell.value if type(x) is Array else scalar_node(x, t) for x, t in zip(args, self.types)]
        return compute(self.op, tuple(operands), self.dtype, self.layout, not self.layout.shape)


shortcuts: dict[Any, Shortcut] = {}


def key_of(owner: Owner, function: Any, args: Sequence[Any]) -> Any:
    """None unless the operands are Python numbers, and arrays of `owner` that are all of their cells."""
    if type(function) not in (np.ufunc, type(abs)) or function not in _STEADY:
        return None
    key = [function]
    for x in args:
        kind = type(x)
        if kind is Array and x.owner is owner:
            node = x.cell.value
            if x.layout is not node.layout or x.dtype is not node.dtype:
                return None
            key += x.layout, x.dtype
        elif kind is float or (kind is int and x in _EXACT_INTEGERS):
            key.append(kind)
        else:
            return None
    return tuple(key)


def learn(key: Any, args: Sequence[Any], result: Any, recorded: Sequence[Node]) -> None:
    """Remember a call whose rule recorded one node, straight on the operands."""
    if (
        type(result) is not Array
        or list(recorded) != [node := result.cell.value]
        or node.opcode != Opcode.MAP
    ):
        return
    is_direct = len(args) == len(node.operands) and all(
        operand is x.cell.value if type(x) is Array else operand.dtype.kind == "f"  # any number fits a float
        for x, operand in zip(args, node.operands)
    )
    if is_direct:
        if len(shortcuts) >= _MOST_SHORTCUTS:
            shortcuts.clear()
        shortcuts[key] = Shortcut(node.attr, tuple(x.dtype for x in node.operands), node.dtype, node.layout)
