"""Rewrites calls, so that a hook can say what to call in place of each function.

A marker takes the place of the NULL beside a function. Every call then has the same form on the stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any

from numfuse.tracing.bytecode.assembly import apply, call
from numfuse.tracing.bytecode.hooks import Hook
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import VERSION


class CallRewriter:
    def __init__(self, items: Sequence[Any], marker: Hook, resolve: Hook | Instr) -> None:
        """`marker(function, *args)` must make the call. `resolve` may be the instruction that loads it."""
        self._marker, self._resolve = marker, resolve
        self._operands = _operand_counts(items)
        self.context: tuple[Any, ...] = ()  # what `resolve` is given after the function

    def marked(self) -> list[Instr]:
        """Put the marker under the function on top of the stack."""
        return [Instr("LOAD_CONST", self._marker), Instr("SWAP", 2)]

    def before(self, position: int) -> list[Instr]:
        """If a call starts there, turn its marker and function into a plain call's two slots."""
        if (count := self._operands.get(position)) is None:
            return []
        lift, lift_lower = Instr("SWAP", count + 1), Instr("SWAP", count + 2)
        resolved, null = apply(self._resolve, 1, *self.context), [Instr("POP_TOP"), Instr("PUSH_NULL")]
        if VERSION >= (3, 13):
            return [lift, *resolved, lift_lower, *null, lift]
        return [lift, *resolved, lift, lift_lower, *null, lift_lower]

    def rewrite(self, instr: Instr, previous: Instr, following: Instr) -> list[Instr]:
        """What stands for the instruction, if it is a part of a call that has to change."""
        arg: Any = instr.arg
        match instr.name:
            case "PUSH_NULL" if following.name == "CALL_FUNCTION_EX" and VERSION >= (3, 14):
                return [Instr("BUILD_MAP", 0)]  # in place of the keywords
            case "PUSH_NULL" if following.name == "FOR_ITER":
                return []  # a generator's place for an index, in the loop that stands for `all` or `list`
            case "PUSH_NULL":
                return self.marked()[: 1 + (VERSION >= (3, 13))]
            case "PRECALL" if arg == 0:
                return [Instr("NOP")]
            case "CALL" if arg == 0 and previous.name != "LOAD_SPECIAL":
                null = [Instr("PUSH_NULL"), *[Instr("SWAP", 2)] * (VERSION < (3, 13))]
                return [*apply(_resolve_pair, 2, self._marker, self._resolve, *self.context), *null, *call(1)]
        return []


def loads_callee(instr: Instr) -> bool:
    """Whether it loads a global or an attribute, and also the slot beside it that a call needs."""
    if instr.name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR") and isinstance(instr.arg, tuple):
        return instr.arg[0] is True
    return instr.name == "LOAD_METHOD"


def without_null(instr: Instr) -> Instr:
    """What loads only the callee, for an instruction that `loads_callee`."""
    arg: Any = instr.arg
    name, arg = ("LOAD_ATTR", arg) if instr.name == "LOAD_METHOD" else (instr.name, (False, *arg[1:]))
    return Instr(name, arg, location=instr.location)


def loads_none(item: Any) -> bool:
    is_constant = getattr(item, "name", None) in ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
    return is_constant and (item.arg is None or getattr(item.arg, "name", None) == "CONSTANT_NONE")


def _operand_counts(items: Sequence[Any]) -> dict[int, int]:
    """Where each call starts that has the marker and its function under its operands, and their number."""
    found = {}
    for position, item in enumerate(items):
        name = getattr(item, "name", None)
        if name == "CALL_FUNCTION_EX":
            found[position] = 2 if VERSION >= (3, 14) else 1 + (item.arg & 1)
        elif name == "CALL_KW" or (name == "CALL" and item.arg):
            start = position
            while getattr(items[start - 1], "name", None) in ("PRECALL", "KW_NAMES"):
                start -= 1
            if not all(map(loads_none, items[max(start - 3, 0) : start])):  # as for `__exit__`
                found[start] = item.arg + (name == "CALL_KW")
    return found


def _resolve_pair(first: Any, second: Any, marker: Hook, resolve: Hook, *context: Any) -> Any:
    """Decorators and comprehensions are called without the slot that takes the marker."""
    if first is marker:
        return resolve(second, *context)
    bind = partial if second is None else MethodType
    return bind(resolve(first, *context), second)
