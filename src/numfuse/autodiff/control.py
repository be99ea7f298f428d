"""The backward rules of loops and branches.

The backward region pulls through the forward region's own nodes, with the ordinary rules. It carries the
cotangents of what that carries, and the sums for what that captures.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from numfuse.arrays.control import array_on, branch, copy_of, loop, open_region
from numfuse.arrays.primitives import cast, read, scalar_on
from numfuse.arrays.rules import xp
from numfuse.autodiff.copying import Copier, integer, rounds_of, rounds_run, row_of
from numfuse.autodiff.cotangents import Cotangent, Sums
from numfuse.autodiff.residuals import Residuals
from numfuse.autodiff.tape import is_inexact, unroll
from numfuse.graph.dataflow import ancestors, is_dense, is_saved, saved_result
from numfuse.graph.layout import is_empty
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import (
    UNBOUNDED,
    Loop,
    consumed,
    is_unbounded,
    known_count,
    loop_index,
    walk,
)
from numfuse.graph.sizes import Int, Size, ceil_div, larger
from numfuse.loops.rewriting import constant, scalar
from numfuse.ops.dtypes import F64, I64

_LARGE_ROUND = 1 << 13  # bytes that a round saves, from which a loop checkpoints
_SMALL_LOOP = 1 << 25  # bytes that all rounds save, up to which one with a constant count does not
_LARGEST_STATE = 4  # times what a round saves; checkpoints of more, such as of a whole history, gain nothing


class Active:
    """The parts of a loop or branch through which a derivative reaches some of its results."""

    def __init__(self, sums: Sums, control: Node, results: Sequence[Node]) -> None:
        self.tape, self.scope, self.control = sums.tape, sums.scope, control
        customs = filter(None, map(self.tape.customs.get, walk([control])))
        wanted = [*results, *(node for custom in customs for node in custom.inputs)]
        reached = ancestors(wanted, [control], lambda node: sums.wants(node) and not is_empty(node.layout))
        count = len(consumed(control))
        carried = [k for k in range(count) if any(each.arguments[k] in reached for each in control.regions)]
        is_loop = control.opcode is Opcode.LOOP
        passed = carried if is_loop else sorted(node.attr for node in results if not is_saved(node))
        # Positions among the arguments and among the regions' results. What may be in place comes first.
        self.carried = sorted(carried, key=lambda k: k not in passed)
        self.passed = sorted(passed, key=lambda k: k not in carried)
        self.captured = [node for node in control.operands[1 + count :] if node in reached]
        self.results = {node.attr: node for node in results if not is_saved(node)}
        self.exposed = [node for node in results if is_saved(node) or node.attr not in passed]
        if not all(is_inexact(consumed(control)[k].dtype) for k in carried):
            unroll("a loop or branch carries floats in an array of integers")

    def sources(self, region: Region) -> dict[Node, Node]:
        """For each stack or saved value that comes from the region, the node that it is made of."""
        own = {*region.arguments, *region.nodes}
        pairs = ((x, x.attr.node if is_saved(x) else region.results[x.attr]) for x in self.exposed)
        return {x: node for x, node in pairs if (node.operands[0] if is_saved(node) else node) in own}


def backward_control(sums: Sums, active: Active, run_back: Callable[[Sums], None]) -> None:
    control, given = active.control, consumed(active.control)
    if any(map(is_unbounded, (*active.exposed, *active.captured))):
        unroll("the derivative of a loop whose length is not known is differentiated in reverse again")
    with sums.tape.composing(control.source):
        results = [active.results.get(k) or control.regions[0].results[k] for k in active.passed]
        state = [sums.take(node) for node in (*active.captured, *results)]
        backward = _Backward(active, {node: sums.take(node) for node in active.exposed}, run_back)
    state = backward.loop(state) if control.opcode is Opcode.LOOP else backward.branch(state)
    with sums.tape.composing(control.source):
        for node, total in zip((*active.captured, *(given[k] for k in active.carried)), state):
            if sums.wants(node):
                sums.add(node, Cotangent(array_on(total), is_owned=True))


class _Backward:
    def __init__(self, active: Active, exposed: dict[Node, Node], run_back: Callable[[Sums], None]) -> None:
        self._active, self._exposed, self._run_back = active, exposed, run_back
        self._tape, self._control = active.tape, active.control

    def _pull(self, region: Region, state: Sequence[Node], index: Node | None = None) -> list[Node]:
        """From the sums so far and the cotangents of the results, the new sums and those of the arguments."""
        active, sources = self._active, self._active.sources(region)
        sums = Sums(self._tape, active.scope.within(region, sources.values()))
        seeds = [*zip((*active.captured, *(region.results[k] for k in active.passed)), state)]
        with self._tape.composing(self._control.source):
            for node, total in seeds:
                if sums.wants(node):
                    sums.add(node, Cotangent(array_on(total), is_owned=True))
            for result, node in sources.items():
                whole = self._exposed[result]
                sums.add(node, Cotangent(array_on(row_of(whole, index) if index else whole)))
        self._run_back(sums)
        with self._tape.composing(self._control.source):
            return [sums.take(x) for x in (*active.captured, *(region.arguments[k] for k in active.carried))]

    def branch(self, state: list[Node]) -> list[Node]:
        condition, arms = self._tape.value(self._control.operands[0]).cell.value, []
        for region in self._control.regions:
            residuals = Residuals(self._tape, self._control, region, state)
            with residuals.entered() as arguments:
                results = self._pull(region, arguments)
            arms.append(residuals.open.finish(results))
        return branch(condition, state, *arms)

    def loop(self, state: list[Node]) -> list[Node]:
        control, rows = self._control, rounds_of(self._control)
        count = rounds_run(self._tape, control)
        body, how, saved = self._reversed(state, None, count, lambda node: saved_result(control, node, rows))
        if self._needs_checkpoints(saved):
            return self._by_chunks(state, count)
        return loop(count, state, body, how)

    def _reversed(
        self, state: Sequence[Node], start: Node | None, count: Node, stack_of: Callable[[Node], Node]
    ) -> tuple[Region, Loop, list[Node]]:
        """The body that goes back through `count` rounds, and the nodes whose values it needs saved."""
        (region,), step = self._control.regions, loop_index()
        residuals = Residuals(self._tape, self._control, region, state)
        with residuals.entered() as arguments:
            row = integer("subtract", integer("subtract", count, constant(1)), step)
            index = integer("add", start, row) if start else row
            residuals.at_round(index, row, stack_of)
            results = self._pull(region, arguments, index)
        body = residuals.open.finish(results)
        used = ancestors(body.results, body.nodes)
        return body, Loop(step), [node for stack, node in residuals.stacks.items() if stack in used]

    # Checkpoints

    def _needs_checkpoints(self, saved: Sequence[Node]) -> bool:
        control, nbytes = self._control, _bytes(saved)
        arguments, count = control.regions[0].arguments, known_count(control)
        if not arguments or nbytes < _LARGE_ROUND or (type(count) is int and count * nbytes <= _SMALL_LOOP):
            return False
        if any(not scope.is_batch for scope in self._tape.scopes_of([control])):
            return False  # they have no derivative
        state = ancestors(saved, [control]).intersection(arguments)
        state_bytes = _bytes([node for node in arguments if node in state])
        return all(map(is_dense, arguments)) and state_bytes <= _LARGEST_STATE * nbytes

    def _by_chunks(self, state: list[Node], count: Node) -> list[Node]:
        """Keep the state at the start of `sqrt(count)` chunks, and run each again before its turn."""
        tape, control, known = self._tape, self._control, known_count(self._control)
        copier = Copier(tape, control)
        if known is None:
            rows: Int = UNBOUNDED
            with tape.composing(control.source):
                root = xp.sqrt(cast(scalar_on(integer("maximum", count, constant(1))), F64))
                length = read(cast(root, I64))
            chunks = integer(
                "floor_divide", integer("add", count, integer("subtract", length, constant(1))), length
            )
            checkpoints = self._checkpoints(count, length, chunks)
        else:
            rows = known.shape_env.apply(_root, known, 1) if isinstance(known, Size) else _root(known, 1)
            most = ceil_div(larger(known, 0), rows)
            length, chunks = scalar(rows), scalar(most)
            checkpoints = [
                tape.value(
                    saved_result(control, node, most + 1, None if is_empty(node.layout) else rows)
                ).cell.value
                for node in control.regions[0].arguments
            ]
        step = loop_index()
        with open_region(state) as body:
            chunk = integer("subtract", integer("subtract", chunks, constant(1)), step)
            start, size = _span(chunk, length, count)
            again = self._forward(copier, [row_of(each, chunk) for each in checkpoints], start, size)

            def stack_of(node: Node) -> Node:
                return saved_result(again[0].operands[0], copier.renamed(node), rows)

            inner, how, _ = self._reversed(body.arguments, start, size, stack_of)
            results = loop(size, body.arguments, inner, how)
        return loop(chunks, state, body.finish(results), Loop(step))

    def _checkpoints(self, count: Node, length: Node, chunks: Node) -> list[Node]:
        """A loop that does not know its count beforehand runs once more."""
        copier = Copier(self._tape, self._control)
        initial, chunk = [copier.initial(node) for node in consumed(self._control)], loop_index()
        with open_region(initial) as body:
            rows = list(map(copy_of, body.arguments))
            results = self._forward(copier, body.arguments, *_span(chunk, length, count))
        how = Loop(chunk, stacked=len(rows))
        return loop(chunks, initial, body.finish([*results, *rows]), how)[len(rows) :]

    def _forward(self, copier: Copier, initial: Sequence[Node], start: Node, count: Node) -> list[Node]:
        (region,), step = self._control.regions, loop_index()
        with open_region(initial) as body:
            copier.copies[self._control.attr.index] = integer("add", start, step)
            results = copier.region(region, body.arguments)
        return loop(count, initial, body.finish(results[: len(initial)]), Loop(step))


def _span(chunk: Node, length: Node, count: Node) -> tuple[Node, Node]:
    """The first round of a chunk, and how many it has."""
    start = integer("multiply", chunk, length)
    return start, integer("minimum", length, integer("subtract", count, start))


def _root(number: int, least: int) -> int:
    return math.isqrt(max(number, least))


def _bytes(nodes: Sequence[Node]) -> Int:
    return sum(node.layout.size * node.dtype.itemsize for node in nodes)
