"""The nodes of the graph.

A node is an immutable array. Its layout is the one that NumPy would have given it: that is how it lies in
memory if it is ever stored, and what the `region` of a node that uses it refers to.

| kind | operands | attr | value |
|---|---|---|---|
| input | | | memory that exists already |
| scalar | | its value | a number passed at run time |
| const | | bytes | a number built into the code |
| empty | | | undefined |
| iota | | | 0, 1, 2, ... |
| map | any, broadcast | name of an `Op` | element-wise |
| view | source | | `region` of the source's memory, read as this node's dtype |
| reduce | values, indices? | reducer, axes | the axes are dropped |
| scan | values | name of an `Op`, axis | running results |
| update | old, new | | `old` with `region` replaced |
| gather | source, indices... | | `region`, whose last axes are picked by the indices, which are in range |
| scatter | old, new, indices... | `Scatter` | `old` with those elements replaced or combined, in C order |
| search | sorted, values | side | `searchsorted` |
| opaque | any | `HostCall` | computed by Python code |
| check | offender | `HostCall` | raises unless its operand is 0; `region.shape` is passed along |

An operand is used only before it is updated. That lets an update reuse its memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numfuse.errors import NOWHERE, Source
from numfuse.graph.layout import Layout
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import DType

WRITES = frozenset({"update", "scatter"})
# These cost nothing, so each graph that uses one has its own copy.
LEAVES = frozenset({"scalar", "const"})


class Scatter(NamedTuple):
    combine: str | None = None  # the `Op` that merges a new value into the old one
    block: int | None = None  # blocks of this many indices never hit the same element


class HostCall(NamedTuple):
    name: str
    function: Callable[..., Any]  # called as function(result, *operands, *options), all as NumPy arrays
    options: tuple[Any, ...] = ()
    raises: bool = False  # on bad data, which makes it an ordered effect


class Node:
    __slots__ = ("attr", "dtype", "kind", "layout", "operands", "region", "source")

    def __init__(
        self,
        kind: str,
        attr: Any,
        operands: tuple[Node, ...],
        dtype: DType,
        layout: Layout,
        region: Layout | None = None,
        source: Source = NOWHERE,
    ) -> None:
        self.kind = kind
        self.attr = attr
        self.operands = operands
        self.dtype = dtype
        self.layout = layout
        self.region = region
        self.source = source

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def where(self) -> Layout:
        """The region of a node that has one."""
        assert self.region is not None
        return self.region

    @property
    def raises(self) -> bool:
        return self.kind in ("opaque", "check") and self.attr.raises


class Graph(NamedTuple):
    nodes: list[Node]  # operands first, and in the program's order
    outputs: list[Node]

    def of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.nodes if node.kind == kind]
