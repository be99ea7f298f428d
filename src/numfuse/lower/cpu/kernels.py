"""Lower a kernel spec for a CPU: choose the loops that take a task through its tile."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.ir import Kernel
from numfuse.lower import memory
from numfuse.lower.cpu.ordered import scan, scatter, to_whole_runs
from numfuse.lower.cpu.row_blocks import in_row_blocks
from numfuse.lower.cpu.sums import ReducingWalk
from numfuse.lower.cpu.transposes import Transposer
from numfuse.lower.passes import lower_phases
from numfuse.lower.points import Point
from numfuse.lower.target import Target
from numfuse.ops.values import Number, Value
from numfuse.schedule.kernel_spec import KernelSpec, MemoryAccess, Param


def lower_for_cpu(spec: KernelSpec, target: Target) -> Kernel:
    builder = KernelBuilder(target.features)
    lower_phases(builder, spec, lambda phase: _Lowering(builder, phase, target).lower())
    return builder.finish("kernel")


class _Lowering(ReducingWalk):
    transposer: Transposer | None = None

    def lower(self) -> None:
        point = self.enter_task(self.builder.task())
        self.hoist(point)
        if self.phase.scatter and self.phase.scatter.is_sorted and self.phase.rank:
            to_whole_runs(self, point)
        outer = [axis for axis in range(self.vector) if axis not in self.phase.inner]
        row = functools.partial(
            scatter if self.phase.scatter else scan if self.scans else _Lowering.row, self
        )
        if self.phase.across is not None:
            self._transpose(point, outer, row)
        elif self.band:
            self.serial(point, outer, (), lambda point, _: self.in_bands(point))
        elif self.phase.block:
            self.serial(point, outer[:-1], (), lambda point, _: in_row_blocks(self, point, outer[-1]))
        elif self.vector < 0 or self.vector in self.phase.inner:
            self.serial(point, outer, (), lambda point, _: row(point))
        else:
            whole = self.ranges[self.vector]
            self.serial(
                point, outer, (), lambda point, _: self.packets(point, *whole, (), lambda p, _: row(p))
            )

    def _transpose(self, point: Point, outer: list[int], row: Callable[[Point], None]) -> None:
        across = self.phase.across
        assert across is not None
        transposer = self.transposer = Transposer(self.phase, *self.ranges[across], self.target.vector_bytes)

        def packet(here: Point, _: Any) -> None:
            transposer.fill(here)
            self.hoist(here)
            self.serial(here, [across] if across in outer else [], (), lambda point, _: row(point))
            transposer.drain(here)

        others, whole = [axis for axis in outer if axis != across], self.ranges[self.vector]
        self.serial(point, others, (), lambda point, _: self.packets(point, *whole, (), packet))

    def load(
        self, point: Point, access: MemoryAccess, guard: Value | None, picked: Sequence[Value]
    ) -> Number:
        if access.transposed and self.transposer:
            return self.transposer.load(point, access)
        return memory.load(point, access, guard, picked, reads_gaps=not self.target.cheap_masks)

    def store(
        self, point: Point, members: list[tuple[MemoryAccess, Number]], streaming: Param | None
    ) -> None:
        if members[0][0].transposed and self.transposer:
            return self.transposer.store(point, *members[0])
        return super().store(point, members, streaming)
