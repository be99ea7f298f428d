"""Chooses the terms: what depends on the data alone, and is cheaper to load than to compute again.

The choice looks at nothing but the graph. Terms are always computed by a program of their own, so whether
there is room to keep them never changes how a sum is rounded.
"""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.datasets.rows import Row, Rows, cone
from numfuse.ops.dtypes import component
from numfuse.ops.records import OPS

_LOAD_COST = 6  # in vector instructions: a division or a root is worth keeping, a few products are not
_CHEAP = 4


def choose_terms(rows: Rows, results: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The terms, and the results as they are computed from those."""
    everything = cone(results)
    users = [row for row in everything if row.is_free or row in results]
    candidates = {_peeled(x) for row in users for x in row.operands if x.varies and not x.is_free}
    chosen: set[Row] = set()
    for row in sorted(candidates, key=lambda row: row.serial):
        if sum(map(_cost, cone([row], chosen))) >= _LOAD_COST * row.width:
            chosen.add(row)
    terms: list[Row] = []
    new: dict[Row, Row] = {}

    def load(row: Row) -> Row:
        terms.append(row)
        return rows.add("term", len(terms) - 1, (), row.dtype, row.shape)

    for row in everything:
        rows.source = row.source
        if row in chosen and row.dtype.kind == "c":  # apart, so that loading them needs no shuffle
            new[row] = rows.map("complex", row.dtype, *(load(rows.part(k, row)) for k in ("real", "imag")))
        elif row in chosen:
            new[row] = load(row)
        else:
            new[row] = rows.like(row, [new[x] for x in row.operands]) if row.operands else row
    return terms, [new[result] for result in results]


def _peeled(row: Row) -> Row:
    """What is left without cheap last steps, such as a conjugate: that serves its other users too."""
    while row.kind == "map" or (row.kind == "view" and row.width >= row.operands[0].width):
        varying = {operand for operand in row.operands if operand.varies}
        if len(varying) > 1 or _cost(row) > _CHEAP * row.width:
            break
        (inner,) = varying
        if inner.dtype.kind == "c" and row.dtype.kind != "c":
            break
        row = inner
    return row


def _cost(row: Row) -> int:
    if not row.varies or not row.operands:
        return 0
    source = row.operands[0]
    if row.kind == "map":
        is_squared_size = row.attr == "squared_size"
        each = 8 if is_squared_size else OPS[row.attr].cost(source.dtype)
        return row.width * (each if component(source.dtype).kind != "b" else 1)
    if row.kind == "view":  # one of the columns of a table is loaded with a stride
        return _LOAD_COST if not row.shape and source.width > 1 else 0
    if row.kind in ("flat", "update"):
        return 0
    return source.width if row.kind in ("reduce", "scan") else _LOAD_COST * row.width
