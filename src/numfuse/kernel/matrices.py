"""Matrix tiles in the kernel IR.

A subgroup holds a tile together, and which thread has which element is not specified. So a tile is only
loaded, multiplied and stored, by all the threads of a subgroup with the same operands.

| op | operands | attr | meaning |
|---|---|---|---|
| tile_zero | | `Tile` | sums that are all zero |
| tile_load | scratch, index | `Tile` | a left or a right factor |
| tile_multiply | left, right, sums | `Tile` | `left @ right + sums`; the factors are loads |
| tile_store | scratch, index, sums | `Tile` | |
| multiply_add | a, b, c | | `a * b + c` on ordinary numbers, rounded once or twice as the device likes |
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, cast

import numpy as np

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.kernel.ir import Instr
from numfuse.ops.dtypes import U16, DType
from numfuse.ops.values import Value

TILE_OPS = frozenset({"tile_zero", "tile_load", "tile_multiply", "tile_store"})
BFLOAT16 = U16  # as a factor's type. Kernels hold bfloat16 as its bits.


class CooperativeMatrixLayout(enum.IntEnum):
    """Which of a matrix's elements are neighbours in memory. The values are those of SPIR-V."""

    ROW_MAJOR = 0
    COLUMN_MAJOR = 1

    @classmethod
    def _missing_(cls, value: object) -> CooperativeMatrixLayout:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise ValueError(f"{value!r} is not a layout. The layouts are {', '.join(cls.__members__)}.")


class Use(enum.IntEnum):
    LEFT = 0
    RIGHT = 1
    SUMS = 2


class MatrixUnit(NamedTuple):
    """A subgroup adds the product of `rows` by `depth` and `depth` by `columns` to a tile of sums."""

    rows: int
    columns: int
    depth: int
    left: DType
    right: DType
    sums: DType

    def shape(self, use: Use) -> tuple[int, int]:
        return [(self.rows, self.depth), (self.depth, self.columns), (self.rows, self.columns)][use]

    def element(self, use: Use) -> DType:
        return (self.left, self.right, self.sums)[use]

    def __str__(self) -> str:
        left, right = ("bfloat16" if dtype == BFLOAT16 else dtype for dtype in (self.left, self.right))
        return f"{self.rows}x{self.columns}x{self.depth} {left} @ {right} -> {self.sums}"


class Tile(NamedTuple):
    unit: MatrixUnit
    use: Use
    subgroup: int  # the threads that hold it
    layout: CooperativeMatrixLayout = CooperativeMatrixLayout.ROW_MAJOR
    pitch: int = 0  # from one row or column to the next, in the units of the scratch

    @property
    def shape(self) -> tuple[int, int]:
        return self.unit.shape(self.use)

    @property
    def element(self) -> DType:
        return self.unit.element(self.use)

    @property
    def dtype(self) -> DType:
        """A tile is one value, so that loops carry it as they do any other."""
        return np.dtype([(self.use.name, self.element, self.shape)])

    def __str__(self) -> str:
        return f"({self.layout.name}, pitch {self.pitch})" if self.pitch else ""


def is_tile(dtype: DType) -> bool:
    return dtype.names is not None


class MatrixBuilder(KernelBuilder):
    def packets(self, count: int, lanes: int, dtype: DType) -> Value:
        """Scratch that is indexed by packet, and only ever moved a whole packet at a time."""
        scratch = cast(Instr, self.scratch(self.index(count * lanes), dtype))
        scratch.attr = scratch.attr._replace(unit=lanes * dtype.itemsize)
        return scratch

    def tile_zero(self, tile: Tile) -> Value:
        return self._tile("tile_zero", tile)

    def tile_load(self, tile: Tile, scratch: Value, index: Value) -> Value:
        return self._tile("tile_load", tile, scratch, index)

    def tile_multiply(self, tile: Tile, left: Value, right: Value, sums: Value) -> Value:
        return self._tile("tile_multiply", tile, left, right, sums)

    def tile_store(self, tile: Tile, scratch: Value, index: Value, sums: Value) -> None:
        self._tile("tile_store", tile, scratch, index, sums)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self.emit("multiply_add", c.dtype, *(self.splat(each, lanes_of(c)) for each in (a, b, c)))

    def _tile(self, op: str, tile: Tile, *operands: Any) -> Value:
        return self._ordered(op, tile.dtype, 1, operands, tile)
