"""Scans and scatters on a CPU, whose elements depend on those before them."""

from __future__ import annotations

import functools
from typing import Any

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.lower import memory
from numfuse.lower.accumulators import Accumulators, Partials, mapped
from numfuse.lower.cpu.packets import PacketWalk
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL, I64
from numfuse.ops.records import OPS
from numfuse.ops.values import Value, greater, select


def scan(walk: PacketWalk, point: Point) -> None:
    """Running results, in NumPy's own order, so that they round as its do."""
    builder, instructions = walk.builder, [walk.instructions[number] for number in walk.scans]
    sums, (axis,) = Accumulators(builder, instructions), instructions[0].attr[1]
    rounds = reducers.rounds(instructions[0].attr[0], instructions[0].dtype)

    def extend(running: Partials, values: Partials, index: Value) -> Partials:
        return [
            (reducers.extend(instruction.attr[0], instruction.dtype, old, new, index.eq(0)),)
            for instruction, (old,), (new,) in zip(instructions, running, values)
        ]

    def step(point: Point, running: Partials) -> Partials:
        walk.compute(point, [instruction.operands[0] for instruction in instructions])
        values = [(point.known[instruction.operands[0]],) for instruction in instructions]
        if axis == walk.vector and not rounds:
            within = _scan_lanes(sums, values, point.lanes)
            total = mapped(within, lambda packet: builder.shuffle([packet], [point.lanes - 1] * point.lanes))
            results, running = sums.combine(running, within), sums.combine(running, total)
        elif axis == walk.vector:
            history = []
            for lane in range(point.lanes):
                value = mapped(values, functools.partial(_lane, builder, lane))
                running = extend(running, value, point.indices[axis] + lane)
                history.append(flatten(running))
            results = unflatten(
                running, [builder.shuffle(each, range(point.lanes)) for each in zip(*history)]
            )
        else:
            running = results = extend(running, values, point.indices[axis])
        point.known.update((number, result) for number, (result,) in zip(walk.scans, results))
        walk.write(point, walk.phase.writes)
        return running

    start = sums.start(walk.lanes if axis == walk.vector and not rounds else point.lanes)
    if instructions[0].attr[0] == "add" and rounds:
        # Only -0.0 leaves every first element as it is.
        start = mapped(start, lambda zero: builder.splat(zero.like(-0.0), lanes_of(zero)))
    if axis == walk.vector:
        walk.packets(point, *walk.ranges[axis], start, step)
    else:
        walk.serial(point, [axis], start, step)


def _scan_lanes(sums: Accumulators, values: Partials, lanes: int) -> Partials:
    """Running results within a packet, in steps that double."""
    builder, nothing = sums.builder, flatten(sums.start(lanes))
    values = mapped(values, lambda value: builder.splat(value, lanes))
    for step in range(lanes.bit_length() - 1):
        shifted = range(lanes - (1 << step), 2 * lanes - (1 << step))
        earlier = [builder.shuffle(pair, shifted) for pair in zip(nothing, flatten(values))]
        values = sums.combine(unflatten(values, earlier), values)
    return values


def _lane(builder: KernelBuilder, lane: int, value: Value) -> Value:
    return value if lanes_of(value) == 1 else builder.shuffle([value], [lane])


def to_whole_runs(walk: PacketWalk, point: Point) -> None:
    """Move the ends of a sorted scatter's tile to where its index changes, so that no tasks collide."""
    builder, (write,), (start, stop) = walk.builder, walk.phase.writes, walk.ranges[0]

    def index(position: Value) -> Value:
        walk.compute(here := point.at(0, position), write.indices[:1])
        return here.known[write.indices[0]]

    def next_run(first: Value, end: Value) -> Value:
        def step(position: Value, _: Any) -> list[Value]:
            goes_on = (position > 0) & index(position).eq(index(greater(position - 1, 0)))
            return [goes_on, select(goes_on, position + 1, position)]

        return builder.loop(first, end, 1, [builder.const(True, BOOL), first], step, exits=True)[1]

    start = next_run(start, stop)
    walk.ranges[0] = (
        start,
        next_run(stop, select(start < stop, point.number(walk.phase.loops[0].extent), stop)),
    )


def scatter(walk: PacketWalk, point: Point) -> None:
    """Indices and values are computed in packets, and written one by one, since indices may repeat."""
    builder, (write,) = walk.builder, walk.phase.writes
    walk.compute(point, [write.value, *write.indices])
    index = memory.element_index(point, write.access, [point.known[number] for number in write.indices])
    packets = [index, *flatten([point.known[write.value]])]
    spills = [builder.scratch(builder.const(walk.lanes, I64), packet.dtype) for packet in packets]
    for spill, packet in zip(spills, packets):
        builder.store(spill, builder.index(0), builder.splat(packet, point.lanes))
    buffer, offsets = memory.buffer_of(point, write.access), memory.part_offsets(write.access)

    def one(lane: Value, _: Any) -> None:
        at, *parts = (builder.load(spill, lane) for spill in spills)
        if combine := walk.phase.scatter and walk.phase.scatter.combine:
            old = memory.as_number([builder.load(buffer, at + offset) for offset in offsets])
            parts = flatten([OPS[combine].expand([old, memory.as_number(parts)], write.access.dtype)])
        for offset, part in zip(offsets, parts):
            builder.store(buffer, at + offset, part)

    walk.loop(
        builder.index(0), builder.index(point.lanes) if point.count is None else point.count, 1, (), one
    )
