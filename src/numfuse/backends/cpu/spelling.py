"""How types, constants and the native operations are spelled in LLVM IR."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.backends.cpu.host import Processor
from numfuse.kernel.ir import Instr
from numfuse.kernel.squares import block_side, transposed
from numfuse.ops.dtypes import I64, DType

_FLOATS = {2: "half", 4: "float", 8: "double"}
# Each gives the instruction for floats, signed and unsigned integers.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_ORDER = {"min": ("fcmp olt", "icmp slt", "icmp ult"), "max": ("fcmp ogt", "icmp sgt", "icmp ugt")}
_INTRINSICS = {"abs": "fabs", "rint": "roundeven"} | {
    op: op for op in ("sqrt", "fma", "floor", "ceil", "trunc")
}
# AVX-512's instruction, and its immediate: for a mantissa, "from 1 up to 2, and NaN if negative".
_EXPONENT_OPS = {
    "scale": ("scalef", ()),
    "exponent": ("getexp", ()),
    "mantissa": ("getmant", (("i32", "12"),)),
}
_REGISTER_BYTES = 64
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}


def element(dtype: DType) -> str:
    """The type in a register. float16 is held as its bits, since only `convert` looks inside it."""
    if dtype.kind == "b":
        return "i1"
    return _FLOATS[dtype.itemsize] if dtype.kind == "f" and dtype.itemsize > 2 else f"i{8 * dtype.itemsize}"


def vector(name: str, lanes: int) -> str:
    return name if lanes == 1 else f"<{lanes} x {name}>"


def mangled(name: str, lanes: int) -> str:
    """A type as an intrinsic's name spells it."""
    short = {"float": "f32", "double": "f64", "ptr": "p0"}.get(name, name)
    return short if lanes == 1 else f"v{lanes}{short}"


def literal(number: Any) -> str:
    """A NumPy scalar, exactly."""
    if number.dtype.kind != "f":
        return str(int(number))
    if number.dtype.itemsize == 2:
        return str(number.view(np.uint16))
    return "0x" + struct.pack(">d", number).hex()


def constants(name: str, numbers: Iterable[object]) -> str:
    return "<" + ", ".join(f"{name} {number}" for number in numbers) + ">"


def _register(dtype: DType) -> tuple[str, str, int]:
    """An AVX-512 register of floats: its type, the suffix of its instructions, and its lanes."""
    width = _REGISTER_BYTES // dtype.itemsize
    return vector(element(dtype), width), "pd" if dtype.itemsize == 8 else "ps", width


def _fits_registers(lookup: Instr) -> bool:
    same_width = lookup.dtype.kind == "f" and lookup.dtype.itemsize == lookup.operands[0].dtype.itemsize >= 4
    return same_width and lookup.lanes > 1 and len(lookup.attr) in (_REGISTER_BYTES, 2 * _REGISTER_BYTES)


@functools.cache
def _table_registers(dtype: DType, table: bytes) -> list[str]:
    rows = np.frombuffer(table, dtype).reshape(-1, _register(dtype)[2])
    return [constants(element(dtype), map(literal, row)) for row in rows]


def _table_of(lookup: Instr) -> tuple[Any, ...]:
    return lookup.operands[0], lookup.dtype, len(lookup.attr)


def _is_constant(value: Instr, number: int) -> bool:
    return value.op == "splat" and value.operands[0].op == "const" and value.operands[0].number == number


