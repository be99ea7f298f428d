"""Choose the nests whose packets run across some operands' rows, which a CPU kernel then transposes."""

from __future__ import annotations

from dataclasses import replace

from numfuse.ops.dtypes import component
from numfuse.schedule.cpu.packets import lane_bytes
from numfuse.schedule.exprs import Access, Axis
from numfuse.schedule.nests import Nest
from numfuse.schedule.snapshots import is_strided

_LINE = 64  # bytes; rows of whole lines fill their packets, on any CPU
_SHORT_ROW, _SHORT_MASKED_ROW = 128, 48  # bytes; the second where partial packets are cheap
_LONGEST_SCAN = 1024  # elements; a packet of such rows stays in a core's own cache
_MANY_ROWS = 64


def across_short_rows(nest: Nest, cheap_masks: bool) -> Nest | None:
    """The nest with a row in each lane, if that pays and needs no gather."""
    if (
        len(nest.axes) < 2
        or nest.split
        or nest.scatter
        or nest.optimised_for_size
        or not nest.inner <= {nest.axes[-1]}
    ):
        return None
    *others, rows, row = nest.axes
    if not _wastes_lanes(nest, row, cheap_masks) or rows.extent < _MANY_ROWS:
        return None
    transposed = replace(nest, axes=(*others, row, rows), across=row)
    gathered = (a for a in nest.accesses if is_strided(a, rows) or (a.picks and row in a.address.axes))
    return transposed if all(is_transposed(access, transposed) for access in gathered) else None


def _wastes_lanes(nest: Nest, row: Axis, cheap_masks: bool) -> bool:
    """Whether packets along the row would be part empty, or spend most of their time combining lanes."""
    if nest.scans:
        return row.extent <= _LONGEST_SCAN
    nbytes = row.extent * lane_bytes(nest)
    if any(expr.kind == "reduce" and expr.attr[0].startswith("arg") for expr in nest.exprs):
        return nbytes <= _SHORT_ROW
    if cheap_masks:
        return bool(nest.inner) and nbytes <= _SHORT_MASKED_ROW
    return nbytes < _SHORT_ROW and nbytes != _LINE


def across_transposes(nest: Nest) -> Nest:
    """The nest with `across` set to an axis along which an operand is consecutive, if packets are not."""
    if nest.scatter or nest.optimised_for_size or nest.vector in nest.inner:
        return nest
    candidates = (replace(nest, across=axis) for axis in reversed(nest.outer[:-1]) if not axis.tiny)
    return next((each for each in candidates if any(is_transposed(a, each) for a in nest.accesses)), nest)


def is_transposed(access: Access, nest: Nest) -> bool:
    across: Axis | None = nest.across
    if across is None or not is_strided(access, nest.vector):
        return False
    unit = component(access.dtype).itemsize
    return (
        access.address.stride(across) == access.dtype.itemsize
        and access.address.axes <= {across, *nest.outer}
        and all(stride % unit == 0 for _, stride in access.address.terms)
        and not any(e.kind == "load" and e.attr == access and e.guard for e in nest.exprs)
    )
