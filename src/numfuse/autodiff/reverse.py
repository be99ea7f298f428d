"""The backward pass. Forward mode is a backward pass over a backward pass, so each rule is written once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numfuse.arrays.array import Array
from numfuse.arrays.operands import constant
from numfuse.arrays.recorder import LONGEST_SUBGRAPH, LOOP_SUBGRAPH
from numfuse.autodiff.algebra import backward_opaque, backward_results
from numfuse.autodiff.arithmetic import backward_map, backward_reduce, backward_scan
from numfuse.autodiff.control import Active, backward_control
from numfuse.autodiff.cotangents import Cotangent, Sums, like
from numfuse.autodiff.lengths import backward_square, find_lengths
from numfuse.autodiff.movement import backward_gather, backward_scatter, backward_update, backward_view
from numfuse.autodiff.tangents import is_only_transposed, stand_in
from numfuse.autodiff.tape import Custom, Scope, Tape, tape_now
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode

# A loss and its gradients are one pass only within one subgraph, so that may be longer than usual.
_LONGEST_SUBGRAPH = 4 * LONGEST_SUBGRAPH
_RULES: dict[Opcode, Callable[[Sums, Node, Cotangent], None]] = {
    Opcode.MAP: backward_map,
    Opcode.REDUCE: backward_reduce,
    Opcode.SCAN: backward_scan,
    Opcode.VIEW: backward_view,
    Opcode.UPDATE: backward_update,
    Opcode.GATHER: backward_gather,
    Opcode.SCATTER: backward_scatter,
    Opcode.OPAQUE: backward_opaque,
}


class Derivative(NamedTuple):
    """The linear map from a function's inputs to its outputs, at the point where it was run."""

    tape: Tape
    scope: Scope
    inputs: list[Node]
    outputs: list[Node]

    def pull(self, cotangents: Sequence[Array | None]) -> list[Array]:
        """The inputs' cotangents, from the outputs'."""
        tape = tape_now()
        tape.learn(self.tape)
        sums = Sums(tape, self.scope)
        with tape.composing():
            for node, cotangent in zip(self.outputs, cotangents):
                if cotangent is not None and sums.wants(node):
                    sums.add(node, Cotangent(cotangent))
        _run_back(sums)
        with tape.composing():
            return [sums.whole(node) for node in self.inputs]

    def transposed(self) -> Derivative:
        """The map whose `pull` gives the outputs' tangents, from the inputs'."""
        tape = tape_now()
        with tape.composing():
            probes = [like(node, constant(0, node.dtype)) for node in self.outputs]
        sources = [probe.cell.value for probe in probes]
        with tape.scope(sources) as scope:
            scope.is_probe = True
            results = [result.cell.value for result in self.pull(probes)]
        return Derivative(tape, scope, sources, results)


def _run_back(sums: Sums) -> None:
    scope, recorder = sums.scope, sums.tape.recorder
    find_lengths(sums)
    for position, node in reversed(list(enumerate(scope.nodes))):
        if node.opcode == Opcode.RESULT:
            if sums.has(node):
                sums.results.setdefault(node.operands[0], []).append(node)
        elif results := sums.results.pop(node, None):
            if not node.regions:
                with sums.tape.composing(node.source):
                    backward_results(sums, node, results)
            elif is_only_transposed(sums, results):
                stand_in(sums, Active(sums, node, results), _push)
            else:
                backward_control(sums, Active(sums, node, results), _run_back)
        else:
            _step_back(sums, node)
        # Cutting where the forward pass did makes the subgraphs of a loop alike.
        if len(recorder.graph.nodes) > (LOOP_SUBGRAPH if position in scope.cuts else _LONGEST_SUBGRAPH):
            recorder.cut()


def _push(
    scope: Scope, inputs: list[Node], outputs: list[Node], tangents: Sequence[Array | None]
) -> list[Array]:
    return Derivative(tape_now(), scope, inputs, outputs).transposed().pull(tangents)


def _step_back(sums: Sums, node: Node) -> None:
    custom = sums.tape.customs.get(node)
    if custom and custom.scope is sums.scope.whole:
        if sums.has(node):
            with sums.tape.composing():
                sums.of_customs[node] = sums.whole(node)
        if node is custom.outputs[0]:
            _apply_custom(sums, custom)
    for square in sums.of_squares.pop(node, ()):
        with sums.tape.composing(node.source):
            backward_square(sums, node, square)
    if cotangent := sums.pop(node):
        with sums.tape.composing(node.source):
            _RULES[node.opcode](sums, node, cotangent)


def _apply_custom(sums: Sums, custom: Custom) -> None:
    given = [sums.of_customs.pop(node, None) for node in custom.outputs]
    if all(cotangent is None for cotangent in given):
        return
    with sums.tape.composing():
        pairs = zip(custom.outputs, given)
        cotangents = [like(node, constant(0, node.dtype)) if g is None else g for node, g in pairs]
    results = custom.backward(cotangents)
    with sums.tape.composing():
        for node, result in zip(custom.inputs, results):
            if result is not None and sums.wants(node):
                sums.add(node, Cotangent(like(node, result)))
