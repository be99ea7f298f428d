"""The nodes of the graph.

A node is an immutable array. Its layout is the one that NumPy would have given it: that is how it lies in
memory if it is ever stored, and what the `window` of a node that uses it refers to.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

from numfuse.errors import NOWHERE, Source
from numfuse.graph.layout import Layout
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import DType

_arguments = operator.attrgetter(
    "opcode", "attr", "operands", "dtype", "layout", "window", "source", "regions"
)


class Scatter(NamedTuple):
    combine: str | None = None  # the `Op` that merges a new value into the old one
    block: int | None = None  # blocks of this many indices never hit the same element
    is_sorted: bool = False  # along the first axis, so the hits of one element are neighbours


class HostCall(NamedTuple):
    name: str
    function: Callable[..., Any]  # called as function(*results, *operands, *options), on NumPy arrays
    options: tuple[Any, ...] = ()
    raises: bool = False  # on bad data, which makes it an ordered effect
    is_tuple: bool = False  # it has several results; the positions of those needed are its last option
    stops: bool = False  # it is a check that always raises when it fails
    undoes: bool = False  # and then the call's writes are undone


class _Fields:
    __slots__ = ("attr", "dtype", "layout", "opcode", "operands", "regions", "source", "window")


class Node(_Fields):
    """It is frozen, and equal only to itself. `graph.opcodes` says what its fields mean."""

    __slots__ = ()
    opcode: Opcode
    attr: Any
    operands: tuple[Node, ...]
    dtype: DType
    layout: Layout
    window: Layout | None
    source: Source
    regions: tuple[Region, ...]

    def __new__(
        cls,
        opcode: Opcode,
        attr: Any,
        operands: tuple[Node, ...],
        dtype: DType,
        layout: Layout,
        window: Layout | None = None,
        source: Source = NOWHERE,
        regions: tuple[Region, ...] = (),
    ) -> Node:
        node: Any = _Fields()  # filled and then frozen, which is several times quicker than a dataclass
        node.opcode = opcode
        node.attr = attr
        node.operands = operands
        node.dtype = dtype
        node.layout = layout
        node.window = window
        node.source = source
        node.regions = regions
        node.__class__ = cls
        return node

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"a node is frozen, so its {name} cannot change. Make another node.")

    __delattr__ = __setattr__

    def __reduce__(self) -> Any:
        return Node, _arguments(self)

    def with_operands(self, operands: Iterable[Node]) -> Node:
        """A node like it, which must have no regions."""
        return new_node(
            Node, self.opcode, self.attr, tuple(operands), self.dtype, self.layout, self.window, self.source
        )

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def where(self) -> Layout:
        """The `window`, for a node that is known to have one."""
        assert self.window is not None
        return self.window

    @property
    def has_results(self) -> bool:
        """Whether it has several values, which `result` nodes take. Its own dtype and layout mean nothing."""
        return bool(self.regions) or (type(self.attr) is HostCall and self.attr.is_tuple)

    @property
    def has_value(self) -> bool:
        return self.opcode != Opcode.CHECK and not self.has_results

    @property
    def raises(self) -> bool:
        if self.regions:
            return any(node.raises for region in self.regions for node in region.nodes)
        return type(self.attr) is HostCall and self.attr.raises


# Called as `new_node(Node, ...)`, it spares the commonest callers the slow way through `type.__call__`.
new_node = Node.__new__


class Region(NamedTuple):
    """The body of a loop, or an arm of a branch."""

    arguments: tuple[Node, ...]
    subgraphs: tuple[tuple[Node, ...], ...]  # in the program's order; each is scheduled by itself
    results: tuple[Node, ...]

    @property
    def nodes(self) -> list[Node]:
        return [*itertools.chain(*self.subgraphs)]


class Graph(NamedTuple):
    nodes: list[Node]  # operands first, and in the program's order
    outputs: list[Node]

    def with_opcode(self, opcode: Opcode) -> list[Node]:
        return [node for node in self.nodes if node.opcode == opcode]
