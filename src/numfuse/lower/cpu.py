"""Lower a blueprint for a CPU: a task walks its tile in packets, several at a time, with a masked tail."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.kernel.ir import Kernel
from numfuse.lower import memory
from numfuse.lower.accumulators import CHUNK, Accumulators, Partials, mapped
from numfuse.lower.interior import aligned, find_interior, misalignment
from numfuse.lower.passes import Pass, PhaseLowering, lower_phases
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.lower.target import Target
from numfuse.ops import reducers
from numfuse.ops.dtypes import F16, I64, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Number, Value, greater, lesser, select
from numfuse.schedule.blueprint import Blueprint, Param, Phase, Place
from numfuse.schedule.packets import LONG_BODY
from numfuse.schedule.snapshots import MOST_INTERLEAVED

_MOST_PACKETS = 4
_WORTH_KEEPING = 8  # the cost from which a value that two passes need is kept in between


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


def _same(carried: Any) -> Any:
    return carried


class _Lowering(PhaseLowering):
    def __init__(self, builder: KernelBuilder, phase: Phase, target: Target) -> None:
        super().__init__(builder, phase, target)
        self.vector = phase.rank - 1
        self.width = packet_width(phase, target)
        self.cost = sum(row.cost for row in self.rows if self.vector in row.axes)
        self.scans = [number for number, row in enumerate(self.rows) if row.kind == "scan"]
        self.lanes = self.width * self._packets_in_flight()
        # A short row is one masked packet, with no loop around it.
        self.short = phase.short is not None and phase.short <= _MOST_PACKETS * self.width
        if phase.short and self.short:
            self.lanes, self.width = phase.short, min(self.width, phase.short)
        self.origin: Point | None = None  # where the loop that is being built starts, if it may stream

    def _packets_in_flight(self) -> int:
        """Independent packets hide each other's latency, until they run out of registers."""
        places = [
            *(row.attr for row in self.rows if row.kind == "load"),
            *(w.place for w in self.phase.writes),
        ]
        strides = [place.address.stride(self.vector) for place in places]
        shuffled = any(place.picks for place in places) or any(stride not in (0, 1) for stride in strides)
        if any(isinstance(stride, int) and abs(stride) > MOST_INTERLEAVED for stride in strides):
            return 1  # a table's columns fill the registers by themselves
        searches = any(row.kind == "search" for row in self.rows)
        if self.phase.brief or self.phase.scatter or (self.scans and self.vector in self.phase.inner):
            return 1
        reductions = sum(row.kind == "reduce" and bool(row.attr[1]) for row in self.rows)
        packets = 1 if self.cost > 400 else 2 if self.cost > 160 or reductions > 4 else _MOST_PACKETS
        if self._is_always_masked() and self.phase.rank > 1:
            packets = min(packets, 2)  # the idle lanes at the end of each row are dear
        elif shuffled and not searches:
            packets = max(1, packets // 2)
        return max(1, min(packets, self.target.registers // 8, 64 // self.width))

    def _is_always_masked(self) -> bool:
        """A long body without a second copy for the ends takes half the time to compile."""
        return self.phase.brief or (
            self.target.cheap_masks and self.cost >= LONG_BODY and not self.phase.usual
        )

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
        narrow: Callable[[Any], Any] | None = _same,
    ) -> Any:
        """Run `body` over packets of all the lanes, then `narrow` what it carries to single registers.

        Without `narrow`, the ends are masked packets of all the lanes too.
        """
        width = self.lanes if narrow is None else self.width
        narrow = narrow or _same

        def run(point: Point, index: Value, lanes: int, end: Value | None, carried: Any) -> Any:
            here = point.packet(
                self.vector, index, lanes, None if end is None else lesser(end - index, lanes)
            )
            result = body(here, carried)
            if lanes == self.lanes or self.phase.rank > 1:
                self._prefetch(here, point)
            return result

        self.hoist(point)
        self.origin = point.at(self.vector, start)
        if self.short:
            return narrow(run(point, start, self.lanes, stop, carried))
        if self._is_always_masked():
            return narrow(
                self.loop(
                    start, stop, self.lanes, carried, lambda i, now: run(point, i, self.lanes, stop, now)
                )
            )
        interior = find_interior(point, self.phase, start, stop)
        if anchor := self._anchor():
            interior = aligned(interior, self.vector, anchor, self.lanes)
        low = interior.start
        high = low + ((interior.stop - low) & -self.lanes)
        self.origin = point.at(self.vector, low)
        carried = self.loop(
            low, high, self.lanes, carried, lambda i, now: run(interior.point, i, self.lanes, None, now)
        )
        self.origin, carried = None, narrow(carried)
        if low is start:
            return self.loop(high, stop, width, carried, lambda i, now: run(point, i, width, stop, now))
        head = start + ((low - start + (width - 1)) & -width)

        def edge(step: Value, now: Any) -> Any:  # one loop serves both ends
            index, end = select(step < head, step, step - head + high), select(step < head, low, stop)
            return run(point, index, width, end, now)

        return self.loop(start, head + (stop - high), width, carried, edge)

    def _anchor(self) -> Place | None:
        """The destination to align the main loop to. Sums must not depend on where memory happens to lie."""
        reduces = self.vector in self.phase.inner and any(row.kind == "reduce" for row in self.rows)
        strides = (row.attr.address.stride(self.vector) for row in self.rows if row.kind == "load")
        if reduces or self.scans or self.phase.scatter or any(isinstance(s, Param) for s in strides):
            return None
        places = (write.place for write in self.phase.writes if not write.place.local)
        return next((p for p in places if p.address.stride(self.vector) == len(memory.part_offsets(p))), None)

    def _prefetch(self, here: Point, outside: Point) -> None:
        loaded = [
            number for number in self.phase.leading if number in here.known and number not in outside.known
        ]
        self._prefetch_places(here, [self.rows[number].attr for number in loaded])

    def _prefetch_places(self, point: Point, places: Sequence[Place]) -> None:
        assert self.phase.large is not None
        self.builder.branch(point.number(self.phase.large).ne(0), lambda: memory.prefetch(point, places))

    def sweep(
        self, point: Point, axes: tuple[int, ...], sums: Accumulators, visit: Callable[[Point], Partials]
    ) -> Partials:
        if axes[-1] == self.vector and len(axes) > 1:
            return self._sweep_rows(point, axes, sums, visit)
        *others, last = axes
        along = last == self.vector
        lanes = self.width if along else point.lanes
        indices = [self.rows[row.operands[1]] for row in sums.rows if row.attr[0].startswith("arg")]
        counts_up = all(row.kind == "index" for row in indices) and not self.phase.usual

        def step(here: Point, partials: Partials) -> Partials:
            return sums.combine(partials, visit(here), here.mask if along else None, counts_up)

        def chunk(point: Point, start: Value, stop: Value) -> Partials:
            if along:
                narrow = functools.partial(sums.narrow, lanes=lanes)
                return self._packets(point, start, stop, sums.start(self.lanes), step, narrow)

            def down(index: Value, now: Partials) -> Partials:
                partials = step(here := point.at(last, index), now)
                self._prefetch(here, point)
                return partials

            return self.loop(start, stop, 1, sums.start(lanes), down)

        def line(point: Point, totals: Partials) -> Partials:
            def add(start: Value, stop: Value, now: Partials) -> Partials:
                return sums.absorb(now, chunk(point, start, stop))

            return self._chunks(last, CHUNK * (self.lanes if along else 1), sums, totals, add)

        if not others and ((along and self.short) or not any(sums.compensated)):
            return sums.narrow(chunk(point, *self.ranges[last]), point.lanes)
        return sums.narrow(
            sums.finish(self.serial(point, others, sums.start_totals(lanes), line)), point.lanes
        )

    def _sweep_rows(
        self, point: Point, axes: tuple[int, ...], sums: Accumulators, visit: Callable[[Point], Partials]
    ) -> Partials:
        """Over several axes. A chunk takes as many rows as fit, so that a short row has no end to pay for."""
        *others, down, _ = axes
        first, end = self.ranges[self.vector]
        packets = (end - first + (self.lanes - 1)) >> (self.lanes.bit_length() - 1)
        height = greater(CHUNK / packets, 1)

        def step(here: Point, partials: Partials) -> Partials:
            return sums.combine(partials, visit(here), here.mask)

        def sheet(point: Point, totals: Partials) -> Partials:
            def band(top: Value, bottom: Value, totals: Partials) -> Partials:
                def chunk(start: Value, stop: Value, totals: Partials) -> Partials:
                    def row(index: Value, now: Partials) -> Partials:
                        return self._packets(
                            point.at(down, index), start, stop, now, step, None if sums.rows else _same
                        )

                    partials = self.loop(top, bottom, 1, sums.start(self.lanes), row)
                    return sums.absorb(totals, sums.narrow(partials, self.width))

                return self._chunks(self.vector, CHUNK * self.lanes, sums, totals, chunk)

            return self._chunks(down, height, sums, totals, band)

        totals = self.serial(point, others, sums.start_totals(self.width), sheet)
        return sums.narrow(sums.finish(totals), point.lanes)

    def _chunks(
        self,
        axis: int,
        length: Value | int,
        sums: Accumulators,
        totals: Partials,
        add: Callable[[Value, Value, Partials], Partials],
    ) -> Partials:
        """Call `add(start, stop, totals)` for pieces of an axis that are short enough to sum in a row."""
        start, stop = self.ranges[axis]
        if not any(sums.compensated) or (axis == self.vector and self.short):
            return add(start, stop, totals)
        return self.loop(start, stop, length, totals, lambda i, now: add(i, lesser(i + length, stop), now))

    # Values kept between passes

    def run_passes(self, point: Point, passes: Sequence[Pass]) -> None:
        """As for any target, but a dear value is computed by the first pass that needs it, then loaded."""
        if len(passes) < 2 or any(each.axes != (self.vector,) for each in passes):
            return super().run_passes(point, passes)
        if self.short:
            return self._run_in_registers(point, passes)
        makers, kept = self._shared_values(point, passes)
        length = point.number(self.phase.loops[self.vector].extent)
        buffers = {number: self.builder.scratch(length, self.rows[number].dtype) for number in kept}

        def visit(position: int, point: Point) -> Partials:
            index = point.indices[self.vector]
            for number in (number for number in kept if makers[number] < position):
                point.known[number] = self.builder.load(buffers[number], index, point.lanes, point.mask)
            partials = self.visit(passes[position], point)
            for number in (number for number in kept if makers[number] == position):
                packet = self.builder.splat(point.known[number], point.lanes)
                self.builder.store(buffers[number], index, packet, point.mask)
            return partials

        for position, each in enumerate(passes):
            self.run_pass(point, each, functools.partial(visit, position))

    def _run_in_registers(self, point: Point, passes: Sequence[Pass]) -> None:
        held: dict[Any, Any] = {}

        def visit(each: Pass, here: Point) -> Partials:
            here.known.update(held)
            partials = self.visit(each, here)
            held.update((key, value) for key, value in here.known.items() if key not in point.known)
            return partials

        for each in passes:
            self.run_pass(point, each, functools.partial(visit, each))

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
        place = members[0][0]

        def plainly() -> None:
            memory.store(point, members)
            if streaming is not None and (point.lanes == self.lanes or self.phase.rank > 1):
                self._prefetch_places(point, [place])

        origin = self.origin if self.origin and self.origin.indices.keys() == point.indices.keys() else None
        if streaming is None or origin is None or point.lanes * component(place.dtype).itemsize < 16:
            return plainly()
        streams = point.number(streaming).ne(0) & misalignment(origin, place).eq(0)
        if point.count is not None:
            streams = streams & point.count.eq(point.lanes)
        self.builder.branch(streams, lambda: memory.store(replace(point, count=None), members, True), plainly)

    def _scan(self, point: Point) -> None:
        """Running results, in NumPy's own order, so that they round as its do."""
        builder, rows = self.builder, [self.rows[number] for number in self.scans]
        sums, (axis,) = Accumulators(builder, rows), rows[0].attr[1]
        rounds = reducers.rounds(rows[0].attr[0], rows[0].dtype)

        def step(point: Point, running: Partials) -> Partials:
            self.compute(point, [row.operands[0] for row in rows])
            values = [(point.known[row.operands[0]],) for row in rows]
            if axis == self.vector and not rounds:
                within = self._scan_lanes(sums, values, point.lanes)
                total = mapped(
                    within, lambda packet: builder.shuffle([packet], [point.lanes - 1] * point.lanes)
                )
                results, running = sums.combine(running, within), sums.combine(running, total)
            elif axis == self.vector:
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

        start = sums.start(self.lanes if axis == self.vector and not rounds else point.lanes)
        if rows[0].attr[0] == "add" and rounds:
            start = mapped(
                start, lambda zero: builder.splat(zero.like(-0.0), lanes_of(zero))
            )  # only -0.0 leaves every first element as it is
        if axis == self.vector:
            self._packets(point, *self.ranges[axis], start, step)
        else:
            self.serial(point, [axis], start, step)

    def _scan_lanes(self, sums: Accumulators, values: Partials, lanes: int) -> Partials:
        """Running results within a packet, in steps that double."""
        builder, nothing = self.builder, flatten(sums.start(lanes))
        values = mapped(values, lambda value: builder.splat(value, lanes))
        for step in range(lanes.bit_length() - 1):
            shifted = range(lanes - (1 << step), 2 * lanes - (1 << step))
            earlier = [builder.shuffle(pair, shifted) for pair in zip(nothing, flatten(values))]
            values = sums.combine(unflatten(values, earlier), values)
        return values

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
