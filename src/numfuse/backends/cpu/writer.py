"""Writes the text of one LLVM function: types, constants, calls, control flow and shuffles."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numfuse.backends.cpu.host import Processor
from numfuse.kernel.ir import ENDLESS, Instr
from numfuse.ops.dtypes import DType

_FLOATS = {2: "half", 4: "float", 8: "double"}


def element(dtype: DType) -> str:
    """The type in a register. float16 is held as its bits, since only `convert` looks inside it."""
    if dtype.kind == "b":
        return "i1"
    return _FLOATS[dtype.itemsize] if dtype.kind == "f" and dtype.itemsize > 2 else f"i{8 * dtype.itemsize}"


def vector(name: str, lanes: int) -> str:
    return name if lanes == 1 else f"<{lanes} x {name}>"


def mangled(name: str, lanes: int) -> str:
    """A type as it is written in the name of an intrinsic."""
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


class Writer:
    """Collects the instructions of one function, and what they need declared."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.lines: list[str] = []
        self.label = "entry"
        self.otherwise = ""  # the second label of the branch that was begun last
        self.stack: list[str] = []  # allocas, which belong in the entry block
        self.globals: dict[str, str] = {}
        self.names: dict[Instr, str] = {}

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

    def slot(self, kind: str, alignment: int = 16) -> str:
        """Room on the stack."""
        name = f"%slot{len(self.stack)}"
        self.stack.append(f"  {name} = alloca {kind}, align {alignment}")
        return name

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
        exits: bool = False,
        is_opaque: bool = True,
    ) -> list[str]:
        """A loop that tests at its foot, so that an iteration takes one branch. For `exits`, see `ir`.

        LLVM cannot tell how an opaque index grows, and so skips strength reduction: 40% of its time.
        """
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
        following = self.let(f"freeze i64 {following}") if is_opaque else following
        leavers = [self.label]
        if exits:  # by a branch of its own, which the branches that have computed the flag can skip
            (going,) = self.labels("going")
            self.lines.append(f"  br i1 {results[0]}, label %{going}, label %{done}")
            self.start(going)
            leavers.append(going)
        again = "true" if stop == str(ENDLESS) else self.let(f"icmp slt i64 {following}, {stop}")
        self.lines.append(f"  br i1 {again}, label %{head}, label %{done}")

        def phi(kind: str, first: str, last: str, labels: list[str]) -> str:
            return f"phi {kind} [{first}, %{before}]" + "".join(f", [{last}, %{label}]" for label in labels)

        values = [(*pair, last) for pair, last in zip([("i64", start), *initial], [following, *results])]
        for offset, value in enumerate(values):
            self.lines[first_phi + offset] += phi(*value, [self.label])
        self.start(done)
        phis = [phi(*value, leavers) for value in values[1:]]
        if exits:
            phis[0] = phi(*values[1][:2], "false", leavers[:1]) + f", [true, %{going}]"
        return [self.let(each) for each in phis]

    def either(
        self,
        condition: str,
        then: Callable[[], Sequence[str]],
        otherwise: Callable[[], Sequence[str]] | None,
        kinds: Sequence[str] = (),
        unlikely: bool = False,
    ) -> list[str]:
        """The results, of types `kinds`, of one of two branches."""
        *arms, done = self.labels("then", "else", "endif")
        arms[1] = arms[1] if otherwise else done
        weights = ", !prof !1" if unlikely else ""
        self.lines.append(f"  br i1 {condition}, label %{arms[0]}, label %{arms[1]}{weights}")
        self.otherwise, incoming = arms[1], []
        for label, body in zip(arms, filter(None, (then, otherwise))):
            self.start(label)
            incoming.append([f"[{result}, %{self.label}]" for result in body()])
            self.lines.append(f"  br label %{done}")
        self.start(done)
        return [self.let(f"phi {kind} {yes}, {no}") for kind, yes, no in zip(kinds, *incoming)]

    def broadcast(self, name: str, value: str, lanes: int) -> str:
        kind = vector(name, lanes)
        first = self.let(f"insertelement {kind} poison, {name} {value}, i32 0")
        return self.let(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def packet_of(self, name: str, values: Sequence[str]) -> str:
        if len(values) == 1:
            return values[0]
        packet = "poison"
        for lane, value in enumerate(values):
            packet = self.let(f"insertelement <{len(values)} x {name}> {packet}, {name} {value}, i32 {lane}")
        return packet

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
