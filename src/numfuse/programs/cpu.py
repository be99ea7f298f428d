"""A call on the CPU: one table, which the native runtime executes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.backends.cpu.device import runtime
from numfuse.backends.cpu.runtime import layouts
from numfuse.backends.cpu.runtime.loader import address_of
from numfuse.backends.cpu.tables import LONG_WORK, Operand, Table
from numfuse.graph.listing import Segment
from numfuse.graph.sizes import Int, Size, Tape, resolve
from numfuse.ops.dtypes import arithmetic
from numfuse.programs.linking import Linker, Piece, Signature

_CALL_WORK = 4096  # what a segment costs however small its arrays are


class CpuProgram:
    def __init__(self, segments: Sequence[Segment], signature: Signature, tape: Tape) -> None:
        self._table = table = Table(tape)
        self._addresses: dict[Piece, Size] = {}  # where each piece's own table will be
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
        linker = Linker(signature, None)
        slots = linker.slots
        for piece, allocated, arrays, scalars, released in linker.calls(segments):
            if piece not in self._addresses:
                self._addresses[piece] = tape.placeholder()
            for slot, nbytes in allocated:
                table.add(layouts.ALLOCATE, slot, nbytes)
            operands: list[Operand] = [(slot, 0) for slot in arrays]
            operands += [(slots[node], 0) if node in slots else (0, _bits(node.attr)) for node in scalars]
            table.add_call(layouts.RUN, operands, self._addresses[piece])
            for slot in released:
                table.add(layouts.RELEASE, slot)
        table.add(layouts.END)
        for node, layout, dtype, as_scalar in signature.results:
            table.add_result(slots[node], layout, dtype, as_scalar)
        self._header = (linker.length, linker.arguments, len(signature.results))

    def bind(self, values: list[int]) -> Callable[..., Any]:
        needs, work = [], 0
        for piece, address in self._addresses.items():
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
