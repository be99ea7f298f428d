"""The kernel of a matrix product. There is one for each dtype, whatever the shapes and the strides.

A task copies a block of the right factor into panels a few registers wide. A few rows of the left factor then
meet each panel in a micro-kernel, which keeps their sums in registers. Every element is summed in the same
order, wherever it lies in a tile.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.ir import Kernel
from numfuse.kernel.squares import block_side, transposed
from numfuse.lower.cpu.transposes import joined
from numfuse.lower.target import Target
from numfuse.ops.dtypes import I64, U8, DType
from numfuse.ops.values import Value, greater, lesser, select
from numfuse.schedule.cpu.products import AXES, DEPTH_BLOCK, MOST_ROWS, Blocking

T = TypeVar("T")
_BAND_LANES = 8  # enough for the rows of any micro-kernel
_PACKED_ROWS = 8  # of the right factor that are copied side by side, which prefetchers can follow


class Parameters(NamedTuple, Generic[T]):
    """Strides are in bytes. The axes of the left factor's rows and depth follow, and then `EPILOGUE`."""

    result: T
    left: T
    right: T
    epilogue: T  # a kernel that each task ends with, or 0
    strong: T  # whether a term with a zero in it is zero
    packs: T  # whether the right factor is copied
    packs_left: T  # whether each band of the left one is, whose rows must then be adjacent
    matrices: T
    rows: T
    columns: T
    depth: T
    matrix_tile: T
    row_tile: T
    column_tile: T
    part: T
    matrix_count: T  # of tiles
    row_count: T
    column_count: T
    depth_block: T
    column_block: T
    right_down: T
    right_across: T
    inner_batch: T  # the extent of the batch's second axis
    left_outer: T
    right_outer: T
    left_inner: T
    right_inner: T


EPILOGUE = len(Parameters._fields) + 4 * AXES  # the position of that kernel's first parameter


def lower_product(dtype: DType, target: Target) -> Kernel:
    builder = KernelBuilder(target.features)
    _Product(builder, dtype, Blocking.of(target.registers, target.vector_bytes)).task()
    return builder.finish("kernel")


def lower_sum_of_parts(dtype: DType, target: Target) -> Kernel:
    """Its parameters are the result, the parts' results, their number, and the length of each."""
    builder, lanes = KernelBuilder(target.features), target.vector_bytes // dtype.itemsize
    result, parts = (builder.buffer(k, dtype, written=not k) for k in range(2))
    count, length = builder.param(2, I64), builder.param(3, I64)

    def packet(at: Value, _: list[Value]) -> list[Value]:
        mask = builder.between(0, lesser(length - at, lanes), lanes)
        (total,) = builder.loop(
            at,
            count * length,
            length,
            [builder.const(0, dtype)],
            lambda index, now: [now[0] + builder.load(parts, index, lanes, mask)],
        )
        builder.store(result, at, total, mask)
        return []

    builder.loop(0, length, lanes, [], packet)
    return builder.finish("kernel")


class _Block(NamedTuple):
    """What a micro-kernel multiplies."""

    rows: list[Value]  # the address of each
    offsets: Value  # the table of each term's bytes from there
    panel: Value  # its address...
    step: Value  # ...and the bytes from one of its rows to the next
    depth: Value


