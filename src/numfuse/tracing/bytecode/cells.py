"""Makes ordinary variables of the cells that only comprehensions read. Python 3.12 does that by itself.

Nothing is known of when a cell is dead, so a loop would carry it, and a piece would have to store it.
Such a comprehension has run before the variable can change, so a new cell with the same value will do.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Sequence
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import CellVar

from numfuse.tracing.bytecode.assembly import disassemble, located
from numfuse.tracing.bytecode.flow_graph import FlowGraph
from numfuse.tracing.bytecode.instructions import NEW_CELL, Instr
from numfuse.tracing.bytecode.opcodes import VERSION

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")


def with_fewest_cells(code: CodeType) -> tuple[Bytecode, Sequence[Any]]:
    """As `disassemble`."""
    program, items = disassemble(code)
    names = [name for name in code.co_cellvars if VERSION == (3, 11) and _is_only_lent(name, code)]
    if not names:
        return program, items
    graph = FlowGraph(items)
    freed = {name for name in names if _is_bound_when_lent(name, graph, name in program.argnames)}
    program.cellvars = [name for name in program.cellvars if name not in freed]
    return program, [new for item in items for new in _freed(item, freed)]


def _is_only_lent(name: str, code: CodeType) -> bool:
    """Whether all the closures over it, however deep, are comprehensions that only read it."""
    closures = [each for each in code.co_consts if type(each) is CodeType and name in each.co_freevars]
    return all(
        each.co_name in _COMPREHENSIONS
        and not each.co_flags & inspect.CO_COROUTINE
        and not (dis.opmap["STORE_DEREF"] in each.co_code[::2] and _stores(name, each))
        and _is_only_lent(name, each)
        for each in closures
    )


def _stores(name: str, code: CodeType) -> bool:
    return any(x.opname == "STORE_DEREF" and x.argval == name for x in dis.get_instructions(code))


def _is_bound_when_lent(name: str, graph: FlowGraph, is_parameter: bool) -> bool:
    """A comprehension that does not come to read an unbound variable raises nothing."""
    uses = {k: x.name for k, x in graph.instrs.items() if type(x.arg) is CellVar and x.arg.name == name}
    if "DELETE_DEREF" in uses.values():
        return False
    unbound = () if is_parameter else graph.reached_before({k for k in uses if uses[k] == "STORE_DEREF"})
    return all(uses.get(position) != "LOAD_CLOSURE" for position in unbound)


def _freed(item: Any, names: set[str]) -> list[Any]:
    if type(item) is not Instr or type(item.arg) is not CellVar or item.arg.name not in names:
        return [item]
    if item.name == "MAKE_CELL":
        return []
    access = Instr("STORE_FAST" if item.name == "STORE_DEREF" else "LOAD_FAST", item.arg.name)
    return located([access, *[Instr(NEW_CELL)] * (item.name == "LOAD_CLOSURE")], item)
