"""How a sequential kernel covers the elements of one node: which axis has the lanes, and which are loops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from numfuse.kernel.builder import KernelBuilder
from numfuse.lower.accumulators import CHUNK, Accumulators, Partials, mapped
from numfuse.lower.cpu.sequential.arrays import Array, Distance, Memory, Position, View, cost_of, parts_of
from numfuse.lower.points import flatten, unflatten
from numfuse.lower.target import Target
from numfuse.ops.dtypes import component
from numfuse.ops.values import Value, lesser

_UNROLLED = 160  # instructions for one node
_CHEAP = 10  # instructions for one element: for fewer, short packets do not repay their shuffles
_SHORT = 4  # lanes
_IN_ORDER = 7  # terms that NumPy too adds one after another
_TYPICAL = 32  # elements along an axis whose extent is known only at run time


class _Run(NamedTuple):
    """Packets of one width along an axis."""

    start: Distance
    stop: Distance
    lanes: int
    overlaps: bool = False  # the last packet ends at `stop`, and so repeats some elements

    @property
    def indices(self) -> range | None:
        return (
            range(self.start, self.stop, self.lanes)
            if isinstance(self.stop, int) and isinstance(self.start, int)
            else None
        )


class Walk:
    """`order` lists the axes from the outermost, counted from the end. The `reduced` ones come last."""

    def __init__(
        self,
        builder: KernelBuilder,
        target: Target,
        shape: Sequence[Distance],
        order: Sequence[int],
        arrays: Sequence[Array],
        reduced: Collection[int] = (),
        serial: Collection[int] = (),  # axes that must not have the lanes
        unrolls: bool = False,
        may_repeat: int = 0,  # it may visit elements twice if each unknown extent has that many, not 0
    ) -> None:
        self._builder, self._extents, self._may_repeat = builder, shape, may_repeat
        self._shape = [extent if isinstance(extent, int) else _TYPICAL for extent in shape]
        parts = [part for array in arrays for part in parts_of(array)]
        self._views = [part for part in parts if isinstance(part, View)]
        self._cost = max(sum(map(cost_of, arrays)), 1)
        self._lanes = target.vector_bytes // max(4, *(component(part.dtype).itemsize for part in parts))
        axes = [axis for axis in order if self._shape[axis] > 1]
        wide = [axis for axis in reversed(axes) if axis not in serial and self._repays_packets(axis)]
        self._vector = min([None, *wide], key=lambda axis: self._estimate(axis, axis in reduced))
        self._kept = [axis for axis in axes if axis not in reduced]
        self._reduced = sorted((a for a in axes if a in reduced), key=lambda axis: axis != self._vector)
        self._looped, size = set(), self._cost
        for axis in reversed((*self._kept, *self._reduced)):
            size *= self._packets(axis, self._vector)
            if not isinstance(shape[axis], int) or (
                size > _UNROLLED and not unrolls and self._packets(axis, self._vector) > 1
            ):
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

    def _runs(self, axis: int, vector: int | None) -> list[_Run]:
        """Whole packets, and then shorter ones."""
        extent, lanes = self._extents[axis], self._lanes if axis == vector else 1
        shortest = extent if isinstance(extent, int) else self._may_repeat
        if self._may_repeat and axis in self._looped and 1 < lanes <= shortest:  # one copy of the code
            return [_Run(0, extent, lanes, not isinstance(extent, int) or extent % lanes > 0)]
        if not isinstance(extent, int):
            return (
                [_Run(0, extent & -lanes, lanes), _Run(extent & -lanes, extent, 1)]
                if lanes > 1
                else [_Run(0, extent, 1)]
            )
        runs, start = [], 0
        while lanes:
            runs.append(_Run(start, start := extent - (extent - start) % lanes, lanes))
            lanes //= 2
        return [run for run in runs if run.indices]

    def _packets(self, axis: int, vector: int | None) -> int:
        whole, rest = divmod(self._shape[axis], self._lanes if axis == vector else 1)
        return whole + rest.bit_count()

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

    def _unrolled(self, axis: int, run: _Run) -> range | None:
        """The indices of the run, unless it is a loop."""
        return run.indices if run.indices and (axis not in self._looped or len(run.indices) == 1) else None

    def _along(
        self, axis: int, run: _Run, position: Position, carried: Any, body: Callable[[Position, Any], Any]
    ) -> Any:
        if not (indices := self._unrolled(axis, run)):

            def packet(index: Value, now: Any) -> Any:
                index = lesser(index, self._builder.index(run.stop - run.lanes)) if run.overlaps else index
                return body(position.at(axis, index, run.lanes), now)

            return self._loop(run.start, run.stop, run.lanes, carried, packet)
        for index in indices:
            carried = body(position.at(axis, index, run.lanes), carried)
        return carried

    def _loop(
        self, start: Distance, stop: Distance, step: int, carried: Any, body: Callable[[Value, Any], Any]
    ) -> Any:
        def flat(index: Value, values: list[Value]) -> list[Value]:
            return flatten(body(index, unflatten(carried, values)))

        return unflatten(carried, self._builder.loop(start, stop, step, flatten(carried), flat))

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
            lanes = max(run.lanes, position.lanes)
            if indices := self._unrolled(axis, run):
                part = _pairwise(sums, [inner(position.at(axis, index, run.lanes)) for index in indices])
            else:
                part = self._fold_in_a_loop(axis, run, position, sums, inner)
            total = part if total is None else sums.combine(sums.narrow(total, lanes), part)
        assert total is not None
        return sums.narrow(total, position.lanes)

    def _fold_in_a_loop(
        self,
        axis: int,
        run: _Run,
        position: Position,
        sums: Accumulators,
        term: Callable[[Position], Partials],
    ) -> Partials:
        lanes, step = max(run.lanes, position.lanes), CHUNK * run.lanes

        def chunk(piece: _Run) -> Partials:
            return self._along(
                axis, piece, position, sums.start(lanes), lambda at, now: sums.combine(now, term(at))
            )

        def absorb(start: Value, totals: Partials) -> Partials:
            return sums.absorb(totals, chunk(_Run(start, lesser(start + step, run.stop), run.lanes)))

        is_tail = axis == self._vector and run.lanes == 1
        if not any(sums.compensated) or is_tail or (run.indices and len(run.indices) <= CHUNK):
            return chunk(run)
        return sums.finish(self._loop(run.start, run.stop, step, sums.start_totals(lanes), absorb))

    def _splatter(self, position: Position) -> Callable[[Value], Value]:
        return lambda value: self._builder.splat(value, position.lanes)


def _pairwise(sums: Accumulators, terms: Sequence[Partials]) -> Partials:
    if len(terms) <= _IN_ORDER:
        return functools.reduce(sums.combine, terms)
    half = len(terms) // 2
    return sums.combine(_pairwise(sums, terms[:half]), _pairwise(sums, terms[half:]))
