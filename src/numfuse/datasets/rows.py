"""Values as one row sees them: graphs without the row axis, which therefore serve any number of rows.

| kind | operands | attr | value |
|---|---|---|---|
| column | | its name | |
| term | | its position | what another recipe has computed for this row |
| number | | | the row's number in the whole dataset |
| given | | a shared node | the same for all rows |
| sliced | | a shared node | its entry for this row |
| const, empty, map, reduce, scan, search | as in the graph | | |
| view | source | `Window` | |
| flat | source | | its elements in C order |
| update, gather, scatter | as in the graph | `Window` | |
| opaque | any | `Host` | |

The results of a pass combine the rows:

| total | values | reducer, axes | reduced over the rows and those axes |
| tally | as a scatter | `Window` | a scatter of all rows into one array |
| opaque | two matrices | `Host` | their product, where the rows are the inner axis |
| collect | values | step | every so many rows |
"""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.datasets.graphs import Dims
from numfuse.errors import NOWHERE, Source
from numfuse.graph.layout import Coordinate, IndexMap, broadcast_shapes
from numfuse.graph.nodes import HostCall
from numfuse.ops.dtypes import DType, component

_DIFFER_BY_ROW = ("column", "term", "number", "sliced")
_COMBINE_ROWS = ("total", "tally", "collect")


class Window(NamedTuple):
    """A region of the first operand."""

    shape: Dims
    coordinates: IndexMap
    combine: str | None = None  # of a scatter


class Host(NamedTuple):
    call: HostCall
    axes: tuple[int | None, ...]  # where the call has the rows: in each operand, and then in its result


class Row:
    __slots__ = (
        "attr",
        "dtype",
        "is_free",
        "kind",
        "level",
        "operands",
        "serial",
        "shape",
        "source",
        "varies",
    )

    def __init__(self, kind: str, attr: Any, operands: tuple[Row, ...], dtype: DType, shape: Dims) -> None:
        self.kind, self.attr, self.operands, self.dtype, self.shape = kind, attr, operands, dtype, shape
        combines = kind in _COMBINE_ROWS or (kind == "opaque" and attr.axes[-1] is None)
        self.varies: bool = kind in _DIFFER_BY_ROW or (not combines and any(x.varies for x in operands))
        self.is_free: bool = any(x.is_free for x in operands)  # it depends on parameters
        # How many passes come before it. Those without parameters are over before the others start.
        self.level: int = max((x.level for x in operands if x.is_free == self.is_free), default=0)
        self.serial = 0
        self.source: Source = NOWHERE

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class Rows:
    """Makes the rows of one dataset. Equal ones are one."""

    def __init__(self) -> None:
        self.source: Source = NOWHERE
        self._known: dict[Hashable, Row] = {}

    def add(self, kind: str, attr: Any, operands: Sequence[Row], dtype: DType, shape: Dims = ()) -> Row:
        key = (kind, attr, *operands, dtype, shape)
        row = self._known.get(key)
        if row is None:
            row = self._known[key] = Row(kind, attr, tuple(operands), dtype, shape)
            row.serial, row.source = len(self._known), self.source
        return row

    def constant(self, number: Any, dtype: DType) -> Row:
        return self.add("const", np.array(number, dtype).tobytes(), (), dtype)

    def map(self, op: str, dtype: DType, *operands: Row) -> Row:
        first = operands[0]
        if op == "cast" and first.dtype == dtype:
            return first
        if op == "multiply" and dtype.kind == "f" and (one := self.constant(1, dtype)) in operands:
            return operands[1] if first is one else first  # a gradient starts with this
        is_square = op == "square" or (op == "multiply" and first is operands[1])
        if (
            is_square
            and (first.kind, first.attr) == ("map", "absolute")
            and first.operands[0].dtype.kind == "c"
        ):
            op, operands = "squared_size", first.operands  # it needs no root, and is a polynomial
        return self.add("map", op, operands, dtype, broadcast_shapes(*(x.shape for x in operands)))

    def part(self, name: str, row: Row) -> Row:
        return self.map(name, component(row.dtype), row)

    def view(self, row: Row, window: Window) -> Row:
        if window == whole(row.shape):
            return row
        return self.add("view", window, [row], row.dtype, window.shape)

    def stretch(self, row: Row, shape: Dims) -> Row:
        skipped = len(shape) - len(row.shape)
        coordinates = (
            Coordinate(0, ((axis, 1),) if extent > 1 else ())
            for axis, extent in enumerate(row.shape, skipped)
        )
        return self.view(row, Window(shape, tuple(coordinates)))

    def like(self, row: Row, operands: Sequence[Row]) -> Row:
        """The same operation on other operands."""
        self.source = row.source
        return self.add(row.kind, row.attr, operands, row.dtype, row.shape)


def whole(shape: Dims) -> Window:
    return Window(shape, tuple(Coordinate(0, ((k, 1),) if n > 1 else ()) for k, n in enumerate(shape)))


def element(index: Sequence[int]) -> Window:
    return Window((), tuple(Coordinate(position, ()) for position in index))


def cone(wanted: Iterable[Row], known: Container[Row] = ()) -> list[Row]:
    """`wanted` and what they are made of, operands first."""
    found, pending = set(), list(wanted)
    while pending:
        row = pending.pop()
        if row not in found and row not in known:
            found.add(row)
            pending += row.operands
    return sorted(found, key=lambda row: row.serial)


def reducer_of(result: Row) -> str | None:
    """The ufunc that combines the results of two blocks, or None if they are put end to end."""
    if result.kind == "tally":
        return "add" if result.attr.combine == "subtract" else result.attr.combine
    if result.kind == "total":
        return result.attr[0]
    return "add" if result.kind == "opaque" and not result.varies else None
