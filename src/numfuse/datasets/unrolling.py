"""Writes out short trailing axes, so that each element is a column and packets run down the rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.datasets.graphs import Dims
from numfuse.datasets.rows import Row, Rows, Window, cone, element
from numfuse.ops.reducers import may_overflow

_WRITTEN_OUT = ("map", "view", "flat", "update", "reduce", "total", "empty")


def unrolled_size(results: Sequence[Row]) -> int:
    """About how many operations `unroll` makes. Moving elements around takes none."""
    return sum(_operations(row) for row in cone(results) if row.varies or row in results)


def _operations(row: Row) -> int:
    if _is_product(row):
        return 2 * row.width * _with_row_axis(row.operands[0].shape, row.attr.axes[0])[-1]
    if row.kind in ("reduce", "total"):
        return row.operands[0].width
    return 0 if row.kind in ("view", "flat", "update") else row.width


def can_unroll(results: Sequence[Row]) -> bool:
    """Whether only totals are wanted, and nothing on the way needs its elements side by side."""
    return all(
        _is_written_out(result) and (result.kind == "total" or (_is_product(result) and not result.varies))
        for result in results
    ) and all(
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
    is_position = row.kind == "reduce" and row.attr[0].startswith("arg")
    is_ordered = row.kind == "total" and row.attr[1] and may_overflow(row.attr[0], row.dtype)
    return _is_product(row) or (row.kind in _WRITTEN_OUT and not is_position and not is_ordered)


def _is_product(row: Row) -> bool:
    if row.kind != "opaque" or row.attr.call.name != "matmul":
        return False
    return all(operand.dtype == row.dtype for operand in row.operands) and row.dtype.kind in "fc"


def _with_row_axis(shape: Dims, axis: int | None) -> Dims:
    return shape if axis is None else (*shape[:axis], 1, *shape[axis:])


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
        case "opaque":
            left, right = (
                np.asarray(x).reshape(_with_row_axis(np.shape(x), k)) for x, k in zip(operands, row.attr.axes)
            )
            op = "strong_multiply" if row.attr.call.options else "multiply"
            multiply = np.frompyfunc(lambda a, b: rows.map(op, row.dtype, a, b), 2, 1)
            products = multiply(left[..., None, :], right.swapaxes(-1, -2)[..., None, :, :])
            _reduce(rows, row, "add", products.reshape(*row.shape, -1), table)
        case _:
            reducer, axes = row.attr
            _reduce(
                rows, row, reducer, np.moveaxis(np.asarray(operands[0]), axes, range(-len(axes), 0)), table
            )
    return table


def _reduce(rows: Rows, row: Row, reducer: str, values: Any, table: Any) -> None:
    """Fill the row's `table` from `values`, whose last axes are reduced."""
    for index in np.ndindex(row.shape):
        table[index] = _pairwise(rows, reducer, list(values[(*index, ...)].flat))
        if row.kind != "reduce" and not row.varies:
            table[index] = rows.add("total", (reducer, ()), [table[index]], row.dtype)


def _indices(window: Window) -> tuple[Any, ...]:
    grid, zero = np.indices(window.shape), np.zeros(window.shape, int)
    return tuple(
        sum((grid[axis] * step for axis, step in c.steps), zero + c.start) for c in window.coordinates
    )


def _pairwise(rows: Rows, reducer: str, values: list[Row]) -> Row:
    if len(values) == 1 or may_overflow(reducer, values[0].dtype):
        return functools.reduce(lambda left, right: rows.map(reducer, left.dtype, left, right), values)
    half = (len(values) + 1) // 2
    left, right = _pairwise(rows, reducer, values[:half]), _pairwise(rows, reducer, values[half:])
    return rows.map(reducer, left.dtype, left, right)
