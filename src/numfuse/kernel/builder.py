"""Builds kernels. It folds, deduplicates and hoists as it goes, so no optimiser has to run afterwards."""

from __future__ import annotations

import contextlib
import functools
import operator
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from numfuse.kernel.ir import EFFECTS, Block, Instr, Kernel, Memory, Symbol
from numfuse.ops.dtypes import BOOL, F64, I64, U64, DType
from numfuse.ops.values import Features, Value, greater, select

_INDEX_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def lanes_of(value: Value) -> int:
    return cast(Instr, value).lanes


class _Scope:
    def __init__(self, floor: int) -> None:
        self.block = Block()
        self.known: dict[tuple[Any, ...], Instr] = {}
        self.floor = floor  # nothing is hoisted above this depth: a branch guards what is in it


class KernelBuilder:
    """Collects the instructions of one kernel. Scalars are splatted where they meet packets."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self._scopes = [_Scope(0)]
        self.count = 0  # instructions in a run, roughly, if each loop of unknown length runs once
        self._scratches: dict[Hashable, int] = {}
        self.active: Value | None = None  # the lanes that hold real data; the others need no rare path

    def finish(self, name: str, threads: int = 1) -> Kernel:
        body = self._scopes[0].block
        _drop_dead(body, set(body.results))
        return Kernel(name, body, threads)

    # Values

    def const(self, number: Any, dtype: DType) -> Value:
        if dtype is F64:
            bits = struct.pack("d", number)
        elif dtype.kind in "iu":
            bits = (int(number) % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little")
        else:
            with np.errstate(all="ignore"):
                bits = np.array(number, dtype).tobytes()
        return self._pure("const", dtype, 1, (), bits)

    def number(self, value: Value) -> Any:
        instr = cast(Instr, value)
        return instr.number if instr.op == "const" else None

    def is_shared(self, value: Value, packet: Value) -> bool:
        return lanes_of(value) == 1 < lanes_of(packet) and not self.features.divides

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.const(number, I64)

    def param(self, position: int, dtype: DType) -> Value:
        return self._pure("param", dtype, 1, (), position)

    def task(self) -> Value:
        return self._pure("task", I64, 1, ())

    def thread(self) -> Value:
        return self._pure("thread", I64, 1, ())

    def emit(self, op: str, dtype: DType, *operands: Any, attr: Any = None) -> Value:
        if dtype is I64 and op in _INDEX_FOLDS and (folded := self._fold_index(op, *operands)) is not None:
            return folded
        if operands[0].dtype is BOOL and (folded := self._fold_condition(op, *operands)) is not None:
            return folded
        lanes = operands[0].lanes
        for operand in operands:
            if operand.lanes != lanes:
                lanes = max(each.lanes for each in operands)
                operands = tuple(self.splat(each, lanes) for each in operands)
                break
        return self._pure(op, dtype, lanes, operands, attr)

    def _fold_condition(self, op: str, *operands: Instr) -> Value | None:
        if op == "select" and operands[0].op == "const":
            return operands[1] if operands[0].number else operands[2]
        if op == "xor" and operands[0].op == operands[1].op == "const":
            return self.const(operands[0].number != operands[1].number, BOOL)
        for one, other in (operands, operands[::-1]) if op in ("and", "or") else ():
            if one.op == "const":
                return other if one.number == (op == "and") else one
        return None

    def _fold_index(self, op: str, left: Instr, right: Instr) -> Value | None:
        if left.op == right.op == "const":
            return self.const(_INDEX_FOLDS[op](int(left.number), int(right.number)), I64)
        neutral = {"add": 0, "sub": 0, "mul": 1}.get(op)
        if right.op == "const" and right.number == neutral:
            return left
        if left.op == "const" and left.number == neutral and op != "sub":
            return right
        return None

    # Lanes

    def splat(self, value: Value, lanes: int) -> Value:
        return value if lanes_of(value) == lanes else self._pure("splat", value.dtype, lanes, (value,))

    def ramp(self, lanes: int, dtype: DType = I64) -> Value:
        return self._pure("ramp", dtype, lanes, ())

    def between(self, low: Value | int, high: Value | int, lanes: int) -> Value:
        return self._pure("between", BOOL, lanes, (self.index(low), self.index(high)))

    def shuffle(self, values: Sequence[Value], positions: Sequence[int]) -> Value:
        if len(values) == 1 and list(positions) == list(range(lanes_of(values[0]))):
            return values[0]
        return self._pure("shuffle", values[0].dtype, len(positions), tuple(values), tuple(positions))

    def any(self, mask: Value) -> Value:
        return mask if lanes_of(mask) == 1 else self._pure("any", BOOL, 1, (mask,))

    def greatest(self, value: Value) -> Value:
        lanes = [self.shuffle([value], [lane]) for lane in range(lanes_of(value))]
        return functools.reduce(greater, lanes)

    def opaque(self, value: Value) -> Value:
        return self._ordered("opaque", value.dtype, lanes_of(value), (value,))

    def exchange(self, value: Value, distance: int) -> Value:
        return self._ordered("exchange", value.dtype, lanes_of(value), (value,), distance)

    def barrier(self) -> None:
        self._ordered("barrier", BOOL, 1, ())

    # Memory

    def buffer(self, position: int, dtype: DType, *, written: bool, unit: int | None = None) -> Value:
        return self._pure("buffer", dtype, 1, (), Memory(position, unit or dtype.itemsize, written))

    def pointer(self, address: Value, dtype: DType) -> Value:
        """The memory at an int64 address. Its indices count bytes."""
        return self._pure("pointer", dtype, 1, (address,), Memory(0, 1, True))

    def moved(self, buffer: Value) -> Value:
        """The buffer where its parameter now says that it is."""
        return self._ordered("buffer", buffer.dtype, 1, (), cast(Instr, buffer).attr)

    def scratch(
        self,
        length: Value,
        dtype: DType,
        name: Hashable = None,
        times: int = 1,
        spare: int = 0,
        unit: int = 0,
    ) -> Value:
        """Room for `length * times + spare` elements. Calls with one `name` get the same memory."""
        with self.outermost():  # it belongs to the task, not to a branch
            length = length * times + spare
        position = self._scratches.setdefault(object() if name is None else name, len(self._scratches) + 1)
        return self._pure("scratch", dtype, 1, (length,), Memory(position, unit or dtype.itemsize, True))

    def variable(self, dtype: DType) -> Value:
        """Memory for one number, which is zero when the task starts."""
        memory = self.scratch(self.index(1), dtype)
        with self.outermost():
            self.store(memory, self.index(0), self.const(0, dtype))
        return memory

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Within this, instructions go before all the loops and branches that are open."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        try:
            yield
        finally:
            self._scopes = scopes

    def load(self, buffer: Value, index: Value, lanes: int = 1, mask: Value | None = None) -> Value:
        """Load consecutive elements, or gather them if `index` is a packet."""
        op = "gather" if lanes_of(index) > 1 else "load"
        operands = (buffer, index) if mask is None else (buffer, index, self.splat(mask, lanes))
        place = self._ordered if cast(Instr, buffer).attr.written else self._pure
        return place(op, buffer.dtype, lanes, operands)

    def store(
        self, buffer: Value, index: Value, value: Value, mask: Value | None = None, streaming: bool = False
    ) -> None:
        """Store consecutive elements, or scatter them if `index` is a packet."""
        op = "scatter" if lanes_of(index) > 1 else "store"
        operands = (buffer, index, value) if mask is None else (buffer, index, value, mask)
        self._ordered(op, buffer.dtype, lanes_of(value), operands, streaming)

    def prefetch(self, buffer: Value, index: Value) -> None:
        self._ordered("prefetch", buffer.dtype, 1, (buffer, index))

    def invoke(self, name: str, *words: Value | int) -> None:
        self._ordered("invoke", BOOL, 1, tuple(map(self.index, words)), name)

    def foreign(self, function: Symbol, dtype: DType, *arguments: Value) -> Value:
        return self._ordered("foreign", dtype, 1, arguments, function)

    def run(self, kernel: Value, first: int) -> None:
        self._ordered("run", BOOL, 1, (kernel,), first)

    def address(self, of: Value | Symbol) -> Value:
        return self._pure("location", U64, 1, *(((), of) if isinstance(of, Symbol) else ((of,),)))

    # Control flow

    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        initial: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
        exits: bool = False,
    ) -> list[Value]:
        """Run `body(index, carried)` for `range(start, stop, step)`, and return what it carried last.

        Whatever does not depend on the loop, loads included, runs even if the loop is empty. If `body` turns
        a carried scalar into a packet, it is built again, and starts from a packet. With `exits`, the first
        carried value says whether to go on.
        """
        operands = (self.index(start), self.index(stop), self.index(step), *initial)
        before = self.count
        block = self._block([operands[0], *initial], lambda i, *carried: body(i, list(carried)), hoists=True)
        if any(result.lanes > lanes_of(first) for result, first in zip(block.results, initial)):
            self._scopes.pop()
            widened = [self.splat(x, max(r.lanes, lanes_of(x))) for r, x in zip(block.results, initial)]
            return self.loop(start, stop, step, widened, body, exits)
        block.results = [
            cast(Instr, self.splat(r, a.lanes)) for r, a in zip(block.results, block.arguments[1:])
        ]
        self._scopes.pop()
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            self.count = before + (self.count - before) * len(range(start, stop, step))
        return self._structured("loop", operands, (block,), block.results, exits)

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
        unlikely: bool = False,
    ) -> list[Value]:
        blocks = []
        for body in (then, otherwise):
            blocks.append(self._block([], body, hoists=False))
            self._scopes.pop()
        return self._structured("if", (condition,), tuple(blocks), blocks[0].results, unlikely)

    def retry(
        self,
        most: int,
        done: Value,
        initial: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        lanes = max(map(lanes_of, (done, *initial)))

        def step(index: Value, state: list[Value]) -> list[Value]:
            def attempt() -> list[Value]:
                return [select(state[0], old, new) for old, new in zip(state, body(index, state[1:]))]

            return self.branch(self.any(~state[0]), attempt, lambda: state)

        return self.loop(0, most, 1, [self.splat(value, lanes) for value in (done, *initial)], step)[1:]

    def rarely(
        self, when: Value, usual: Sequence[Value], routine: Callable[..., Sequence[Value]], *arguments: Value
    ) -> Sequence[Value]:
        callee = _routine(routine, tuple(argument.dtype for argument in arguments), self.features)
        lanes = max(map(lanes_of, (when, *usual, *arguments)))
        if self.active is not None and lanes_of(self.active) == lanes:
            when = when & self.active
        usual = [self.splat(value, lanes) for value in usual]
        operands = tuple(self.splat(argument, lanes) for argument in arguments)

        def slow_path() -> list[Value]:
            results = self._structured("call", operands, (), usual, callee)
            return [select(when, result, value) for result, value in zip(results, usual)]

        return self.branch(self.any(when), slow_path, lambda: usual, unlikely=True)

    def _block(self, like: Sequence[Any], body: Callable[..., Any], hoists: bool) -> Block:
        """Open a scope and fill it with `body`. The caller closes it."""
        depth = len(self._scopes)
        scope = _Scope(self._scopes[-1].floor if hoists else depth)
        self._scopes.append(scope)
        scope.block.arguments = [Instr(self, "argument", v.dtype, v.lanes, (), None, depth) for v in like]
        scope.block.results = list(body(*scope.block.arguments) or ())
        return scope.block

    def _structured(
        self,
        op: str,
        operands: tuple[Any, ...],
        blocks: tuple[Block, ...],
        like: Sequence[Any],
        attr: Any = None,
    ) -> list[Value]:
        instr = self._ordered(op, BOOL, operands[0].lanes, operands, attr)
        instr.blocks = blocks
        return [self._ordered("result", v.dtype, v.lanes, (instr,), k) for k, v in enumerate(like)]

    # Placement

    def _pure(self, op: str, dtype: DType, lanes: int, operands: tuple[Any, ...], attr: Any = None) -> Instr:
        """The instruction, in the outermost block that has its operands."""
        depth = 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        key = (op, dtype, lanes, attr, *operands)
        scope = self._scopes[depth]
        instr = scope.known.get(key)
        floor = self._scopes[-1].floor
        if instr is None and floor > depth and operands and op not in ("splat", "scratch"):
            depth, scope = floor, self._scopes[floor]
            instr = scope.known.get(key)
        if instr is None:
            instr = scope.known[key] = Instr(self, op, dtype, lanes, operands, attr, depth)
            scope.block.instrs.append(instr)
            self.count += 1
        return instr

    def _ordered(
        self, op: str, dtype: DType, lanes: int, operands: tuple[Any, ...], attr: Any = None
    ) -> Instr:
        instr = Instr(self, op, dtype, lanes, operands, attr, len(self._scopes) - 1)
        self._scopes[-1].block.instrs.append(instr)
        self.count += 1
        return instr


@functools.cache
def _routine(
    function: Callable[..., Sequence[Value]], dtypes: tuple[DType, ...], features: Features
) -> Kernel:
    builder = KernelBuilder(features)
    body = builder._scopes[0].block
    body.arguments = [Instr(builder, "argument", dtype, 1, (), None, 0) for dtype in dtypes]
    body.results = cast(list[Instr], list(function(*body.arguments)))
    return builder.finish(function.__name__.strip("_"))


def _drop_dead(block: Block, live: set[Instr]) -> None:
    kept = []
    for instr in reversed(block.instrs):
        if (
            instr in live
            or instr.op in EFFECTS
            or any(i.op in EFFECTS for b in instr.blocks for i in b.walk())
        ):
            live.update(instr.operands)
            for inner in instr.blocks:
                live.update(inner.results)
                _drop_dead(inner, live)
            kept.append(instr)
    block.instrs = kept[::-1]
