"""Kernel IR to LLVM IR text.

A kernel becomes `i64 kernel(ptr parameters, i64 task)`, which returns 0, or why it failed. A routine
becomes `void name(i64 lanes, ptr argument..., ptr result...)`, a module of its own that kernels link to.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from numfuse.backends.cpu.accesses import Accessor, Preheader, stored
from numfuse.backends.cpu.host import Processor
from numfuse.backends.cpu.writer import constants, element, literal, mangled, vector
from numfuse.kernel.ir import Block, Instr, Kernel, Purpose, is_memory
from numfuse.ops.dtypes import F64
from numfuse.ops.values import NATIVE

# Without these LLVM splits 512-bit vectors in two on processors that it thinks prefer 256 bits.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_STACK_BYTES = 32 << 10  # of scratch memory; the rest is on the heap
_FUEL = 1 << 19  # instructions, roughly, between two looks at the clock
_METADATA = '!0 = !{i32 1}\n!1 = !{!"branch_weights", i32 1, i32 100000}\n'


class Module(NamedTuple):
    symbol: str
    text: str
    needs: tuple[Module, ...] = ()
    is_optimised: bool = False  # by a few of LLVM's passes


def emit_kernel(kernel: Kernel, processor: Processor) -> Module:
    emitter = _Emitter(processor)
    emitter.is_optimised = any(instr.op in ("spend", "entry") for instr in kernel.body.walk())
    emitter.kernel(kernel, "kernel")
    return emitter.module("kernel")


@functools.cache
def _emit_routine(routine: Kernel, processor: Processor) -> Module:
    emitter, body = _Emitter(processor), routine.body
    values = [*body.arguments, *body.results]

    def each_lane(lane: str, _: list[str]) -> list[str]:
        slots = [
            emitter.let(f"getelementptr {stored(v)}, ptr %p{k}, i64 {lane}") for k, v in enumerate(values)
        ]
        for argument, slot in zip(body.arguments, slots):
            emitter.names[argument] = emitter.read(argument, slot)
        emitter.block(body)
        for result, slot in zip(body.results, slots[len(body.arguments) :]):
            emitter.write(result, slot)
        return []

    emitter.counted("0", "%lanes", "1", [], each_lane)
    emitter.lines.append("  ret void")
    digest = hashlib.sha256("".join([*emitter.lines, *emitter.globals.values()]).encode()).hexdigest()[:12]
    symbol = f"{routine.name}_{digest}"
    pointers = "".join(f", ptr %p{k}" for k in range(len(values)))
    emitter.define(f"void @{symbol}(i64 %lanes{pointers})")
    return emitter.module(symbol)


def _is_long(number: Any) -> bool:
    """Whether it is a float64 with more bits than an instruction can hold."""
    return number.dtype == F64 and any(number.tobytes()[:4])


def _known_bytes(scratch: Instr) -> int | None:
    (length,) = scratch.operands
    return int(length.number) * scratch.dtype.itemsize if length.op == "const" else None


class _Emitter(Accessor):
    def __init__(self, processor: Processor) -> None:
        super().__init__(processor)
        self.heap: list[str] = []
        self.exits: dict[int, list[str]] = {}  # the ways out, by how much of `heap` they have to free
        self.stack_bytes = 0
        self.spare, self.spare_bytes = "", 0  # the stack's room for scratch of unknown length...
        self.spent = "0"  # ...and how much of that is taken
        self.results: dict[Instr, list[str]] = {}
        self.needs: dict[str, Module] = {}
        self.functions: list[str] = []
        self.is_optimised = False
        self.fuel = ""  # where the work that is left until the next poll is kept
        self.abandoned = ""  # the label to which an attempt gives way

    def define(self, signature: str) -> None:
        body = "\n".join(["entry:", *self.stack, *self.lines])
        self.functions.append(f"define {signature} {_ATTRIBUTES} {{\n{body}\n}}")

    def module(self, symbol: str) -> Module:
        text = "\n".join([*self.functions, *self.globals.values(), _METADATA])
        return Module(symbol, text, tuple(self.needs.values()), self.is_optimised)

    def kernel(self, kernel: Kernel, symbol: str) -> None:
        known = (_known_bytes(instr) or 0 for instr in kernel.body.instrs if instr.op == "scratch")
        self.spare_bytes = max(_STACK_BYTES - sum(known), 0)
        self.block(kernel.body)
        self.leave()
        self.epilogue()
        self.define(f"i64 @{symbol}(ptr %parameters, i64 %task)")

    def block(self, block: Block) -> list[str]:
        outer = self.note_lookups(block.instrs)
        for instr in block.instrs:
            emit = self.native if instr.op in NATIVE else getattr(self, f"_{instr.op}")
            self.names[instr] = emit(instr)
        self.columns = outer
        return [self.names[result] for result in block.results]

    def way_out(self, status: str) -> str:
        """The label to which this block branches in order to return `status`."""
        self.exits.setdefault(len(self.heap), []).append(f"[{status}, %{self.label}]")
        return f"label %exit{len(self.heap)}"

    def leave(self, status: str = "0") -> None:
        self.lines.append(f"  br {self.way_out(status)}")

    def epilogue(self) -> None:
        """One chain of frees for all ways out, since a copy for each would grow with the square."""
        while True:
            self.start(f"exit{len(self.heap)}")
            status = self.let(f"phi i64 {', '.join(self.exits[len(self.heap)])}")
            if not self.heap:
                break
            self.call("void", "free", ("ptr", self.heap.pop()))
            self.leave(status)
        if self.streams:  # streaming stores are weakly ordered, and another thread may read them next
            if self.processor.is_x86:  # a full fence would wait until they have reached memory
                self.call("void", "llvm.x86.sse.sfence")
            else:
                self.lines.append("  fence seq_cst")
        self.lines.append(f"  ret i64 {status}")

    def leave_if(self, condition: str, status: str) -> None:
        (fine,) = self.labels("fine")
        self.lines.append(f"  br i1 {condition}, {self.way_out(status)}, label %{fine}, !prof !1")
        self.start(fine)

    # Values

    def _const(self, instr: Instr) -> str:
        return literal(instr.number)

    def _task(self, instr: Instr) -> str:
        return "%task"

    def _param(self, instr: Instr) -> str:
        return self.read(instr, self.let(f"getelementptr i64, ptr %parameters, i64 {instr.attr}"))

    def _result(self, instr: Instr) -> str:
        return self.results[instr.operands[0]][instr.attr]

    def _overflows(self, instr: Instr) -> str:
        operands = (("i64", self.names[each]) for each in instr.operands)
        both = self.call("{i64, i1}", f"llvm.s{instr.attr}.with.overflow.i64", *operands)
        return self.let(f"extractvalue {{i64, i1}} {both}, 1")

    def _opaque(self, instr: Instr) -> str:
        (value,) = instr.operands
        fence = f"llvm.arithmetic.fence.{mangled(element(instr.dtype), instr.lanes)}"
        return self.call(self.type(instr), fence, (self.type(value), self.names[value]))

    # Lanes

    def _splat(self, instr: Instr) -> str:
        (value,) = instr.operands
        if value.op == "const" and self.processor.is_arm and _is_long(value.number):
            # NEON would build it in the loop, by five instructions. One that is loaded is at worst reloaded.
            name = f"number{value.number.tobytes().hex()}"
            self.globals[name] = f"@{name} = private constant {self.typed(value)}"
            loaded = self.let(f"load {self.type(value)}, ptr @{name}")
            return self.broadcast(element(value.dtype), loaded, instr.lanes)
        if value.op == "const":
            return f"splat ({self.typed(value)})"
        return self.broadcast(element(value.dtype), self.names[value], instr.lanes)

    def _ramp(self, instr: Instr) -> str:
        return constants(element(instr.dtype), range(instr.lanes)) if instr.lanes > 1 else "0"

    def _between(self, instr: Instr) -> str:
        lanes, mask = instr.lanes, self.type(instr)
        if self.processor.target.cheap_masks and lanes <= 32:  # mask registers are loaded from integers
            low, high = (self.let(f"shl i64 -1, {self.names[bound]}") for bound in instr.operands)
            bits = self.let(f"and i64 {low}, {self.let(f'xor i64 {high}, -1')}")
            return self.let(f"bitcast i{lanes} {self.let(f'trunc i64 {bits} to i{lanes}')} to {mask}")
        name = "i32" if 4 * lanes <= self.processor.target.vector_bytes else "i16"
        low, high = (
            self.broadcast(name, self.let(f"trunc {self.typed(bound)} to {name}"), lanes)
            for bound in instr.operands
        )
        ramp = f"{vector(name, lanes)} {constants(name, range(lanes))}"
        return self.let(
            f"and {mask} {self.let(f'icmp sge {ramp}, {low}')}, {self.let(f'icmp slt {ramp}, {high}')}"
        )

    def _any(self, instr: Instr) -> str:
        (mask,) = instr.operands
        return self.any_lane(self.names[mask], mask.lanes)

    def _shuffle(self, instr: Instr) -> str:
        name, first, positions = element(instr.dtype), instr.operands[0], instr.attr
        if instr.lanes == 1:
            source = instr.operands[positions[0] // first.lanes]
            if source.lanes == 1:
                return self.names[source]
            return self.let(f"extractelement {self.typed(source)}, i32 {positions[0] % first.lanes}")
        if first.lanes == 1:
            return self.packet_of(name, [self.names[instr.operands[position]] for position in positions])
        if len(instr.operands) <= 2:
            return self.pick(name, first.lanes, self.names[first], self.names[instr.operands[-1]], positions)
        width = min(instr.lanes, self.processor.target.vector_bytes // instr.dtype.itemsize)
        registers = [piece for operand in instr.operands for piece in self.split(operand, width)]
        starts = range(0, instr.lanes, width)
        return self.join(
            name, width, [self._blend(name, registers, positions[k : k + width]) for k in starts]
        )

    def _blend(self, name: str, registers: list[str], positions: Sequence[int]) -> str:
        """One register picked from many, by a chain of the two-source shuffles that processors have."""
        width = len(positions)
        first, *others = sorted({position // width for position in positions})
        packet = registers[first]
        picks = [p % width if p // width == first else "poison" for p in positions]
        for source in others or [first]:
            picks = [width + p % width if p // width == source else pick for p, pick in zip(positions, picks)]
            packet = self.pick(name, width, packet, registers[source], picks)
            picks = [pick if pick == "poison" else lane for lane, pick in enumerate(picks)]
        return packet

    # Memory

    def _buffer(self, instr: Instr) -> str:
        slot = self.let(f"getelementptr i64, ptr %parameters, i64 {instr.attr.position}")
        return self.let(f"load ptr, ptr {slot}")

    def _pointer(self, instr: Instr) -> str:
        return self.let(f"inttoptr {self.typed(instr.operands[0])} to ptr")

    def _scratch(self, instr: Instr) -> str:
        (length,), nbytes = instr.operands, _known_bytes(instr)
        if nbytes is not None and self.stack_bytes + nbytes < _STACK_BYTES:
            self.stack_bytes += nbytes
            return self.slot(f"[{nbytes} x i8]", min(64, 1 << nbytes.bit_length()))
        # What is left of the stack comes first, since threads that share a heap wait for each other.
        self.spare = self.spare or self.slot(f"[{self.spare_bytes} x i8]")
        size = self.let(f"add i64 {self.let(f'mul {self.typed(length)}, {instr.dtype.itemsize}')}, 64")
        fits = self.let(f"icmp ule i64 {size}, {self.let(f'sub i64 {self.spare_bytes}, {self.spent}')}")
        on_stack = self.let(f"getelementptr i8, ptr {self.spare}, i64 {self.spent}")
        self.spent = self.let(
            f"select i1 {fits}, i64 {self.let(f'add i64 {self.spent}, {size}')}, i64 {self.spent}"
        )
        (on_heap,) = self.either(
            fits, lambda: ["null"], lambda: [self.call("ptr", "malloc", ("i64", size))], ["ptr"]
        )
        pointer = self.let(f"select i1 {fits}, ptr {on_stack}, ptr {on_heap}")
        self.leave_if(self.let(f"icmp eq ptr {pointer}, null"), "1")
        self.heap.append(on_heap)
        past = self.let(f"getelementptr i8, ptr {pointer}, i64 63")
        return self.call("ptr", "llvm.ptrmask.p0.i64", ("ptr", past), ("i64", "-64"))

    def _load(self, instr: Instr) -> str:
        loaded = super()._load(instr)
        is_exposed = self.is_optimised and instr.operands[0].op == "scratch"
        # To LLVM's passes, what `np.empty` holds could pass a check and then be another number.
        return self.let(f"freeze {self.type(instr)} {loaded}") if is_exposed else loaded

    # Control flow

    def _loop(self, instr: Instr) -> str:
        (block,) = instr.blocks

        def body(index: str, carried: list[str]) -> list[str]:
            self.names.update(zip(block.arguments, [index, *carried]))
            return self.block(block)

        start, stop, step = (self.names[bound] for bound in instr.operands[:3])
        initial = [(self.type(value), self.names[value]) for value in instr.operands[3:]]
        outer, is_opaque = self.preheader, not self.is_optimised
        self.preheader = Preheader(len(self.lines), block.arguments[0].depth, {}) if is_opaque else None
        self.lines.append("")
        self.results[instr] = self.counted(start, stop, step, initial, body, instr.attr, is_opaque)
        self.preheader = outer
        return ""

    def _if(self, instr: Instr) -> str:
        then, otherwise = (functools.partial(self.block, block) for block in instr.blocks)
        kinds = [self.type(like) for like in instr.blocks[0].results]
        is_attempt = instr.attr is Purpose.ATTEMPT

        def attempt() -> list[str]:
            self.abandoned = self.otherwise
            return then()

        arms = (attempt if is_attempt else then, otherwise if kinds or instr.blocks[1].instrs else None)
        is_rare = bool(instr.attr) and not is_attempt
        self.results[instr] = self.either(self.names[instr.operands[0]], *arms, kinds, is_rare)
        return ""

    def _abandon(self, instr: Instr) -> str:
        (fine,), condition = self.labels("fine"), self.typed(instr.operands[0])
        self.lines.append(f"  br {condition}, label %{self.abandoned}, label %{fine}, !prof !1")
        self.start(fine)
        return ""

    def _spend(self, instr: Instr) -> str:
        if not self.fuel:
            self.fuel = self.slot("i64")
            self.stack.append(f"  store i64 {_FUEL}, ptr {self.fuel}")
        left = self.let(f"sub i64 {self.let(f'load i64, ptr {self.fuel}')}, {self.names[instr.operands[0]]}")
        self.lines.append(f"  store i64 {left}, ptr {self.fuel}")

        def refuel() -> list[str]:
            self._call_runtime("poll_from_kernel", "null", 0)
            self.lines.append(f"  store i64 {_FUEL}, ptr {self.fuel}")
            return []

        if instr.attr:
            self.either(self.let(f"icmp slt i64 {left}, 0"), refuel, list, unlikely=True)
        return ""

    def _entry(self, instr: Instr) -> str:
        other, symbol = _Emitter(self.processor), f"{instr.attr.name}{len(self.functions)}"
        other.globals, other.tables, other.needs = self.globals, self.tables, self.needs
        other.is_optimised = True
        other.kernel(instr.attr, symbol)
        self.functions += other.functions
        return self.let(f"ptrtoint ptr @{symbol} to i64")

    def _invoke(self, instr: Instr) -> str:
        words = self.slot(f"[{len(instr.operands)} x i64]")
        for position, word in enumerate(instr.operands):
            kind = "ptr" if is_memory(word) else "i64"
            address = self.let(f"getelementptr i64, ptr {words}, i64 {position}")
            self.lines.append(f"  store {kind} {self.names[word]}, ptr {address}")
        self._call_runtime(instr.attr, words, len(instr.operands))
        return ""

    def _call_runtime(self, name: str, words: str, count: int) -> None:
        arguments = ("ptr", words), ("i64", str(count)), ("ptr", "%parameters"), ("i64", "%task")
        status = self.call("i64", name, *arguments)
        if name == "raise_from_kernel":  # so nothing has to be kept across the call
            self.leave(status)
            self.start(*self.labels("never"))
        else:
            self.leave_if(self.let(f"icmp ne i64 {status}, 0"), status)

    def _run(self, instr: Instr) -> str:
        parameters = self.let(f"getelementptr i64, ptr %parameters, i64 {instr.attr}")
        status = self.let(f"call i64 {self._pointer(instr)}(ptr {parameters}, i64 %task)")
        self.leave_if(self.let(f"icmp ne i64 {status}, 0"), status)
        return ""

    def _foreign(self, instr: Instr) -> str:
        kinds = ["ptr" if is_memory(each) else self.type(each) for each in instr.operands]
        arguments = zip(kinds, map(self.names.__getitem__, instr.operands))
        return self.call(self.type(instr), instr.attr.name, *arguments)

    def _location(self, instr: Instr) -> str:
        if instr.operands:
            return self.let(f"ptrtoint ptr {self.names[instr.operands[0]]} to i64")
        self.globals.setdefault(instr.attr.name, f"declare void @{instr.attr.name}()")
        return self.let(f"ptrtoint ptr @{instr.attr.name} to i64")

    def _call(self, instr: Instr) -> str:
        module = _emit_routine(instr.attr, self.processor)
        self.needs[module.symbol] = module
        results = [
            Instr(v.builder, "result", v.dtype, instr.lanes, (), None, 0) for v in instr.attr.body.results
        ]
        slots = [self.slot(vector(stored(value), instr.lanes)) for value in (*instr.operands, *results)]
        for value, slot in zip(instr.operands, slots):
            self.write(value, slot)
        self.call("void", module.symbol, ("i64", str(instr.lanes)), *(("ptr", slot) for slot in slots))
        self.results[instr] = [self.read(*pair) for pair in zip(results, slots[len(instr.operands) :])]
        return ""
