"""What every target does with a row: its reductions in order, then its stores.

A target supplies only `sweep`, the way that it walks an axis.
"""

from __future__ import annotations

import abc
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.kernel.builder import KernelBuilder
from numfuse.lower import memory
from numfuse.lower.accumulators import Accumulators, Partials
from numfuse.lower.ordered_products import multiply_in_order
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.lower.searching import search
from numfuse.lower.sparse import sparse_row
from numfuse.lower.target import Target
from numfuse.ops import reducers
from numfuse.ops.dtypes import I64, U64, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Number, Value
from numfuse.schedule.kernel_spec import Instruction, MemoryAccess, Param, Phase, Write


class Pass(NamedTuple):
    axes: tuple[int, ...]
    reductions: list[int]
    writes: Sequence[Write] = ()
    condition: int | None = None  # unless this holds, its sums are zero
    repeats: bool = False  # an earlier pass has walked the row
    is_last: bool = False


class PhaseLowering(abc.ABC):
    def __init__(self, builder: KernelBuilder, phase: Phase, target: Target) -> None:
        self.builder = builder
        self.phase = phase
        self.instructions = phase.instructions
        self.target = target
        self.ranges: dict[int, tuple[Value, Value]] = {}  # what this task covers of each axis

    @abc.abstractmethod
    def sweep(
        self, point: Point, axes: tuple[int, ...], sums: Accumulators, visit: Callable[[Point], Partials]
    ) -> Partials:
        """Call `visit` at every index of `axes`, and combine what it returns."""

    def enter_task(self, task: Value) -> Point:
        """Work out the task's ranges. Tasks are numbered with the innermost axis running fastest."""
        point = Point(self.builder)
        task = task - point.number(self.phase.first_task)
        tiled = [axis for axis, loop in enumerate(self.phase.loops) if loop.tile]
        for axis, loop in reversed(list(enumerate(self.phase.loops))):
            extent = point.number(loop.extent)
            self.ranges[axis] = (point.number(0), extent)
            if loop.tile:
                tile, number = point.number(loop.tile), task
                if axis != tiled[0]:
                    count = (extent + tile - 1) / tile
                    task = task / count
                    number = number - task * count
                start = (
                    (number * tile).native("max", point.number(loop.start)) if loop.start else number * tile
                )
                self.ranges[axis] = (start, (number * tile + tile).native("min", extent))
                if loop.counter is not None:
                    point = point.at(loop.counter, number)
        return point

    def loop(
        self, start: Value, stop: Value, step: Value | int, carried: Any, body: Callable[[Value, Any], Any]
    ) -> Any:
        """`KernelBuilder.loop`, carrying nested tuples."""
        results = self.builder.loop(
            start,
            stop,
            step,
            flatten(carried),
            lambda i, values: flatten(body(i, unflatten(carried, values)) or ()),
        )
        return unflatten(carried, results)

    def serial(
        self, point: Point, axes: Sequence[int], carried: Any, body: Callable[[Point, Any], Any]
    ) -> Any:
        """Nested loops over `axes`, one index at a time."""
        if not axes:
            return body(point, carried)
        return self.loop(
            *self.ranges[axes[0]],
            1,
            carried,
            lambda i, now: self.serial(point.at(axes[0], i), axes[1:], now, body),
        )

    # Passes

    def row(self, point: Point) -> None:
        """Everything for one index of the outer axes."""
        passes, ends = self.row_passes(point)
        self.run_passes(point, passes)
        self.write_row(point, ends)

    def row_passes(self, point: Point) -> tuple[list[Pass], list[Write]]:
        """A row's passes, and the writes that follow them."""
        inner = self.phase.inner
        along = [write for write in self.phase.writes if write.axes & inner]
        passes = self.passes(point, [write.value for write in self.phase.writes], along)
        walks = [
            position
            for position, each in enumerate(passes)
            if {*each.axes} == inner and each.condition is None
        ]
        for position in walks[1:]:
            passes[position] = passes[position]._replace(repeats=True, is_last=position == walks[-1])
        return passes, [write for write in self.phase.writes if not write.axes & inner]

    def passes(self, point: Point, roots: Iterable[int], writes: Sequence[Write] = ()) -> list[Pass]:
        """The reductions under `roots` that can run at `point`, as few passes. `writes` go in the last."""
        levels: dict[int, int] = {}
        groups: dict[tuple[int, tuple[int, ...], int | None], list[int]] = {}
        for number in self.reachable(roots, point.known):
            instruction = self.instructions[number]
            levels[number] = max((levels.get(operand, 0) for operand in instruction.operands), default=0)
            if (
                instruction.kind == "reduce"
                and instruction.attr[1]
                and instruction.axes.issubset(point.indices)
            ):
                levels[number] += 1
                term = self.instructions[instruction.operands[0]]
                condition = term.operands[0] if number in self.phase.rare else None
                groups.setdefault((levels[number], instruction.attr[1], condition), []).append(number)
        passes = [Pass(key[1], groups[key], (), key[2]) for key in sorted(groups, key=lambda key: key[:2])]
        if writes:
            axes = tuple(sorted(self.phase.inner))
            ready = max(levels.get(write.value, 0) for write in writes) < max(levels.values())
            if not (ready and passes[-1].axes == axes and passes[-1].condition is None):
                passes.append(Pass(axes, []))
            passes[-1] = passes[-1]._replace(writes=writes)
        return passes

    def roots(self, each: Pass) -> list[int]:
        return [
            *(o for number in each.reductions for o in self.instructions[number].operands),
            *(w.value for w in each.writes),
        ]

    def run_passes(self, point: Point, passes: Sequence[Pass]) -> None:
        for each in passes:
            self.run_pass(point, each, functools.partial(self.visit, each))

    def run_pass(self, point: Point, each: Pass, visit: Callable[[Point], Partials]) -> None:
        self.hoist(point)
        instructions = [self.instructions[number] for number in each.reductions]
        # no other kind of reduction shares its axes
        if instructions and instructions[0].attr[0] == reducers.IN_ORDER:
            results: Partials = [multiply_in_order(self, point, instruction) for instruction in instructions]
        else:
            results = self.sweep(point, each.axes, Accumulators(self.builder, instructions), visit)
        point.known.update(zip(each.reductions, results))

    def visit(self, each: Pass, point: Point) -> Partials:
        self.compute(point, self.roots(each))
        self.write(point, each.writes)
        return [self._contribution(point, self.instructions[number]) for number in each.reductions]

    def write_row(self, point: Point, writes: Sequence[Write]) -> None:
        self.write(point, writes)

    def write(self, point: Point, writes: Sequence[Write]) -> None:
        self.compute(point, [number for write in writes for number in (write.value, *write.indices)])
        windows: dict[Param, list[Write]] = {}
        for write in writes:
            windows.setdefault(write.access.pointer, []).append(write)
        for window in windows.values():
            members = [(write.access, point.known[write.value]) for write in window]
            self.store(memory.at_store(point, window[0]), members, window[0].streaming)

    def load(
        self, point: Point, access: MemoryAccess, guard: Value | None, picked: Sequence[Value]
    ) -> Number:
        return memory.load(point, access, guard, picked)

    def store(
        self, point: Point, members: list[tuple[MemoryAccess, Number]], streaming: Param | None
    ) -> None:
        memory.store(point, members)

    # Values

    def reachable(self, roots: Iterable[int], known: Iterable[Any] = ()) -> list[int]:
        """The instructions that `roots` need and that are not `known`, operands first."""
        stop = set(known)
        found, pending = set(), list(roots)
        while pending:
            number = pending.pop()
            if number not in found and number not in stop:
                found.add(number)
                pending += self.instructions[number].operands
        return sorted(found)

    def compute(self, point: Point, roots: Sequence[int]) -> None:
        """Put the values of `roots` in `point.known`."""
        self.run_passes(point, self.passes(point, roots))
        self.builder.active = point.mask
        self.compute_in_order(point, self.reachable(roots, point.known), roots)

    def compute_in_order(self, point: Point, order: Sequence[int], roots: Sequence[int]) -> None:
        for number in order:
            point.known[number] = self._value(point, self.instructions[number])

    def hoist(self, point: Point) -> None:
        """Before a loop, compute what does not depend on it. The builder cannot move a rare path's branch."""
        self.builder.active = point.mask
        for number, instruction in enumerate(self.instructions):
            waits = number in point.known or (instruction.kind in ("reduce", "scan") and instruction.attr[1])
            if (
                not waits
                and instruction.axes.issubset(point.indices)
                and all(o in point.known for o in instruction.operands)
            ):
                point.known[number] = self._value(point, instruction)

    def _value(self, point: Point, instruction: Instruction) -> Any:
        builder, operands = self.builder, [point.known[operand] for operand in instruction.operands]
        match instruction.kind:
            case "apply":
                return OPS[instruction.attr].expand(operands, instruction.dtype)
            case "load":
                guard = operands.pop(0) if len(operands) > len(instruction.attr.picks) else None
                return self.load(point, instruction.attr, guard, operands)
            case "scalar":
                return builder.param(instruction.attr.position, instruction.dtype)
            case "const":
                parts = np.frombuffer(instruction.attr, component(instruction.dtype))
                return memory.as_number([builder.const(part, parts.dtype) for part in parts])
            case "index":
                return point.each_lane(instruction.attr)
            case "inside":
                return self._inside(point, instruction)
            case "search":
                return self._search(point, instruction, operands[0])
            case "part":
                return operands[0][instruction.attr]
            case "table":
                return instruction.attr
            case "sparse_row":
                return sparse_row(point, *operands)
            case "matrix":
                return instruction.attr.solve(operands)
            case "entry":
                (results, is_trusted), at = operands[0], instruction.attr
                return is_trusted if at is None else results[at[0]][at[1]]
        unrolled = self._contribution(point, instruction)
        if instruction.attr[0] == "add" and reducers.rounds(
            "add", instruction.dtype
        ):  # a sum starts at 0.0, so is never -0.0
            return reducers.combine(
                "add", instruction.dtype, reducers.identity(builder, "add", instruction.dtype), unrolled
            )
        return unrolled

    def _contribution(self, point: Point, instruction: Instruction) -> Any:
        """A reduction's operands as one partial result. An unrolled reduction has several."""
        width = 2 if instruction.attr[0].startswith("arg") else 1
        values = [point.known[operand] for operand in instruction.operands]
        partials = [tuple(values[at : at + width]) for at in range(0, len(values), width)]
        return functools.reduce(
            functools.partial(reducers.combine, instruction.attr[0], instruction.dtype), partials
        )

    def _inside(self, point: Point, instruction: Instruction) -> Value:
        affine, extent = instruction.attr[0], point.number(instruction.attr[1])
        if affine.stride(point.vector) != 1 or point.lanes == 1:
            return point.each_lane(affine).bitcast(U64) < extent.bitcast(U64)
        first = point.first_lane(affine)
        low, high = (memory.clamp(bound - first, point.lanes) for bound in (point.number(0), extent))
        return self.builder.between(low, high, point.lanes)

    def _search(self, point: Point, instruction: Instruction, needle: Value) -> Value:
        access, length, side = instruction.attr
        return search(
            self.builder,
            lambda at: memory.load(point, access, picked=[at]),
            point.number(length),
            needle,
            side,
        )


def lower_phases(builder: KernelBuilder, phases: Sequence[Phase], lower: Callable[[Phase], None]) -> None:
    """Run the phase that the task belongs to."""
    count = 1 + sum(1 for _ in itertools.takewhile(lambda phase: phase.tile_fused, phases[1:]))
    fused, later = phases[:count], phases[count:]

    def lower_fused() -> None:
        for phase in fused:
            lower(phase)

    if later:
        boundary = builder.param(later[0].first_task.position, I64)
        builder.branch(builder.task() < boundary, lower_fused, lambda: lower_phases(builder, later, lower))
    else:
        lower_fused()
