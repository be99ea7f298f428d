"""Lower a row-wise blueprint in GPU form: a workgroup takes a row, and its threads stride along it.

It keeps to SPIR-V's rules: structured control flow, barriers in uniform flow only, and the subgroup size
from the target. It shares everything but the walk along an axis with the CPU lowering.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.ir import Kernel
from numfuse.lower.accumulators import Accumulators, Partials, mapped
from numfuse.lower.passes import PhaseLowering, lower_phases
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.lower.target import Target
from numfuse.ops.values import Value
from numfuse.schedule.blueprint import Blueprint, Write


def lower_rows_for_gpu(blueprint: Blueprint, target: Target) -> Kernel:
    """Every phase must reduce along its last axis."""
    builder = KernelBuilder(target.features)
    lower_phases(builder, blueprint, lambda phase: _Lowering(builder, phase, target).lower())
    return builder.finish("kernel", threads=target.workgroup)


class _Lowering(PhaseLowering):
    def lower(self) -> None:
        assert self.phase.rank - 1 in self.phase.inner
        outer = [axis for axis in range(self.phase.rank) if axis not in self.phase.inner]
        self.serial(self.enter_task(self.builder.task()), outer, (), lambda point, _: self.row(point))

    def sweep(
        self, point: Point, axes: tuple[int, ...], sums: Accumulators, visit: Callable[[Point], Partials]
    ) -> Partials:
        *others, last = axes
        shared = last == self.phase.rank - 1  # a nested reduction is walked by each thread alone
        start, stop = self.ranges[last]
        first, step = (start + self.builder.thread(), self.target.workgroup) if shared else (start, 1)

        def line(point: Point, totals: Partials) -> Partials:
            return self.loop(
                first, stop, step, totals, lambda i, now: sums.absorb(now, visit(point.at(last, i)))
            )

        partials = sums.finish(self.serial(point, others, sums.start_totals(1), line))
        return self._across_workgroup(sums, partials) if shared and partials else partials

    def _across_workgroup(self, sums: Accumulators, partials: Partials) -> Partials:
        """Combine within each subgroup by exchanges, then across subgroups through shared memory."""
        builder, size = self.builder, self.target.subgroup
        for bit in reversed(range(size.bit_length() - 1)):
            partials = sums.combine(partials, mapped(partials, lambda v: builder.exchange(v, 1 << bit)))  # noqa: B023
        subgroups = self.target.workgroup // size
        slots = [builder.scratch(builder.index(subgroups), value.dtype) for value in flatten(partials)]

        def publish() -> None:
            for slot, value in zip(slots, flatten(partials)):
                builder.store(slot, builder.thread() / size, value)

        def published(subgroup: Value) -> Partials:
            return unflatten(partials, [builder.load(slot, subgroup) for slot in slots])

        builder.barrier()  # the previous row's results have been read
        builder.branch((builder.thread() & (size - 1)).eq(0), publish)
        builder.barrier()
        one, first = builder.index(1), published(builder.index(0))
        return self.loop(
            one, builder.index(subgroups), 1, first, lambda k, now: sums.combine(now, published(k))
        )

    def write_row(self, point: Point, writes: Sequence[Write]) -> None:
        self.builder.branch(self.builder.thread().eq(0), lambda: self.write(point, writes))
