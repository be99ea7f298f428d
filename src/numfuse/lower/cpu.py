"""Lower a blueprint for a CPU: a task walks its tile in packets, several at a time, with a masked tail."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.kernel.ir import Kernel
from numfuse.lower import memory
from numfuse.lower.accumulators import CHUNK, Accumulators, Partials, mapped
from numfuse.lower.passes import Pass, PhaseLowering, lower_phases
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.lower.target import Target
from numfuse.ops import reducers
from numfuse.ops.dtypes import F16, I64, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Number, Value
from numfuse.schedule.blueprint import Blueprint, Param, Phase, Place

_WORTH_KEEPING = 8  # the cost from which a value that two passes need is kept in between
_LONG_BODY = 48  # the cost from which a loop has no separate tail, to halve the time to compile it


def lower_for_cpu(blueprint: Blueprint, target: Target) -> Kernel:
    builder = KernelBuilder(target.features)
    lower_phases(builder, blueprint, lambda phase: _Lowering(builder, phase, target).lower())
    return builder.finish("kernel")


def packet_width(phase: Phase, target: Target) -> int:
    """Lanes in a register of the widest type that varies along the packet axis."""
    if not phase.rank:
        return 1
    varying = [row.dtype for row in phase.rows if phase.rank - 1 in row.axes]
    dtypes = [*varying, *(write.place.dtype for write in phase.writes if phase.rank - 1 in write.axes)]
    return target.vector_bytes // max((4 if t == F16 else component(t).itemsize for t in dtypes), default=8)


class _Lowering(PhaseLowering):
    def __init__(self, builder: KernelBuilder, phase: Phase, target: Target) -> None:
        super().__init__(builder, phase, target)
        self.vector = phase.rank - 1
        self.width = packet_width(phase, target)
        self.cost = sum(row.cost for row in self.rows if self.vector in row.axes)
        self.scans = [number for number, row in enumerate(self.rows) if row.kind == "scan"]
        self.lanes = self.width * self._packets_in_flight()

    def _packets_in_flight(self) -> int:
        """Independent packets hide each other's latency, until they run out of registers."""
        places = [
            *(row.attr for row in self.rows if row.kind == "load"),
            *(w.place for w in self.phase.writes),
        ]
        shuffled = any(place.picks or place.address.stride(self.vector) not in (0, 1) for place in places)
        searches = any(row.kind == "search" for row in self.rows)
        if self.phase.scatter or (self.scans and self.vector in self.phase.inner):
            return 1
        reductions = sum(row.kind == "reduce" and bool(row.attr[1]) for row in self.rows)
        packets = 1 if self.cost > 400 else 2 if self.cost > 160 or reductions > 4 else 4
        if shuffled and not searches:
            packets = max(1, packets // 2)
        return max(1, min(packets, self.target.registers // 8, 64 // self.width))

    def lower(self) -> None:
        point = self.enter_task(self.builder.task())
        self.hoist(point)
        outer = [axis for axis in range(self.vector) if axis not in self.phase.inner]
        row = self._scatter if self.phase.scatter else self._scan if self.scans else self.row
        if self.vector < 0 or self.vector in self.phase.inner:
            self.serial(point, outer, (), lambda point, _: row(point))
        else:
            whole = self.ranges[self.vector]
            self.serial(
                point, outer, (), lambda point, _: self._packets(point, *whole, (), lambda p, _: row(p))
            )

    # Loops

    def _packets(
        self,
        point: Point,
        start: Value,
        stop: Value,
        carried: Any,
        body: Callable[[Point, Any], Any],
        narrow: Callable[[Any], Any] = lambda carried: carried,
    ) -> Any:
        """Run `body` over packets of all the lanes, then `narrow` what it carries to single registers."""

        def walk(start: Value, end: Value, lanes: int, masked: bool, carried: Any) -> Any:
            def step(index: Value, now: Any) -> Any:
                count = (stop - index).native("min", lanes) if masked else None
                return body(point.packet(self.vector, index, lanes, count), now)

            return self.loop(start, end, lanes, carried, step)

        self.hoist(point)
        rows_are_long = self.phase.rank == 1 or self.lanes == self.width
        if self.target.cheap_masks and self.cost >= _LONG_BODY and rows_are_long:
            return narrow(walk(start, stop, self.lanes, True, carried))
        whole = start + ((stop - start) & -self.lanes)
        return walk(whole, stop, self.width, True, narrow(walk(start, whole, self.lanes, False, carried)))

    def sweep(
        self, point: Point, axes: tuple[int, ...], sums: Accumulators, visit: Callable[[Point], Partials]
    ) -> Partials:
        *others, last = axes
        along = last == self.vector
        lanes = self.width if along else point.lanes

        def step(point: Point, partials: Partials) -> Partials:
            return sums.combine(partials, visit(point), point.mask if along else None)

        def chunk(point: Point, start: Value, stop: Value, totals: Partials) -> Partials:
            if along:
                narrow = functools.partial(sums.narrow, lanes=lanes)
                partials = self._packets(point, start, stop, sums.start(self.lanes), step, narrow)
            else:
                partials = self.loop(
                    start, stop, 1, sums.start(lanes), lambda i, now: step(point.at(last, i), now)
                )
            return sums.absorb(totals, partials)

        def line(point: Point, totals: Partials) -> Partials:
            start, stop = self.ranges[last]
            if not any(sums.compensated):
                return chunk(point, start, stop, totals)
            length = CHUNK * (self.lanes if along else 1)
            return self.loop(
                start,
                stop,
                length,
                totals,
                lambda i, now: chunk(point, i, (i + length).native("min", stop), now),
            )

        totals = sums.finish(self.serial(point, others, sums.start_totals(lanes), line))
        return sums.narrow(totals, point.lanes)

    # Values kept between passes

    def run_passes(self, point: Point, passes: Sequence[Pass]) -> None:
        """As for any target, but a dear value is computed by the first pass that needs it, then loaded."""
        if len(passes) < 2 or any(each.axes != (self.vector,) for each in passes):
            return super().run_passes(point, passes)
        makers, kept = self._shared_values(point, passes)
        length = point.number(self.phase.loops[self.vector].extent) + self.lanes  # so that no mask is needed
        buffers = {number: self.builder.scratch(length, self.rows[number].dtype) for number in kept}

        def visit(position: int, point: Point) -> Partials:
            index = point.indices[self.vector]
            for number in (number for number in kept if makers[number] < position):
                point.known[number] = self.builder.load(buffers[number], index, point.lanes)
            partials = self.visit(passes[position], point)
            for number in (number for number in kept if makers[number] == position):
                self.builder.store(
                    buffers[number], index, self.builder.splat(point.known[number], point.lanes)
                )
            return partials

        for position, each in enumerate(passes):
            self.run_pass(point, each, functools.partial(visit, position))

    def _shared_values(self, point: Point, passes: Sequence[Pass]) -> tuple[dict[int, int], list[int]]:
        """The first pass to compute each row, and the rows that later passes should not compute again."""
        makers: dict[int, int] = {}
        kept: list[int] = []
        finished = [*point.known, *(number for each in passes for number in each.reductions)]
        for position, each in enumerate(passes):
            roots = self.roots(each)
            fresh = self.reachable(roots, [*finished, *makers])
            for number in sorted(
                {*roots, *(o for n in fresh for o in self.rows[n].operands)} & makers.keys()
            ):
                parts = [self.rows[n] for n in self.reachable([number], [*finished, *kept])]
                dear = sum(row.cost for row in parts if self.vector in row.axes) >= _WORTH_KEEPING
                row = self.rows[number]
                if (
                    dear
                    and row.kind != "reduce"
                    and row.dtype.kind != "c"
                    and row.axes <= {*point.indices, self.vector}
                ):
                    kept.append(number)
            makers.update(dict.fromkeys(fresh, position))
        return makers, kept

    # Stores

    def store(self, point: Point, members: list[tuple[Place, Number]], streaming: Param | None) -> None:
        if streaming is None or point.count is not None or point.lanes * members[0][0].dtype.itemsize < 16:
            return memory.store(point, members)
        self.builder.branch(
            point.number(streaming).ne(0),
            lambda: memory.store(point, members, streaming=True),
            lambda: memory.store(point, members),
        )

    def _scan(self, point: Point) -> None:
        """Running results, in NumPy's own order, so that they round as its do."""
        builder, rows = self.builder, [self.rows[number] for number in self.scans]
        sums, (axis,) = Accumulators(builder, rows), rows[0].attr[1]

        def step(point: Point, running: Partials) -> Partials:
            self.compute(point, [row.operands[0] for row in rows])
            values = [(point.known[row.operands[0]],) for row in rows]
            if axis == self.vector:
                history = []
                for lane in range(point.lanes):
                    running = sums.combine(running, mapped(values, functools.partial(self._lane, lane)))
                    history.append(flatten(running))
                results = unflatten(
                    running, [builder.shuffle(each, range(point.lanes)) for each in zip(*history)]
                )
            else:
                running = results = sums.combine(running, values)
            point.known.update((number, result) for number, (result,) in zip(self.scans, results))
            self.write(point, self.phase.writes)
            return running

        start = sums.start(point.lanes)
        if rows[0].attr[0] == "add" and reducers.rounds("add", rows[0].dtype):
            start = mapped(start, lambda zero: -zero)  # only -0.0 leaves every first element as it is
        if axis == self.vector:
            self._packets(point, *self.ranges[axis], start, step)
        else:
            self.serial(point, [axis], start, step)

    def _lane(self, lane: int, value: Value) -> Value:
        return value if lanes_of(value) == 1 else self.builder.shuffle([value], [lane])

    def _scatter(self, point: Point) -> None:
        """Indices and values are computed in packets, and written one by one, since indices may repeat."""
        builder, (write,) = self.builder, self.phase.writes
        self.compute(point, [write.value, *write.indices])
        index = memory.element_index(point, write.place, [point.known[number] for number in write.indices])
        packets = [index, *flatten([point.known[write.value]])]
        spills = [builder.scratch(builder.const(self.lanes, I64), packet.dtype) for packet in packets]
        for spill, packet in zip(spills, packets):
            builder.store(spill, builder.index(0), builder.splat(packet, point.lanes))
        buffer, offsets = memory.buffer_of(point, write.place), memory.part_offsets(write.place)

        def one(lane: Value, _: Any) -> None:
            at, *parts = (builder.load(spill, lane) for spill in spills)
            if self.phase.scatter and self.phase.scatter.combine:
                old = memory.as_number([builder.load(buffer, at + offset) for offset in offsets])
                parts = flatten(
                    [
                        OPS[self.phase.scatter.combine].expand(
                            [old, memory.as_number(parts)], write.place.dtype
                        )
                    ]
                )
            for offset, part in zip(offsets, parts):
                builder.store(buffer, at + offset, part)

        self.loop(
            builder.index(0), builder.index(point.lanes) if point.count is None else point.count, 1, (), one
        )
