"""A call on the CPU: one table, which the native runtime executes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Container, Sequence
from typing import Any

from numfuse.backends.cpu.device import runtime
from numfuse.backends.cpu.runtime import layouts
from numfuse.backends.cpu.runtime.loader import address_of
from numfuse.backends.cpu.tables import LONG_WORK, Operand, Table
from numfuse.graph.blocks import Control, Step
from numfuse.graph.layout import span
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, ShapeEnv, Size, resolve
from numfuse.ops.dtypes import arithmetic
from numfuse.runtime.pipeline import compiling_together
from numfuse.runtime.programs.linking import (
    Call,
    Choose,
    Field,
    Grow,
    Instruction,
    Linker,
    Move,
    PlannedSubgraph,
    Read,
    Release,
    Repeat,
    Signature,
    groups_of,
)
from numfuse.runtime.programs.sequential import SequentialSubgraph, as_one_kernel
from numfuse.runtime.programs.set_up import SetUp

_NO_BYTES = (1 << 62, -(1 << 62))  # bounds that overlap nothing
_CALL_WORK = 4096  # what a subgraph costs however small its arrays are


class CpuProgram:
    def __init__(
        self,
        steps: Sequence[Step],
        signature: Signature,
        shape_env: ShapeEnv,
        as_whole: Callable[[Control], SequentialSubgraph | None] = as_one_kernel,
    ) -> None:
        self._shape_env = shape_env
        self._table = table = Table(shape_env)
        # of each callee's own table, or kernel
        self._addresses: dict[PlannedSubgraph | SequentialSubgraph, Size] = {}
        groups = groups_of(signature.arrays, signature.fields)
        written = {
            group for group, node in zip(groups, signature.arrays) if node in (signature.written or ())
        }
        for position, (group, node) in enumerate(zip(groups, signature.arrays)):
            if signature.written is None:
                table.add(layouts.ARRAY)
            else:
                bounds = _bounds(node, signature.fields.get(node)) if group == position else _NO_BYTES
                table.add_array(node.layout, node.dtype, group in written, bounds)
        table.add(
            *(
                layouts.FLOAT if arithmetic(node.dtype).kind == "f" else layouts.INTEGER
                for node in signature.scalars
            )
        )
        linker = Linker(steps, signature, None, as_whole)
        table.extend(self._write(linker.code))
        for (slot, length), result in zip(linker.results, signature.results):
            table.add_result(slot, length, result.layout, result.dtype, result.as_scalar)
        self._set_up = SetUp(steps, linker.callees)
        self._is_compiled = len(self._addresses) < 2  # there is nothing to overlap
        self._header = (linker.length, linker.arguments, len(signature.results))

    def _write(self, code: Sequence[Instruction]) -> Table:
        table = Table(self._shape_env)
        for instruction in code:
            match instruction:
                case Call(callee, allocated, arrays, scalars):
                    assert isinstance(callee, PlannedSubgraph | SequentialSubgraph)
                    if callee not in self._addresses:
                        self._addresses[callee] = self._shape_env.placeholder()
                    for slot, nbytes in allocated:
                        table.add(layouts.ALLOCATE, slot, nbytes)
                    operands: list[Operand] = [
                        (each, 0) if isinstance(each, int) else (0, _bits(each.attr))
                        for each in (*arrays, *scalars)
                    ]
                    if isinstance(callee, SequentialSubgraph):
                        operands += [(0, word) for word in callee.words]
                    kind = layouts.SEQUENTIAL if isinstance(callee, SequentialSubgraph) else layouts.RUN
                    table.add_call(kind, operands, self._addresses[callee])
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

    def start_compiling(self, values: list[int], interpreted: Container[Any] = ()) -> None:
        """Only to save time: `bind` then finds the kernels in their caches."""
        with compiling_together():
            for callee in (each for each in self._addresses if each not in interpreted):
                _ = callee.compiled if isinstance(callee, SequentialSubgraph) else callee.procedure(values)
        self._is_compiled = True

    def bind(self, values: list[int]) -> Callable[..., Any]:
        needs: list[Any] = []
        work, interpreted = 0, self._set_up.procedures(values)
        if not self._is_compiled:
            self.start_compiling(values, interpreted)
        for callee, address in self._addresses.items():
            if isinstance(callee, SequentialSubgraph):
                needs.append(callee)
                values[address.slot] = callee.compiled.address
                continue
            procedure, own = interpreted.get(callee) or callee.procedure(values)
            table = procedure.pack(own)
            needs.append((procedure, table))
            values[address.slot] = address_of(table)
            work += callee.runs * (resolve(procedure.work, own) + _CALL_WORK)
        return runtime.function(self._table.pack(values, (*self._header, work >= LONG_WORK)), needs)


def _bounds(node: Node, field: Field | None) -> tuple[Int, Int]:
    """The bytes that no other argument may share. The first field of a record array answers for all."""
    if 0 in node.shape:
        return 0, 0
    if field is None:
        return span(node.layout, node.dtype.itemsize)
    return span(node.layout.take_axes(range(field.rank))._replace(offset=-field.offset), field.itemsize)


def _bits(number: float | Int) -> Int:
    if isinstance(number, float):
        return struct.unpack("q", struct.pack("d", number))[0]
    return number if isinstance(number, Size) or number < 1 << 63 else number - (1 << 64)
