"""Choose the order of a nest's loops, and with it the axis that packets run along."""

from dataclasses import replace

from numfuse.graph.sizes import product
from numfuse.schedule.exprs import Axis
from numfuse.schedule.nests import Nest
from numfuse.schedule.snapshots import is_reused, is_strided

_SHORT_ROW = 64  # below this, combining a packet's lanes costs more than filling it
FEW_ROWS = 16  # too few to share among cores...
_LONG_ROW = 1 << 15  # ...when they are this long
_LARGEST_GROUP = 1 << 18  # elements that stay on chip; a larger group is read again anyway
_COLUMNS_TOGETHER = 64
COLUMN_BLOCK = 32  # rows; a reduction of longer columns is split among tasks


def order_axes(nest: Nest) -> Nest:
    """`nest` with its axes in memory order, and `split` decided."""
    if nest.scatter is None and len(nest.axes) > 1:
        nest = replace(nest, axes=_memory_order(nest))
        if nest.vector in nest.inner and not nest.scans:
            nest = _across_rows(nest)
    return replace(nest, split=_splits(nest)) if nest.inner and not nest.scans else nest


def _memory_order(nest: Nest) -> tuple[Axis, ...]:
    """The order that most accesses agree on. Stores count a little more."""
    voters = [(access.address, 2) for access in nest.loads] + [(s.access.address, 3) for s in nest.stores]

    def outside(axis: Axis, other: Axis) -> int:
        pairs = [
            (abs(address.stride(axis)), abs(address.stride(other)), weight) for address, weight in voters
        ]
        return sum(weight if mine > theirs else -weight for mine, theirs, weight in pairs if mine and theirs)

    order: list[Axis] = []
    for axis in nest.axes:
        place = len(order)
        for position in reversed(range(len(order))):
            votes = outside(axis, order[position])
            if votes < 0:
                break
            if votes > 0:
                place = position
        order.insert(place, axis)
    return tuple(order)


def _across_rows(nest: Nest) -> Nest:
    """Give each lane a row of its own, where rows are short and their operands can be repacked."""
    row = nest.vector
    assert row is not None
    loads = [expr for expr in nest.exprs if expr.kind == "load"]
    for axis in reversed(nest.outer):
        repackable = all(is_reused(load, nest) for load in loads if is_strided(load.attr, axis))
        if repackable and row.extent <= _SHORT_ROW and axis.extent >= FEW_ROWS:
            return replace(nest, axes=(*(each for each in nest.axes if each is not axis), axis))
    return nest


def _splits(nest: Nest) -> bool:
    if (
        all(axis.tiny for axis in nest.outer)
        and nest.vector in nest.inner
        and nest.axes[-1] not in nest.inner
    ):
        return True  # the columns of a tall table
    if not nest.outer:
        return True
    rows = product(axis.extent for axis in nest.outer)
    length = product(axis.extent for axis in nest.axes if axis in nest.inner)
    if nest.persists and length * (1 if nest.vector in nest.inner else _COLUMNS_TOGETHER) <= _LARGEST_GROUP:
        return False
    if nest.vector in nest.inner:
        return rows < FEW_ROWS and length > _LONG_ROW
    in_cache = all(
        is_reused(expr, nest) for expr in nest.exprs if expr.kind == "load" and expr.axes & nest.inner
    )
    return length > (_LONG_ROW if in_cache else COLUMN_BLOCK)
