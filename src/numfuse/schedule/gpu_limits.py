"""What the GPU schedule may know about a device, and the terms in which it asks for matrix units."""

from __future__ import annotations

import enum
from typing import NamedTuple

from numfuse.ops.dtypes import DType


class CooperativeMatrixLayout(enum.IntEnum):
    """Which of a matrix's elements are neighbours in memory. The values are those of SPIR-V."""

    ROW_MAJOR = 0
    COLUMN_MAJOR = 1

    @classmethod
    def _missing_(cls, value: object) -> CooperativeMatrixLayout:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise ValueError(f"{value!r} is not a layout. The layouts are {', '.join(cls.__members__)}.")


class MatrixUnit(NamedTuple):
    """A subgroup adds the product of `rows` by `depth` and `depth` by `columns` to a tile of sums."""

    rows: int
    columns: int
    depth: int
    left: DType
    right: DType
    total: DType

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth} {self.left} @ {self.right} -> {self.total}"


class Limits(NamedTuple):
    workgroup: int  # the most threads that a task can have
    subgroup: int
    shared_bytes: int
    matrices: tuple[MatrixUnit, ...]
