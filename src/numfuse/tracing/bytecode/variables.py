"""Replaces the instructions on globals and cells with hooks, so that a trace touches none of those itself."""

from __future__ import annotations

from typing import Any

from numfuse.tracing.bytecode.assembly import apply
from numfuse.tracing.bytecode.hooks import VariableHooks
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import VERSION


def variable_access(instr: Instr, hooks: VariableHooks) -> list[Instr]:
    """What stands for the instruction, or nothing if it is of another kind."""
    action, _, place = instr.name.partition("_")
    arg: Any = instr.arg
    if place == "GLOBAL":
        name, cell, load, store = (
            arg[1] if action == "LOAD" else arg,
            [],
            hooks.load_global,
            hooks.store_global,
        )
    elif place == "DEREF":
        cell = [Instr("LOAD_CLOSURE" if VERSION < (3, 13) else "LOAD_FAST", arg)]
        name, load, store = getattr(arg, "name", arg), hooks.load_cell, hooks.store_cell
    else:
        return []
    if action == "LOAD":
        return [*cell, *apply(load, len(cell), name)]
    value = [Instr("LOAD_CONST", hooks.deleted)] if action == "DELETE" else []
    return [*value, *cell, *apply(store, 1 + len(cell), name), Instr("POP_TOP")]
