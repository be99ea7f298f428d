"""Gives a call in the middle of arithmetic a statement of its own, by way of temporary variables.

If the call turns out to be a break, the arithmetic on both sides of it can then still be compiled.
"""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.arrays.rules import rule_of
from numfuse.tracing.bytecode.assembly import located
from numfuse.tracing.bytecode.calls import loads_callee, without_null
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import VERSION

# Between any others, the stack may hold what no variable can, or what a handler relies on.
_SIMPLE = ("LOAD_", "STORE_", "BINARY_", "UNARY_", "BUILD_", "COMPARE_OP", "POP_TOP", "PUSH_NULL")
_NOT_SIMPLE = ("LOAD_SPECIAL", "LOAD_FAST_AND_CLEAR", "LOAD_CLOSURE", "LOAD_BUILD_CLASS")
_BEFORE_A_CALL, _CALLS = ("PRECALL", "KW_NAMES"), ("CALL", "CALL_KW")
# Calls through these names are seldom breaks, or have no arithmetic to lose.
_USUAL = frozenset({"np", "numpy", "math", *vars(builtins), *vars(np.ndarray)})


def with_cuts(items: Sequence[Any]) -> list[Any]:
    """The items with such calls cut out."""
    if any(getattr(item, "name", "") == "CALL_FUNCTION_EX" for item in items) and VERSION >= (3, 14):
        return list(items)  # it has a NULL for its keywords
    lines = {item.lineno for item in items if getattr(item, "name", "") == "BINARY_OP"}
    cutter, waiting = _Cutter(), []
    for position, item in enumerate(items):
        name = getattr(item, "name", "")
        if name in _BEFORE_A_CALL:
            waiting.append(item)
        elif name in _CALLS:
            is_used = getattr(items[position + 1], "name", "") != "POP_TOP"
            cutter.call([*waiting, item], is_used and item.lineno in lines)
            waiting = []
        else:
            cutter.add(item)
    return [item for item in cutter.items if item is not None]


def _may_be_break(names: tuple[str, ...]) -> bool:
    if len(names) == 2 and names[0] in ("np", "numpy"):
        function = vars(np).get(names[1])
        return type(function) is type(np.resize) and rule_of(function) is None
    return _USUAL.isdisjoint(names[:1] + names[-1:])


class _Cutter:
    def __init__(self) -> None:
        self.items: list[Any] = []
        # The top of the stack, as far as it is known. For a NULL, where it is pushed. For a value, the
        # names through which it is loaded.
        self._slots: list[int | tuple[str, ...]] = []

    def add(self, item: Any) -> None:
        slots, name = self._slots, getattr(item, "name", "")
        self.items.append(item)
        if not name.startswith(_SIMPLE) or name in _NOT_SIMPLE:
            slots.clear()
        elif name == "PUSH_NULL":
            slots.append(len(self.items) - 1)
        else:
            is_callee, is_attribute = loads_callee(item), name in ("LOAD_ATTR", "LOAD_METHOD")
            names = item.arg[-1:] if isinstance(item.arg, tuple) else (item.arg,)
            owner = slots[-1] if is_attribute and slots and type(slots[-1]) is tuple else ()
            size = len(slots) + item.stack_effect() - is_callee
            slots[:] = [*slots, *[()] * size][: max(size, 0)]
            if slots and not name.startswith(("STORE_", "POP_TOP")):
                slots[-1] = (*owner, *names) if is_attribute or name == "LOAD_GLOBAL" else ()
            if slots and is_callee:
                slots.insert(len(slots) - (VERSION < (3, 13)), len(self.items) - 1)

    def call(self, instrs: list[Instr], may_cut: bool) -> None:
        last: Any = instrs[-1]
        below = len(self._slots) - (last.arg + 2 + (last.name == "CALL_KW"))
        callees = [slot for slot in self._slots[below : below + 2] if type(slot) is tuple]
        is_known = below >= 0 and len(callees) == 1
        does_cut = may_cut and is_known and _may_be_break(callees[0])
        if does_cut:
            self._cut(last)
        self.items += instrs
        self._slots[:] = [*self._slots[:below], ()] if below >= 0 else []
        if does_cut:
            self._cut(last)

    def _cut(self, origin: Instr) -> None:
        """Move the known slots into variables and back. A NULL is only pushed afterwards."""
        slots, prefix = self._slots, f".temporary{len(self.items)}_"
        values = [f"{prefix}{k}" for k, slot in enumerate(slots) if type(slot) is tuple]
        self.items += located([Instr("STORE_FAST", name) for name in reversed(values)], origin)
        for k, slot in enumerate(slots):
            if isinstance(slot, int):
                pusher = self.items[slot]
                self.items[slot] = None if pusher.name == "PUSH_NULL" else without_null(pusher)
                slots[k] = len(self.items)
            loads = Instr("PUSH_NULL") if isinstance(slot, int) else Instr("LOAD_FAST", f"{prefix}{k}")
            self.items += located([loads], origin)
        for name in values:  # so that it is freed when it would have been
            self.items += located([Instr("LOAD_CONST", None), Instr("STORE_FAST", name)], origin)
