"""Finds the loops in a function's bytecode, and where it may drop its hooks and take them up again.

That takes the same stack with hooks as without, which holds between statements. A comprehension is in the
middle of an expression, so it takes the hooks up again as soon as it ends, or an exception leaves it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from bytecode import Instr, Label

from numfuse.tracing.opcodes import ITERATOR_SLOTS

STATEMENTS = -1
_APPENDS = frozenset({"LIST_APPEND", "SET_ADD", "MAP_ADD", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE"})
_LOOP_ENDS = frozenset({"END_FOR", "POP_TOP", "POP_ITER"})


class Loops(NamedTuple):
    """Positions in the bytecode, each with its scope: `STATEMENTS`, or where its comprehension starts."""

    rounds: dict[int, int | None]  # the jumps back; without a scope, the hooks have to stay
    exits: dict[int, list[int]]  # just after each outermost `for`, and where an exception is caught


def find_loops(items: Sequence[Any]) -> Loops:
    instrs = {position: item for position, item in enumerate(items) if isinstance(item, Instr)}
    labels = {item: position for position, item in enumerate(items) if isinstance(item, Label)}

    def next_instr(position: int) -> int:
        return next(later for later in range(position + 1, len(items)) if later in instrs)

    def target(position: int) -> int:
        return next_instr(labels[items[position].arg])

    ends = {position: target(position) for position, instr in instrs.items() if instr.name == "FOR_ITER"}
    jumps = {position: target(position) for position, instr in instrs.items() if _goes_round(instr)}
    # A comprehension's result lies under its iterators. `except*` also appends, and then pops.
    depths = {
        position: (items[position].arg - 1) // ITERATOR_SLOTS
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
            has_cleanup = instrs[end].name == "END_FOR"
            while has_cleanup and instrs[end].name in _LOOP_ENDS:
                end = next_instr(end)
            exits.setdefault(end, []).append(start if start in comprehensions else STATEMENTS)
    return Loops({position: scope(start) for position, start in jumps.items()}, exits)


def _goes_round(instr: Instr) -> bool:
    return "JUMP_BACKWARD" in instr.name and instr.name != "JUMP_BACKWARD_NO_INTERRUPT"
