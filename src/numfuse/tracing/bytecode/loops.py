"""Tells statement loops from comprehensions, and finds where a function may drop its hooks.

To drop them and take them up again takes the same stack with hooks as without, which holds between
statements. A comprehension is in the middle of an expression, so it takes the hooks up again as soon as it
ends, or an exception leaves it.
"""

from __future__ import annotations

from typing import NamedTuple

from bytecode import Instr

from numfuse.tracing.bytecode.flow_graph import FlowGraph
from numfuse.tracing.bytecode.opcodes import ITERATOR_SLOTS

STATEMENTS = -1
_APPENDS = frozenset({"LIST_APPEND", "SET_ADD", "MAP_ADD", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE"})


class Loops(NamedTuple):
    """Positions in the bytecode, each with its scope: `STATEMENTS`, or where its comprehension starts."""

    rounds: dict[int, int | None]  # the jumps back; without a scope, the hooks have to stay
    exits: dict[int, list[int]]  # just after each outermost `for`, and where an exception is caught
    statements: set[int]  # the heads of the `for` and `while` statements


def find_loops(graph: FlowGraph) -> Loops:
    instrs, next_instr, target = graph.instrs, graph.after, graph.target
    ends = {position: target(position) for position, instr in instrs.items() if instr.name == "FOR_ITER"}
    jumps = {position: target(position) for position, instr in instrs.items() if _goes_round(instr)}
    # A comprehension's result lies under its iterators. `except*` also appends, and then pops.
    depths = {
        position: (instr.arg - 1) // ITERATOR_SLOTS
        for position, instr in instrs.items()
        if instr.name in _APPENDS and instrs[next_instr(position)].name != "POP_TOP"
    }
    comprehensions = {
        [start for start, end in ends.items() if start < position < end][-depth]
        for position, depth in depths.items()
        if depth
    }
    # Python 3.14 writes `any` and `all` of a generator as loops, which have no variable.
    in_expressions = comprehensions | {s for s in ends if instrs[next_instr(s)].name == "TO_BOOL"}
    spans = [*ends.items(), *((start, position) for position, start in jumps.items() if start not in ends)]

    def scope(start: int) -> int | None:
        if any(outer < start < ends[outer] for outer in in_expressions):
            return None
        return start if start in comprehensions else None if start in in_expressions else STATEMENTS

    handlers = [position for position, instr in instrs.items() if instr.name == "PUSH_EXC_INFO"]
    exits = {next_instr(position): sorted(comprehensions) for position in handlers if comprehensions}
    for start, end in ends.items():
        is_outermost = not any(first < start < last for first, last in spans)
        if scope(start) == start or (scope(start) == STATEMENTS and is_outermost):
            if end in jumps.values() and getattr(graph.items[end - 2], "name", None) == "NOP":
                end -= 2  # before the head of a `while True` that follows
            exits.setdefault(end, []).append(start if start in comprehensions else STATEMENTS)
    rounds = {position: scope(start) for position, start in jumps.items()}
    return Loops(
        rounds, exits, {start for position, start in jumps.items() if rounds[position] == STATEMENTS}
    )


def _goes_round(instr: Instr) -> bool:
    return "JUMP_BACKWARD" in instr.name and instr.name != "JUMP_BACKWARD_NO_INTERRUPT"
