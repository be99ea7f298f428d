"""Constant folding: computes at trace time the arrays that depend on no argument."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.numpy import selections
from numfuse.arrays.recorder import view_of
from numfuse.arrays.symbols import Symbol, specialise
from numfuse.graph.draws import draw_of
from numfuse.graph.indices import Offset
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import is_loop_index
from numfuse.graph.traversal import postorder, reachable
from numfuse.nested import leaves, map_nested
from numfuse.ops.dtypes import I64, DType
from numfuse.runtime.interpreter import Interpreter, can_interpret
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.inputs import Inputs
from numfuse.tracing.trace.scalars import ScalarEvaluator
from numfuse.tracing.trace.wrapping import Wrapper

_SMALL = 1024  # elements of a node, which take no longer to compute than to trace
# Elements of all the others that one trace computes.
_CHEAP = 1 << 20
_AFFORDABLE = 1 << 22
_NEAR = 14  # nodes
_ON_SHAPES = ("add", "subtract", "multiply", "floor_divide")


class ConstantFolder:
    """Where an array is not constant, the trace restarts for the `reason` that the caller gives."""

    def __init__(self, trace: Trace, inputs: Inputs, wrapper: Wrapper, symbols: ScalarEvaluator) -> None:
        self._trace, self._inputs, self._wrapper, self._symbols = trace, inputs, wrapper, symbols
        self._values: dict[Node, Any] = {}
        self._spent = 0

    def is_constant(self, array: Array) -> bool:
        """Whether its values may become Python's own numbers. A program's real work is not folded."""
        return self._can_fold(array, _CHEAP)

    def is_foldable(self, array: Array) -> bool:
        """Whether the trace would rather compute it than end."""
        return self._can_fold(array, _AFFORDABLE)

    def _can_fold(self, array: Array, budget: int) -> bool:
        if type(array) is not Array or isinstance(array.layout.offset, Offset):
            return False
        sizes = []
        for node in reachable([array.cell.value], lambda each: () if each in self._values else each.operands):
            if node not in self._values and node not in self._inputs.constants:
                is_given = node.opcode in (Opcode.INPUT, Opcode.ARGUMENT) or type(node.attr) is Symbol
                if is_given or is_loop_index(node) or draw_of(node) or not can_interpret(node):
                    return False
                sizes += [node.layout.size] if node.shape else []
        large = [size for size in sizes if size > _SMALL]  # an argument may decide one, and would be fixed
        return not large or (all(type(size) is int for size in large) and sum(large, self._spent) <= budget)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        """Have NumPy run a function that has no lowering rule."""
        given = map_nested(
            (tuple(args), dict(kwargs)), lambda x: self.value(x, reason) if isinstance(x, Array) else x
        )
        operands = [x for x in leaves(given) if type(x) is np.ndarray]
        try:
            result = self._symbols.run_pure(function, *map_nested(given, specialise))
        except Exception:
            self._trace.restart(reason)
        if any(type(x) is np.ndarray and np.may_share_memory(x, y) for x in leaves(result) for y in operands):
            self._trace.restart(reason)
        return self._wrapper.wrap_constants(result)

    def ahead(self, function: Callable[[Any], Any], array: Array) -> Any:
        """`function(array)` before the program runs, by the guards or for a constant now. Otherwise None."""
        if self.is_foldable(array):
            return self._wrapper.wrap_constants(
                function(self.value(array, "it needs the values of an array"))
            )
        path, node = self._input_of(array)
        if path is None or type(memory := self._inputs.recorder.memory_of(node)) is not np.ndarray:
            return None
        return self._wrapper.wrap_result(function(memory), self._trace.guards.call(function, path))

    def ends(self, array: Array) -> tuple[int, int] | None:
        """Only of a constant's own elements, which fixes no size."""
        node = selections.original(array.cell.value)
        if node not in self._inputs.constants or node.dtype != array.dtype:
            return None
        memory = self._inputs.recorder.memory_of(node)
        return int(memory.min()), int(memory.max())

    def element(self, array: Array) -> Any:
        """One number of an outside vector, or a little arithmetic on such, by the guards. Otherwise None."""
        is_scalar = type(array) is Array and array.scalar
        if not is_scalar or not self._can_read(node := array.cell.value, _NEAR):
            return None
        return self._read(node) if node.opcode is Opcode.MAP and node.dtype == array.dtype else None

    def _can_read(self, node: Node, depth: int) -> bool:
        if node.opcode is Opcode.MAP and node.attr == "cast" and node.operands[0].dtype == node.dtype:
            return self._can_read(node.operands[0], depth)
        if node.opcode is Opcode.VIEW:
            return not node.shape and self._path_of_vector(node.operands[0], node.dtype) is not None
        if node.opcode is not Opcode.MAP or node.attr not in _ON_SHAPES or node.dtype != I64 or not depth:
            return False
        rest = [each for each in node.operands if not _is_given_int(each)]
        return bool(rest) and all(self._can_read(each, depth // 2) for each in rest)

    def _path_of_vector(self, node: Node, dtype: DType) -> str | None:
        path = next((path for path, _, first in self._inputs.given if first is node), None)
        if path is None or len(node.shape) != 1 or not node.layout.strides[0] or node.dtype != dtype:
            return None
        return path if type(self._inputs.recorder.memory_of(node)) is np.ndarray else None

    def _read(self, node: Node) -> Any:
        if _is_given_int(node):
            return node.attr if node.opcode is Opcode.SCALAR else np.frombuffer(node.attr, I64)[0]
        if node.opcode is Opcode.MAP:
            first, *rest = map(self._read, node.operands)
            return self._symbols.evaluate(getattr(np, node.attr), first, *rest) if rest else first
        (vector,) = node.operands
        position = int(node.where.offset // vector.layout.strides[0])
        path = self._trace.guards.item(self._path_of_vector(vector, node.dtype) or "", position)
        return self._wrapper.wrap(self._inputs.recorder.memory_of(vector)[position], path)

    def as_number(self, operand: Any) -> Any:
        """An int from a constant `np.arange` as NumPy's own, with which the guards can compute."""
        if type(operand) is not Array or not operand.scalar or operand.dtype.kind not in "iu":
            return operand
        nearest = itertools.islice(reachable([operand.cell.value], lambda node: node.operands), _NEAR)
        is_item = any(node.opcode is Opcode.IOTA for node in nearest)
        return self.value(operand, "") if is_item and self.is_constant(operand) else operand

    def unwritten_input(self, array: Array) -> str | None:
        """The path of the outside array that has the same elements, also after the call."""
        path, node = self._input_of(array)
        is_kept = any(given.cell.value is node for _, given, _ in self._inputs.given)
        return path if is_kept and not self._inputs.device_owner else None

    def _input_of(self, array: Array) -> tuple[str | None, Node]:
        node = selections.original(array.cell.value)
        is_whole = (array.layout, array.dtype) == (array.cell.value.layout, node.dtype)
        return next((path for path, _, first in self._inputs.given if first is node and is_whole), None), node

    def value(self, array: Array, reason: str) -> Any:
        """The concrete array, read-only."""
        if isinstance(array, Selection):
            return self.value(array.values, reason)[self.value(array.mask, reason)]
        recorder = self._inputs.recorder
        if not self.is_foldable(array) or (recorder.tape and recorder.tape.scopes_of([array.cell.value])):
            recorder.defers(array)
            self._trace.restart(reason)
        node, layout = _element_of(array)
        self._compute(node)
        shape, strides = (tuple(map(int, sizes)) for sizes in layout[:2])
        memory = view_of(self._values[node], (shape, strides, int(layout.offset)), array.dtype, False)
        return memory[()] if array.scalar else memory

    def _compute(self, node: Node) -> None:
        nodes = postorder([node], self._values)
        for each in nodes:
            if each.opcode == Opcode.INPUT:
                self._values[each] = self._inputs.recorder.memory_of(each)
            elif each.layout.size > _SMALL:
                self._spent += int(each.layout.size)
        Interpreter(int, self._values, writes_in_place=False).run(nodes)


def _is_given_int(node: Node) -> bool:
    is_scalar = node.opcode is Opcode.SCALAR and type(node.attr) in (int, Symbol) and not is_loop_index(node)
    return node.dtype == I64 and (is_scalar or node.opcode is Opcode.CONST)


def _element_of(array: Array) -> tuple[Node, Layout]:
    """The array that a scalar was read from, and where: its other elements then need no run of their own."""
    node = array.cell.value
    if array.scalar and node.opcode == Opcode.MAP and node.attr == "cast":
        (source,) = node.operands
        if source.opcode == Opcode.VIEW and source.dtype == node.dtype:
            return source.operands[0], source.where
    return node, array.layout
