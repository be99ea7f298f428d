"""Tells statement loops from comprehensions, and finds the loops that a function may run in another copy."""

from __future__ import annotations

from typing import NamedTuple

from numfuse.tracing.bytecode.flow_graph import FlowGraph
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import ITERATOR_SLOTS

_APPENDS = frozenset({"LIST_APPEND", "SET_ADD", "MAP_ADD", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE"})


class Loops(NamedTuple):
    """Positions in the bytecode."""

    jumps: set[int]  # all the jumps back
    rounds: dict[int, int]  # those after which a loop can go on in another copy, each with its head
    exits: dict[int, list[int]]  # where those loops have ended, with their heads
    statements: set[int]  # the heads of the `for` and `while` statements
    listing: set[int]  # and those in list comprehensions


def find_loops(graph: FlowGraph) -> Loops:
    instrs, next_instr, target = graph.instrs, graph.after, graph.target
    ends = {position: target(position) for position, instr in instrs.items() if instr.name == "FOR_ITER"}
    jumps = {position: target(position) for position, instr in instrs.items() if _goes_round(instr)}
    # A comprehension's result lies under its iterators. `except*` also appends, and so does `case {**rest}`.
    depths = {
        position: (instr.arg - 1) // ITERATOR_SLOTS
        for position, instr in instrs.items()
        if instr.name in _APPENDS and instrs[next_instr(position)].name not in ("POP_TOP", "UNPACK_SEQUENCE")
    }
    around = {
        position: [start for start, end in ends.items() if start < position < end] for position in depths
    }
    comprehensions = {around[k][-depth] for k, depth in depths.items() if 0 < depth <= len(around[k])}
    # Python 3.14 writes `any` and `all` of a generator as loops, which have no variable.
    in_expressions = comprehensions | {s for s in ends if instrs[next_instr(s)].name == "TO_BOOL"}
    statements = {
        head for head in jumps.values() if not any(start <= head < ends[start] for start in in_expressions)
    }
    rounds = {k: head for k, head in jumps.items() if head in graph.loops}
    exits: dict[int, list[int]] = {}
    for head in set(rounds.values()):
        for site in graph.exits(head):
            exits.setdefault(abs(site), []).append(head)
    appends = [
        position for position, depth in depths.items() if depth and instrs[position].name == "LIST_APPEND"
    ]
    listing = {
        start for k in appends for start in [x for x, end in ends.items() if x < k < end][-depths[k] :]
    }
    return Loops(set(jumps), rounds, exits, statements, listing)


def _goes_round(instr: Instr) -> bool:
    return "JUMP_BACKWARD" in instr.name and instr.name != "JUMP_BACKWARD_NO_INTERRUPT"
