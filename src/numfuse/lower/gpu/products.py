"""Lower a tiled matrix product.

In each step the threads start to load the factors' next slices, multiply the present ones out of shared
memory, and only then wait for the loads. A thread past an edge repeats the last element, which either
becomes zero, along the depth, or goes into sums that are never stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.kernel.matrices import MatrixBuilder, Tile, Use
from numfuse.lower import memory
from numfuse.lower.gpu.teams import log2
from numfuse.lower.passes import PhaseLowering
from numfuse.lower.points import Point
from numfuse.lower.target import Target
from numfuse.ops.dtypes import I64, U32
from numfuse.ops.values import Value, lesser, select
from numfuse.schedule.gpu.launches import TiledProduct

_BAND = 8  # rows of blocks that are walked column by column, so that their factors stay in the cache
_LONGEST_UNROLLED = 256  # the cost of all the copies of an epilogue
Pair = tuple[Any, Any]


class _Matrix(PhaseLowering):
    """A factor, or the sums with their epilogue. Its last two axes are the lines and what runs along them."""

    def __init__(self, builder: MatrixBuilder, spec: TiledProduct, use: Use, target: Target) -> None:
        super().__init__(builder, spec.phases[use], target)
        self.use, self.spec, self.tiling = use, spec, spec.tiling
        self.slice = self.tiling.slice(use)
        self.point = Point(builder)
        self.extents = [self.point.number(loop.extent) for loop in self.phase.loops]
        self.shape = self.ordered((self.extents[-2], self.extents[-1]))

    def ordered(self, pair: Sequence[Any]) -> Pair:
        return self.tiling.ordered(self.use, (pair[0], pair[1]))

    def sweep(self, *_: Any) -> Any:
        raise AssertionError("a product's neighbours are element-wise")

    def enter(self, batch: Sequence[Value]) -> None:
        for axis, index in enumerate(batch):
            self.point = self.point.at(axis, index)
        self.hoist(self.point)

    def spot(self, line: Value, along: Value) -> Point:
        rank, lanes, (lines, length) = self.phase.rank, self.slice.lanes, self.extents[-2:]
        along = lesser(along, (length - 1) & -lanes)
        count = lesser(length - along, lanes) if self.spec.ragged[self.use] else None
        return self.point.at(rank - 2, lesser(line, lines - 1)).packet(rank - 1, along, lanes, count)

    def finish(self, line: Value, along: Value, sums: Value, wanted: Value | None = None) -> None:
        """Run the epilogue on a packet of sums."""

        def write() -> None:
            point = self.spot(line, along)
            point.known[self.spec.total] = sums.bitcast(self.instructions[self.spec.total].dtype)
            self.write(point, self.phase.writes)

        inside = (line < self.extents[-2]) & (along < self.extents[-1])
        self.builder.branch(inside if wanted is None else inside & wanted, write)


class _Factor(_Matrix):
    def __init__(self, builder: MatrixBuilder, spec: TiledProduct, use: Use, target: Target) -> None:
        super().__init__(builder, spec, use, target)
        self.value = self.phase.writes[0].value
        self.scratch = builder.packets(
            self.slice.length, self.slice.lanes, self.instructions[self.value].dtype
        )
        self.along_depth = self.ordered((use is Use.RIGHT, use is Use.LEFT))[1]

    def line_at(self, line: Value) -> Value:
        """Where a line is kept. A lone thread takes several in a row, which are dealt apart here."""
        if self.tiling.group > 1 or not self.along_depth:
            return line
        lanes = self.slice.lanes
        return (line & (lanes - 1)) * (self.slice.lines // lanes) + (line >> log2(lanes))

    def fetch(self, side: Value, depth: Value) -> Callable[[], None]:
        """Start to load the slice from these indices on, and return what puts it in shared memory."""
        builder, (lines, packets, lanes, pitch) = self.builder, self.slice
        corner = (side, depth) if self.along_depth else (depth, side)
        loads = [
            n
            for n, instruction in enumerate(self.instructions)
            if instruction.kind == "load" and not instruction.operands
        ]
        shares = []
        for first in range(0, lines * packets, self.tiling.threads):
            position = builder.thread() + first
            line, packet = position >> log2(packets), position & (packets - 1)
            indices = corner[0] + line, corner[1] + packet * lanes
            point = self.spot(*indices)
            self.compute(point, loads)
            shares.append((point, indices, line, self.line_at(line) * pitch + packet))

        def put() -> None:
            for point, indices, line, location in shares:
                self.compute(point, [self.value])
                value = self._padded(builder.splat(point.known[self.value], lanes), *indices)
                if lines * packets >= self.tiling.threads:
                    builder.store(self.scratch, location, value)
                else:
                    builder.branch(line < lines, lambda: builder.store(self.scratch, location, value))  # noqa: B023

        return put

    def _padded(self, value: Value, line: Value, along: Value) -> Value:
        if self.spec.even:
            return value
        lanes, (lines, length) = self.slice.lanes, self.extents[-2:]
        if self.along_depth and self.spec.ragged[self.use]:
            return select(self.builder.between(0, memory.clamp(length - along, lanes), lanes), value, 0)
        return select(along < length if self.along_depth else line < lines, value, 0)


class _Groups:
    """The grid of groups. Neighbouring groups take neighbouring memory of the result."""

    def __init__(self, builder: MatrixBuilder, factors: Sequence[_Factor], sums: _Matrix) -> None:
        self.builder, self.factors, self.sums, self.tiling = builder, factors, sums, sums.tiling
        self.number = builder.thread() >> log2(self.tiling.group)
        along = sums.ordered(self.tiling.grid)[1]
        self.location = sums.ordered((self.number >> log2(along), self.number & (along - 1)))
        self.pairs = list(itertools.product(*map(range, self.tiling.tiles)))


class _Subgroups(_Groups):
    """Each has a matrix unit, and adjacent tiles."""

    def _tile(self, use: Use) -> Tile:
        tiling = self.tiling
        return Tile(tiling.unit, use, tiling.group, tiling.layouts[use], tiling.slice(use).pitch)

    def start(self) -> list[Value]:
        return [self.builder.tile_zero(self._tile(Use.SUMS))] * len(self.pairs)

    def _load(self, use: Use, number: int, depth: int) -> Value:
        factor = self.factors[use]
        side = (self.location[use] * self.tiling.tiles[use] + number) * self.tiling.unit[use]
        line, along = (side, side.like(depth)) if factor.along_depth else (side.like(depth), side)
        index = line * factor.slice.pitch + (along >> log2(factor.slice.lanes))
        return self.builder.tile_load(self._tile(use), factor.scratch, index)

    def multiply(self, sums: list[Value]) -> list[Value]:
        for depth in range(0, self.tiling.block.depth, self.tiling.unit.depth):
            left, right = (
                [self._load(use, number, depth) for number in range(self.tiling.tiles[use])]
                for use in (Use.LEFT, Use.RIGHT)
            )
            sums = [
                self.builder.tile_multiply(self._tile(Use.SUMS), left[i], right[j], each)
                for (i, j), each in zip(self.pairs, sums)
            ]
        return sums

    def finish(self, corner: Pair, tiles: list[Value]) -> None:
        """No thread knows which sums it holds, so a strip of tiles at a time goes through shared memory."""
        builder, tiling, sums = self.builder, self.tiling, self.sums
        lines, packets, lanes, pitch = strip = sums.slice
        strips, in_strip = sums.ordered(tiling.tiles)
        scratch = builder.packets(strip.length * tiling.threads // tiling.group, lanes, tiling.unit.sums)
        base, member = self.number * strip.length, builder.thread() & (tiling.group - 1)
        first = sums.ordered(
            [corner[k] + self.location[k] * (tiling.tiles[k] * tiling.unit[k]) for k in (0, 1)]
        )

        def hand_over(wanted: int) -> None:
            for pair, tile in zip(self.pairs, tiles):
                number, along = sums.ordered(pair)
                if number == wanted:
                    builder.tile_store(
                        self._tile(Use.SUMS), scratch, base + along * packets // in_strip, tile
                    )

        def one_packet(number: Value, position: Value) -> list[Value]:
            line, packet = position >> log2(packets), position & (packets - 1)
            value = builder.load(scratch, base + lesser(line, lines - 1) * pitch + packet, lanes)
            sums.finish(first[0] + number * lines + line, first[1] + packet * lanes, value, line < lines)
            return []

        def one_strip(number: Value, _: Any) -> list[Value]:
            builder.barrier()
            for each in range(strips):
                builder.branch(number.eq(each), lambda: hand_over(each))  # noqa: B023
            builder.barrier()
            return builder.loop(
                0, lines * packets, tiling.group, [], lambda k, _: one_packet(number, k + member)
            )

        builder.loop(0, strips, 1, [], one_strip)


class _Threads(_Groups):
    """Each multiplies packet squares alone. Their tiles alternate, so that their accesses are adjacent."""

    def __init__(self, builder: MatrixBuilder, factors: Sequence[_Factor], sums: _Matrix) -> None:
        super().__init__(builder, factors, sums)
        self.lanes = self.tiling.unit.rows
        # A packet of sums is named by its tile, and by its line in that.
        self.names = list(itertools.product(self.pairs, range(self.lanes)))

    def start(self) -> list[Value]:
        return [self.builder.splat(self.builder.const(0, self.tiling.unit.sums), self.lanes)] * len(
            self.names
        )

    def _square(self, use: Use, number: int, step: Value) -> list[list[Value]]:
        """The numbers of one tile of a factor, by depth and then by row or column."""
        builder, factor, lanes = self.builder, self.factors[use], range(self.lanes)
        side, pitch = self.location[use] + number * self.tiling.grid[use], factor.slice.pitch
        if factor.along_depth:
            locations = [(side + k * (factor.slice.lines // self.lanes)) * pitch + step for k in lanes]
        else:
            locations = [(step * self.lanes + k) * pitch + side for k in lanes]
        packets = [builder.load(factor.scratch, location, self.lanes) for location in locations]
        numbers = [[builder.shuffle([packet], [lane]) for lane in lanes] for packet in packets]
        return [list(column) for column in zip(*numbers)] if factor.along_depth else numbers

    def multiply(self, sums: list[Value]) -> list[Value]:
        builder = self.builder

        def one_step(step: Value, sums: list[Value]) -> list[Value]:
            left, right = (
                [self._square(use, number, step) for number in range(self.tiling.tiles[use])]
                for use in (Use.LEFT, Use.RIGHT)
            )
            for depth, (position, ((i, j), line)) in itertools.product(
                range(self.lanes), enumerate(self.names)
            ):
                across, along = self.sums.ordered((left[i][depth], right[j][depth]))
                packet = builder.shuffle(along, range(self.lanes))
                sums[position] = builder.multiply_add(across[line], packet, sums[position])
            return sums

        return builder.loop(0, self.tiling.block.depth // self.lanes, 1, sums, one_step)

    def finish(self, corner: Pair, packets: list[Value]) -> None:
        builder, tiling = self.builder, self.tiling

        def one(number: Value, queue: list[Value]) -> list[Value]:
            tile = number >> log2(self.lanes)
            pair = tile >> log2(tiling.tiles[1]), tile & (tiling.tiles[1] - 1)
            first = [corner[k] + (pair[k] * tiling.grid[k] + self.location[k]) * self.lanes for k in (0, 1)]
            line, along = self.sums.ordered(first)
            self.sums.finish(line + (number & (self.lanes - 1)), along, queue[0])
            return [*queue[1:], queue[-1]]

        if len(packets) * sum(instruction.cost for instruction in self.sums.instructions) > _LONGEST_UNROLLED:
            builder.loop(0, len(packets), 1, packets, one)  # registers cannot be indexed, so they move up
        else:
            for number, packet in enumerate(packets):
                one(builder.index(number), [packet])


def lower_product(builder: MatrixBuilder, spec: TiledProduct, target: Target) -> None:
    block = spec.tiling.block
    factors = [_Factor(builder, spec, use, target) for use in (Use.LEFT, Use.RIGHT)]
    sums = _Matrix(builder, spec, Use.SUMS, target)
    counts = [(extent + (side - 1)) >> log2(side) for extent, side in zip(sums.shape, block[:2])]
    batch, position = _find_block(builder.task(), sums.extents[:-2], *counts)
    corner = position[0] * block.rows, position[1] * block.columns
    for matrix in (*factors, sums):
        matrix.enter(batch)
    share = sums.point.number(spec.share)
    start = batch[0] * share if spec.split else builder.index(0)
    groups = (_Subgroups if spec.tiling.group > 1 else _Threads)(builder, factors, sums)

    def step(depth: Value, totals: list[Value]) -> list[Value]:
        builder.barrier()
        following = [factor.fetch(side, depth + block.depth) for factor, side in zip(factors, corner)]
        totals = groups.multiply(totals)
        builder.barrier()
        for put in following:
            put()
        return totals

    for put in [factor.fetch(side, start) for factor, side in zip(factors, corner)]:
        put()
    stop = lesser(start + share, factors[Use.LEFT].shape[1])
    groups.finish(corner, builder.loop(start, stop, block.depth, groups.start(), step))


def _find_block(task: Value, batch: Sequence[Value], down: Value, across: Value) -> tuple[list[Value], Pair]:
    """A task's indices in the batch, and its block's row and column."""

    def divide(number: Value, count: Value) -> tuple[Value, Value]:
        quotient = (number.convert(U32) / count.convert(U32)).convert(I64)
        return quotient, number - quotient * count

    rest, number = divide(task, down * across)
    indices: list[Value] = []
    for extent in reversed(batch):
        rest, index = divide(rest, extent)
        indices.insert(0, index)
    band, number = divide(number, across * _BAND)
    column, row = divide(number, lesser(down - band * _BAND, _BAND))
    return indices, (band * _BAND + row, column)
