"""Turns instructions into a code object. The formats of its tables are the same from Python 3.11 on.

Hooked code repeats a few instructions thousands of times, and `bytecode` would take most of a first call
over them. So it encodes each distinct one once, and only the jumps and the tables are made here.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import bytecode
from bytecode import Bytecode, ConcreteInstr, Label
from bytecode.instr import UNSET, InstrLocation, TryBegin, TryEnd

from numfuse.tracing.bytecode.instructions import NO_ARGUMENT, Instr

_HASHABLE = (int, str, tuple)  # as arguments, unless they are constants
_LONG_FORM, _NO_LOCATION = 14, 15  # kinds of entry in a table of locations


def encode(program: Bytecode, items: Iterable[Any], stack_size: int) -> CodeType:
    """`program` is empty, and has the code's attributes."""
    keys: list[Any] = []  # of each instruction
    distinct, jumps, marks = {}, {}, {}
    locations: dict[int, Any] = {0: None}  # by the first instruction that has each
    for item in items:
        if type(item) is Instr:
            name, arg = item.name, item.arg
            if item.location:
                locations[len(keys)] = item.location
            if type(arg) is Label:
                jumps[len(keys)] = name, arg
                keys.append(None)
            else:
                keys.append(
                    key := (name, arg if type(arg) in _HASHABLE and name != "LOAD_CONST" else id(arg))
                )
                distinct[key] = item
        elif type(item) is InstrLocation:
            locations[len(keys)] = item
        else:
            marks[(item.entry,) if type(item) is TryEnd else item] = len(keys)
    program.extend(
        bytecode.Instr(x.name, UNSET if x.arg is NO_ARGUMENT else x.arg) for x in distinct.values()
    )
    concrete = program.to_concrete_bytecode(compute_exception_stack_depths=False)
    instrs: list[Any] = [each for each in concrete if getattr(each, "name", "") != "CACHE"]
    numbered = [_with_caches(each.name, *[each.arg] * each.require_arg()) for each in instrs]
    encoded: dict[Any, bytes] = {None: b"", **dict(zip(distinct, numbered, strict=True))}
    concrete.clear()  # only its tables of names and constants are needed
    chunks = [*map(encoded.__getitem__, keys)]
    starts = _place_jumps(chunks, {k: (name, marks[label]) for k, (name, label) in jumps.items()})
    blocks = [each for each in marks if isinstance(each, TryBegin)]
    entries = (
        _exception_entry(block, *(starts[marks[mark]] >> 1 for mark in (block, (block,), block.target)))
        for block in blocks
    )
    return concrete.to_code(stack_size, compute_exception_stack_depths=False).replace(
        co_code=b"".join(chunks),
        co_linetable=b"".join(_location_table(locations, starts, program.first_lineno)),
        co_exceptiontable=b"".join(entries),
    )


def _place_jumps(chunks: list[bytes], jumps: dict[int, tuple[str, int]]) -> list[int]:
    """Fill in the jumps, until none grows any more. Returns the byte at which each instruction starts."""
    for position, (name, _) in jumps.items():
        chunks[position] = _with_caches(name, 0)
    starts: list[int] = []
    while starts != (starts := [0, *itertools.accumulate(map(len, chunks))]):
        for position, (name, target) in jumps.items():
            chunks[position] = _with_caches(name, abs(starts[target] - starts[position + 1]) >> 1)
    return starts


@functools.lru_cache(maxsize=8192)
def _with_caches(name: str, *arg: int) -> bytes:
    instr = ConcreteInstr(name, *arg)
    return bytes(instr.assemble() + bytes(2 * instr.use_cache_opcodes()))


def _groups_of_six(number: int) -> list[int]:
    """Its bits, the lowest first."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _varint(groups: list[int]) -> list[int]:
    return [*(group | 64 for group in groups[:-1]), groups[-1]]


def _exception_entry(block: Any, start: int, stop: int, target: int) -> bytes:
    numbers = (start, stop - start, target, block.stack_depth << 1 | block.push_lasti)
    first, *rest = (byte for number in numbers for byte in _varint(_groups_of_six(number)[::-1]))
    return bytes([first | 128, *rest])


def _location_table(locations: dict[int, Any], starts: list[int], line: int) -> Iterator[bytes]:
    for (first, where), stop in zip(locations.items(), [*locations, len(starts) - 1][1:]):
        if not (units := starts[stop] - starts[first] >> 1):
            continue
        if where is None or where.lineno is None:
            yield _entries(units, None)
        else:
            step, line = where.lineno - line, where.lineno
            yield _entries(
                units, step, (where.end_lineno or line) - line, where.col_offset, where.end_col_offset
            )


@functools.lru_cache(maxsize=8192)
def _entries(units: int, step: int | None, *extent: Any) -> bytes:
    """For so many code units at one location, which is `step` lines after the last."""
    entries = []
    for left in range(units, 0, -8):
        entries.append(bytes([128 | (_NO_LOCATION if step is None else _LONG_FORM) << 3 | min(8, left) - 1]))
        if step is not None:
            lines, *columns = extent
            entries += map(_number, (abs(step) << 1 | (step < 0), lines))
            entries += [_number(0 if each is None else each + 1) for each in columns]
            step = 0
    return b"".join(entries)


@functools.lru_cache(maxsize=1024)
def _number(number: int) -> bytes:
    return bytes(_varint(_groups_of_six(number)))
