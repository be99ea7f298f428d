"""Estimates what NumPy would take for a program. It counts and never times, so it decides alike."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from numfuse.graph.blocks import Control, Step
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import LEAVES, Opcode
from numfuse.graph.regions import UNBOUNDED, most_rounds
from numfuse.graph.sizes import Int, Shape, resolve
from numfuse.ops.records import OPS

# In nanoseconds.
_SCALAR_OPERATION = 65
_NUMPY_CALL = 500
_IN_PYTHON = 1200  # more, for `np.mean`, `np.roll` and others that NumPy has in Python
_A_ROUND = 150  # Python's own work in it
_A_SUBSCRIPT = 40  # of a list, with its share of the arithmetic
_PASS_OVER_AN_ELEMENT = 0.5
_INSTRUCTIONS_IN_A_PASS = 8
USUAL_ROUNDS = 100  # of a loop whose count the data decide
_CALL_GAIN, _PASS_GAIN = 100, 5  # how many times quicker kernels are


class Work(NamedTuple):
    """It keeps sizes symbolic without adding to their shape environment, which each new binding runs."""

    calls: int  # nanoseconds that do not depend on sizes
    passes: list[tuple[Shape, int]]
    loops: list[tuple[Int | None, Work]]

    def nanoseconds(self, values: Sequence[int]) -> float:
        return self._time(values, USUAL_ROUNDS, 1, 1)

    def least_native_nanoseconds(self, values: Sequence[int]) -> float:
        return self._time(values, 1, _CALL_GAIN, _PASS_GAIN)

    def _time(self, values: Sequence[int], usual: int, call_gain: int, pass_gain: int) -> float:
        def rounds(count: Int | None) -> int:
            return usual if count is None else max(resolve(count, values), 0)

        def elements(shape: Shape) -> int:
            return math.prod(
                USUAL_ROUNDS if (n := resolve(each, values)) == UNBOUNDED else n for each in shape
            )

        passes = _PASS_OVER_AN_ELEMENT * sum(elements(shape) * n for shape, n in self.passes)
        inner = sum(rounds(n) * body._time(values, usual, call_gain, pass_gain) for n, body in self.loops)
        return self.calls / call_gain + passes / pass_gain + inner

    @property
    def is_known(self) -> bool:
        return all(count is not None and body.is_known for count, body in self.loops)


def work_of(steps: Iterable[Step], calls: int = 0, is_on_lists: bool = False) -> Work:
    """Code on lists computes with Python's own numbers, whose checks make nodes a poor measure of it."""
    passes, shapes, loops = Counter[int](), {}, []
    for step in steps:
        if isinstance(step, Control):
            count = most_rounds(step.node) if step.node.opcode is Opcode.LOOP else 1
            count = None if type(count) is int and count == UNBOUNDED else count
            if step.node.opcode is Opcode.LOOP and (step.node.attr.is_one_call or step.node.attr.reserves):
                calls += _NUMPY_CALL * step.node.attr.is_one_call
                continue
            own = _A_ROUND * (step.node.opcode is Opcode.LOOP and not is_on_lists)
            loops += [(count, work_of(block.steps, own, is_on_lists)) for block in step.blocks]
            continue
        for node in _computed(step):
            shape = _walked(node)
            if is_on_lists and not shape:
                calls += _A_SUBSCRIPT * (node.opcode in (Opcode.GATHER, Opcode.SCATTER))
                continue
            calls += _NUMPY_CALL if shape and node.opcode != Opcode.VIEW else _SCALAR_OPERATION
            calls += _IN_PYTHON * (node.opcode in (Opcode.REDUCE, Opcode.EMPTY))
            shapes[id(shape)] = shape  # to hash a size would specialise it
            passes[id(shape)] += _passes(node) if shape else 0
    return Work(calls, [(shapes[key], count) for key, count in passes.items() if count], loops)


def _computed(step: Step) -> Iterator[Node]:
    """A library call is no quicker for being compiled, and a copy is often only the compiler's."""
    given = set(step.inputs)
    for node in step.nodes:
        is_copy = node.opcode == Opcode.MAP and node.attr == "cast" and node.dtype == node.operands[0].dtype
        if node not in given and node.opcode not in (*LEAVES, Opcode.OPAQUE, Opcode.RESULT) and not is_copy:
            yield node


def _walked(node: Node) -> Shape:
    if node.opcode in (Opcode.UPDATE, Opcode.SCATTER):
        return node.where.shape if node.opcode == Opcode.UPDATE else node.operands[-1].shape
    return node.operands[0].shape if node.opcode == Opcode.REDUCE else node.shape


def _passes(node: Node) -> int:
    if node.opcode == Opcode.MAP:
        return 1 + OPS[node.attr].cost(node.operands[0].dtype) // _INSTRUCTIONS_IN_A_PASS
    return 0 if node.opcode in (Opcode.VIEW, Opcode.EMPTY) else 1
