"""Cut a nest into tasks that cores can run in any order.

Tiles depend on the sizes alone, never on the number of threads, so sums always round the same way.
"""

from collections.abc import Sequence
from dataclasses import replace

from numfuse.graph.layout import dense
from numfuse.graph.sizes import Int, ceil_div, larger, product, smaller
from numfuse.ops.dtypes import I64, component
from numfuse.schedule.exprs import Axis, Expr, Exprs, Linear
from numfuse.schedule.nests import Nest, Store
from numfuse.schedule.snapshots import is_strided, temporary

# Work is counted as instructions times the bytes that each handles. This much takes a few microseconds.
TASK_WORK = 1 << 19
_ENOUGH_TASKS = 256  # beyond this, tasks grow instead of multiplying...
_LONGEST_TASK = 64  # ...up to this many times, so that an interrupt is still noticed
_PACKETS = 64  # elements; tiles along the packet axis are a multiple, so that each starts aligned
_COLUMN_WIDTH = 2048  # elements; shorter runs of a row would not get the prefetcher going
_COLUMN_HEIGHT = 128  # rows; with fewer, the partial results would be a burden beside the data
_TRANSPOSE_TILE = 256  # elements; the tile's part of a transposed operand stays in cache
_PER_SUM = 128  # elements of a task, which repay adding up the lanes of one sum and storing it
_FEWEST_TASKS = 16
_ACCESS_COST = 2


def cut_into_tasks(nest: Nest, exprs: Exprs) -> list[Nest]:
    """The phases of the kernel, each with its tiles. A split nest has two."""
    nest = replace(nest, tiles=_tiles(nest))
    if not nest.split:
        return [nest]
    first, second = split_reductions(nest, exprs)
    return [first, replace(second, tiles=_tiles(second))]


def task_count(nest: Nest) -> Int:
    return product(ceil_div(axis.extent, tile) for axis, tile in nest.tiles.items())


def total_work(nest: Nest) -> Int:
    return _element_work(nest) * product(axis.extent for axis in nest.axes)


def _element_work(nest: Nest) -> Int:
    has_long_rows = product(axis.extent for axis in nest.axes if axis in nest.inner) >= _PACKETS
    costs = {frozenset[Axis](): _ACCESS_COST * len(nest.accesses)}
    for expr in nest.usual_exprs:
        is_per_row = has_long_rows and expr.kind != "reduce" and expr.axes.issubset(nest.outer)
        if expr.axes and not is_per_row:
            private = expr.axes.difference(nest.axes)
            costs[private] = costs.get(private, 0) + expr.cost
    width = max(component(expr.dtype).itemsize for expr in nest.exprs)
    slow = (
        nest.scans
        or (nest.scatter and nest.scatter.is_sorted)
        or (not nest.across and any(is_strided(a, nest.vector) for a in nest.accesses))
    )
    parts = (
        cost * product(a.extent for a in sorted(axes, key=lambda a: a.serial)) for axes, cost in costs.items()
    )
    return sum(parts) * width * (4 if slow else 1)


def _tiles(nest: Nest) -> dict[Axis, Int]:
    if nest.scatter and not nest.scatter.is_sorted:
        return {nest.axes[0]: nest.scatter.block} if nest.scatter.block and nest.axes else {}
    if not nest.axes:
        return {}
    vector = nest.axes[-1]
    growth = smaller(larger(total_work(nest) // (TASK_WORK * _ENOUGH_TASKS), 1), _LONGEST_TASK)
    budget = TASK_WORK * growth // _element_work(nest)
    if nest.scatter:
        return {nest.axes[0]: _deal(nest.axes, budget, vector)[nest.axes[0]]}
    inner = [axis for axis in nest.axes if axis in nest.inner]
    if nest.split and vector in inner:
        sums = sum(expr.kind == "reduce" for expr in nest.exprs)
        size = product(axis.extent for axis in nest.axes)
        return _deal(nest.axes, larger(budget, smaller(sums * _PER_SUM, size // _FEWEST_TASKS)), vector)
    if nest.split:
        width = _tile(vector, larger(budget // _COLUMN_HEIGHT, _COLUMN_WIDTH), vector)
        rows = _deal(inner, larger(budget // smaller(width, vector.extent), _COLUMN_HEIGHT), vector)
        return dict.fromkeys(nest.outer, 1) | rows | {vector: width}
    budget = budget // product(axis.extent for axis in inner)
    if nest.across and nest.across not in nest.inner:
        side = even_tile(nest.across.extent, _TRANSPOSE_TILE)
        others = [axis for axis in nest.outer if axis is not nest.across]
        return _deal(others, budget // side, vector) | {nest.across: side}
    return _deal(nest.outer, budget, vector)


def _deal(axes: Sequence[Axis], budget: Int, vector: Axis) -> dict[Axis, Int]:
    """Tiles of about `budget` elements, filled from the innermost axis."""
    tiles = {}
    for axis in reversed(axes):
        tiles[axis] = _tile(axis, budget, vector)
        budget = budget // axis.extent
    return tiles


def _tile(axis: Axis, budget: Int, vector: Axis) -> Int:
    tile = even_tile(axis.extent, budget)
    return ceil_div(tile, _PACKETS) * _PACKETS if axis is vector else tile


def even_tile(extent: Int, budget: Int) -> Int:
    """At most `budget`, and such that there is one tile or an even number, which shares out better."""
    count = ceil_div(extent, larger(budget, 1))
    return ceil_div(extent, count + smaller(count % 2, count - 1))


def split_reductions(nest: Nest, exprs: Exprs) -> tuple[Nest, Nest]:
    """A phase that leaves each task's partial results in memory, and one that combines them in order."""
    counters = {a: Axis(ceil_div(a.extent, nest.tiles[a])) for a in nest.axes if a in nest.inner}
    block = Axis(product(counter.extent for counter in counters.values()))
    steps = dense(tuple(counter.extent for counter in counters.values()), 1).strides
    numbering = {block: Linear.of(0, zip(map(Linear.along, counters.values()), steps))}
    axes = (*nest.outer, block) if nest.axes[-1] in nest.inner else (block, *nest.outer)
    partials: list[Store] = []

    def combine_partials(expr: Expr, operands: tuple[Expr, ...]) -> Expr:
        if expr.kind != "reduce" or nest.inner.isdisjoint(expr.attr[1]):
            return exprs.make(expr.kind, expr.attr, operands, expr.dtype)
        loads = []
        for position, dtype in enumerate(
            (expr.dtype, I64) if expr.attr[0].startswith("arg") else (expr.dtype,)
        ):
            access = temporary(axes, dtype)
            partials.append(Store(access.substitute(numbering), exprs.make("part", position, (expr,), dtype)))
            loads.append(exprs.make("load", access, (), dtype))
        return exprs.make("reduce", (expr.attr[0], (block,)), tuple(loads), expr.dtype)

    along = [store for store in nest.stores if store.access.address.axes & nest.inner]
    per_row = tuple(store for store in nest.stores if not store.access.address.axes & nest.inner)
    second = Nest(axes, per_row, frozenset({block}), optimised_for_size=not nest.outer).rewritten(
        combine_partials
    )
    return replace(nest, stores=(*along, *partials), counters=counters), second
