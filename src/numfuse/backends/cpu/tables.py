"""Writes the tables that the native runtime executes. Their words may be symbols until they are packed."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numfuse import signals
from numfuse.backends.cpu.device import Compiled, compile_kernel, compile_step
from numfuse.backends.cpu.native_steps import native_step
from numfuse.backends.cpu.runtime import layouts
from numfuse.backends.cpu.runtime.machine import WORD
from numfuse.graph.draws import draw_of
from numfuse.graph.layout import Layout, broadcast_to
from numfuse.graph.nodes import HostCall
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, ShapeEnv, Size, product
from numfuse.lower.cpu.shortcuts import lower_shortcut
from numfuse.ops.dtypes import DType, component
from numfuse.schedule.cpu.packets import footprint
from numfuse.schedule.exprs import Buffer
from numfuse.schedule.nests import HostStep
from numfuse.schedule.plan import Allocate, Launch, Plan, Release
from numfuse.schedule.tasks import TASK_WORK

Operand: TypeAlias = tuple[int, Int]  # a slot, and a number to add to it
LONG_WORK = 8 * TASK_WORK  # from here on, other Python threads may run meanwhile
BEYOND_CACHE = 1 << 20  # bytes; the launches of a plan that has more are deferred
_ALL_MEMORY: Any = (ctypes.c_char * (1 << 62)).from_address(1)  # address 0 would mean "no buffer" to NumPy


class Table:
    def __init__(self, shape_env: ShapeEnv) -> None:
        self._shape_env = shape_env
        self._slots: list[int] = []

    def add(self, *words: Int) -> None:
        self._slots += map(self._shape_env.slot, words)

    def add_call(self, instruction: int, operands: Sequence[Operand], *rest: Int) -> None:
        self.add(instruction, len(operands), *[word for operand in operands for word in operand], *rest)

    def extend(self, other: Table) -> None:
        self._slots += other._slots

    def add_blocks(self, head: Sequence[Int], *blocks: Table) -> None:
        """An instruction that ends with the lengths of its blocks, and then the blocks."""
        self.add(*head, *(len(block._slots) for block in blocks))
        for block in blocks:
            self.extend(block)

    def add_array(self, layout: Layout, dtype: DType, written: bool, bounds: tuple[Int, Int]) -> None:
        """An argument that must be exactly this array."""
        codes = int.from_bytes(ctypes.string_at(id(dtype) + layouts.DTYPE_CODES, 3), "little")
        self.add(
            layouts.CHECKED_ARRAY, codes, written, *bounds, len(layout.shape), *layout.shape, *layout.strides
        )

    def add_result(
        self, slot: int, length: Operand | None, layout: Layout, dtype: DType, as_scalar: bool
    ) -> None:
        lasting = np.dtype(dtype.type if dtype.kind == "V" else dtype.char)  # the built-in instance
        shape = (length[1], *layout.shape[1:]) if length else layout.shape
        self.add(
            slot, id(lasting), as_scalar, length[0] if length else 0, len(shape), *shape, *layout.strides
        )

    def pack(self, values: Sequence[int], header: Iterable[int] = ()) -> bytes:
        words = [*header, *[values[slot] for slot in self._slots]]
        return struct.pack(f"{len(words)}q", *words)


class Procedure(NamedTuple):
    """A plan's instructions. Its frame starts with the plan's parameters, then its scalars."""

    table: Table
    work: Int
    needs: list[Any]  # what the table holds the addresses of
    kernels: Sequence[tuple[Size, Compiled]] = ()  # each with the word for its address

    def pack(self, values: list[int]) -> bytes:
        for address, kernel in self.kernels:
            values[address.slot] = kernel.address
        return self.table.pack(values)


def write_procedure(plan: Plan, shape_env: ShapeEnv) -> Procedure:
    slots = {buffer: slot for slot, buffer in enumerate(plan.parameters, 1)}
    first_scalar = len(slots) + 1
    first_temporary = first_scalar + len(plan.graph.with_opcode(Opcode.SCALAR))
    temporaries = [action.buffer for action in plan.actions if isinstance(action, Allocate)]
    slots.update((buffer, slot) for slot, buffer in enumerate(temporaries, first_temporary))

    def slot_of(base: Buffer | int | None) -> int:
        return 0 if base is None else first_scalar + base if isinstance(base, int) else slots[base]

    table = Table(shape_env)
    table.add(first_temporary + len(temporaries))
    nests = (nest for action in plan.actions if isinstance(action, Launch) for nest in action.phases)
    is_large = sum(buffer.nbytes for buffer in slots) > BEYOND_CACHE and footprint(*nests) > BEYOND_CACHE
    work: Int = 0
    needs: list[Any] = []
    kernels: list[tuple[Size, Compiled]] = []

    def word_for(kernel: Compiled) -> Size:
        kernels.append((shape_env.placeholder(), kernel))
        return kernels[-1][0]

    def multiply(step: HostStep, epilogue: Launch | None = None) -> Int:
        from numfuse.backends.cpu.products import launches

        total: Int = 0
        then = word_for(compile_kernel(epilogue.spec)) if epilogue else 0
        for kernel, arguments, tasks, own in launches(step, then):
            arguments, own = (
                (arguments + epilogue.arguments, own + epilogue.work[0]) if epilogue else (arguments, own)
            )
            operands = [(slot_of(base), number) for base, number in arguments]
            table.add_call(layouts.LAUNCH, operands, word_for(kernel), 1, tasks, own)
            total = total + own
        return total

    for action in plan.actions:
        match action:
            case Allocate(buffer):
                table.add(layouts.ALLOCATE, slots[buffer], buffer.nbytes)
            case Release(buffer):
                table.add(layouts.RELEASE, slots[buffer])
            case Launch(product=HostStep() as step):
                work = work + multiply(step, action)
            case HostStep() if action.call.name == "matmul" and action.has_kernel:
                work = work + multiply(action)
            case Launch():
                address = word_for(compile_kernel(action.spec))
                operands = [(slot_of(base), number) for base, number in action.arguments]
                if not (is_large and _add_deferred(table, action, operands, address, slots)):
                    phases = [word for phase in zip(action.tasks, action.work) for word in phase]
                    table.add_call(layouts.LAUNCH, operands, address, len(action.tasks), *phases)
                work = sum(action.work, work)
            case HostStep() if sizes := _matmul_sizes(action):
                result, *factors = action.operands
                operands = [(slots[buffer], layout.offset) for buffer, layout, _ in (*factors, result)]
                table.add_call(layouts.GUFUNC, operands + [(0, n) for n in sizes], _matmul_loop(result.dtype))
                work = work + product(sizes[:4])
            case HostStep() if action.has_kernel:
                kernel, count, strides = _kernel_of(action)
                operands = [
                    (0, count),
                    *((slots[buffer], layout.offset) for buffer, layout, _ in action.operands),
                ]
                table.add_call(
                    layouts.LAUNCH, operands + [(0, n) for n in strides], word_for(kernel), 1, 1, count
                )
                work = work + count
            case HostStep() if native := native_step(action):
                needs.append(native.kernel)
                operands = [(slots[buffer], layout.offset) for buffer, layout, _ in action.operands]
                operands += [(0, number) for number in native.numbers]
                table.add_call(layouts.LAUNCH, operands, needs[-1].address, 1, native.tasks, native.work)
                work = work + native.work
            case HostStep():
                is_check = action.node.opcode == Opcode.CHECK
                extents = action.node.where.shape if is_check else ()
                types = [(len(operand.layout.shape), operand.dtype) for operand in action.operands]
                needs.append(HostFunction(action.call, types, len(extents)))
                operands = [(0, id(needs[-1]))]
                for buffer, layout, _ in action.operands:
                    operands += [
                        (slots[buffer], layout.offset),
                        *((0, n) for n in (*layout.shape, *layout.strides)),
                    ]
                operands += [(0, extent) for extent in extents]
                condition = slots[action.operands[-1].buffer] if is_check or action.amends else 0
                table.add_call(layouts.HOST, operands, condition)
    table.add(layouts.END)
    return Procedure(table, work, needs, kernels)


def _add_deferred(
    table: Table, launch: Launch, operands: list[Operand], kernel: Size, slots: Mapping[Buffer, int]
) -> bool:
    """Add the launch as one whose rows may take turns with those of others, if they can."""
    from numfuse.schedule.cpu.rows import split_into_rows  # only large arrays pay for this import

    if (rows := split_into_rows(launch)) is None:
        return False
    record = [
        kernel,
        *launch.tasks,
        *launch.work,
        len(operands),
        *rows[:5],
        len(rows.spans),
        len(rows.ranges),
    ]
    for buffer, writes, in_seam, pitch, extent in rows.spans:
        start, end = extent or (-layouts.ANYWHERE, layouts.ANYWHERE)
        last = pitch * (rows.count - 1)
        record += [
            slots[buffer],
            buffer.nbytes,
            writes,
            in_seam,
            pitch,
            start,
            -end - last,
            end,
            -start - last,
        ]
    record += [word for each in rows.ranges for word in each]
    changed = [(0, rows.changes[k]) if k in rows.changes else each for k, each in enumerate(operands)]
    table.add_call(layouts.DEFER, operands + changed, (len(record) + 1) * WORD, *record)
    return True


def _kernel_of(step: HostStep) -> tuple[Compiled, Int, list[int]]:
    """Its kernel, and the numbers that come before and after the addresses."""
    (values, *given), last = step.operands, step.operands[-1]
    if draw := draw_of(step.node):
        from numfuse.lower.cpu.draws.bulk import lower_draw

        parameters = given[2 * draw.states :]
        kernel = compile_step(lower_draw, draw, values.dtype, tuple(each.dtype for each in parameters))
        return (
            kernel,
            values.layout.size,
            [each.dtype.itemsize * bool(each.layout.shape) for each in parameters],
        )
    return compile_step(lower_shortcut, *step.call.options), last.layout.size * last.dtype.itemsize, []


def _matmul_sizes(step: HostStep) -> list[Int] | None:
    """The sizes and steps for NumPy's own loop, which calls BLAS some 6 µs sooner than Python can."""
    if step.node.attr.name != "matmul" or step.node.attr.options or len(step.operands[0].layout.shape) > 3:
        return None
    result, left, right = step.operands
    *batch, rows, columns = result.layout.shape
    count = product(batch)
    three = [broadcast_to(each.layout, (count, *each.layout.shape[-2:])) for each in (left, right, result)]
    numbers = [n for each in three for n in (each.offset, *each.strides)]
    if result.dtype.char not in "fdFD" or any(n % component(result.dtype).itemsize != 0 for n in numbers):
        return None
    steps = [each.strides[0] for each in three] + [n for each in three for n in each.strides[1:]]
    return [count, rows, left.layout.shape[-1], columns, *steps]


def _matmul_loop(dtype: DType) -> int:
    loops = ctypes.POINTER(ctypes.c_size_t).from_address(id(np.matmul) + layouts.UFUNC_LOOPS)
    return loops[np.matmul.types.index(f"{dtype.char}{dtype.char}->{dtype.char}")]


def array_at(
    address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]
) -> np.ndarray[Any, Any]:
    return np.ndarray(shape, dtype, _ALL_MEMORY, address - 1, strides)


class HostFunction:
    """Calls an opaque node's function on NumPy views of the buffers whose layouts are in `words`."""

    def __init__(self, call: HostCall, operands: Sequence[tuple[int, DType]], extras: int) -> None:
        self.call = call
        self.operands = operands  # the rank and dtype of each
        self.extras = extras

    @signals.isolated
    def __call__(self, *words: int) -> None:
        arrays, at = [], 0
        for rank, dtype in self.operands:
            address, *sizes = words[at : at + 1 + 2 * rank]
            arrays.append(array_at(address, dtype, sizes[:rank], sizes[rank:]))
            at += 1 + 2 * rank
        with np.errstate(all="ignore"):
            self.call.function(*arrays, *words[at : at + self.extras], *self.call.options)
