"""Writes out short trailing axes, so that each element is a column and packets run down the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.datasets.rows import Row, Rows, Window, cone, element

_WRITTEN_OUT = ("map", "view", "flat", "update", "reduce", "total", "empty")


def unrolled_size(results: Sequence[Row]) -> int:
    """About how many operations `unroll` makes. Moving elements around takes none."""
    computed = (row for row in cone(results) if row.varies or row.kind == "total")
    return sum(
        row.operands[0].width if row.kind in ("reduce", "total") else row.width
        for row in computed
        if row.kind not in ("view", "flat", "update")
    )


def can_unroll(results: Sequence[Row]) -> bool:
    """Whether only totals are wanted, and nothing on the way needs its elements side by side."""
    return all(result.kind == "total" for result in results) and all(
        _is_written_out(row) or row.kind == "column" or not (row.varies and _has_axes(row))
        for row in cone(results)
    )


def unroll(rows: Rows, results: Sequence[Row]) -> list[list[Row]]:
    """For each result, the totals of its elements in C order."""
    tables: dict[Row, Any] = {}  # NumPy arrays of rows without axes
    for row in cone(results):
        rows.source = row.source
        if _is_written_out(row):
            tables[row] = _written_out(rows, row, [tables[operand] for operand in row.operands])
        elif row.varies and row.operands:
            tables[row] = np.array(rows.like(row, [x if x.shape else tables[x][()] for x in row.operands]))
        else:
            tables[row] = _Elements(rows, row)
    return [list(tables[result].flat) for result in results]


class _Elements:
    """The table of a row that is not written out. It is made on demand, since it may be large."""

    def __init__(self, rows: Rows, row: Row) -> None:
        self._rows, self._row = rows, row

    def __getitem__(self, index: Any) -> Any:
        if not self._row.shape:
            return self._row
        pick = np.frompyfunc(lambda *at: self._rows.view(self._row, element(at)), len(index), 1)
        return pick(*index)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self[tuple(np.indices(self._row.shape))], object)


def _is_written_out(row: Row) -> bool:
    return row.kind in _WRITTEN_OUT and not (row.kind == "reduce" and row.attr[0].startswith("arg"))


def _has_axes(row: Row) -> bool:
    return bool(row.shape) or any(operand.shape for operand in row.operands if operand.varies)


def _written_out(rows: Rows, row: Row, operands: list[Any]) -> Any:
    table: Any = np.empty(row.shape, object)
    match row.kind:
        case "empty":
            table[...] = rows.constant(0, row.dtype)
        case "map":
            apply = np.frompyfunc(lambda *xs: rows.map(row.attr, row.dtype, *xs), len(operands), 1)
            table[...] = apply(*map(np.asarray, operands))
        case "view":
            table[...] = operands[0][_indices(row.attr)]
        case "flat":
            table[...] = np.asarray(operands[0]).ravel()
        case "update":
            table[...] = np.asarray(operands[0])
            new = np.broadcast_to(np.asarray(operands[1]), row.attr.shape)
            table[_indices(row.attr)] = new[()] if row.shape else new.item()
        case _:
            reducer, axes = row.attr
            last = np.moveaxis(np.asarray(operands[0]), axes, range(-len(axes), 0))
            for index in np.ndindex(row.shape):
                table[index] = _pairwise(rows, reducer, list(last[(*index, ...)].flat))
                if row.kind == "total":
                    table[index] = rows.add("total", (reducer, ()), [table[index]], row.dtype)
    return table


def _indices(window: Window) -> tuple[Any, ...]:
    grid, zero = np.indices(window.shape), np.zeros(window.shape, int)
    return tuple(
        sum((grid[axis] * step for axis, step in c.steps), zero + c.start) for c in window.coordinates
    )


def _pairwise(rows: Rows, reducer: str, values: list[Row]) -> Row:
    if len(values) == 1:
        return values[0]
    half = (len(values) + 1) // 2
    left, right = _pairwise(rows, reducer, values[:half]), _pairwise(rows, reducer, values[half:])
    return rows.map(reducer, left.dtype, left, right)
