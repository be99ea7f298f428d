"""How a CPU task reduces: in short chunks that are added exactly, keeping what a later pass needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.lower.accumulators import CHUNK, Accumulators, Partials
from numfuse.lower.cpu.packets import PacketWalk, unchanged
from numfuse.lower.passes import Pass
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.ops.values import Value, greater, lesser

_WORTH_KEEPING = 8  # the cost from which a value that two passes need is kept in between


class ReducingWalk(PacketWalk):
    @property
    def is_one_chunk(self) -> bool:
        return self.phase.short is not None and self.phase.short <= CHUNK * self.lanes

    def sweep(
        self, point: Point, axes: tuple[int, ...], sums: Accumulators, visit: Callable[[Point], Partials]
    ) -> Partials:
        if axes[-1] == self.vector and len(axes) > 1:
            return self._sweep_rows(point, axes, sums, visit)
        *others, last = axes
        along = last == self.vector
        if not others and ((along and self.is_one_chunk) or not any(sums.compensated)):
            return sums.narrow(self._sum_chunk(point, last, sums, visit, *self.ranges[last]), point.lanes)
        totals = sums.start_totals(self.width if along else point.lanes)
        totals = self.serial(
            point,
            others,
            totals,
            lambda point, now: self._sum_line(point, last, sums, visit, now),
        )
        return sums.narrow(sums.finish(totals), point.lanes)

    def _sum_line(
        self,
        point: Point,
        axis: int,
        sums: Accumulators,
        visit: Callable[[Point], Partials],
        totals: Partials,
    ) -> Partials:
        def add(start: Value, stop: Value, now: Partials) -> Partials:
            return sums.absorb(now, self._sum_chunk(point, axis, sums, visit, start, stop))

        return self._chunks(axis, CHUNK * (self.lanes if axis == self.vector else 1), sums, totals, add)

    def _sum_chunk(
        self,
        point: Point,
        axis: int,
        sums: Accumulators,
        visit: Callable[[Point], Partials],
        start: Value,
        stop: Value,
    ) -> Partials:
        along = axis == self.vector
        indices = [
            self.instructions[instruction.operands[1]]
            for instruction in sums.instructions
            if instruction.attr[0].startswith("arg")
        ]
        counts_up = all(instruction.kind == "index" for instruction in indices) and not self.phase.usual

        def step(here: Point, partials: Partials) -> Partials:
            return sums.combine(partials, visit(here), here.mask if along else None, counts_up)

        def down(index: Value, now: Partials) -> Partials:
            self.prefetch(here := point.at(axis, index), point)
            return step(here, now)

        if along:
            narrow = functools.partial(sums.narrow, lanes=self.width)
            return self.packets(point, start, stop, sums.start(self.lanes), step, narrow)
        return self.loop(start, stop, 1, sums.start(point.lanes), down)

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
                        return self.packets(
                            point.at(down, index),
                            start,
                            stop,
                            now,
                            step,
                            None if sums.instructions else unchanged,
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
        if not any(sums.compensated) or (axis == self.vector and self.is_one_chunk):
            return add(start, stop, totals)
        return self.loop(start, stop, length, totals, lambda i, now: add(i, lesser(i + length, stop), now))

    def in_bands(self, point: Point) -> None:
        """Reduce columns a few rows at a time, to read memory in order. The totals wait in scratch."""
        assert self.band
        (down,), builder, height = self.phase.inner, self.builder, point.number(self.band)
        (first, end), (left, right) = self.ranges[down], self.ranges[self.vector]
        room = point.number(self.phase.loops[self.vector].tile or self.phase.loops[self.vector].extent)
        along = [write for write in self.phase.writes if down in write.axes]

        def packet(top: Value, here: Point) -> None:
            (each,) = self.passes(here, [write.value for write in self.phase.writes], along)
            self.hoist(here)
            sums = Accumulators(builder, [self.instructions[number] for number in each.reductions])
            fresh, at = sums.start_totals(here.lanes), here.indices[self.vector] - left
            slots = [
                builder.scratch(room, x.dtype, (self.band, k), spare=self.lanes)
                for k, x in enumerate(flatten(fresh))
            ]
            earlier = builder.branch(
                top > first,
                lambda: [builder.load(slot, at, here.lanes, here.mask) for slot in slots],
                lambda: flatten(fresh),
            )
            totals = self._sum_line(
                here, down, sums, functools.partial(self.visit, each), unflatten(fresh, earlier)
            )

            def keep() -> None:
                for slot, total in zip(slots, flatten(totals)):
                    builder.store(slot, at, total, here.mask if self.phase.usual else None)

            def finish() -> None:
                here.known.update(zip(each.reductions, sums.finish(totals)))
                self.write(here, [write for write in self.phase.writes if write not in along])

            builder.branch(top + height < end, keep, finish)

        def band(top: Value, _: Any) -> None:
            self.ranges[down] = (top, lesser(top + height, end))
            self.packets(point, left, right, (), lambda here, _: packet(top, here))

        self.loop(first, end, height, (), band)

    def run_pass(self, point: Point, each: Pass, visit: Callable[[Point], Partials]) -> None:
        outer, self.current = self.current, each
        if each.condition is None:
            super().run_pass(point, each, visit)
        else:
            self._run_rarely(point, each, each.condition)
        self.current = outer

    def _run_rarely(self, point: Point, each: Pass, condition: int) -> None:
        self.hoist(point)
        self.compute(point, [condition])
        builder, brief = self.builder, self.for_size()
        sums = Accumulators(builder, [self.instructions[number] for number in each.reductions])
        zeros = sums.start(point.lanes)
        totals = builder.branch(
            builder.any(point.known[each.condition]),
            lambda: flatten(brief.sweep(point.copy(), each.axes, sums, functools.partial(brief.visit, each))),
            lambda: flatten(zeros),
            unlikely=True,
        )
        point.known.update(zip(each.reductions, unflatten(zeros, totals)))

    # Values kept between passes

    def run_passes(self, point: Point, passes: Sequence[Pass]) -> None:
        """As for any target, but a dear value is computed by the first pass that needs it, then loaded."""
        axis = self.vector if self.phase.across is None else self.phase.across
        if len(passes) < 2 or any(each.axes != (axis,) for each in passes):
            return super().run_passes(point, passes)
        if self.short:
            return self._run_in_registers(point, passes)
        visit = self.keeping(point, passes, axis)
        for position, each in enumerate(passes):
            self.run_pass(point, each, functools.partial(visit, position, self.builder.index(0)))

    def keeping(
        self, point: Point, passes: Sequence[Pass], axis: int, rows: Value | int = 1
    ) -> Callable[[int, Value, Point], Partials]:
        """`visit(position, row, point)` for the passes along `axis`, with room for what `rows` rows keep."""
        makers, kept = self._shared_values(point, passes, axis)
        step = 1 if axis == self.vector else self.lanes
        length = point.number(self.phase.loops[axis].extent)
        with self.builder.outermost():
            pitch = (length * step + 2 * self.lanes) & -self.lanes  # the last packet may run over
            buffers = {n: self.builder.scratch(pitch * rows, self.instructions[n].dtype) for n in kept}

        def visit(position: int, row: Value, point: Point) -> Partials:
            index = row * pitch + point.indices[axis] * step
            for number in (number for number in kept if makers[number] < position):
                point.known[number] = self.builder.load(buffers[number], index, point.lanes, point.mask)
            partials = self.visit(passes[position], point)
            made = [number for number in kept if makers[number] == position]
            self.compute(point, made)
            for number in made:
                packet = self.builder.splat(point.known[number], point.lanes)
                self.builder.store(buffers[number], index, packet, point.mask if self.phase.usual else None)
            return partials

        return visit

    def _run_in_registers(self, point: Point, passes: Sequence[Pass]) -> None:
        held: dict[Any, Any] = {}

        def visit(each: Pass, here: Point) -> Partials:
            here.known.update(held)
            partials = self.visit(each, here)
            held.update((key, value) for key, value in here.known.items() if key not in point.known)
            return partials

        for each in passes:
            self.run_pass(point, each, functools.partial(visit, each))

    def _shared_values(
        self, point: Point, passes: Sequence[Pass], axis: int
    ) -> tuple[dict[int, int], list[int]]:
        """The first pass to compute each instruction, and those that later passes should only load."""
        makers: dict[int, int] = {}
        kept: list[int] = []
        finished = [*point.known, *(number for each in passes for number in each.reductions)]
        for position, each in enumerate(passes):
            if each.condition is not None:
                continue
            roots = self.roots(each)
            fresh = self.reachable(roots, [*finished, *makers])
            for number in sorted(
                {*roots, *(o for n in fresh for o in self.instructions[n].operands)} & makers.keys()
            ):
                parts = [self.instructions[n] for n in self.reachable([number], [*finished, *kept])]
                dear = (
                    sum(instruction.cost for instruction in parts if axis in instruction.axes)
                    >= _WORTH_KEEPING
                )
                instruction = self.instructions[number]
                if (
                    dear
                    and instruction.kind != "reduce"
                    and instruction.dtype.kind != "c"
                    and instruction.axes <= {*point.indices, axis}
                ):
                    kept.append(number)
            makers.update(dict.fromkeys(fresh, position))
        return makers, kept
