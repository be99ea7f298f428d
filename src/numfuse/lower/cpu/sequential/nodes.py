"""Lower the plain nodes of a sequential kernel. `kernels` adds its loops and branches.

A cheap node that is used once stays a formula, and a view stays a view, until what it reads is overwritten.
Any other is stored: in registers if it is unrolled and tiny, and else in scratch memory.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from numfuse.graph.draws import Draw, draw_of, is_state, states_in_place
from numfuse.graph.layout import Layout, dense
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import LEAVES, Opcode
from numfuse.graph.sizes import Int, product
from numfuse.graph.subgraphs import Subgraph
from numfuse.kernel.ir import Purpose, Symbol
from numfuse.lower.accumulators import Accumulators
from numfuse.lower.cpu.sequential.arrays import (
    Array,
    Counter,
    Distance,
    Formula,
    Memory,
    Position,
    Registers,
    Storage,
    View,
    cost_of,
    parts_of,
    with_axes,
)
from numfuse.lower.cpu.sequential.linalg import solve_one
from numfuse.lower.cpu.sequential.sorting import LONGEST_NETWORK, sorted_by_network
from numfuse.lower.cpu.sequential.subscripts import checks_first, index_check
from numfuse.lower.cpu.sequential.values import PythonCall, ValueLowering, outermost_first
from numfuse.lower.cpu.sequential.walks import Walk
from numfuse.lower.memory import as_number
from numfuse.lower.points import flatten
from numfuse.lower.searching import search
from numfuse.ops import reducers
from numfuse.ops.casts import cast
from numfuse.ops.dtypes import F64, I32, I64, U64, component
from numfuse.ops.records import OPS
from numfuse.ops.sorts import ARGSORT, SORT, address_of_sort
from numfuse.ops.values import Number, Value, greater
from numfuse.schedule.kernel_spec import Instruction
from numfuse.schedule.stacks import double_of

_LONGEST_FORMULA = 40  # instructions


class NodeLowering(ValueLowering):
    def lower_subgraph(self, subgraph: Subgraph) -> None:
        given, outputs = set(subgraph.inputs), set(subgraph.outputs)
        nodes = [node for node in subgraph.nodes if node not in given and node.opcode not in LEAVES]
        self._uses = collections.Counter(operand for node in nodes for operand in node.operands)
        self._uses.update(outputs)
        for node in checks_first(nodes):
            self.builder.source = node.source
            self._lower(node, subgraph)
            self._uses.subtract(node.operands)
            if node in self._lazy and (node in outputs or not self._may_wait(node)):
                self.storage(node)
        self._lazy.clear()
        self._positions.clear()

    def _may_wait(self, node: Node) -> bool:
        array = self._lazy[node]
        if isinstance(array, View) and not array.picks:
            return bool(node.shape)
        return bool(node.shape) and self._uses[node] == 1 and cost_of(array) <= _LONGEST_FORMULA

    def _operands(self, nodes: Sequence[Node], shape: Sequence[Int]) -> list[Array]:
        """A formula is stored if broadcasting would repeat its work."""
        for node in nodes:
            if isinstance(self._lazy.get(node), Formula) and node.layout.size != product(shape):
                self.storage(node)
        return [self.array(node) for node in nodes]

    def _lower(self, node: Node, subgraph: Subgraph) -> None:
        match node.opcode:
            case Opcode.MAP if not node.shape:
                self.bind(node, self._scalar(node))
            case Opcode.MAP:
                self._lazy[node] = self._map(node)
            case Opcode.VIEW | Opcode.GATHER if node in self.forwarded:
                self.stored[node] = self.forwarded[node]
            case Opcode.VIEW | Opcode.GATHER if not node.shape:
                self.bind(node, self._window(node).read(Position({})))
            case Opcode.VIEW | Opcode.GATHER:
                self._lazy[node] = self._window(node)
            case Opcode.IOTA:
                self._lazy[node] = View(Counter(self.builder), I64, self.shape(node.shape), (1,))
            case Opcode.EMPTY:
                self.stored[node] = Registers(self.builder, node.dtype)
            case Opcode.REDUCE:
                self.stored[node] = self._reduce(node)
            case Opcode.SCAN:
                self.stored[node] = self._scan(node)
            case Opcode.SEARCH:
                self.stored[node] = self._search(node)
            case Opcode.OPAQUE if node.attr.name in (SORT, ARGSORT):
                self.stored[node] = self._sort(node)
            case Opcode.OPAQUE:
                taken = [
                    each for each in subgraph.nodes if each.opcode == Opcode.RESULT and node in each.operands
                ]
                if draw := draw_of(node):
                    self._draw(
                        node, draw, {each.attr: each for each in taken}, states_in_place(subgraph.nodes)
                    )
                else:
                    self._decompose(node, taken if node.has_results else [node])
            case Opcode.UPDATE if self.stored.get(node.operands[1], node) is self.stored.get(
                node.operands[0]
            ) and is_state(node):
                self.stored[node] = self.stored[node.operands[0]]
            case Opcode.CHECK:
                self._check(node)
            case Opcode.UPDATE | Opcode.SCATTER:
                self.stored[node] = self._write(node)

    def _scalar(self, node: Node) -> Number:
        """One lane does some things better than a packet's expansion would."""
        first, operands = node.operands[0], [self.number(operand) for operand in node.operands]
        if node.attr == "cast" and first in self._positions and first.attr == "minimum" and node.dtype == I64:
            return self._positions[first]
        if node.attr == "minimum" and first in self._positions:
            self._positions[node] = self._positions[first]
        if node.attr == "cast" and (first.dtype == node.dtype or (first.dtype, node.dtype) == (I64, F64)):
            return operands[0].convert(F64) if node.dtype == F64 else operands[0]
        if node.attr in ("remainder", "floor_divide") and node.dtype == I64:
            known = self.builder.number(operands[1])
            if known is None or int(known).bit_count() > 1:
                return self.builder.emit("modulo" if node.attr == "remainder" else "quotient", I64, *operands)
        return OPS[node.attr].expand(operands, node.dtype)

    def _check(self, node: Node) -> None:
        builder, found = self.builder, index_check(node)
        if found and found.given in self.stored:
            index, extent = (
                self.number(found.given).convert(I64),
                builder.index(self.word(node.where.shape[0])),
            )
            position = builder.once(("index", index, extent), lambda: self._check_index(node, index, extent))
            self._positions[found.wrapped] = position
            return
        fails = self.number(node.operands[0]).ne(0)

        if self.number(node.operands[0]) is fails.convert(node.operands[0].dtype):
            self.bind(node.operands[0], builder.const(1, node.operands[0].dtype))

        if node.attr.undoes:
            self.facts.undoing.add(fails)

        def check() -> Value:
            builder.branch(fails, lambda: self._call_python(node), unlikely=Purpose.CHECK)
            return fails

        builder.once(("check", fails, None if node.attr.stops else object()), check)

    def _check_index(self, node: Node, index: Value, extent: Value) -> Value:
        def is_outside(position: Value) -> Value:
            return extent.convert(U64) <= position.convert(U64)

        def from_the_end() -> list[Value]:
            self.builder.branch(is_outside(index + extent), lambda: self._call_python(node), unlikely=True)
            return [index + extent]

        self.bind(node.operands[0], index)
        return self.builder.branch(is_outside(index), from_the_end, lambda: [index], Purpose.INDEX)[0]

    def _window(self, node: Node) -> Array:
        source, *indices = node.operands
        if source in self._lazy and not indices and node.dtype == source.dtype and node.where.offset == 0:
            old, new = _long_axes(source.layout), _long_axes(node.where)
            if list(old.values()) == list(new.values()):  # so the source need not be stored
                axes = dict(zip(new, old))
                return with_axes(self._lazy[source], [axes.get(axis) for axis in range(-len(node.shape), 0)])
        return self.view(self.storage(source, bool(indices)), node.dtype, node.where, indices, source)

    def _map(self, node: Node) -> Array:
        operands = self._operands(node.operands, node.shape)
        shape = self.shape(node.shape)
        if node.attr == "cast" and (operands[0].dtype, operands[0].shape) == (node.dtype, shape):
            return operands[0]
        return Formula(node.attr, node.dtype, shape, operands)

    def _reduce(self, node: Node) -> Storage:
        reducer, dtype, shape = node.attr[0], node.operands[0].dtype, self.shape(node.operands[0].shape)
        axes = [axis - len(shape) for axis in node.attr[1]]
        in_order = reducers.may_overflow(reducer, dtype)
        operands = self._operands(node.operands, shape)
        walk = self.walk(
            shape, outermost_first(node.operands[0].layout), operands, reduced=axes, serial=axes * in_order
        )
        operands, result = self._readable(walk, operands), self._result(node, walk)
        sums = Accumulators(self.builder, [Instruction("reduce", node.attr, (), dtype, frozenset(), 0)])
        identity = reducers.identity(self.builder, reducer, dtype)
        kept = iter(result.strides)
        result = result._replace(
            shape=shape, strides=tuple(0 if axis in axes else next(kept) for axis in range(-len(shape), 0))
        )

        def term(position: Position) -> list[tuple[Number, ...]]:
            return [tuple(operand.read(position) for operand in operands)]

        def multiply(position: Position, product: Any) -> Any:
            return reducers.combine(reducers.IN_ORDER, dtype, product, term(position)[0])

        def row(position: Position) -> None:
            if in_order:
                return result.write(position, walk.carry(position, identity, multiply)[0])
            (total,) = walk.fold(position, sums, term)
            if reducers.rounds(reducer, dtype):  # a sum starts at 0.0, so is never -0.0
                total = reducers.combine(reducer, dtype, identity, total)
            return result.write(position, total[-1])

        walk.visit(row)
        return result.storage  # type: ignore[return-value]

    def _scan(self, node: Node) -> Storage:
        op, axis, values = node.attr[0], node.attr[1] - len(node.shape), self.array(node.operands[0])
        walk = self.walk(
            self.shape(node.shape), outermost_first(node.layout), [values], reduced=[axis], serial=[axis]
        )
        (values,), result = self._readable(walk, [values]), self._result(node, walk)
        start = reducers.identity(self.builder, op, node.dtype)
        if op == "add" and reducers.rounds(op, node.dtype):  # only -0.0 leaves every first element as it is
            start = (as_number([zero.like(-0.0) for zero in flatten(start)]),)

        def step(position: Position, running: Sequence[Number]) -> Sequence[Number]:
            is_first = self.builder.index(position.indices[axis]).eq(0)
            total = reducers.extend(op, node.dtype, running[0], values.read(position), is_first)
            result.write(position, total)
            return (total,)

        walk.visit(lambda position: walk.carry(position, start, step) and None)
        return result.storage  # type: ignore[return-value]

    def _search(self, node: Node) -> Storage:
        table, needles = self.storage(node.operands[0], in_memory=True), self.array(node.operands[1])
        (count,), (stride,), _ = node.operands[0].layout
        every = range(-len(node.shape), 0)
        walk = self.walk(self.shape(node.shape), every, [needles], serial=every)
        (needles,), result = self._readable(walk, [needles]), self._result(node, walk)

        def entry_at(index: Value) -> Value:
            return table.load(index * self.word(stride), 0, 1)

        length = self.builder.index(self.word(count))
        walk.visit(
            lambda at: result.write(at, search(self.builder, entry_at, length, needles.read(at), node.attr))
        )
        return result.storage  # type: ignore[return-value]

    def _write(self, node: Node) -> Storage:
        old, new, *indices = node.operands
        is_tiny = not indices and isinstance(self.storage(old), Registers) and not self.needs_memory(old)
        storage = self.storage(old, in_memory=not is_tiny)
        if isinstance(storage, Registers):  # those of the old value may still be read
            cells, storage = storage.cells, Registers(self.builder, node.dtype)
            storage.cells.update(cells)
        for waiting, array in list(self._lazy.items()):
            if self._uses[waiting] and any(
                isinstance(p, View) and p.storage is storage for p in parts_of(array)
            ):
                self.storage(waiting)
        window = self.view(storage, new.dtype, node.where, indices, old)
        (values,) = self._operands([new], window.shape)
        if load := self.remembered.get(node):
            self.forwarded[node] = self.store(load, values)
            values = self.view(self.forwarded[node], load.dtype, load.layout)
        every = range(-len(window.shape), 0)
        is_sorted = new.opcode == Opcode.OPAQUE and new.attr.name == SORT and not self.needs_memory(new)
        how: dict[str, Any] = {"serial": every} if window.picks else {"unrolls": is_tiny}
        if is_sorted and new.layout.size <= LONGEST_NETWORK:  # its elements are in registers of their own
            how = {"serial": every, "unrolls": True}
        order = every if window.picks else outermost_first(node.where.take_axes(range(len(every))))
        combine = node.attr and node.attr.combine
        reads = any(isinstance(part, View) and part.storage is storage for part in parts_of(values))
        walk = self.walk(window.shape, order, [values, window], not combine and not reads, **how)
        values, readable = self._readable(walk, [values, window])
        assert isinstance(readable, View)
        if combine:
            values = Formula(combine, new.dtype, window.shape, [readable, values])
        walk.visit(lambda position: readable.write(position, values.read(position)))
        return storage

    def _draw(self, node: Node, draw: Draw, results: dict[int, Node], in_place: Container[Node]) -> None:
        from numfuse.lower.cpu.draws.bulk import draw_in_kernel

        def in_memory(storage: Storage) -> Value:
            assert isinstance(storage, Memory)
            return storage.buffer

        states = []
        for position, old in enumerate(node.operands[: draw.states], 1):
            state = self.storage(old, in_memory=True)
            if results.get(position) not in in_place:
                self.copy(old, copy := self.scratch(old.dtype, self.size(old)), state)
                state = copy
            self.stored[results.get(position, node)] = state
            states.append(in_memory(state))
        given = node.operands[draw.states :]
        parameters = [in_memory(self.storage(n, True)) if n.shape else self.number(n) for n in given]
        out, values = None, results.get(0, node)
        if node.shape:
            self.stored[values] = self.scratch(node.dtype, size := self.size(node))
            out = in_memory(self.stored[values]), self.builder.index(self.word(size))
        if (number := draw_in_kernel(self.builder, draw, states, parameters, node.dtype, out)) is not None:
            self.bind(values, number)

    def _sort(self, node: Node) -> Storage:
        builder, (source, *bounds), name = self.builder, node.operands, node.attr.name
        values, step = self.array(source), source.dtype.itemsize
        if name == SORT and not bounds and node.layout.size <= LONGEST_NETWORK:
            places = np.ndindex(shape := tuple(map(int, source.shape)))
            numbers = [values.read(Position(dict(enumerate(at, -len(shape))))) for at in places]
            registers = Registers(builder, node.dtype)
            for position, number in enumerate(sorted_by_network(flatten(numbers))):
                registers.store(position * step, 0, 1, number)
            return registers
        copy = self.scratch(source.dtype, source.layout.size)
        target = self.view(copy, source.dtype, dense(source.shape, step))
        count = builder.index(self.word(self.size(source)))
        extents = [self.word(extent) for extent in target.shape]
        start: Distance = 0
        if bounds:
            start, stop = map(self.number, bounds)
            extents = [count := greater(stop - start, 0)]
        walk = Walk(builder, self.target, extents, range(-len(extents), 0), [values])
        (values,) = self._readable(walk, [values])

        def move(at: Position) -> None:
            target.write(at, values.read(at.at(-1, at.indices[-1] + start) if bounds else at))

        walk.visit(move)
        memories = [copy]
        if name == ARGSORT:
            memories.append(order := self.scratch(I64, source.layout.size))
            counting = Walk(
                builder, self.target, [count], [-1], [iota := View(Counter(builder), I64, node.shape, (1,))]
            )
            counting.visit(lambda at: View(order, I64, node.shape, (I64.itemsize,)).write(at, iota.read(at)))
        symbol = f"numpy_{'arg' * (name == ARGSORT)}sort_{source.dtype.name}"
        function = Symbol(symbol, address_of_sort(name, source.dtype), is_local=True)
        builder.foreign(function, I32, *(each.buffer for each in memories), count, builder.index(0))
        return memories[-1]

    def _decompose(self, node: Node, results: Sequence[Node]) -> None:
        builder, entries = self.builder, [x for operand in node.operands for x in self._entries(operand)]
        answer = solve_one(builder, self.target, node, entries)
        usual = []
        for result in results:
            registers, step = Registers(builder, result.dtype), component(result.dtype).itemsize
            elements = answer.results[result.attr if node.has_results else 0]
            for position, part in enumerate(flatten(cast(x, result.dtype) for x in elements)):
                registers.store(position * step, 0, 1, part)
            usual += self.packets(result, registers)
        by_numpy = functools.partial(self._call_python, node, results)
        packets = iter(builder.branch(~answer.is_trusted, by_numpy, lambda: usual, unlikely=True))
        self.stored.update((result, self.unpacked(result, packets)) for result in results)

    def _entries(self, node: Node) -> list[Number]:
        """In double precision, and in C order."""
        self.storage(node)
        shape = tuple(map(int, node.shape))
        values = Formula("cast", double_of(node.dtype), shape, [self.array(node)])
        return [values.read(Position(dict(enumerate(at, -len(shape))))) for at in np.ndindex(shape)]

    def _call_python(self, node: Node, results: Sequence[Node] = ()) -> list[Value]:
        """The packets of the results of the node's function. If that raises, the kernel ends."""
        memories = [self.scratch(each.dtype, int(each.layout.size)) for each in results]
        views = [self.view(memory, each.dtype, each.layout) for memory, each in zip(memories, results)]
        views += [self._in_scratch(self.array(each), range(-len(each.shape), 0)) for each in node.operands]
        call, extents = node.attr, node.where.shape if node.window else ()
        if node.has_results:
            call = call._replace(options=(*call.options, tuple(each.attr for each in results)))
        words = [self.word(PythonCall(call, tuple((len(v.shape), v.dtype) for v in views), len(extents)))]
        for view in views:
            assert isinstance(view.storage, Memory)
            words += [view.storage.buffer, *map(int, view.shape), *view.strides]
        self.builder.invoke(
            "raise_from_kernel" if call.stops else "call_from_kernel", *words, *map(self.word, extents)
        )
        return [packet for pair in zip(results, memories) for packet in self.packets(*pair)]


def _long_axes(layout: Layout) -> dict[int, tuple[Int, Int]]:
    """The extent and stride of each axis with several elements, counted from the end."""
    pairs = enumerate(zip(layout.shape, layout.strides), -len(layout.shape))
    return {axis: pair for axis, pair in pairs if pair[0] != 1}
