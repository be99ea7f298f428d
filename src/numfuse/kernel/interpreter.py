"""Runs a kernel on NumPy values: slow, but plain enough to serve as the meaning of the IR.

A value is a 1-D array of its lanes. Each thread of a task is a generator that runs alone up to its next
barrier or exchange, so a missing barrier gives a wrong answer, and the same one every time.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numfuse.errors import InvalidIR
from numfuse.kernel.ir import Block, Instr, Kernel
from numfuse.kernel.matrices import BFLOAT16, TILE_OPS, Tile
from numfuse.ops.dtypes import BOOL, F32, F64, I32, I64, U8, U32

Lanes: TypeAlias = NDArray[Any]
# Yields the instruction at which it meets the others, with its operands; is sent those of every thread.
Run: TypeAlias = Generator[tuple[Instr, list[Lanes]], Any, list[Lanes]]

_POISON = 0xFF  # fills new scratch memory: NaN in every float type


def interpret(kernel: Kernel, parameters: Iterable[int], tasks: int | Iterable[int] = 1) -> None:
    """Run `tasks` of `kernel` one after another: that many from 0, or those listed.

    The parameters are 64-bit words: a buffer's host address, or a number's bits from the low end. What
    the IR forbids at run time, such as a division by zero or an index outside scratch, raises `InvalidIR`.
    """
    words = [(int(word) % 2**64).to_bytes(8, "little") for word in parameters]
    with np.errstate(all="ignore"):
        for number in range(tasks) if isinstance(tasks, int | np.integer) else tasks:
            task = _Task(number, words, {})
            _run_together([_Thread(task, k).block(kernel.body) for k in range(kernel.threads)])


def _run_together(threads: list[Run]) -> None:
    offers = None
    while True:
        stops = [_resume(thread, offers) for thread in threads]
        places = {instr for instr, _ in stops}
        if len(places) > 1:
            raise InvalidIR("the threads of a task do not all meet at the same barrier or exchange")
        if places == {None}:
            return
        offers = [operands for _, operands in stops]


def _resume(thread: Run, offers: list[list[Lanes]] | None) -> tuple[Instr | None, list[Lanes]]:
    """Where the thread stops next, with the operands there; or None, with its results."""
    try:
        return thread.send(offers)
    except StopIteration as end:
        return None, end.value


class _Task(NamedTuple):
    number: int
    words: list[bytes]
    scratch: dict[tuple[Instr, int], Lanes]  # bytes, by instruction and length


class _Thread:
    def __init__(self, task: _Task, number: int) -> None:
        self.task = task
        self.number = number
        self.values: dict[Instr, Any] = {}

    def block(self, block: Block, arguments: Sequence[Lanes] = ()) -> Run:
        values = self.values
        values.update(zip(block.arguments, arguments))
        for instr in block.instrs:
            operands = [values[operand] for operand in instr.operands]
            if instr.op == "loop":
                values[instr] = yield from self.loop(instr, *operands)
            elif instr.op == "if":
                values[instr] = yield from self.block(instr.blocks[0 if operands[0][0] else 1])
            elif instr.op == "barrier":
                yield instr, operands
            elif instr.op == "exchange":
                offers = yield instr, operands
                (values[instr],) = offers[self.number ^ instr.attr]
            elif instr.op in TILE_OPS:
                offers = yield instr, operands
                values[instr] = _on_tiles(instr, operands, offers[self.number & -instr.attr.subgroup])
            elif instr.op in _ELEMENTWISE:
                values[instr] = _ELEMENTWISE[instr.op](*operands)
            else:
                values[instr] = self.evaluate(instr, *operands)
        return [values[result] for result in block.results]

    def loop(self, instr: Instr, start: Lanes, stop: Lanes, step: Lanes, *initial: Lanes) -> Run:
        carried = list(initial)
        for index in range(start[0], stop[0], step[0]):
            carried = yield from self.block(instr.blocks[0], [np.array([index], I64), *carried])
            if instr.attr and not carried[0][0]:
                break
        return carried

    def evaluate(self, instr: Instr, *operands: Any) -> Any:
        """An instruction that neither branches nor waits."""
        dtype, attr = instr.dtype, instr.attr
        match instr.op:
            case "const":
                return np.frombuffer(attr, dtype)
            case "param":
                word = self.task.words[attr]
                return np.array([word[0] != 0]) if dtype == BOOL else np.frombuffer(word, dtype, 1)
            case "task" | "thread":
                return np.array([self.task.number if instr.op == "task" else self.number], I64)
            case "convert":
                return operands[0].astype(dtype)
            case "bitcast":
                return operands[0].view(dtype)
            case "lookup":
                table = np.frombuffer(attr, dtype)
                _require((operands[0] >= 0) & (operands[0] < len(table)), "a lookup leaves its table")
                return table[operands[0]]
            case "opaque":
                return operands[0]
            case "splat":
                return operands[0].repeat(instr.lanes)
            case "ramp":
                return np.arange(instr.lanes).astype(dtype)
            case "between":
                bounds = np.concatenate(operands)
                _require((bounds >= 0) & (bounds <= instr.lanes), "a bound of `between` leaves the packet")
                return (bounds[0] <= np.arange(instr.lanes)) & (np.arange(instr.lanes) < bounds[1])
            case "shuffle":
                return np.concatenate(operands)[list(attr)]
            case "any":
                return operands[0].any(keepdims=True)
            case "buffer":
                return _Memory(int.from_bytes(self.task.words[attr.position], "little"), attr.unit, None)
            case "scratch":
                size = int(operands[0][0]) * dtype.itemsize
                shared = self.task.scratch.setdefault((instr, size), np.full(size, _POISON, U8))
                return _Memory(shared.ctypes.data, attr.unit, size)
            case "load" | "gather":
                return _load(instr, *operands)
            case "store" | "scatter":
                return _store(instr, *operands)
            case "prefetch":
                return None
            case "call":
                return self.call(attr, operands)
            case "result":
                return operands[0][attr]
        raise InvalidIR(f"there is no operation {instr.op!r}")

    def call(self, routine: Kernel, operands: Sequence[Lanes]) -> list[Lanes]:
        def apply(arguments: Sequence[Lanes]) -> list[Lanes]:
            return _resume(_Thread(self.task, self.number).block(routine.body, arguments), None)[1]

        if not any(instr.blocks for instr in routine.body.instrs):  # straight code takes all lanes at once
            return [np.resize(result, len(operands[0])) for result in apply(operands)]
        by_lane = map(apply, zip(*(operand[:, None] for operand in operands)))
        return [np.concatenate(results) for results in zip(*by_lane)]


def _require(condition: Lanes, fault: str) -> None:
    if not condition.all():
        raise InvalidIR(fault)


# Memory


class _Memory(NamedTuple):
    address: int
    unit: int
    size: int | None  # in bytes; a buffer's is not known


def _locate(instr: Instr, memory: _Memory, index: Lanes, mask: Lanes) -> tuple[Lanes, Lanes]:
    """A view of memory with an element at every byte, and the places in it of the active lanes."""
    dtype = U8 if instr.dtype == BOOL else instr.dtype
    stride = dtype.itemsize if instr.op in ("load", "store") else 0
    offsets = (index * memory.unit + np.arange(instr.lanes) * stride)[mask]
    if not len(offsets):
        return np.empty(0, dtype), offsets
    low, high = int(offsets.min()), int(offsets.max())
    if memory.size is not None and (low < 0 or high + dtype.itemsize > memory.size):
        raise InvalidIR(f"a {instr.op} at bytes {low} to {high} leaves scratch of {memory.size} bytes")
    window = (ctypes.c_char * (high - low + dtype.itemsize)).from_address(memory.address + low)
    return np.ndarray((high - low + 1,), dtype, memoryview(window), strides=(1,)), offsets - low


def _load(instr: Instr, memory: _Memory, index: Lanes, mask: Lanes | None = None) -> Lanes:
    mask = np.ones(instr.lanes, BOOL) if mask is None else mask
    elements, places = _locate(instr, memory, index, mask)
    loaded = np.zeros(instr.lanes, instr.dtype)
    loaded[mask] = elements[places]
    return loaded


def _store(instr: Instr, memory: _Memory, index: Lanes, value: Lanes, mask: Lanes | None = None) -> None:
    mask = np.ones(instr.lanes, BOOL) if mask is None else mask
    elements, places = _locate(instr, memory, index, mask)
    elements[places] = value[mask]


# Matrix tiles. Every thread of a subgroup holds the whole tile.


def _on_tiles(instr: Instr, operands: list[Any], leaders: list[Any]) -> Lanes:
    tile: Tile = instr.attr
    result = np.zeros(1, instr.dtype)
    matrix = result[tile.use.name][0]
    if instr.op == "tile_multiply":
        left, right, sums = (each[each.dtype.names[0]][0] for each in operands)
        matrix[...] = _widened(left, sums.dtype) @ _widened(right, sums.dtype) + sums
    elif instr.op != "tile_zero":
        _require(operands[1] == leaders[1], "the threads of a subgroup give a tile different places")
        window = _tile_in(operands[0], int(operands[1][0]), tile)
        if instr.op == "tile_load":
            matrix[...] = window
        else:
            window[...] = operands[2][tile.use.name][0]
    return result


def _widened(factor: Lanes, dtype: Any) -> Lanes:
    return (factor.astype(U32) << 16).view(F32) if factor.dtype == BFLOAT16 else factor.astype(dtype)


def _tile_in(memory: _Memory, index: int, tile: Tile) -> Lanes:
    scratch = memoryview((ctypes.c_char * (memory.size or 0)).from_address(memory.address))
    strides = (tile.pitch * memory.unit, tile.element.itemsize)[:: -1 if tile.layout else 1]
    try:
        return np.ndarray(tile.shape, tile.element, scratch, index * memory.unit, strides)
    except ValueError:
        raise InvalidIR(f"a tile at index {index} leaves scratch of {memory.size} bytes") from None


# The native operations that need nothing but their operands


def _lesser(a: Lanes, b: Lanes) -> Lanes:
    return np.where(a < b, a, b)


def _greater(a: Lanes, b: Lanes) -> Lanes:
    return np.where(a > b, a, b)


def _remainder(a: Lanes, b: Lanes) -> Lanes:
    _require((b != 0) & ((b != -1) | (a != np.iinfo(a.dtype).min)), "an integer division traps")
    return np.fmod(a, b)


def _divide(a: Lanes, b: Lanes) -> Lanes:
    return a / b if a.dtype.kind == "f" else (a - _remainder(a, b)) // b


def _fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if a.dtype == F64:
        return np.array(
            [_fma_of_doubles(*lane) for lane in zip(*(x.tolist() for x in np.broadcast_arrays(a, b, c)))]
        )
    # The product is exact in float64. A sum that is rounded to an odd last bit can be rounded again.
    product = a.astype(F64) * b
    total = product + c
    from_c = total - product
    lost = (product - (total - from_c)) + (c - from_c)
    wrongly_even = (abs(lost) > 0) & (total.view(I64) & 1 == 0)
    return np.where(wrongly_even, np.nextafter(total, lost * np.inf), total).astype(a.dtype)


def _fma_of_doubles(a: float, b: float, c: float) -> float:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c  # the product is exact
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _scale(a: Lanes, b: Lanes) -> Lanes:
    return np.where(np.isnan(b), b, np.ldexp(a, np.floor(b).clip(-4096, 4096).astype(I32)))


def _exponent(a: Lanes) -> Lanes:
    return np.where(np.isfinite(a) & (a != 0), (np.frexp(a)[1] - 1).astype(a.dtype), np.log2(abs(a)))


def _mantissa(a: Lanes) -> Lanes:
    return np.where(a < 0, np.nan, np.where((a == 0) | (a == np.inf), 1, np.frexp(a)[0] * 2))


_ELEMENTWISE: dict[str, Callable[..., Lanes]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": _remainder,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "fma": _fma,
    "multiply_add": lambda a, b, c: a * b + c,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "min": _lesser,
    "max": _greater,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "scale": _scale,
    "exponent": _exponent,
    "mantissa": _mantissa,
}