class Speller:
    """Writes the instructions of one function, and collects what they need declared."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.lines: list[str] = []
        self.label = "entry"
        self.stack: list[str] = []  # allocas, which belong in the entry block
        self.globals: dict[str, str] = {}
        self.names: dict[Instr, str] = {}
        self.columns: dict[tuple[Any, ...], list[Instr]] = {}
        self._tables: dict[tuple[DType, bytes], str] = {}

    def let(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def type(self, value: Instr) -> str:
        return vector(element(value.dtype), value.lanes)

    def typed(self, value: Instr) -> str:
        return f"{self.type(value)} {self.names[value]}"

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Call an outside function with (type, value) pairs."""
        self.globals[function] = f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})"
        text = f"call {result} @{function}({', '.join(' '.join(pair) for pair in arguments)})"
        if result != "void":
            return self.let(text)
        self.lines.append(f"  {text}")
        return ""

    def slot(self, kind: str) -> str:
        """Room on the stack."""
        name = f"%slot{len(self.stack)}"
        self.stack.append(f"  {name} = alloca {kind}, align 16")
        return name

    # Control flow

    def labels(self, *names: str) -> list[str]:
        return [f"{name}{len(self.lines)}" for name in names]

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def counted(
        self,
        start: str,
        stop: str,
        step: str,
        initial: list[tuple[str, str]],
        body: Callable[[str, list[str]], list[str]],
    ) -> list[str]:
        """A loop that tests at its foot, so that an iteration takes one branch."""
        head, done = self.labels("loop", "done")
        before = self.label
        self.lines.append(
            f"  br i1 {self.let(f'icmp slt i64 {start}, {stop}')}, label %{head}, label %{done}"
        )
        self.start(head)
        first_phi = len(self.lines)
        index, *carried = [self.let("") for _ in range(len(initial) + 1)]
        results = body(index, carried)
        following = self.let(f"add nsw i64 {index}, {step}")
        self.lines.append(
            f"  br i1 {self.let(f'icmp slt i64 {following}, {stop}')}, label %{head}, label %{done}"
        )
        phis = [
            f"phi {kind} [{first}, %{before}], [{last}, %{self.label}]"
            for (kind, first), last in zip([("i64", start), *initial], [following, *results])
        ]
        for offset, phi in enumerate(phis):
            self.lines[first_phi + offset] += phi
        self.start(done)
        return [self.let(phi) for phi in phis[1:]]

    def either(
        self,
        condition: str,
        then: Callable[[], Sequence[str]],
        otherwise: Callable[[], Sequence[str]],
        kinds: Sequence[str] = (),
        unlikely: bool = False,
    ) -> list[str]:
        """The results, of types `kinds`, of one of two branches."""
        *arms, done = self.labels("then", "else", "endif")
        weights = ", !prof !1" if unlikely else ""
        self.lines.append(f"  br i1 {condition}, label %{arms[0]}, label %{arms[1]}{weights}")
        incoming = []
        for label, body in zip(arms, (then, otherwise)):
            self.start(label)
            incoming.append([f"[{result}, %{self.label}]" for result in body()])
            self.lines.append(f"  br label %{done}")
        self.start(done)
        return [self.let(f"phi {kind} {yes}, {no}") for kind, yes, no in zip(kinds, *incoming)]

    # Operations

    def broadcast(self, name: str, value: str, lanes: int) -> str:
        kind = vector(name, lanes)
        first = self.let(f"insertelement {kind} poison, {name} {value}, i32 0")
        return self.let(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def native(self, instr: Instr) -> str:
        op, operands = instr.op, instr.operands
        first = operands[0]
        if op in _BINARY:
            return self._binary(_BINARY[op], *operands)
        if op in _ORDER:
            test = self._binary(_ORDER[op], *operands)
            return self.let(
                f"select {vector('i1', instr.lanes)} {test}, {', '.join(map(self.typed, operands))}"
            )
        if op in _INTRINSICS:
            function = f"llvm.{_INTRINSICS[op]}.{mangled(element(instr.dtype), instr.lanes)}"
            return self.call(self.type(instr), function, *((self.type(v), self.names[v]) for v in operands))
        if op in _EXPONENT_OPS:
            return self._exponent_op(instr)
        if op == "select":
            return self.let(f"select {', '.join(map(self.typed, operands))}")
        if op == "neg":
            return self.let(f"fneg {self.typed(first)}")
        if op == "bitcast":
            return self.let(f"bitcast {self.typed(first)} to {self.type(instr)}")
        return self._convert(instr) if op == "convert" else self._lookup(instr)

    def _binary(self, spellings: tuple[str, str, str], left: Instr, right: Instr) -> str:
        return self.let(f"{spellings[_COLUMN[left.dtype.kind]]} {self.typed(left)}, {self.names[right]}")

    def _convert(self, instr: Instr) -> str:
        (source,) = instr.operands
        old, new = source.dtype, instr.dtype
        value, result, half = self.typed(source), self.type(instr), vector("half", instr.lanes)
        if old.kind == new.kind == "f":
            if old.itemsize == 2:
                value = f"{half} {self.let(f'bitcast {value} to {half}')}"
            if new.itemsize == 2:
                return self.let(f"bitcast {half} {self.let(f'fptrunc {value} to {half}')} to {result}")
            return self.let(f"{'fpext' if new.itemsize > old.itemsize else 'fptrunc'} {value} to {result}")
        if old.kind == "f":  # out of range is poison to LLVM; freezing makes it merely arbitrary
            converted = self.let(f"{'fptosi' if new.kind == 'i' else 'fptoui'} {value} to {result}")
            return self.let(f"freeze {result} {converted}")
        if new.kind == "f":
            return self.let(f"{'sitofp' if old.kind == 'i' else 'uitofp'} {value} to {result}")
        if element(old) == element(new):
            return self.names[source]
        how = "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        return self.let(f"{how} {value} to {result}")

    def _lookup(self, instr: Instr) -> str:
        (index,) = instr.operands
        if self.processor.target.features.small_tables and _fits_registers(instr):
            return self._permute(instr, len(instr.attr) // instr.dtype.itemsize)
        if instr not in self.names:
            waiting = [each for each in self.columns.get(_table_of(instr), ()) if each not in self.names]
            self._look_up_together(waiting[: block_side(instr.dtype.itemsize)] or [instr], index)
        return self.names[instr]

    def note_lookups(self, instrs: Sequence[Instr]) -> dict[tuple[Any, ...], list[Instr]]:
        """Lookups with one index are columns of one table, and a lane loads several at once.

        Returns those that were noted before.
        """
        outer, self.columns = self.columns, {}
        for instr in instrs:
            if instr.op == "lookup" and instr.lanes >= 4 and not self.processor.target.cheap_masks:
                self.columns.setdefault(_table_of(instr), []).append(instr)
        return outer

    def _look_up_together(self, columns: list[Instr], index: Instr) -> None:
        dtype, side, lanes = columns[0].dtype, 1 << (len(columns) - 1).bit_length(), index.lanes
        entries = np.stack([np.frombuffer(columns[k % len(columns)].attr, dtype) for k in range(side)], 1)
        name = element(dtype)
        table = self._tables.setdefault((dtype, entries.tobytes()), f"table{len(self._tables)}")
        listed = constants(name, map(literal, entries.flat))[1:-1]
        self.globals[table] = f"@{table} = private constant [{entries.size} x {name}] [{listed}], align 16"
        array = f"[{side} x {name}], ptr @{table}"
        if side == 1:
            self.names[columns[0]] = self.gather(name, array, index)
            return
        rows = [self.let(f"load <{side} x {name}>, ptr {at}, align 1") for at in self.addresses(array, index)]
        registers = [self.join(name, side, rows[k::side]) for k in range(side)]
        turned = transposed(registers, lanes, lambda pair, picks: self.pick(name, lanes, *pair, picks))
        self.names.update(zip(columns, turned))

    def gather(self, name: str, array: str, index: Instr) -> str:
        """The elements of `array`, which is a type to step by and a pointer, at each lane's index."""
        if index.lanes > 1 and self.processor.target.cheap_masks:
            wide = self._as_index(index.dtype, index.lanes, self.names[index])
            addresses = self.let(f"getelementptr {array}, <{index.lanes} x i64> {wide}")
            return self.masked_load("gather", name, index.lanes, addresses, "splat (i1 true)")
        return self.load_each(name, self.addresses(array, index))

    def addresses(self, array: str, index: Instr) -> Iterator[str]:
        return (self.let(f"getelementptr {array}, i64 {at}") for at in self._each_index(index))

    def _each_index(self, index: Instr) -> Iterator[str]:
        """Each lane as an int64. The last steps are taken on scalars, where addressing absorbs them."""
        operands = index.operands
        if index.lanes == 1 or index.op == "splat":
            scalar = operands[0] if index.lanes > 1 else index
            return itertools.repeat(self._as_index(scalar.dtype, 1, self.names[scalar]), index.lanes)
        if index.op == "ramp":
            return map(str, range(index.lanes))
        if index.dtype == I64 and index.op in ("add", "mul") and any(o.op == "splat" for o in operands):
            return (self.let(f"{index.op} i64 {a}, {b}") for a, b in zip(*map(self._each_index, operands)))
        if index.dtype == I64 and index.op == "convert" and operands[0].dtype.kind in "iu":
            return self._each_index(operands[0])
        lanes = self.apart(element(index.dtype), index.lanes, self.names[index])
        return (self._as_index(index.dtype, 1, lane) for lane in lanes)

    def _as_index(self, dtype: DType, lanes: int, value: str) -> str:
        if dtype.itemsize == 8:
            return value
        how = "sext" if dtype.kind == "i" else "zext"
        return self.let(f"{how} {vector(element(dtype), lanes)} {value} to {vector('i64', lanes)}")

    def apart(self, name: str, lanes: int, packet: str) -> Iterator[str]:
        """The lanes as scalars. Through memory that takes fewer instructions than extracting them."""
        slot = self.slot(kind := vector(name, lanes))
        self.lines.append(f"  store volatile {kind} {packet}, ptr {slot}, align 16")
        places = (self.let(f"getelementptr {name}, ptr {slot}, i64 {lane}") for lane in range(lanes))
        return (self.let(f"load volatile {name}, ptr {place}") for place in places)

    def load_each(self, name: str, addresses: Iterable[str]) -> str:
        values = [self.let(f"load {name}, ptr {address}, align 1") for address in addresses]
        return self.packet_of(name, values)

    def packet_of(self, name: str, values: Sequence[str]) -> str:
        if len(values) == 1:
            return values[0]
        packet = "poison"
        for lane, value in enumerate(values):
            packet = self.let(f"insertelement <{len(values)} x {name}> {packet}, {name} {value}, i32 {lane}")
        return packet

    def _permute(self, instr: Instr, length: int) -> str:
        """A lookup in a table that is held in one or two AVX-512 registers."""
        (index,) = instr.operands
        if index.op == "and" and _is_constant(index.operands[1], length - 1):
            index = index.operands[0]  # the instruction reads only the low bits anyway
        kind, suffix, width = _register(instr.dtype)
        table = _table_registers(instr.dtype, instr.attr)

        def permute(positions: str) -> str:
            picks = (vector(element(index.dtype), width), positions)
            if len(table) == 1:
                name = "df" if suffix == "pd" else "sf"
                return self.call(kind, f"llvm.x86.avx512.permvar.{name}.512", (kind, table[0]), picks)
            function = f"llvm.x86.avx512.vpermi2var.{suffix}.512"
            return self.call(kind, function, (kind, table[0]), picks, (kind, table[1]))

        return self._by_register(instr, [index], permute)

    def _exponent_op(self, instr: Instr) -> str:
        name, immediate = _EXPONENT_OPS[instr.op]
        kind, suffix, width = _register(instr.dtype)
        current_rounding = ("i32", "4")
        unmasked = [(kind, "zeroinitializer"), (f"i{width}", "-1"), current_rounding]

        def apply(*registers: str) -> str:
            arguments = [*((kind, register) for register in registers), *immediate, *unmasked]
            return self.call(kind, f"llvm.x86.avx512.mask.{name}.{suffix}.512", *arguments)

        return self._by_register(instr, instr.operands, apply)

    def _by_register(self, instr: Instr, operands: Sequence[Instr], apply: Callable[..., str]) -> str:
        """`instr` from an intrinsic that takes whole AVX-512 registers and nothing else."""
        name, lanes, width = element(instr.dtype), instr.lanes, _register(instr.dtype)[2]
        pieces = [apply(*registers) for registers in zip(*(self._padded(v, width) for v in operands))]
        if lanes == 1:
            return self.let(f"extractelement {vector(name, width)} {pieces[0]}, i32 0")
        count = 1 << (len(pieces) - 1).bit_length()
        whole = self.join(name, width, pieces + ["poison"] * (count - len(pieces)))
        return (
            whole if count * width == lanes else self.pick(name, count * width, whole, "poison", range(lanes))
        )

    def _padded(self, value: Instr, width: int) -> list[str]:
        """`value` in pieces of `width` lanes, the last filled out with zeros."""
        name = element(value.dtype)
        if value.lanes == 1:
            return [
                self.let(f"insertelement {vector(name, width)} zeroinitializer, {self.typed(value)}, i32 0")
            ]
        if value.lanes % width == 0:
            return self.split(value, width)
        whole, starts = self.names[value], range(0, value.lanes, width)
        # Not with copies of the last lane: LLVM miscompiles a two-table permute of <0, 1, 1, ...>.
        picks = [[min(lane, value.lanes) for lane in range(at, at + width)] for at in starts]
        return [self.pick(name, value.lanes, whole, "zeroinitializer", positions) for positions in picks]

    def masked_load(self, op: str, name: str, lanes: int, address: str, mask: str) -> str:
        """A masked `load` or `gather`, giving zero in the idle lanes."""
        result, pointers = f"<{lanes} x {name}>", lanes if op == "gather" else 1
        return self.call(
            result,
            f"llvm.masked.{op}.{mangled(name, lanes)}.{mangled('ptr', pointers)}",
            (vector("ptr", pointers), address),
            ("i32", "1"),
            (f"<{lanes} x i1>", mask),
            (result, "zeroinitializer"),
        )

    def pick(self, name: str, lanes: int, first: str, second: str, positions: Sequence[object]) -> str:
        """Lanes picked from two vectors of `lanes` elements each."""
        kind = f"<{lanes} x {name}>"
        picks = f"<{len(positions)} x i32> {constants('i32', positions)}"
        return self.let(f"shufflevector {kind} {first}, {kind} {second}, {picks}")

    def split(self, value: Instr, width: int) -> list[str]:
        """`value` in pieces of `width` lanes."""
        name, whole = element(value.dtype), self.names[value]
        if value.lanes == width:
            return [whole]
        starts = range(0, value.lanes, width)
        return [self.pick(name, value.lanes, whole, "poison", range(at, at + width)) for at in starts]

    def join(self, name: str, width: int, pieces: list[str]) -> str:
        """A power of two of `pieces`, each of `width` lanes, laid end to end."""
        while len(pieces) > 1:
            pieces = [
                self.pick(name, width, *pair, range(2 * width)) for pair in zip(pieces[::2], pieces[1::2])
            ]
            width *= 2
        return pieces[0]
