"""Turns a generator into a function that calls its consumer, so that their loop can be rolled as one."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from bytecode import Label

from numfuse.tracing.bytecode.assembly import assemble, call, disassemble, jump_if
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import VERSION

_TAKE, _ITEM = ".take", ".item"


def feeding(function: FunctionType, ends_early: bool) -> FunctionType | None:
    """It takes a function first, gives that each item, and if it `ends_early` returns when that says so."""
    if (code := _fed(function.__code__, function.__code__.co_filename, ends_early)) is None:
        return None
    made = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in dis.opname[op] for op in code.co_code[::2])


def has_filter(code: CodeType) -> bool:
    return code.co_name == "<genexpr>" and any("POP_JUMP" in dis.opname[op] for op in code.co_code[::2])


@functools.lru_cache(maxsize=256)
def _fed(code: CodeType, filename: str, ends_early: bool) -> CodeType | None:
    program, items = disassemble(code)
    if any(getattr(item, "name", "") == "SEND" for item in items):
        return None
    program.argnames = [_TAKE, *program.argnames]
    program.argcount, program.posonlyargcount = program.argcount + 1, program.posonlyargcount + 1
    program.flags = type(program.flags)(program.flags & ~inspect.CO_GENERATOR)
    return assemble(program, _items(items, ends_early), code)


def _items(items: Sequence[Any], ends_early: bool) -> Iterator[Any]:
    has_begun = False
    for item in items:
        name = getattr(item, "name", "")
        if name == "RETURN_GENERATOR":
            yield Instr("LOAD_CONST", None, item.location)  # what the first `next` sends
        elif name == "YIELD_VALUE":
            yield from (item.location, *_give(ends_early))
        elif name == "RESUME" and not has_begun:
            has_begun = True
            yield Instr("RESUME", 0, location=item.location)
        elif name != "RESUME":
            yield item


def _give(ends_early: bool) -> list[Any]:
    callee, on = [Instr("PUSH_NULL"), Instr("LOAD_FAST", _TAKE)], Label()
    calling = [*callee[:: -1 if VERSION >= (3, 13) else 1], Instr("LOAD_FAST", _ITEM), *call(2)]
    if not ends_early:  # a way out, even one never taken, would keep the arms of a filter from meeting
        return [Instr("STORE_FAST", _ITEM), *calling, Instr("POP_TOP"), Instr("LOAD_CONST", None)]
    test = [*([Instr("TO_BOOL")] if VERSION >= (3, 13) else []), jump_if(False, on)]
    ending = [Instr("LOAD_CONST", None), Instr("RETURN_VALUE")]
    return [Instr("STORE_FAST", _ITEM), *calling, *test, *ending, on, Instr("LOAD_CONST", None)]
