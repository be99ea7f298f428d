"""Records loops and branches. `graph.regions` has the rules that they keep.

with open_region(initial) as body:
    results = ...  # recorded on body.arguments
last = loop(count, initial, body.finish(results), Loop(index))
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.primitives import record
from numfuse.arrays.recorder import current
from numfuse.graph.builder import GraphBuilder
from numfuse.graph.layout import SCALAR
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import UNBOUNDED, Loop, argument_like, captured_by, stack_layout
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import BOOL, DType


class OpenRegion:
    """A region that is being recorded. It can be entered again until it is finished."""

    def __init__(self, like: Sequence[Node] = ()) -> None:
        self.arguments = [argument_like(node) for node in like]
        self._graph = GraphBuilder()

    @contextlib.contextmanager
    def entered(self) -> Iterator[OpenRegion]:
        tracer = current.get()
        tracer.run_checks()
        tape = tracer.tape
        with (
            tape.inside(self.arguments) if tape else contextlib.nullcontext(),
            tracer.graph.inside(self._graph),
        ):
            try:
                yield self
                tracer.run_checks()
            finally:
                tracer.checks = []
                tracer.tape = tape  # one that began here knows only of this region

    @property
    def nodes(self) -> list[Node]:
        """Those that were recorded before it was last left."""
        return self._graph.all_nodes

    @property
    def is_empty(self) -> bool:
        return not self.nodes

    @property
    def weight(self) -> float:
        """The number of nodes that unrolling a round would add, or infinity if it has control flow."""
        return math.inf if any(node.regions for node in self.nodes) else len(self.nodes)

    def finish(self, results: Sequence[Node]) -> Region:
        """The region, with copies for the results that it does not own. It must not be entered now."""
        unclaimed = {*self.arguments, *self.nodes}
        owned = []
        with self.entered():
            for node in results:
                owned.append(node if node in unclaimed else copy_of(node))
                unclaimed.discard(node)
        return self._graph.finish(self.arguments, owned)


def open_region(like: Sequence[Node] = ()) -> contextlib.AbstractContextManager[OpenRegion]:
    return OpenRegion(like).entered()


def copy_of(node: Node) -> Node:
    """A copy of a dense node, for a region to consume."""
    return record(Opcode.MAP, "cast", (node,), node.dtype, node.layout)


def array_on(node: Node, scalar: bool = False) -> Array:
    """An array that owns the node, and so may write it."""
    recorder, cell = current.get(), Cell(node)
    recorder.cells.append(weakref.ref(cell))
    return Array(recorder, cell, node.layout, node.dtype, scalar)


def loop(
    count: Node, initial: Sequence[Node], body: Region, how: Loop, rounds: Int = UNBOUNDED
) -> list[Node]:
    """The carried values and the stacks. `rounds` is the count, if it is a size and nothing exits."""
    node = _control(Opcode.LOOP, how, (count, *initial, *captured_by([body], how.index)), (body,))
    rows = body.results[len(initial) : len(initial) + how.stacked]
    types = [(each.dtype, each.layout) for each in body.arguments]
    return _results(node, types + [(row.dtype, stack_layout(row, rounds)) for row in rows])


def branch(condition: Node, given: Sequence[Node], then: Region, otherwise: Region) -> list[Node]:
    node = _control(Opcode.IF, None, (condition, *given, *captured_by([then, otherwise])), (then, otherwise))
    return _results(node, [(each.dtype, each.layout) for each in then.results])


def _control(opcode: Opcode, attr: Any, operands: tuple[Node, ...], regions: tuple[Region, ...]) -> Node:
    recorder = current.get()
    recorder.run_checks()
    if recorder.tape:
        for given in operands[1 : 1 + len(regions[0].arguments)]:
            recorder.tape.before_write(Cell(given))
    node = recorder.graph.add(opcode, attr, operands, BOOL, SCALAR, None, regions)
    if node.raises:
        recorder.add_step(node)
    return node


def _results(node: Node, types: Sequence[tuple[DType, Any]]) -> list[Node]:
    return [record(Opcode.RESULT, position, (node,), *each) for position, each in enumerate(types)]
