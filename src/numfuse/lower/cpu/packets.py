"""How a CPU task walks along the packet axis: several registers at a time, with a masked end."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from numfuse.kernel.builder import KernelBuilder
from numfuse.lower import memory
from numfuse.lower.cpu.divisions import choose_divisions, divide_by_invariant
from numfuse.lower.cpu.interior import aligned, find_interior, misalignment
from numfuse.lower.passes import Pass, PhaseLowering
from numfuse.lower.points import Point, flatten
from numfuse.lower.speculation import compute_instructions
from numfuse.lower.target import Target
from numfuse.ops.chain import PLAIN
from numfuse.ops.dtypes import F16, F64, DType, component
from numfuse.ops.values import Number, Value, greater, lesser, select
from numfuse.schedule.cpu.packets import LONG_BODY
from numfuse.schedule.kernel_spec import Instruction, MemoryAccess, Param, Phase, Write
from numfuse.schedule.snapshots import MOST_INTERLEAVED

# Bytes to prefetch, by the number of streams: enough to cover the latency of memory in the quickest loops,
# while all that is on its way fits the first cache.
_AHEAD = (8192, 8192, 4096, 4096, 2048)
_MOST_PACKETS, _MOST_LANES = 4, 64
_FEW_STRONG = 6  # products of the chain rule
_MINOR = 3  # a type does little if it has less than one part in this many of the cost
_LIGHT_BODY = 40  # the cost up to which that many packets pay even with few registers


def packet_width(phase: Phase, target: Target) -> int:
    """Lanes in a register of the widest type along the packet axis, or in two if that type does little."""
    if not phase.rank:
        return 1
    instructions = [instruction for instruction in _usual(phase) if phase.rank - 1 in instruction.axes]
    sizes = [
        max(
            _size(each.dtype)
            for each in (instruction, *(phase.instructions[o] for o in instruction.operands))
        )
        for instruction in instructions
    ]
    written = [_size(write.access.dtype) for write in phase.writes if phase.rank - 1 in write.axes]
    widest = max((*sizes, *written), default=8)
    wide_cost = sum(
        instruction.cost for instruction, size in zip(instructions, sizes) if size == widest
    ) + written.count(widest)
    is_minor = widest > 1 and _MINOR * wide_cost < sum(instruction.cost for instruction in instructions)
    return target.vector_bytes // widest * (2 if is_minor else 1)


def _usual(phase: Phase) -> list[Instruction]:
    return [instruction for number, instruction in enumerate(phase.instructions) if number not in phase.rare]


def _size(dtype: DType) -> int:
    return 4 if dtype == F16 else component(dtype).itemsize


def unchanged(carried: Any) -> Any:
    return carried


class PacketWalk(PhaseLowering):
    def __init__(self, builder: KernelBuilder, phase: Phase, target: Target) -> None:
        super().__init__(builder, phase, target)
        self.vector = phase.rank - 1
        self.width = packet_width(phase, target)
        self.cost = sum(instruction.cost for instruction in _usual(phase) if self.vector in instruction.axes)
        self.scans = [
            number for number, instruction in enumerate(self.instructions) if instruction.kind == "scan"
        ]
        self.lanes = self.width * self._packets_in_flight()
        # A short row is one masked packet, with no loop around it.
        self.short = phase.short is not None and phase.short <= min(_MOST_PACKETS * self.width, _MOST_LANES)
        if phase.short and self.short:
            self.lanes, self.width = phase.short, min(self.width, phase.short)
        self.band = None if self.short else phase.band
        self.divisions = () if self.short else choose_divisions(phase, target)
        self.current = Pass((), [])  # the pass that is being built
        self.origin: Point | None = None  # where the loop that is being built starts, if it may stream

    def for_size(self) -> Self:
        """The same walk in little code: one masked register at a time."""
        brief = copy.copy(self)
        brief.phase = self.phase._replace(optimised_for_size=True, large=None)
        if self.phase.across is None and self.vector in self.phase.inner:
            brief.lanes = brief.width = self.target.vector_bytes // F64.itemsize
            brief.short = False
        return brief

    def compute_in_order(self, point: Point, order: Sequence[int], roots: Sequence[int]) -> None:
        compute_instructions(point, self.instructions, order, roots, self._value)

    def _value(self, point: Point, instruction: Instruction) -> Any:
        if point.lanes == self.lanes and instruction.kind == "apply" and instruction in self.divisions:
            a, b = (point.known[each] for each in instruction.operands)
            return divide_by_invariant(self.builder, a, b, self.width)
        return super()._value(point, instruction)

    def _packets_in_flight(self) -> int:
        """Independent packets hide each other's latency, until they run out of registers."""
        phase, loads = (
            self.phase,
            [instruction for instruction in self.instructions if instruction.kind == "load"],
        )
        accesses = [*(instruction.attr for instruction in loads), *(write.access for write in phase.writes)]
        strides = [access.address.stride(self.vector) for access in accesses if not access.transposed]
        if any(isinstance(stride, int) and abs(stride) > MOST_INTERLEAVED for stride in strides):
            return 1  # a table's columns fill the registers by themselves
        if phase.optimised_for_size or phase.scatter or (self.scans and self.vector in phase.inner):
            return 1
        gathers = any(
            self.vector in self.instructions[o].axes
            for instruction in loads
            if instruction.attr.picks
            for o in instruction.operands
        )
        shuffled = gathers or any(stride not in (0, 1) for stride in strides)
        sums = [
            instruction
            for instruction in _usual(phase)
            if instruction.kind == "reduce" and instruction.attr[1]
        ]
        packets = 1 if self.cost > 400 else 2 if self.cost > 160 or len(sums) > 4 else _MOST_PACKETS
        if sum(each.kind == "apply" and each.attr in PLAIN for each in self.instructions) > _FEW_STRONG:
            packets = min(packets, 2)  # their operands wait in registers for a second try
        if phase.across is not None and not phase.inner:
            packets = min(packets, 2)  # more would push a transpose's scratch out of the cache
        elif phase.across is None and phase.rank > 1 and self._is_always_masked():
            packets = min(packets, 2)  # the idle lanes at the end of each row are dear
        elif shuffled and not any(instruction.kind == "search" for instruction in self.instructions):
            packets = min(packets, 2)
        packets = min(packets, self.target.registers // (4 if self.cost <= _LIGHT_BODY else 8))
        held = (
            sum(instruction.dtype.itemsize for instruction in sums) * self.width // self.target.vector_bytes
        )
        if 2 * held * packets > self.target.registers:
            packets = min(packets, 2)  # running results have to stay in registers
        return max(1, min(packets, _MOST_LANES // self.width))

    def _is_always_masked(self) -> bool:
        """A long body without a second copy for the ends takes half the time to compile."""
        if self.phase.optimised_for_size or self.phase.across is not None:
            return True
        if self.target.cheap_masks or self.phase.usual:
            return self.cost >= LONG_BODY and not self.phase.usual
        # AVX2 can mask plain loads of words
        loads = (instruction.attr for instruction in self.instructions if instruction.kind == "load")
        is_plain = all(p.unit >= 4 and p.address.stride(self.vector) in (0, 1) and not p.picks for p in loads)
        return (
            self.target.vector_bytes == 32
            and self.phase.rank == 1
            and is_plain
            and self.cost >= 2 * LONG_BODY
        )

    def packets(
        self,
        point: Point,
        start: Value,
        stop: Value,
        carried: Any,
        body: Callable[[Point, Any], Any],
        narrow: Callable[[Any], Any] | None = unchanged,
    ) -> Any:
        """Run `body` over packets of all the lanes, then `narrow` what it carries to single registers.

        Without `narrow`, the ends are masked packets of all the lanes too.
        """
        width = self.lanes if narrow is None else self.width
        narrow = narrow or unchanged

        def run(point: Point, index: Value, lanes: int, end: Value | None, carried: Any) -> Any:
            here = point.packet(
                self.vector, index, lanes, None if end is None else lesser(end - index, lanes)
            )
            if lanes == self.lanes or self.phase.rank > 1:
                self.prefetch(here, point)
            return body(here, carried)

        is_masked = self._is_always_masked()
        may_stream = is_masked and self.phase.across is None  # which needs every packet aligned
        overlaps = self._may_repeat() and not flatten(carried) and not may_stream

        def whole(index: Value, lanes: int) -> Value:
            """A packet that overlaps the one before is quicker to store than part of one."""
            return greater(lesser(index, stop - lanes), start) if overlaps else index

        self.hoist(point)
        self.origin = point.at(self.vector, start)
        if self.short:
            return narrow(run(point, start, self.lanes, stop, carried))
        if is_masked:

            def masked(index: Value, now: Any) -> Any:
                return run(point, whole(index, self.lanes), self.lanes, stop, now)

            return narrow(self.loop(start, stop, self.lanes, carried, masked))
        interior = find_interior(point, self.phase, start, stop)
        if anchor := self._anchor(point):
            interior = aligned(interior, self.vector, anchor, self.lanes)
        low = interior.start
        high = low + ((interior.stop - low) & -self.lanes)
        self.origin = point.at(self.vector, low)
        carried = self.loop(
            low, high, self.lanes, carried, lambda i, now: run(interior.point, i, self.lanes, None, now)
        )
        self.origin, carried = None, narrow(carried)
        head = start if low is start else start + ((low - start + (width - 1)) & -width)

        def edge(step: Value, now: Any) -> Any:  # one loop serves both ends
            index, end = step - head + high, stop
            if low is not start:
                index, end = select(step < head, step, index), select(step < head, low, stop)
            return run(point, whole(index, width), width, stop if overlaps else end, now)

        return self.loop(start, head + (stop - high), width, carried, edge)

    def _may_repeat(self) -> bool:
        """Whether computing an element twice is harmless, and might pay."""
        reads_results = any(
            instruction.kind == "load" and instruction.attr.written for instruction in self.instructions
        )
        return not (
            self.target.cheap_masks
            or reads_results
            or self.phase.scatter
            or self.band
            or self.phase.optimised_for_size
        )

    def _anchor(self, point: Point) -> Write | None:
        """The destination to align the main loop to. Sums must not depend on where memory happens to lie."""
        reduces = self.vector in self.phase.inner and any(
            instruction.kind == "reduce" for instruction in self.instructions
        )
        strides = (
            instruction.attr.address.stride(self.vector)
            for instruction in self.instructions
            if instruction.kind == "load"
        )
        is_ordered = reduces or self.scans or self.phase.scatter or self.band
        if is_ordered or any(isinstance(stride, Param) for stride in strides):
            return None
        for write in self.phase.writes:
            is_dense = write.access.address.stride(self.vector) == len(memory.part_offsets(write.access))
            if is_dense and not write.access.local and all(index in point.known for index in write.indices):
                return write
        return None

    def prefetch(self, here: Point, outside: Point) -> None:
        """It comes before the loads, since its branch would keep their values from their users."""
        fresh = (self.instructions[number] for number in self.phase.leading if number not in outside.known)
        accesses = [instruction.attr for instruction in fresh if instruction.axes.issubset(here.indices)]
        if self.current.is_last or not self.current.repeats:
            self._prefetch_accesses(here, accesses, self.current.repeats)

    def _prefetch_accesses(
        self, point: Point, accesses: Sequence[MemoryAccess], for_later_row: bool = False
    ) -> None:
        if not accesses or self.phase.large is None:
            return
        ahead = _AHEAD[min(len(accesses), len(_AHEAD)) - 1]
        if self.band and self.phase.inner <= point.indices.keys():  # the same place in the next band
            (down,), ahead = self.phase.inner, 0
            point = point.at(down, point.indices[down] + point.number(self.band))
        elif for_later_row and self.phase.rows_ahead:  # so that its reads overlap this row's writes
            rows, ahead = max(set(range(self.phase.rank)) - self.phase.inner), 0
            point = point.at(rows, point.indices[rows] + point.number(self.phase.rows_ahead))
        self.builder.branch(
            point.number(self.phase.large).ne(0), lambda: memory.prefetch(point, accesses, ahead)
        )

    def store(
        self, point: Point, members: list[tuple[MemoryAccess, Number]], streaming: Param | None
    ) -> None:
        access = members[0][0]

        def plainly() -> None:
            memory.store(point, members, masks_gaps=self.target.cheap_masks)
            if streaming is not None and (point.lanes == self.lanes or self.phase.rank > 1):
                self._prefetch_accesses(point, [access])

        origin = self.origin if self.origin and self.origin.indices.keys() == point.indices.keys() else None
        origin = point if self.band and point.lanes == self.lanes else origin  # each row starts anew
        if streaming is None or origin is None or point.lanes * component(access.dtype).itemsize < 16:
            return plainly()
        streams = point.number(streaming).ne(0) & misalignment(replace(origin, shift=point.shift), access).eq(
            0
        )
        if point.count is not None:
            streams = streams & point.count.eq(point.lanes)
        self.builder.branch(streams, lambda: memory.store(replace(point, count=None), members, True), plainly)