class _Product:
    def __init__(self, builder: KernelBuilder, dtype: DType, blocking: Blocking) -> None:
        self.builder, self.dtype, self.blocking = builder, dtype, blocking
        self.size, self.lanes = dtype.itemsize, blocking.vector_bytes // dtype.itemsize
        self.panel_bytes = blocking.vectors * blocking.vector_bytes
        self.given = Parameters(*(builder.param(k, I64) for k in range(len(Parameters._fields))))
        self.row_offsets = builder.scratch(builder.index(MOST_ROWS + blocking.rows), I64)
        self.depth_offsets = builder.scratch(builder.index(DEPTH_BLOCK), I64)
        self.band = self._scratch(builder.index((DEPTH_BLOCK * blocking.rows + _BAND_LANES) * self.size))
        self.band_offsets = builder.scratch(builder.index(DEPTH_BLOCK), I64)
        self.spill = self._scratch(builder.index(blocking.rows * self.panel_bytes))
        self.packed = self._scratch(self.given.depth_block * self.given.column_block * self.size)

    def _scratch(self, nbytes: Value) -> Value:
        return self._address(self.builder.scratch(nbytes, U8))

    def _address(self, memory: Value) -> Value:
        return self.builder.address(memory).bitcast(I64)

    def each(self, start: Any, stop: Any, step: Any, body: Callable[[Value], object]) -> None:
        def one_round(index: Value, _: list[Value]) -> list[Value]:
            body(index)
            return []

        self.builder.loop(start, stop, step, [], one_round)

    def load(
        self, address: Value, offset: Value | int = 0, lanes: int = 0, mask: Value | None = None
    ) -> Value:
        memory = self.builder.pointer(address, self.dtype)
        return self.builder.load(memory, self.builder.index(offset), lanes or self.lanes, mask)

    def store(self, address: Value, offset: Value | int, value: Value, mask: Value | None = None) -> None:
        self.builder.store(self.builder.pointer(address, self.dtype), self.builder.index(offset), value, mask)

    def prefetch(self, address: Value, offset: Value) -> None:
        self.builder.prefetch(self.builder.pointer(address, self.dtype), offset)

    def first_lanes(self, count: Value) -> Value:
        return self.builder.between(0, lesser(count, self.lanes), self.lanes)

    def task(self) -> None:
        given, builder = self.given, self.builder
        rest, column_tile = _divided(builder.task(), given.column_count)
        rest, row_tile = _divided(rest, given.row_count)
        part, matrix_tile = _divided(rest, given.matrix_count)
        matrices = _range(matrix_tile, given.matrix_tile, given.matrices)
        top, bottom = _range(row_tile, given.row_tile, given.rows)
        columns = _range(column_tile, given.column_tile, given.columns)
        start, stop = _range(part, given.part, given.depth)
        pitch = given.columns * self.size
        self.tabulate(self.row_offsets, 0, top, bottom - top)

        def depth_block(first: Value) -> None:
            depth = lesser(stop - first, given.depth_block)
            self.tabulate(self.depth_offsets, 1, first, depth)

            def matrix(number: Value) -> None:
                outer, inner = _divided(number, given.inner_batch)
                left = given.left + outer * given.left_outer + inner * given.left_inner
                right = given.right + outer * given.right_outer + inner * given.right_inner
                result = given.result + ((part * given.matrices + number) * given.rows + top) * pitch

                def column_block(column: Value) -> None:
                    width = lesser(columns[1] - column, given.column_block)
                    corner = right + first * given.right_down + column * given.right_across
                    builder.branch(given.packs.ne(0), lambda: self.pack(corner, depth, width))
                    sizes = bottom - top, depth, width
                    self.block(result + column * self.size, left, corner, sizes, first > start)

                self.each(*columns, given.column_block, column_block)

            self.each(*matrices, 1, matrix)

        self.each(start, stop, given.depth_block, depth_block)
        builder.branch(given.epilogue.ne(0), lambda: builder.run(given.epilogue, EPILOGUE))

    def tabulate(self, table: Value, which: int, first: Value, count: Value) -> None:
        """The offsets in the left factor of `count` rows or terms, a run of the innermost axis at a time."""
        builder, position = self.builder, len(Parameters._fields) + 2 * AXES * which
        _, outer, middles, middle, inners, inner = (builder.param(position + k, I64) for k in range(2 * AXES))
        run, skipped = _divided(first, inners)

        def fill(at: Value, now: list[Value]) -> list[Value]:
            high, low = now
            origin = high * outer + low * middle - at * inner
            self.each(
                greater(at, 0),
                lesser(at + inners, count),
                1,
                lambda k: builder.store(table, k, origin + k * inner),
            )
            wraps = (low + 1).eq(middles)
            return [select(wraps, high + 1, high), select(wraps, 0, low + 1)]

        builder.loop(-skipped, count, inners, _divided(run, middles), fill)

    # Packing

    def pack(self, corner: Value, depth: Value, width: Value) -> None:
        """Copy a block of the right factor into panels. Spare lanes get zeros, or repeat its last column."""
        builder, lanes, size = self.builder, self.lanes, self.size
        down, across, side = self.given.right_down, self.given.right_across, min(block_side(size), lanes)

        def place(column: Value) -> Value:
            panel, within = _divided(column, builder.index(self.blocking.vectors * lanes))
            return self.packed + panel * (depth * self.panel_bytes) + within * size

        def by_rows() -> None:
            def band(top: Value) -> None:
                def packets(column: Value) -> None:
                    to, mask = place(column), self.first_lanes(width - column)
                    source = corner + column * size

                    def copy(k: Value) -> None:
                        self.prefetch(source + down * _PACKED_ROWS, k * down)
                        self.store(to, k * self.panel_bytes, self.load(source, k * down, mask=mask))

                    self.each(top, lesser(top + _PACKED_ROWS, depth), 1, copy)

                self.each(0, width, lanes, packets)

            self.each(0, depth, _PACKED_ROWS, band)

        def squares(column: Value) -> None:
            to, source = place(column), corner + column * across
            steps = [select(column + n < width, across, 0) for n in range(1, lanes)]

            def square(k: Value) -> None:
                k = lesser(k, depth - side)  # the last may overlap
                addresses = itertools.accumulate(steps, initial=source + k * size)
                pieces = [self.load(address, 0, side) for address in addresses]
                registers = [joined(builder, pieces[n::side]) for n in range(side)]
                for n, register in enumerate(transposed(registers, lanes, builder.shuffle)):
                    self.store(to + k * self.panel_bytes, n * self.panel_bytes, register)

            self.each(0, depth, side, square)

        def numbers(column: Value) -> None:
            to, source = place(column), corner + lesser(column, width - 1) * across
            self.each(
                0, depth, 1, lambda k: self.store(to, k * self.panel_bytes, self.load(source, k * down, 1))
            )

        def by_columns() -> None:
            builder.branch(
                down.eq(size) & (depth >= side),
                lambda: self.each(0, width, lanes, squares),
                lambda: self.each(0, (width + (lanes - 1)) & -lanes, 1, numbers),
            )

        builder.branch(across.eq(size), by_rows, by_columns)

    def pack_band(self, corner: Value, rows: Value, depth: Value) -> None:
        """Copy a few rows of a transposed left factor, each of whose terms is in another cache line."""
        builder, mask = self.builder, self.builder.between(0, rows, _BAND_LANES)

        def copy(k: Value) -> None:
            offset, place = builder.load(self.depth_offsets, k), k * (self.blocking.rows * self.size)
            self.prefetch(corner + 2 * _BAND_LANES * self.size, offset)
            self.store(self.band, place, self.load(corner, offset, _BAND_LANES, mask))
            builder.store(self.band_offsets, k, place)

        self.each(0, depth, 1, copy)

    # The micro-kernels

    def block(self, result: Value, left: Value, right: Value, sizes: Sequence[Value], adds: Value) -> None:
        builder, given, (height, depth, width) = self.builder, self.given, sizes
        tall, wide = self.blocking.rows, self.blocking.vectors * self.lanes
        pitch, packs = given.columns * self.size, given.packs.ne(0)
        panels, spacing = select(packs, self.packed, right), select(packs, depth, 1) * self.size
        step = select(packs, self.panel_bytes, given.right_down)

        own_offsets, packs_left = self._address(self.depth_offsets), given.packs_left.ne(0)
        offsets = select(packs_left, self._address(self.band_offsets), own_offsets)
        # Masked stores can be slow. A packet may instead run over into rows that are still to be written.
        overrun = select(width.eq(given.columns), height - tall - (self.lanes - 1) / width - 1, -1)

        def band(row: Value) -> None:
            starts = [left + builder.load(self.row_offsets, lesser(row + k, height - 1)) for k in range(tall)]
            rows = lesser(height - row, tall)
            builder.branch(packs_left, lambda: self.pack_band(starts[0], rows, depth))
            addresses = [select(packs_left, self.band + k * self.size, x) for k, x in enumerate(starts)]

            def tile(remaining: Value) -> None:
                column = (
                    width - 1
                ) / wide * wide - remaining  # the last panel is first, since it may overrun
                block = _Block(addresses, offsets, panels + column * spacing, step, depth)
                columns, corner = lesser(width - column, wide), result + row * pitch + column * self.size
                spills = adds | (rows < tall) | ((columns & (self.lanes - 1)).ne(0) & (row > overrun))
                to, to_pitch = select(spills, self.spill, corner), select(spills, self.panel_bytes, pitch)
                (has_nan,) = self.multiply(block, columns, to, to_pitch, self.blocking.vectors)

                def mend(k: Value, at: Value) -> None:
                    start = left + builder.load(self.row_offsets, row + k)
                    own = _Block([start], own_offsets, block.panel + at * self.size, step, depth)
                    self.store(to + k * to_pitch, at * self.size, *self.sums(own, 1, _add_strongly))

                def finish(at: Value) -> None:
                    mask = self.first_lanes(columns - at)

                    def packet(k: Value) -> None:
                        address = corner + k * pitch + at * self.size
                        total = self.load(self.spill + k * self.panel_bytes, at * self.size)
                        self.store(address, 0, total + self.load(address, mask=mask & adds), mask)

                    self.each(0, rows, 1, packet)

                def mend_row(k: Value) -> None:
                    self.each(0, columns, self.lanes, lambda at: mend(k, at))

                is_spoilt = has_nan & given.strong.ne(0)
                builder.branch(is_spoilt, lambda: self.each(0, rows, 1, mend_row), unlikely=True)
                builder.branch(spills, lambda: self.each(0, columns, self.lanes, finish))

            self.each(0, width, wide, tile)

        self.each(0, height, tall, band)

    def multiply(self, block: _Block, columns: Value, to: Value, pitch: Value, vectors: int) -> list[Value]:
        """Store the sums for `columns`, which fill at most `vectors`. Returns whether one may be NaN."""

        def exactly() -> list[Value]:
            sums = self.sums(block, vectors, _add)
            addresses = itertools.accumulate([pitch] * (len(block.rows) - 1), initial=to)
            for (address, vector), total in zip(itertools.product(addresses, range(vectors)), sums):
                self.store(address, vector * self.blocking.vector_bytes, total)
            while len(sums) > 1:
                sums = [*sums[2:], sums[0] + sums[1]]
            return [self.builder.any(sums[0].ne(sums[0]))]

        if vectors == 1:
            return exactly()
        fewer = functools.partial(self.multiply, block, columns, to, pitch, vectors - 1)
        return self.builder.branch(columns > (vectors - 1) * self.lanes, exactly, fewer)

    def sums(self, block: _Block, vectors: int, add: Callable[[Value, Value, Value], Value]) -> list[Value]:
        builder, zero = self.builder, self.builder.splat(self.builder.const(0, self.dtype), self.lanes)

        def term(entry: Value, carried: list[Value]) -> list[Value]:
            at, totals = carried[0], iter(carried[1:])
            packets = [self.load(at, vector * self.blocking.vector_bytes) for vector in range(vectors)]
            offset, added = builder.load(builder.pointer(entry, I64), builder.index(0)), []
            for row in block.rows:
                number = builder.splat(self.load(row, offset, 1), self.lanes)
                added += [add(next(totals), number, packet) for packet in packets]
            return [at + block.step, *added]

        initial = [block.panel, *[zero] * (len(block.rows) * vectors)]
        end = block.offsets + greater(block.depth, 1) * I64.itemsize  # an index would take a register
        return builder.loop(block.offsets, end, I64.itemsize, initial, term)[1:]


def _add(total: Value, a: Value, b: Value) -> Value:
    return a.native("fma", b, total) if total.builder.features.fma else total + a * b


def _add_strongly(total: Value, a: Value, b: Value) -> Value:
    return select(a.eq(0) | b.eq(0), total, _add(total, a, b))


def _divided(number: Value, divisor: Value) -> list[Value]:
    quotient = number / divisor
    return [quotient, number - quotient * divisor]


def _range(number: Value, tile: Value, extent: Value) -> tuple[Value, Value]:
    return number * tile, lesser(number * tile + tile, extent)
