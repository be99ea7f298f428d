"""How a sequential kernel covers the elements of one node: which axis has the lanes, and which are loops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from numfuse.kernel.builder import KernelBuilder
from numfuse.lower.accumulators import CHUNK, Accumulators, Partials, mapped
from numfuse.lower.points import flatten, unflatten
from numfuse.lower.small_arrays import Array, Memory, Position, View, cost_of, parts_of
from numfuse.lower.target import Target
from numfuse.ops.dtypes import component
from numfuse.ops.values import Value

_UNROLLED = 160  # instructions for one node
_CHEAP = 10  # instructions for one element: for fewer, short packets do not repay their shuffles
_SHORT = 4  # lanes
_IN_ORDER = 7  # terms that NumPy too adds one after another


class Walk:
    """`order` lists the axes from the outermost, counted from the end. The `reduced` ones come last."""

    def __init__(
        self,
        builder: KernelBuilder,
        target: Target,
        shape: Sequence[int],
        order: Sequence[int],
        arrays: Sequence[Array],
        reduced: Collection[int] = (),
        serial: Collection[int] = (),  # axes that must not have the lanes
        unrolls: bool = False,
    ) -> None:
        self._builder, self._shape = builder, shape
        parts = [part for array in arrays for part in parts_of(array)]
        self._views = [part for part in parts if isinstance(part, View)]
        self._cost = max(sum(map(cost_of, arrays)), 1)
        self._lanes = target.vector_bytes // max(4, *(component(part.dtype).itemsize for part in parts))
        axes = [axis for axis in order if shape[axis] > 1]
        wide = [axis for axis in reversed(axes) if axis not in serial and self._repays_packets(axis)]
        self._vector = min([None, *wide], key=lambda axis: self._estimate(axis, axis in reduced))
        self._kept = [axis for axis in axes if axis not in reduced]
        self._reduced = sorted((a for a in axes if a in reduced), key=lambda axis: axis != self._vector)
        self._looped, size = set(), self._cost
        for axis in reversed((*self._kept, *self._reduced)):
            size *= self._packets(axis, self._vector)
            if size > _UNROLLED and not unrolls and self._packets(axis, self._vector) > 1:
                self._looped.add(axis)

    @property
    def has_loops(self) -> bool:
        return bool(self._looped)

    def _repays_packets(self, axis: int) -> bool:
        return self._cost > _CHEAP * 2 or (
            self._shape[axis] >= min(_SHORT, self._lanes) and math.prod(self._shape) > _SHORT
        )

    def _estimate(self, vector: int | None, is_reduced: bool) -> float:
        """The instructions for each element."""
        if vector is None:
            return self._cost
        extent, packets = self._shape[vector], self._packets(vector, vector)
        moves = sum(
            extent * (2 if isinstance(view.storage, Memory) else 0.25)
            for view in self._views
            if view.stride(vector) not in (0, view.dtype.itemsize)
        )
        return (packets * self._cost + moves + 4 * is_reduced) / extent

    def _runs(self, axis: int, vector: int | None) -> list[range]:
        """The starts of whole packets, and then of ever shorter ones. A run's step is its lanes."""
        runs, start, lanes = [], 0, self._lanes if axis == vector else 1
        while lanes:
            runs.append(range(start, self._shape[axis] - (self._shape[axis] - start) % lanes, lanes))
            start, lanes = runs[-1].stop, lanes // 2
        return [run for run in runs if run]

    def _packets(self, axis: int, vector: int | None) -> int:
        return sum(map(len, self._runs(axis, vector)))

    def visit(self, body: Callable[[Position], Any]) -> None:
        """Call `body` for each packet of the axes that are not reduced."""
        self._serial(self._kept, Position({}), (), lambda position, _: body(position) or ())

    def carry(self, position: Position, initial: Any, body: Callable[[Position, Any], Any]) -> Any:
        """Take `initial` through the reduced axes, in order."""
        return self._serial(self._reduced, position, mapped(initial, self._splatter(position)), body)

    def fold(self, position: Position, sums: Accumulators, term: Callable[[Position], Partials]) -> Partials:
        """Combine the terms along the reduced axes, in any order."""
        return self._fold(self._reduced, position, sums, term)

    def _serial(
        self, axes: Sequence[int], position: Position, carried: Any, body: Callable[[Position, Any], Any]
    ) -> Any:
        if not axes:
            return body(position, carried)
        for run in self._runs(axes[0], self._vector):
            carried = self._along(
                axes[0], run, position, carried, lambda here, now: self._serial(axes[1:], here, now, body)
            )
        return carried

    def _along(
        self, axis: int, run: range, position: Position, carried: Any, body: Callable[[Position, Any], Any]
    ) -> Any:
        def step(index: Value, values: list[Value]) -> list[Value]:
            return flatten(body(position.at(axis, index, run.step), unflatten(carried, values)))

        if axis in self._looped and len(run) > 1:
            return unflatten(
                carried, self._builder.loop(run.start, run.stop, run.step, flatten(carried), step)
            )
        for index in run:
            carried = body(position.at(axis, index, run.step), carried)
        return carried

    def _fold(
        self,
        axes: Sequence[int],
        position: Position,
        sums: Accumulators,
        term: Callable[[Position], Partials],
    ) -> Partials:
        if not axes:
            return mapped(term(position), self._splatter(position))
        axis, total = axes[0], None

        def inner(here: Position) -> Partials:
            return self._fold(axes[1:], here, sums, term)

        for run in self._runs(axis, self._vector):
            lanes = max(run.step, position.lanes)
            if axis not in self._looped or len(run) == 1:
                part = _pairwise(sums, [inner(position.at(axis, index, run.step)) for index in run])
            elif len(run) <= CHUNK:
                start = sums.start(lanes)
                part = self._along(axis, run, position, start, lambda at, now: sums.combine(now, inner(at)))
            else:
                start = sums.start_totals(lanes)
                part = self._along(axis, run, position, start, lambda at, now: sums.absorb(now, inner(at)))
                part = sums.finish(part)
            total = part if total is None else sums.combine(sums.narrow(total, lanes), part)
        assert total is not None
        return sums.narrow(total, position.lanes)

    def _splatter(self, position: Position) -> Callable[[Value], Value]:
        return lambda value: self._builder.splat(value, position.lanes)


def _pairwise(sums: Accumulators, terms: Sequence[Partials]) -> Partials:
    if len(terms) <= _IN_ORDER:
        return functools.reduce(sums.combine, terms)
    half = len(terms) // 2
    return sums.combine(_pairwise(sums, terms[:half]), _pairwise(sums, terms[half:]))
