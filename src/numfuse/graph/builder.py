"""Adds nodes to a program, in order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from numfuse.errors import NOWHERE
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node, Region, new_node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import DType


class GraphBuilder:
    """A program or a region that is still growing. Inputs and leaves are not listed: nodes just use them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []  # of the subgraph that is open
        self.subgraphs: list[list[Node]] = []  # the earlier ones; each is scheduled by itself
        self.depth = 0  # the number of regions that are open
        self.around = 0  # the number of nodes in the open subgraphs around them
        self.effects: list[Node] = []  # the nodes that can raise
        self.provisional: dict[Node, Node] = {}  # a check's offender, and the one node that needs the check
        self.source = NOWHERE  # the user's line, which new nodes are given

    def add(
        self,
        opcode: Opcode,
        attr: Any,
        operands: tuple[Node, ...],
        dtype: DType,
        layout: Layout,
        window: Layout | None = None,
        regions: tuple[Region, ...] = (),
    ) -> Node:
        node = new_node(Node, opcode, attr, operands, dtype, layout, window, self.source, regions)
        self.nodes.append(node)
        return node

    def end_subgraph(self) -> None:
        if self.nodes:
            self.subgraphs.append(self.nodes)
        self.nodes = []

    @property
    def all_nodes(self) -> list[Node]:
        return [node for subgraph in (*self.subgraphs, self.nodes) for node in subgraph]

    def __contains__(self, node: Node) -> bool:
        return node in self.nodes or any(node in subgraph for subgraph in reversed(self.subgraphs))

    @contextlib.contextmanager
    def inside(self, region: GraphBuilder) -> Iterator[None]:
        """Within this context, new nodes go to `region`."""
        outer = self.nodes, self.subgraphs, self.effects
        around = len(self.nodes)
        self.depth += 1
        self.around += around
        try:
            self.nodes, self.subgraphs, self.effects = region.nodes, region.subgraphs, region.effects
            yield
        finally:
            self.depth -= 1
            self.around -= around
            region.nodes = self.nodes
            self.nodes, self.subgraphs, self.effects = outer

    def finish(self, arguments: Iterable[Node], results: Iterable[Node]) -> Region:
        subgraphs = tuple(tuple(each) for each in (*self.subgraphs, self.nodes) if each)
        return Region(tuple(arguments), subgraphs, tuple(results))
