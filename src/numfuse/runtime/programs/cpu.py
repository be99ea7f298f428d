"""A call on the CPU: one table, which the native runtime executes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.backends.cpu.device import runtime
from numfuse.backends.cpu.runtime import layouts
from numfuse.backends.cpu.runtime.loader import address_of
from numfuse.backends.cpu.tables import LONG_WORK, Operand, Table
from numfuse.graph.blocks import Step
from numfuse.graph.sizes import Int, Size, Tape, resolve
from numfuse.ops.dtypes import arithmetic
from numfuse.runtime.programs.linking import (
    Call,
    Choose,
    Grow,
    Instruction,
    Linker,
    Move,
    Piece,
    Read,
    Release,
    Repeat,
    Signature,
)
from numfuse.runtime.programs.sequential import SequentialPiece

_CALL_WORK = 4096  # what a segment costs however small its arrays are


class CpuProgram:
    def __init__(self, steps: Sequence[Step], signature: Signature, tape: Tape) -> None:
        self._tape = tape
        self._table = table = Table(tape)
        self._addresses: dict[Piece | SequentialPiece, Size] = {}  # of each piece's own table, or kernel
        for node in signature.arrays:
            if signature.written is None:
                table.add(layouts.ARRAY)
            else:
                table.add_array(node.layout, node.dtype, node in signature.written)
        table.add(
            *(
                layouts.FLOAT if arithmetic(node.dtype).kind == "f" else layouts.INTEGER
                for node in signature.scalars
            )
        )
        linker = Linker(steps, signature, None)
        table.extend(self._write(linker.code))
        for (slot, length), result in zip(linker.results, signature.results):
            table.add_result(slot, length, result.layout, result.dtype, result.as_scalar)
        self._header = (linker.length, linker.arguments, len(signature.results))

    def _write(self, code: Sequence[Instruction]) -> Table:
        table = Table(self._tape)
        for instruction in code:
            match instruction:
                case Call(piece, allocated, arrays, scalars):
                    if piece not in self._addresses:
                        self._addresses[piece] = self._tape.placeholder()
                    for slot, nbytes in allocated:
                        table.add(layouts.ALLOCATE, slot, nbytes)
                    operands: list[Operand] = [
                        (each, 0) if isinstance(each, int) else (0, _bits(each.attr))
                        for each in (*arrays, *scalars)
                    ]
                    if isinstance(piece, SequentialPiece):
                        operands += [(0, word) for word in piece.words]
                    kind = layouts.SEQUENTIAL if isinstance(piece, SequentialPiece) else layouts.RUN
                    table.add_call(kind, operands, self._addresses[piece])
                case Release(slots):
                    for slot in slots:
                        table.add(layouts.RELEASE, slot)
                case Move(pairs):
                    table.add_call(layouts.MOVE, pairs)
                case Read():
                    table.add(layouts.READ, *instruction)
                case Grow():
                    table.add(layouts.GROW, *instruction)
                case Repeat(index, rounds, going, body):
                    table.add_blocks((layouts.LOOP, index, *rounds, *going), self._write(body))
                case Choose(condition, then, otherwise):
                    table.add_blocks((layouts.BRANCH, *condition), self._write(then), self._write(otherwise))
        table.add(layouts.END)
        return table

    def bind(self, values: list[int]) -> Callable[..., Any]:
        needs: list[Any] = []
        work = 0
        for piece, address in self._addresses.items():
            if isinstance(piece, SequentialPiece):
                needs.append(piece)
                values[address.slot] = piece.compiled.address
                continue
            procedure, own = piece.procedure(values)
            table = procedure.table.pack(own)
            needs.append((procedure, table))
            values[address.slot] = address_of(table)
            work += piece.runs * (resolve(procedure.work, own) + _CALL_WORK)
        return runtime.function(self._table.pack(values, (*self._header, work >= LONG_WORK)), needs)


def _bits(number: float | Int) -> Int:
    if isinstance(number, float):
        return struct.unpack("q", struct.pack("d", number))[0]
    return number if isinstance(number, Size) or number < 1 << 63 else number - (1 << 64)
