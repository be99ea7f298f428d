"""Take a table's total row by row where another nest walks its rows, so that the two share their work.

An energy over all pairs and its forces are such nests.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from numfuse.schedule.exprs import Buffer, Expr, Exprs
from numfuse.schedule.merging import conflict, merge_nests
from numfuse.schedule.nests import Nest, Step, Store
from numfuse.schedule.snapshots import temporary

_NEARBY = 4  # steps on either side


def share_rows(steps: Sequence[Step], kept: Collection[Buffer], exprs: Exprs) -> list[Step]:
    """Equivalent steps. They change only if some then merge."""
    apart: list[Step] = []
    for position, step in enumerate(steps):
        nearby = steps[max(position - _NEARBY, 0) : position + _NEARBY + 1]
        if isinstance(step, Nest) and _is_total(step) and any(_walks_rows(each, step) for each in nearby):
            apart += _by_rows(step, exprs)
        else:
            apart.append(step)
    if len(apart) == len(steps):
        return apart
    merged = merge_nests(apart, kept, exprs)
    return merged if len(merged) <= len(steps) else list(steps)


def _is_total(nest: Nest) -> bool:
    if not nest.split or nest.outer or len(nest.axes) != 2:
        return False
    return all(expr.attr[0] == "add" for expr in nest.exprs if _is_over_table(expr, nest))


def _is_over_table(expr: Expr, nest: Nest) -> bool:
    return expr.kind == "reduce" and not nest.inner.isdisjoint(expr.attr[1])


def _walks_rows(other: Step, total: Nest) -> bool:
    if not isinstance(other, Nest) or other.split or len(other.axes) != 2 or other.inner != {other.axes[1]}:
        return False
    is_related = not other.reads.isdisjoint(total.reads) and not conflict(other, total)
    return is_related and all(a.extent == b.extent for a, b in zip(other.axes, total.axes))


def _by_rows(nest: Nest, exprs: Exprs) -> list[Nest]:
    """A nest that stores the sums of the rows, and one that adds those up."""
    down, along = nest.axes
    sums: list[Store] = []

    def of_rows(expr: Expr, operands: tuple[Expr, ...]) -> Expr:
        if not _is_over_table(expr, nest):
            return exprs.make(expr.kind, expr.attr, operands, expr.dtype)
        access, row = (
            temporary([down], expr.dtype),
            exprs.make("reduce", ("add", (along,)), operands, expr.dtype),
        )
        sums.append(Store(access, exprs.make("part", 0, (row,), expr.dtype)))
        return exprs.make(
            "reduce", ("add", (down,)), (exprs.make("load", access, (), expr.dtype),), expr.dtype
        )

    tables = tuple(store for store in nest.stores if store.access.address.axes)
    totals = tuple(store for store in nest.stores if not store.access.address.axes)
    second = replace(nest, stores=totals).rewritten(of_rows)
    return [
        replace(nest, stores=(*tables, *sums), inner=frozenset({along}), split=False),
        replace(second, axes=(down,), inner=frozenset({down})),
    ]
