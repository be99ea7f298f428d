"""Forward mode through loops and branches, in which nothing is saved from round to round.

Forward mode transposes a backward pass that never runs. In that pass a loop is only a stand-in, whose own
backward rule is the loop that carries tangents beside the values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numfuse.arrays.array import Array
from numfuse.arrays.control import array_on, branch, loop, open_region
from numfuse.arrays.operands import constant
from numfuse.autodiff.control import Active
from numfuse.autodiff.copying import Copier, rounds_of, rounds_run
from numfuse.autodiff.cotangents import Cotangent, Sums, like
from numfuse.autodiff.residuals import Residuals
from numfuse.autodiff.tape import Custom, Scope
from numfuse.graph.dataflow import saved_result
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import Loop, consumed, is_in_place, is_unbounded, loop_index, walk

# From a scope, its inputs, its outputs and the inputs' tangents, to the outputs' tangents.
Push = Callable[[Scope, list[Node], list[Node], Sequence[Array | None]], list[Array]]


def is_only_transposed(sums: Sums, results: Sequence[Node]) -> bool:
    scopes = sums.tape.scopes
    cotangents = [array.cell.value for node in results for array in sums.peek(node)]
    return bool(scopes) and scopes[-1].is_probe and scopes[-1] in sums.tape.scopes_of(cotangents)


def stand_in(sums: Sums, active: Active, push: Push) -> None:
    tape, given = sums.tape, consumed(active.control)
    results = [*(node for k, node in active.results.items() if k in active.passed), *active.exposed]
    operands = [*filter(sums.wants, (given[k] for k in active.carried)), *active.captured]

    def backward(tangents: list[Array]) -> list[Array | None]:
        found = _Tangents(active, dict(zip(operands, tangents)), push).of_results()
        return [array_on(found[node]) for node in results]

    with tape.composing(active.control.source):
        custom = Custom(tape.scopes[-1], [sums.take(node) for node in results], [], [], backward)
        for node in operands:
            custom.outputs.append(tape.marked(like(node, constant(0, node.dtype))))
            tape.customs[custom.outputs[-1]] = custom
        for node, output in zip(operands, custom.outputs):
            sums.add(node, Cotangent(tape.value(output)))


class _Tangents:
    def __init__(self, active: Active, given: dict[Node, Array], push: Push) -> None:
        self._active, self._push = active, push
        self._given = {node: tangent for node, tangent in given.items() if not _is_zero_stack(tangent)}
        self._rows: dict[Node, Node] = {}  # for each exposed result, the tangent of what it is made of

    def of_results(self) -> dict[Node, Node]:
        active, control, tape = self._active, self._active.control, self._active.tape
        with tape.composing(control.source):
            nodes = [consumed(control)[k] for k in active.carried]
            initial = [like(x, self._given.get(x, constant(0, x.dtype))).cell.value for x in nodes]
        if control.opcode is Opcode.IF:
            results = self._branch(initial)
        elif tape.reader and initial and _stores_elements(control):
            results = self._inner_loop(initial)
        else:
            results = self._loop(initial)
        found = {active.results[k]: x for k, x in zip(active.passed, results) if k in active.results}
        for node, row in self._rows.items():
            saved = saved_result(results[0].operands[0], row, node.shape[0] if node.shape else 0)
            found[node] = tape.value(saved).cell.value
        return found

    def _loop(self, initial: list[Node]) -> list[Node]:
        control, tape = self._active.control, self._active.tape
        (region,), copier, count = control.regions, Copier(tape, control), len(initial)
        initial = [*initial, *map(copier.initial, consumed(control))]
        index = copier.copies[control.attr.index] = loop_index()
        with open_region(initial) as body, tape.reading(copier):
            values = copier.region(region, body.arguments[count:])
            tangents = self._through(region, body.arguments[:count])
        results = [*tangents, *values[: len(initial) - count], *values[-1:] * control.attr.exits]
        how = Loop(index, exits=control.attr.exits)
        return loop(copier.renamed(control.operands[0]), initial, body.finish(results), how)

    def _inner_loop(self, initial: list[Node]) -> list[Node]:
        """It reads saved values. To compute them again it would copy its arrays in each outer round."""
        control, tape, index = self._active.control, self._active.tape, loop_index()
        (region,), count = control.regions, rounds_run(tape, control)
        residuals = Residuals(tape, control, region, initial)
        residuals.at_round(index, index, lambda node: saved_result(control, node, rounds_of(control)))
        with residuals.entered() as arguments:
            tangents = self._through(region, arguments)
        return loop(count, initial, residuals.open.finish(tangents), Loop(index))

    def _branch(self, initial: list[Node]) -> list[Node]:
        control, tape, arms = self._active.control, self._active.tape, []
        condition = tape.value(control.operands[0]).cell.value
        for region in control.regions:
            residuals = Residuals(tape, control, region, initial)
            with residuals.entered() as arguments:
                tangents = self._through(region, arguments)
            arms.append(residuals.open.finish(tangents or [condition]))  # its node is found by a result
        return branch(condition, initial, *arms)

    def _through(self, region: Region, tangents: Sequence[Node]) -> list[Node]:
        active, sources = self._active, self._active.sources(region)
        inputs = [*(region.arguments[k] for k in active.carried), *active.captured]
        outputs = [*(region.results[k] for k in active.passed), *sources.values()]
        given = [*map(array_on, tangents), *map(self._given.get, active.captured)]
        pushed = self._push(active.scope.within(region, sources.values()), inputs, outputs, given)
        nodes = [array.cell.value for array in pushed]
        self._rows.update(zip(sources, nodes[len(active.passed) :]))
        return nodes[: len(active.passed)]


def _stores_elements(control: Node) -> bool:
    is_in_place_somewhere = any(is_in_place(control, k) for k in range(len(consumed(control))))
    return is_in_place_somewhere and any(node.opcode == Opcode.SCATTER for node in walk([control]))


def _is_zero_stack(tangent: Array) -> bool:
    """No memory could hold the zeros for one whose length is not known."""
    return is_unbounded(tangent.cell.value) and tangent.cell.value.opcode == Opcode.MAP
