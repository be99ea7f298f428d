"""The range of the packet axis that runs without masks or tests of bounds, and whose stores are aligned."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from numfuse.lower.memory import at_store
from numfuse.lower.points import Point
from numfuse.ops.dtypes import BOOL
from numfuse.ops.records import OPS
from numfuse.ops.values import Value, greater, lesser, select
from numfuse.schedule.alignment import ALIGNMENT
from numfuse.schedule.kernel_spec import MemoryAccess, Phase, Write

_WORTH_ALIGNING = 4  # whole iterations


class Interior(NamedTuple):
    point: Point  # it knows what the conditions give
    start: Value
    stop: Value


def find_interior(point: Point, phase: Phase, start: Value, stop: Value) -> Interior:
    """Where, between `start` and `stop`, the conditions on indices are as they usually are."""
    builder, vector, low, high = point.builder, phase.rank - 1, start, stop
    known, assumed = point.known.copy(), set()
    for number, side in phase.usual:
        affine, extent = phase.instructions[number].attr
        unbound = [(axis, stride) for axis, stride in affine.terms if axis not in point.indices]
        if any(stride != 1 for _, stride in unbound):
            continue
        least = most = point.first_lane(affine)  # at index 0 of the packet axis
        for axis in (axis for axis, _ in unbound if axis != vector):
            most = most + point.number(phase.loops[axis].extent) - 1
        first = None if side < 0 else point.number(extent if side else 0) - least
        end = None if side > 0 else point.number(0 if side else extent) - most
        if affine.stride(vector):
            low, high = (
                low if first is None else greater(low, first),
                high if end is None else lesser(high, end),
            )
        else:
            high = high if first is None else select(first <= 0, high, start)
            high = high if end is None else select(end > 0, high, start)
        known[number] = builder.const(side == 0, BOOL)
        assumed.add(number)
    if not assumed:
        return Interior(point, start, stop)
    for number, instruction in enumerate(phase.instructions):  # conditions that were combined before the loop
        if (
            number in point.known
            and instruction.kind == "apply"
            and instruction.dtype == BOOL
            and assumed & {*instruction.operands}
        ):
            known[number] = OPS[instruction.attr].expand(
                [known[operand] for operand in instruction.operands], BOOL
            )
            assumed.add(number)
    low = lesser(low, stop)
    return Interior(replace(point, known=known), low, greater(high, low))


def misalignment(point: Point, access: MemoryAccess) -> Value:
    """The bytes from the access at `point` to the next cache line."""
    return -(
        point.number(access.pointer) + point.first_lane(access.address._replace(offset=0)) * access.unit
    ) & (ALIGNMENT - 1)


def aligned(interior: Interior, vector: int, write: Write, lanes: int) -> Interior:
    """The interior from where `write` is aligned, if it is long enough to repay a masked packet."""
    point, start, stop = interior
    access, first = write.access, at_store(point.at(vector, start), write)
    skipped = misalignment(first, access) >> (access.dtype.itemsize.bit_length() - 1)
    is_long = stop - start >= max(_WORTH_ALIGNING * lanes, ALIGNMENT)
    return Interior(point, start + select(is_long, skipped, 0), stop)
