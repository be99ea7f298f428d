"""Gives a backward region the values of the forward one. Each is either saved, or computed again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from numfuse.arrays.control import OpenRegion
from numfuse.autodiff.copying import Copier, is_relaid, remade, row_of
from numfuse.autodiff.tape import Tape, is_inexact
from numfuse.graph.dataflow import is_saved, saved_result
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.regions import consumed, is_control_result, is_in_place, is_unbounded, results_by_node

_SMALL_SHARE = 8  # a view of less than this fraction of an array is saved instead of the array
_WORTH_SAVING = 64  # elements that a product or a sum takes in


class Residuals:
    """A `tape.Reader` for one region of `control`, and the region that is recorded with it."""

    def __init__(self, tape: Tape, control: Node, region: Region, like: Sequence[Node]) -> None:
        self.open = OpenRegion(like)
        self.stacks: dict[Node, Node] = {}  # that are read, each with the node whose values it has
        self._tape, self._control, self._outer = tape, control, tape.reader
        self._given = dict(zip(region.arguments, consumed(control)))
        self._own = {*region.arguments, *region.nodes}
        self._results = results_by_node(region.nodes)
        self._found: dict[Node, Node] = {}
        self._reruns: dict[Node, Copier] = {}
        self._context = contextlib.ExitStack()
        # Arrays that are carried in place. What is read from them is saved, so that they need not be.
        self._memory: set[Node] = set(self._outer._memory) if isinstance(self._outer, Residuals) else set()
        for position, argument in enumerate(region.arguments):
            is_written = is_in_place(control, position) and region.results[position] is not argument
            if is_written or self._given[argument] in self._memory:
                self._memory.add(argument)
        self._varying = set(region.arguments)
        if control.opcode is Opcode.LOOP:
            self._own.add(control.attr.index)
            self._varying.add(control.attr.index)
        for node in region.nodes:
            if _overwritten_by(node) in self._memory:
                self._memory.add(node)
            if not self._varying.isdisjoint(node.operands):
                self._varying.add(node)

    @contextlib.contextmanager
    def entered(self) -> Iterator[list[Node]]:
        with self._context:
            self._enter()
            yield self.open.arguments

    def at_round(self, index: Node, row: Node, stack_of: Callable[[Node], Node]) -> None:
        """The round that a loop is at, and where its values are."""
        self._found[self._control.attr.index] = index
        self._row, self._stack_of = row, stack_of

    def knows(self, node: Node) -> bool:
        return self._owns(node) or bool(self._outer and self._outer.knows(node))

    def find(self, wanted: Node) -> Node:
        if not self.knows(wanted):
            return wanted
        pending = [wanted]
        while pending:
            node = pending.pop()
            if node in self._found:
                continue
            if not self._owns(node):
                self._found[node] = self._outside(node)
            elif self._is_saved(node):
                self._found[node] = self._saved(node)
            elif is_control_result(node):
                self._found[node] = self._rerun(node)
            elif missing := [each for each in node.operands if self._owns(each) and each not in self._found]:
                pending += [node, *missing]
            else:
                self._found[node] = self._recomputed(node)
        return self._found[wanted]

    def _owns(self, node: Node) -> bool:
        return node in self._own or (is_saved(node) and node.operands[0] in self._own)

    def _is_saved(self, node: Node) -> bool:
        if is_unbounded(node) or not node.has_value:
            return False
        custom = self._tape.customs.get(node)
        if node in self._given or node in self._memory or (custom and custom.scope in self._tape.scopes):
            return True
        if is_control_result(node):
            origin = _origin(node)
            if is_saved(origin) and origin.attr.node is None:
                return False  # it must agree with the stacks, which only a second run can give
            return not _is_stack(origin) or not self._memory.isdisjoint(node.operands[0].operands)
        if node.opcode in (Opcode.VIEW, Opcode.GATHER) and node.operands[0] in self._memory:
            share = _SMALL_SHARE if node.opcode == Opcode.VIEW else 1
            return node.layout.size * share <= node.operands[0].layout.size
        return node in self._varying and (_is_decision(node) or _is_dear(node))

    def _saved(self, node: Node) -> Node:
        if self._control.opcode is Opcode.IF:
            return self._outside(self._given.get(node) or saved_result(self._control, node))
        stack = self._outside(self._stack_of(node))
        self.stacks[stack] = node
        return row_of(stack, self._row)

    def _recomputed(self, node: Node) -> Node:
        operands = [self._tape.value(operand).cell.value for operand in node.operands]
        if operands and is_relaid(node, operands[0]):
            return self._saved(node)
        if node.opcode in WRITES:
            operands[0] = self._tape.private(operands[0], scalar=False).cell.value
        new = remade(self._tape, node, operands)
        for result in self._results.get(node, ()):  # at once, as they must be in its subgraph
            self._found[result] = remade(self._tape, result, [new])
        return new

    def _rerun(self, result: Node) -> Node:
        (control,) = result.operands
        if control not in self._reruns:
            copier = self._reruns[control] = Copier(self._tape, control)
            copier.control(control, [copier.initial(node) for node in consumed(control)])
        self._reruns[control].node(result)
        return self._reruns[control].renamed(result)

    def _enter(self) -> None:
        self._context.enter_context(self.open.entered())
        self._context.enter_context(self._tape.reading(self))

    def _outside(self, node: Node) -> Node:
        """Its value in the region around this one."""
        reader = self._tape.reader
        self._context.close()
        try:
            return self._tape.value(node).cell.value
        finally:
            self._enter()
            self._tape.reader = reader


def _overwritten_by(node: Node) -> Node | None:
    if is_control_result(node) and not is_saved(node) and is_in_place(node.operands[0], node.attr):
        return consumed(node.operands[0])[node.attr]
    return node.operands[0] if node.opcode in WRITES else None


def _origin(result: Node) -> Node:
    """The result of the innermost control node, if branches only pass it on."""
    while is_saved(result) and result.operands[0].opcode is Opcode.IF and is_control_result(result.attr.node):
        result = result.attr.node
    return result


def _is_stack(result: Node) -> bool:
    (control,) = result.operands
    return control.opcode is Opcode.LOOP and (is_saved(result) or result.attr >= len(consumed(control)))


def _is_decision(node: Node) -> bool:
    """A condition or an index made from floats, which another kernel might round differently."""
    return not node.shape and not is_inexact(node.dtype) and any(is_inexact(x.dtype) for x in node.operands)


def _is_dear(node: Node) -> bool:
    """A maximum is missing, as its rule must find it again among the values that it is given."""
    is_sum = node.opcode == Opcode.OPAQUE or (node.opcode == Opcode.REDUCE and node.attr[0] == "add")
    sizes = [operand.layout.size for operand in node.operands] if is_sum else []
    return any(size > _WORTH_SAVING and size >= node.layout.size for size in sizes)
