"""Records the nodes of a loop or branch again, with the marks that they have."""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.control import branch, copy_of, loop, open_region
from numfuse.arrays.primitives import record
from numfuse.autodiff.tape import Custom, Tape, unroll
from numfuse.graph.dataflow import is_dense, is_saved, saved_result
from numfuse.graph.layout import SCALAR, Layout, is_empty
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.regions import UNBOUNDED, consumed, is_control_result, known_count, loop_index
from numfuse.graph.sizes import Int, larger
from numfuse.ops.dtypes import I64


def remade(tape: Tape, node: Node, operands: Sequence[Node], raises: bool = False) -> Node:
    """`node` on other operands. Its errors have been raised by the first run, unless it `raises`."""
    attr = node.attr._replace(raises=False) if node.raises and not raises else node.attr
    tape.recorder.graph.source = node.source
    new = record(node.opcode, attr, tuple(operands), node.dtype, node.layout, node.window)
    if new.raises:
        tape.recorder.add_step(new)
    if node in tape.stops:
        tape.stops[new] = tape.stops[node]
    return new


def is_relaid(node: Node, source: Node) -> bool:
    """Whether the node's region is wrong for `source`, which is a packed copy of its first operand."""
    return (
        node.window is not None and node.opcode != Opcode.CHECK and source.layout != node.operands[0].layout
    )


def rounds_of(control: Node) -> Int:
    """The extent of a loop's stacks."""
    count = known_count(control)
    return UNBOUNDED if count is None else larger(count, 0)


def rounds_run(tape: Tape, control: Node) -> Node:
    return tape.value(saved_result(control, None) if control.attr.exits else control.operands[0]).cell.value


def row_of(stack: Node, index: Node) -> Node:
    shape, strides, _ = stack.layout
    row = Layout(shape[1:], strides[1:])
    if is_empty(row):
        return record(Opcode.EMPTY, None, (), stack.dtype, row)
    window = Layout((*row.shape, shape[0]), (*row.strides, strides[0]))
    return record(Opcode.GATHER, None, (stack, index), stack.dtype, row, window)


def integer(op: str, *operands: Node) -> Node:
    return record(Opcode.MAP, op, operands, I64, SCALAR)


class Renaming:
    """A `tape.Reader` for which some nodes have other names."""

    def __init__(self, tape: Tape, copies: dict[Node, Node]) -> None:
        self.tape, self.copies, self._outer = tape, copies, tape.reader

    def knows(self, node: Node) -> bool:
        is_asked = is_saved(node) and node.operands[0] in self.copies
        return is_asked or node in self.copies or bool(self._outer and self._outer.knows(node))

    def find(self, node: Node) -> Node:
        node = self.renamed(node)
        return self._outer.find(node) if self._outer else node

    def renamed(self, node: Node) -> Node:
        if node not in self.copies and is_saved(node) and node.operands[0] in self.copies:
            inner, every = node.attr
            control, rows = self.copies[node.operands[0]], node.shape[0] if node.shape else 0
            self.copies[node] = saved_result(control, inner and self.renamed(inner), rows, every)
        return self.copies.get(node, node)


class Copier(Renaming):
    def __init__(self, tape: Tape, control: Node, raises: bool = False) -> None:
        """Make it outside the copy's regions, where the operands of `control` can be had."""
        super().__init__(tape, {node: tape.value(node).cell.value for node in control.operands})
        self._raises = raises
        self._results: dict[Node, list[Node]] = {}
        self._customs: dict[int, Custom] = {}

    def initial(self, node: Node) -> Node:
        """What a copy of a loop or branch may consume in the place of `node`."""
        if not is_dense(node):
            unroll("a transformed loop or branch writes an array that is not contiguous")
        return copy_of(self.renamed(node))

    def region(self, region: Region, arguments: Sequence[Node]) -> list[Node]:
        """Record it in the open region, and give its results."""
        self.copies.update(zip(region.arguments, arguments))
        for position, subgraph in enumerate(region.subgraphs):
            if position:
                self.tape.recorder.cut()
            for node in subgraph:
                self.node(node)
        return list(map(self.renamed, region.results))

    def node(self, node: Node) -> None:
        if node.regions:
            self.control(node, [self.renamed(each) for each in consumed(node)])
        elif is_saved(node):
            self.tape.ask_for(self.renamed(node))
        elif is_control_result(node):
            self.copies[node] = self._results[node.operands[0]][node.attr]
        elif node.opcode != Opcode.CHECK or self._raises:
            operands = list(map(self.renamed, node.operands))
            if operands and is_relaid(node, operands[0]):
                unroll("a transformed loop or branch reads an array that has gaps, and is later overwritten")
            if node.opcode in WRITES:
                self.tape.before_write(Cell(operands[0]))
            self.copies[node] = remade(self.tape, node, operands, self._raises)
            if (custom := self.tape.customs.get(node)) and custom.scope in self.tape.scopes:
                copy = self._customs.setdefault(id(custom), self.custom(custom))
                copy.outputs.append(self.copies[node])
                self.tape.customs[self.copies[node]] = copy

    def control(self, node: Node, initial: Sequence[Node]) -> list[Node]:
        head, regions = self.renamed(node.operands[0]), []
        if node.opcode is Opcode.LOOP:
            index = self.copies[node.attr.index] = loop_index()
        for region in node.regions:
            with open_region(initial) as body:
                results = self.region(region, body.arguments)
            regions.append(body.finish(results))
        if node.opcode is Opcode.LOOP:
            results = loop(head, initial, regions[0], node.attr._replace(index=index), rounds_of(node))
        else:
            results = branch(head, initial, *regions)
        self.replace(node, results)
        return results

    def replace(self, control: Node, results: list[Node]) -> None:
        """Note the results of the loop or branch that takes the place of `control`."""
        self._results[control] = results
        if results:
            self.copies[control] = results[0].operands[0]

    def custom(self, custom: Custom) -> Custom:
        """The same call on the copies, with no outputs yet."""
        tape, copies = self.tape, {node: self.renamed(node) for node in custom.residuals}

        def backward(cotangents: list[Array]) -> list[Array | None]:
            with tape.reading(Renaming(tape, copies)):
                return custom.backward(cotangents)

        return Custom(custom.scope, list(map(self.renamed, custom.inputs)), [], [*copies.values()], backward)
