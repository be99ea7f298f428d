"""The sizes and the values of a sequential kernel: what is in registers, and what in memory."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.graph.layout import Layout, dense
from numfuse.graph.nodes import HostCall, Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, Shape, Size, current, product
from numfuse.kernel.optimiser import OptimisingBuilder, may_be_written
from numfuse.lower.cpu.sequential.arrays import (
    Array,
    Distance,
    Formula,
    Memory,
    Position,
    Registers,
    Storage,
    View,
    parts_of,
)
from numfuse.lower.cpu.sequential.subscripts import Axis, axes_of
from numfuse.lower.cpu.sequential.walks import Walk
from numfuse.lower.loops.tree import Facts
from numfuse.lower.memory import as_number
from numfuse.lower.points import flatten
from numfuse.lower.target import Target
from numfuse.ops.dtypes import I64, DType, component
from numfuse.ops.values import Number, Value

_IN_REGISTERS = 64  # elements of one node
_ALWAYS_FIXED = 8  # elements along an axis
_NEVER_FIXED = 255  # the same, at most
_SHORT_ROW = 4  # elements, up to which the step of an index is fixed
_SHORT_FILL = 32  # elements


class PythonCall(NamedTuple):
    """A function that the kernel may call, with the words that a host step would give it."""

    call: HostCall
    arrays: tuple[tuple[int, DType], ...]  # the rank and dtype of each
    extras: int


class ValueLowering:
    def __init__(self, target: Target, given: int) -> None:
        """The launch passes `given` parameters, and then one for each of `words`."""
        self.builder = OptimisingBuilder(target.features)
        self.facts = Facts(self.builder.sources)
        self.target = target
        self.words: dict[Size | PythonCall, int] = {}
        self.stored: dict[Node, Storage] = {}  # each in the node's own layout
        self.indexed: set[Node] = set()  # at positions that registers cannot have
        self.lengths: set[int] = set()  # the slots of the sizes that go with a count or an index
        self.forwarded: dict[Node, Storage] = {}  # the values of loads, and of writes, that skip memory
        self.remembered: dict[Node, Node] = {}  # for each such write, a load that it serves
        self._first_word = given
        self._positions: dict[Node, Value] = {}  # of the indices that this subgraph has checked
        self._numbers: dict[Node, tuple[Storage, Number]] = {}  # a shorter way to what `bind` has stored
        self._sizes: dict[Size, Value] = {}
        self._lazy: dict[Node, Array] = {}
        self._uses: collections.Counter[Node] = collections.Counter()  # still to come, in this subgraph

    # Sizes

    def word(self, word: Int | PythonCall) -> Distance:
        if isinstance(word, int):
            return word
        if isinstance(word, Size):
            return self.size_parameter(word, self.words.setdefault(word, self._first_word + len(self.words)))
        return self.builder.param(self.words.setdefault(word, self._first_word + len(self.words)), I64)

    def size_parameter(self, size: Size, position: int) -> Value:
        """One value for each size, however many parameters have it."""
        if size not in self._sizes:
            self._sizes[size] = self.builder.param(position, I64)
            self.facts.examples[self._sizes[size]] = size.value
        return self._sizes[size]

    def shape(self, shape: Shape) -> Shape:
        """The shape, with the extents that the code is specialised to as plain integers."""
        return tuple(extent if self._varies(extent) else int(extent) for extent in shape)

    def _varies(self, extent: Int) -> bool:
        return isinstance(extent, Size) and extent > (
            _ALWAYS_FIXED if extent.slot in self.lengths else _NEVER_FIXED
        )

    def size(self, node: Node) -> Int:
        return product(self.shape(node.shape))

    def needs_memory(self, node: Node) -> bool:
        return node in self.indexed or any(map(self._varies, node.shape)) or node.layout.size > _IN_REGISTERS

    def view(
        self,
        storage: Storage,
        dtype: DType,
        layout: Layout,
        indices: Sequence[Node] = (),
        of: Node | None = None,
    ) -> View:
        """Of memory it fixes only the strides that follow from fixed extents. Indices pick `of` a node."""
        rank, is_fixed = len(layout.shape) - len(indices), isinstance(storage, Registers)
        shape = tuple(map(int, layout.shape[:rank])) if is_fixed else self.shape(layout.shape[:rank])
        fixed = [extent if isinstance(extent, int) else 1 for extent in shape]

        def stride(size: Int, extent: int) -> Distance:
            is_inner = is_fixed or abs(size) * extent <= math.prod(fixed) * dtype.itemsize
            return int(size) if is_inner else self.word(size)

        strides = tuple(0 if n == 1 else stride(size, k) for size, n, k in zip(layout.strides, shape, fixed))
        short = _SHORT_ROW * dtype.itemsize
        steps = [int(size) if abs(size) <= short else stride(size, 1) for size in layout.strides[rank:]]
        offset = int(layout.offset) if is_fixed else self.word(layout.offset)
        if any(index.shape for index in indices):
            return View(storage, dtype, shape, strides, offset, tuple(zip(map(self.array, indices), steps)))
        is_written = indices and isinstance(storage, Memory) and may_be_written(storage.buffer)
        axes = axes_of(layout, len(indices), of) if of and is_written else [Axis()] * len(indices)
        for index, extent, axis, step in zip(indices, layout.shape[rank:], axes, steps):
            sizes = [self.builder.index(self.word(size)) for size in (extent, axis.start, axis.step)]
            offset = self.builder.subscript(axis.key, self.number(index), *sizes) * step + offset
        return View(storage, dtype, shape, strides, offset)

    # Values

    def array(self, node: Node) -> Array:
        if node.opcode == Opcode.CONST:
            parts = np.frombuffer(node.attr, component(node.dtype))
            self.bind(node, as_number([self.builder.const(part, parts.dtype) for part in parts]))
        return self._lazy.get(node) or self.view(self.stored[node], node.dtype, node.layout)

    def number(self, node: Node) -> Any:
        """The value of a node with no axes."""
        if node in self._numbers and self._numbers[node][0] is self.stored[node]:
            return self._numbers[node][1]
        return self.array(node).read(Position({}))

    def bind(self, node: Node, number: Number) -> None:
        registers = self.stored[node] = Registers(self.builder, node.dtype)
        self._numbers[node] = registers, number
        for position, part in enumerate(flatten([number])):
            registers.store(int(node.layout.offset) + position * part.dtype.itemsize, 0, 1, part)

    def storage(self, node: Node, in_memory: bool = False) -> Storage:
        """Where the node is, in its own layout. A copy in memory is made at each call."""
        if node in self._lazy or node.opcode == Opcode.CONST:
            self.stored[node] = self.store(node, self.array(node), in_memory or node in self.indexed)
            self._lazy.pop(node, None)
        storage = self.stored[node]
        if not in_memory or isinstance(storage, Memory):
            return storage
        if not storage.cells:  # an empty array may have any size
            return self.scratch(node.dtype, node.layout.size)
        self.copy(node, memory := self.scratch(node.dtype, self.size(node)), storage)
        return memory

    def scratch(self, dtype: DType, size: Int) -> Memory:
        length, parts = self.builder.index(self.word(size)), 2 if dtype.kind == "c" else 1
        return Memory(self.builder, self.builder.scratch(length, component(dtype), times=parts, unit=1))

    def copy(self, like: Node, target: Storage, source: Storage) -> None:
        destination, values = (self.view(each, like.dtype, like.layout) for each in (target, source))
        unrolls = isinstance(target, Registers) or isinstance(source, Registers)
        walk = self.walk(values.shape, outermost_first(like.layout), [values], True, unrolls=unrolls)
        walk.visit(lambda position: destination.write(position, values.read(position)))

    def store(self, like: Node, array: Array, in_memory: bool = False) -> Storage:
        # A short array that is filled and then indexed has no packets, so that each lane may have its own.
        is_fill = in_memory and current(like.layout.size) <= _SHORT_FILL and _is_one_number(array)
        order = outermost_first(like.layout)
        arrays = [array]
        if (in_memory and not is_fill) or self.needs_memory(like):  # so that stores too may be whole packets
            arrays.append(self.view(Memory(self.builder, self.builder.index(0)), like.dtype, like.layout))
        walk = self.walk(self.shape(like.shape), order, arrays, True, serial=order * is_fill)
        (array,) = self._readable(walk, [array])
        result = self._result(like, walk, in_memory)
        walk.visit(lambda position: result.write(position, array.read(position)))
        return result.storage  # type: ignore[return-value]

    def walk(
        self,
        shape: Shape,
        order: Sequence[int],
        arrays: Sequence[Array],
        may_repeat: bool = False,
        **how: Any,
    ) -> Walk:
        """It `may_repeat` elements if it writes nothing that it reads."""
        extents = [int(extent) if how.get("unrolls") else self.word(extent) for extent in shape]
        shortest = may_repeat * (_ALWAYS_FIXED + 1)
        return Walk(self.builder, self.target, extents, order, arrays, may_repeat=shortest, **how)

    def _result(self, node: Node, walk: Walk, in_memory: bool = False) -> View:
        size = self.size(node)
        in_memory = in_memory or self.needs_memory(node) or (walk.has_loops and size > 1)
        storage = self.scratch(node.dtype, size) if in_memory else Registers(self.builder, node.dtype)
        return self.view(storage, node.dtype, node.layout)

    def _readable(self, walk: Walk, arrays: Iterable[Array]) -> list[Array]:
        """A loop cannot index registers, so what it reads of them goes to memory."""
        return [self._spilled(array) if walk.has_loops else array for array in arrays]

    def _spilled(self, array: Array) -> Array:
        if isinstance(array, Formula):
            return array._replace(operands=[self._spilled(each) for each in array.operands])
        if not isinstance(array.storage, Registers) or product(array.shape) == 1:
            return array._replace(picks=tuple((self._spilled(pick), stride) for pick, stride in array.picks))
        shape = tuple(1 if stride == 0 else extent for extent, stride in zip(array.shape, array.strides))
        return self._in_scratch(array._replace(shape=shape), outermost_first(Layout(shape, array.strides)))  # type: ignore[arg-type]

    def _in_scratch(self, array: Array, order: Sequence[int]) -> View:
        layout = dense(array.shape, array.dtype.itemsize, tuple(axis % len(order) for axis in order))
        copy = self.view(self.scratch(array.dtype, layout.size), array.dtype, layout)
        walk = self.walk(array.shape, order, [array], unrolls=True)
        walk.visit(lambda position: copy.write(position, array.read(position)))
        return copy

    # Registers as lists of values, which is how loops and branches pass them

    def packets(self, like: Node, storage: Storage) -> list[Value]:
        view = self.view(storage, like.dtype, like.layout)
        values: list[Value] = []

        def read(position: Position) -> None:
            values.extend(self.builder.splat(part, position.lanes) for part in flatten([view.read(position)]))

        self._visit_packets(like, read)
        return values

    def unpacked(self, like: Node, values: Any) -> Registers:
        """It takes from the iterator as many as `packets` gives."""
        registers = Registers(self.builder, like.dtype)
        view, parts = self.view(registers, like.dtype, like.layout), range(1 + (like.dtype.kind == "c"))
        self._visit_packets(
            like, lambda position: view.write(position, as_number([next(values) for _ in parts]))
        )
        return registers

    def _visit_packets(self, like: Node, body: Callable[[Position], None]) -> None:
        view = self.view(Registers(self.builder, like.dtype), like.dtype, like.layout)
        order = outermost_first(like.layout)
        across = [axis for axis in order if view.shape[axis] > 1][:-1]
        self.walk(view.shape, order, [view], serial=across, unrolls=True).visit(body)


def _is_one_number(array: Array) -> bool:
    return all(isinstance(part, Formula) or product(part.shape) == 1 for part in parts_of(array))


def outermost_first(layout: Layout) -> list[int]:
    """The axes from the outermost in memory, counted from the end."""
    return sorted(range(-len(layout.shape), 0), key=lambda axis: -abs(layout.strides[axis]))
