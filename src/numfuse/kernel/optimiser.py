"""A builder for users' loops, whose code is not as tidy as a lowering's own.

It folds more, turns tiny branches into selects, moves invariant arithmetic out of branches, and knows what
memory holds: a load is shared, hoisted or replaced by the value that was stored.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from numfuse.errors import NOWHERE, Source
from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.kernel.ir import Block, Instr, Kernel, Purpose, Symbol, is_memory
from numfuse.kernel.liveness import prune
from numfuse.ops.dtypes import BOOL, F32, F64, I64, DType
from numfuse.ops.values import Features, Value, select

_FOLDS: dict[str, Callable[..., Any]] = {"convert": lambda x: x, "min": min, "max": max}
_FOLDS |= {op: getattr(operator, op) for op in ("eq", "ne", "lt", "le", "add", "sub", "mul", "xor")}
_FOLDS |= {"and": operator.and_, "or": operator.or_}
_CHEAP = frozenset({*_FOLDS, "select", "shl", "shr", "neg", "abs", "bitcast"})
_LONGEST_SELECTED = 6  # instructions in the arms of a branch
_MOST_STORED = 12  # values that are remembered for each memory
_GUARDED = frozenset({"load", "gather", "lookup", "div", "rem", "modulo", "quotient", "abandon"})


def memory_of(buffer: Value) -> Hashable:
    """Two accesses can touch the same byte only if their buffers have the same key."""
    instr = cast(Instr, buffer)
    return instr.op, instr.attr.position


def may_be_written(buffer: Value) -> bool:
    return bool(cast(Instr, buffer).attr.written)


class _Contents(NamedTuple):
    version: int
    depth: int  # of the block that made this version
    stored: Mapping[tuple[Instr | None, int], Value] = {}  # by a base and a distance from it


class OptimisingBuilder(KernelBuilder):
    def __init__(self, features: Features) -> None:
        super().__init__(features)
        self.source = NOWHERE  # of what is being built
        self.sources: dict[Instr, Source] = {}
        self._versions = itertools.count(1)
        self._memories: dict[Hashable, _Contents] = {None: _Contents(0, 0)}  # None stands for all others
        self._loop_depth = 0  # of the innermost loop's body, but 0 where hoisting would not pay

    def finish(self, name: str, threads: int = 1) -> Kernel:
        prune(body := self._scopes[0].block)
        return Kernel(name, body, threads)

    @property
    def scratch_count(self) -> int:
        """The position of the latest scratch memory."""
        return len(self._scratches)

    def copy(self, instr: Instr, operands: Sequence[Value]) -> Value:
        """An instruction like `instr`, which has neither blocks nor effects, and reads no memory."""
        if instr.op in ("const", "param", "location", "ramp", "task", "splat", "shuffle", "any", "between"):
            return self._pure(instr.op, instr.dtype, instr.lanes, tuple(operands), instr.attr)
        return self.emit(instr.op, instr.dtype, *operands, attr=instr.attr)

    # Folding

    def emit(self, op: str, dtype: DType, *operands: Any, attr: Any = None) -> Value:
        folded = self._fold(op, dtype, *operands)
        return super().emit(op, dtype, *operands, attr=attr) if folded is None else folded

    def _fold(self, op: str, dtype: DType, *operands: Instr) -> Value | None:
        first, last = operands[0], operands[-1]
        if (
            first.op == last.op == "const"
            and first.dtype.kind != "f"
            and op in _FOLDS
            and dtype.itemsize != 2
        ):
            return self.const(_FOLDS[op](*(int(each.number) for each in operands)), dtype)
        if op == "mul" and all(x.op == "convert" and x.operands[0].dtype == BOOL for x in operands):
            return (first.operands[0] & last.operands[0]).convert(dtype)
        if dtype == I64 and op in ("add", "sub", "mul") and first.lanes == last.lanes == 1:
            return self._move_constant_out(op, first, last)
        if op == "convert" and first.op == "const" and (first.dtype, dtype) == (F64, F32):
            return self.const(first.number, dtype)
        if op == "bitcast" and first.op == "const":
            return self._pure("const", dtype, 1, (), first.attr)
        if op == "select" and dtype.kind == "f" and (known := self.knows(first)) is not None:
            return self.splat(operands[1] if known else last, max(each.lanes for each in operands))
        if op == "select" and operands[1] is last and first.lanes <= last.lanes:
            return last
        if op == "select" and dtype == BOOL and last.op == "const" and not last.number:
            return first & operands[1]
        if op == "select" and dtype == BOOL and operands[1].op == "const" and operands[1].number:
            return first | last
        if op == "xor" and last.op == "const" and not last.number:
            return first
        if op == "xor" and first.op == "xor" and first.operands[1] is last:
            return first.operands[0]
        if (
            first.op == "convert"
            and first.dtype.kind != "f"
            and (inner := first.operands[0]).dtype.kind != "f"
        ):
            if op == "convert" and dtype.kind != "f" and dtype.itemsize <= first.dtype.itemsize:
                return inner.convert(dtype)
            if op == "ne" and inner.dtype == BOOL and last.op == "const" and not last.number:
                return inner
        return None

    def assume(self, condition: Value, holds: bool) -> None:
        """For the rest of this block."""
        instr = cast(Instr, condition)
        self._scopes[-1].known["is", instr] = cast(Instr, self.const(holds, BOOL))
        if instr.op == "xor" and instr.operands[1].op == "const":
            self.assume(instr.operands[0], not holds)
        elif instr.op == ("and" if holds else "or"):
            for operand in instr.operands:
                self.assume(operand, holds)
        elif instr.op in ("lt", "le") and not holds and instr.operands[0].dtype.kind != "f":
            self.assume(self.emit("le" if instr.op == "lt" else "lt", BOOL, *instr.operands[::-1]), True)

    def knows(self, condition: Value) -> bool | None:
        found = (scope.known.get(("is", condition)) for scope in self._scopes)
        return next((bool(each.number) for each in found if each is not None), None)

    def _move_constant_out(self, op: str, left: Instr, right: Instr) -> Value | None:
        """Neighbouring elements then share all of an address but its last term."""
        if left.op == "const" and op != "sub":
            return right.native(op, left)
        (base, constant), (other, added) = _split(left), _split(right)
        if base is not None and other is None:
            if op == "mul":
                return base * added + constant * added if constant else None if added else right
            return base + (constant + added * (1 if op == "add" else -1)) if constant or op == "sub" else None
        if op != "add" or base is None or other is None:
            return None
        if (constant and left.depth >= right.depth) or (added and right.depth >= left.depth):
            return base + other + (constant + added)
        return None

    # Memory

    def load(self, buffer: Value, index: Value, lanes: int = 1, mask: Value | None = None) -> Value:
        if not may_be_written(buffer):
            return super().load(buffer, index, lanes, mask)
        contents = self._contents(memory_of(buffer))
        known = contents.stored.get(_split(index))
        if known is not None and mask is None and (known.dtype, lanes_of(known)) == (buffer.dtype, lanes):
            return known
        operands = (buffer, index) if mask is None else (buffer, index, self.splat(mask, lanes))
        op = "gather" if lanes_of(index) > 1 else "load"
        return self._pure(op, buffer.dtype, lanes, operands, contents.version, contents.depth)

    def store(
        self, buffer: Value, index: Value, value: Value, mask: Value | None = None, streaming: bool = False
    ) -> None:
        super().store(buffer, index, value, mask, streaming)
        memory, unit, (base, start) = memory_of(buffer), cast(Instr, buffer).attr.unit, _split(index)

        stored = {}
        if lanes_of(value) == 1:
            old = [*self._contents(memory).stored.items()][-_MOST_STORED:]
            stored = {
                at: x for at, x in old if at[0] is base and abs(at[1] - start) * unit >= x.dtype.itemsize
            }
            stored |= {(base, start): value} if mask is None else {}
        self._forget([memory], stored)

    def invoke(self, name: str, *words: Value | int) -> None:
        super().invoke(name, *words)
        self._forget(memory_of(x) for x in words if isinstance(x, Value) and is_memory(x))

    def foreign(self, function: Symbol, dtype: DType, *arguments: Value) -> Value:
        result = super().foreign(function, dtype, *arguments)
        given = [memory_of(x) for x in arguments if is_memory(x)]
        self._forget(given if function.is_local else list(self._memories))  # it may know of any memory
        return result

    def _contents(self, memory: Hashable) -> _Contents:
        return self._memories.get(memory, self._memories[None])

    def _forget(
        self, memories: Iterable[Hashable], stored: Any = _Contents._field_defaults["stored"]
    ) -> None:
        contents = _Contents(next(self._versions), len(self._scopes) - 1, stored)
        self._memories = self._memories | dict.fromkeys(memories, contents)

    # Control flow

    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        initial: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
        exits: bool = False,
        unchanged: Iterable[Value] = (),
    ) -> list[Value]:
        """The loop may write any memory but that of the `unchanged` buffers."""
        kept = {None: self._memories[None]} | {m: self._contents(m) for m in map(memory_of, unchanged)}
        outer = self._loop_depth

        def one_round(index: Value, carried: list[Value]) -> Sequence[Value]:
            self._memories, self._loop_depth = kept, len(self._scopes) - 1
            self._forget([None])
            return body(index, carried)

        results = super().loop(start, stop, step, initial, one_round, exits)
        self._memories, self._loop_depth = kept, outer
        self._forget([None])
        return results

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
        unlikely: bool | Purpose = False,
    ) -> list[Value]:
        if (known := self.number(condition)) is not None and unlikely is not Purpose.ATTEMPT:
            return list((then if known else otherwise)() or ())
        before, outer, blocks = self._memories, self._loop_depth, []
        changed: list[Hashable] = []

        def arm(holds: bool) -> Sequence[Value] | None:
            if not unlikely:
                self.assume(condition, holds)
            return then() if holds else otherwise()

        for holds in (True, False):
            self._loop_depth = 0 if holds and unlikely not in (False, Purpose.ATTEMPT) else outer
            blocks.append(self._block([], functools.partial(arm, holds), hoists=False))
            self._scopes.pop()
            after, self._memories = self._memories, before
            changed += [m for m in before | after if after.get(m, after[None]) is not self._contents(m)]
        self._loop_depth = outer
        self._forget(changed)
        instrs = [instr for block in blocks for instr in block.instrs]
        if unlikely or len(instrs) > _LONGEST_SELECTED or any(each.op not in _CHEAP for each in instrs):
            return self._structured("if", (condition,), tuple(blocks), blocks[0].results, unlikely)
        return [select(condition, *pair) for pair in zip(*map(self._inline, blocks))]

    def _inline(self, block: Block) -> list[Value]:
        copies: dict[Instr, Value] = {}
        for instr in block.instrs:
            copies[instr] = self.copy(instr, [copies.get(each, each) for each in instr.operands])
        return [copies.get(each, each) for each in block.results]

    def call(self, routine: Kernel, arguments: Sequence[Value]) -> list[Value]:
        results = [self.splat(self.const(0, x.dtype), lanes_of(arguments[0])) for x in routine.body.results]
        return self._structured("call", tuple(arguments), (), results, routine)

    def once(self, key: tuple[Any, ...], make: Callable[[], Value]) -> Value:
        """What `make` gave for that key, if it has run on every path to here."""
        for scope in self._scopes:
            if key in scope.known:
                return scope.known[key]
        return self._scopes[-1].known.setdefault(key, cast(Instr, make()))

    def subscript(self, axis: Hashable, *operands: Value) -> Value:
        return self._pure("subscript", I64, 1, operands, axis)

    def abandon(self, condition: Value) -> None:
        """It is hoisted like a load, so it stays ahead of any load that has the operands of its condition."""
        if self.number(condition) is None or self.number(condition):
            self._pure("abandon", BOOL, 1, (condition,))

    def spend(self, work: Value, polls: bool = True) -> None:
        self._ordered("spend", BOOL, 1, (work,), polls)

    def entry(self, kernel: Kernel) -> Value:
        return self._pure("entry", I64, 1, (), kernel)

    # Placement

    def _pure(
        self, op: str, dtype: DType, lanes: int, operands: tuple[Any, ...], attr: Any = None, depth: int = 0
    ) -> Instr:
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        key = (op, dtype, lanes, attr, *operands)
        for scope in self._scopes[depth:]:
            if (instr := scope.known.get(key)) is not None:
                return instr
        is_invariant = depth < self._loop_depth and op not in _GUARDED
        if operands and not is_invariant and op not in ("splat", "scratch"):
            depth = max(depth, self._scopes[-1].floor)
        scope = self._scopes[depth]
        instr = scope.known[key] = Instr(self, op, dtype, lanes, operands, attr, depth)
        scope.block.instrs.append(instr)
        self.count += 1
        self.sources[instr] = self.source
        return instr

    def _ordered(
        self, op: str, dtype: DType, lanes: int, operands: tuple[Any, ...], attr: Any = None
    ) -> Instr:
        self.sources[instr := super()._ordered(op, dtype, lanes, operands, attr)] = self.source
        return instr


def _split(index: Value) -> tuple[Instr | None, int]:
    instr = cast(Instr, index)
    if instr.op == "const":
        return None, int(instr.number)
    if instr.op == "add" and instr.operands[1].op == "const":
        base, distance = _split(instr.operands[0])
        return base, distance + int(instr.operands[1].number)
    return instr, 0
