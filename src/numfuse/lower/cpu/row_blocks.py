"""Take a few rows through each pass before the next.

A pass waits for the sums of the one before, and for what is computed from them. Other rows fill that time.
"""

from __future__ import annotations

import functools
from typing import Any

from numfuse.lower.cpu.sums import ReducingWalk
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.ops.values import Value, lesser
from numfuse.schedule.cpu.packets import MOST_BLOCK_ROWS


def in_row_blocks(walk: ReducingWalk, point: Point, axis: int) -> None:
    """Everything for the task's range of `axis`, the innermost of the outer axes."""
    builder, phase, (start, stop) = walk.builder, walk.phase, walk.ranges[axis]
    assert phase.block
    walk.hoist(point)
    height, any_row = point.number(phase.block), point.at(axis, start)
    passes, ends = walk.row_passes(any_row)
    visit = walk.keeping(any_row, passes, walk.vector, height)
    held: dict[int, tuple[Any, list[Value]]] = {}  # for each value of a row, its form and its memory

    def hold(here: Point, row: Value, later: list[int]) -> None:
        pending = walk.reachable(later, here.known)
        wanted = {*later, *(operand for number in pending for operand in walk.instructions[number].operands)}
        for number in sorted(wanted & here.known.keys() - held.keys()):
            if number not in point.known:  # which includes a sum that is the same for all rows
                parts = flatten(form := [here.known[number]])
                held[number] = form, [builder.scratch(builder.index(MOST_BLOCK_ROWS), x.dtype) for x in parts]
                for memory, part in zip(held[number][1], parts):
                    builder.store(memory, row, part)

    def run_pass(position: int, top: Value, index: Value, _: Any) -> None:
        here, row = point.at(axis, index), index - top
        for number, (form, memories) in held.items():
            (here.known[number],) = unflatten(form, [builder.load(memory, row) for memory in memories])
        walk.run_pass(here, passes[position], functools.partial(visit, position, row))
        if later := passes[position + 1 :]:
            walk.hoist(here)
            hold(
                here, row, [*(root for each in later for root in walk.roots(each)), *(w.value for w in ends)]
            )
        else:
            walk.write_row(here, ends)

    def block(top: Value, _: Any) -> None:
        for position in range(len(passes)):
            walk.loop(top, lesser(top + height, stop), 1, (), functools.partial(run_pass, position, top))

    walk.loop(start, stop, height, (), block)
