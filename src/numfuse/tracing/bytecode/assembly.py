"""Takes a code object apart, writes the instructions that call a hook, and puts it together again."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Iterator, Sequence
from types import CellType, CodeType
from typing import Any

from numfuse.tracing.bytecode.hooks import Hook
from numfuse.tracing.bytecode.instructions import NEW_CELL, NO_ARGUMENT, Instr
from numfuse.tracing.bytecode.opcodes import CAN_REWRITE, VERSION

if CAN_REWRITE:  # `bytecode` does not even import on a Python that lacks one of its opcodes
    import bytecode
    from bytecode import Bytecode, Label
    from bytecode.instr import UNSET, TryBegin, TryEnd

    from numfuse.tracing.bytecode.encoding import encode

_HOOK_STACK = 8  # the most that a hook's call adds to the stack


def disassemble(code: CodeType) -> tuple[Bytecode, Sequence[Any]]:
    """An empty program with the code's attributes, and the code's instructions, labels and `try` marks."""
    program, items = _disassembled(code, code.co_filename)
    return copy.copy(program), items


@functools.lru_cache(maxsize=64)  # a function that runs in pieces has several copies
def _disassembled(code: CodeType, filename: str) -> tuple[Bytecode, Sequence[Any]]:
    program = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    items = tuple([part for item in program for part in _split(item)])
    program.clear()
    return program, items


def relabelled(items: Sequence[Any]) -> list[Any]:
    """A copy that can stand beside them in one program."""
    new: dict[Any, Any] = {item: Label() for item in items if type(item) is Label}
    for item in items:
        if type(item) is TryBegin:
            new[item] = TryBegin(new[item.target], item.push_lasti, item.stack_depth)
        elif type(item) is TryEnd:
            new[item] = TryEnd(new[item.entry])
        elif type(item) is Instr and type(item.arg) is Label:
            new[item] = Instr(item.name, new[item.arg], item.location)
    return [new.get(item, item) for item in items]


def assemble(program: Bytecode, items: Iterable[Any], code: CodeType) -> CodeType:
    size = code.co_stacksize + _HOOK_STACK + len(code.co_cellvars) + len(code.co_freevars)
    return encode(
        program, _with_cells(items) if len(program.cellvars) < len(code.co_cellvars) else items, size
    )


def _with_cells(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from apply(CellType, 1) if type(item) is Instr and item.name == NEW_CELL else (item,)


def _split(item: Any) -> list[Any]:
    """An instruction as plain ones. A borrowed reference would not outlive a variable that is cleared."""
    if type(item) is not bytecode.Instr:
        return [item]
    name, arg = item.name, item.arg
    if "_FAST" not in name:
        return [Instr(name, NO_ARGUMENT if arg is UNSET else arg, item.location)]
    name = name.replace("_BORROW", "")
    if not isinstance(arg, tuple):
        return [Instr(name, arg, item.location)]
    first, second, _ = name.split("_FAST")
    kinds = (f"{first}_FAST", f"{second[1:]}_FAST")
    return [Instr(kind, variable, item.location) for kind, variable in zip(kinds, arg)]


def with_previous(items: Iterable[Any]) -> Iterator[tuple[Instr, Any]]:
    """Each item after the instruction before it. Where a jump lands any may have come before: a NOP."""
    previous = nothing = Instr("NOP")
    for item in items:
        yield previous, item
        previous = item if type(item) is Instr else nothing if type(item) is Label else previous


@functools.cache
def call(count: int) -> tuple[Instr, ...]:
    """Call a function that lies under its `count` arguments, in the form that methods are called in."""
    return *([Instr("PRECALL", count - 1)] if VERSION == (3, 11) else []), Instr("CALL", count - 1)


@functools.cache
def _sink(count: int) -> tuple[Instr, ...]:
    """Move the top of the stack under so many values."""
    return tuple(Instr("SWAP", depth) for depth in range(count + 1, 1, -1))


def apply(hook: Hook | Instr, count: int, *constants: Any) -> list[Instr]:
    """Replace the top `count` values with `hook(*those, *constants)`. An instruction loads its own value."""
    return [_load(hook), *_sink(count), *map(_load, constants), *call(count + len(constants))]


def _load(value: Any) -> Instr:
    return value if type(value) is Instr else Instr("LOAD_CONST", value)


def load_cell(cell: Any) -> Instr:
    """The cell itself, and not its contents."""
    return Instr("LOAD_CLOSURE" if VERSION < (3, 13) else "LOAD_FAST", cell)


def run(hook: Hook, *constants: Any) -> list[Instr]:
    return [*apply(hook, 0, *constants), Instr("POP_TOP")]


def jump_if(truth: bool, later: Label) -> Instr:
    """Pop a bool, and jump forward if it is `truth`."""
    return Instr(f"POP_JUMP{'_FORWARD' * (VERSION == (3, 11))}_IF_{str(truth).upper()}", later)


def located(instrs: Iterable[Instr], origin: Instr) -> list[Instr]:
    """For code that is yet to be analysed. To be assembled, it is enough to put the location before them."""
    return [Instr(each.name, each.arg, origin.location) for each in instrs]
