"""Cut a step into GPU launches. Rows too few to fill the device are split among teams."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from numfuse.graph.sizes import Int, ceil_div, larger
from numfuse.graph.traversal import postorder
from numfuse.ops.dtypes import BOOL, F64, DType
from numfuse.schedule.exprs import Expr, Exprs, Linear
from numfuse.schedule.gpu.launches import GpuLaunch
from numfuse.schedule.gpu.limits import Limits
from numfuse.schedule.gpu.mappings import (
    ENOUGH_THREADS,
    ThreadMapping,
    blocks_for,
    choose_mapping,
    count_of,
    inner_axes,
)
from numfuse.schedule.merging import needs_second_pass
from numfuse.schedule.nests import Nest, Store
from numfuse.schedule.snapshots import is_strided, snapshot
from numfuse.schedule.tasks import split_reductions

_IDLE = 16  # with this many times fewer threads than are enough, it pays to read long rows again


def launch_on_gpu(nest: Nest, exprs: Exprs, limits: Limits) -> list[GpuLaunch]:
    return _LaunchBuilder(exprs, limits).cut(nest)


def round_scalars(nest: Nest, dtypes: Sequence[DType], exprs: Exprs) -> Nest:
    """The host passes each float in its own type, since not every GPU has float64."""

    def change(expr: Expr, operands: tuple[Expr, ...]) -> Expr:
        is_float = expr.kind == "scalar" and expr.dtype == F64
        return exprs.make(expr.kind, expr.attr, operands, dtypes[expr.attr] if is_float else expr.dtype)

    return nest.rewritten(change)


def snapshot_indices(nest: Nest, exprs: Exprs) -> list[Nest]:
    """Idle threads repeat the last element's loads, so an index must not come from memory being written."""
    picks = [o for e in nest.exprs if e.kind == "load" and e.attr.picks for o in e.operands]
    picks += [index for store in nest.stores for index in store.indices]
    changing = [
        e for e in postorder(picks) if e.kind == "load" and e.attr.buffer in nest.writes and not e.operands
    ]
    reason = "it holds indices, and is overwritten by the kernel that uses them"
    return snapshot(nest, changing, exprs, reason) if changing else [nest]


def _reduces_rows(expr: Expr, nest: Nest) -> bool:
    return expr.kind == "reduce" and not nest.inner.isdisjoint(expr.attr[1])


def _along_stores(nest: Nest) -> Nest:
    """An element-wise nest, with neighbouring threads writing neighbouring elements."""
    access = nest.stores[0].access
    if nest.ordered or not nest.axes or not is_strided(access, nest.axes[-1]):
        return nest
    nearest = min(access.address.terms, key=lambda term: abs(term[1]))[0]
    if nearest.tiny or is_strided(access, nearest):
        return nest
    return replace(nest, axes=tuple(sorted(nest.axes, key=lambda axis: axis is nearest)))


class _LaunchBuilder:
    def __init__(self, exprs: Exprs, limits: Limits) -> None:
        self.exprs = exprs
        self.limits = limits

    def launches(self, nests: Iterable[Nest]) -> list[GpuLaunch]:
        return [launch for nest in nests for launch in self.cut(nest)]

    def cut(self, nest: Nest) -> list[GpuLaunch]:
        if not nest.stores or any(axis.extent == 0 for axis in nest.outer):
            return []
        if not nest.inner:
            nest = _along_stores(nest)
        elif not nest.ordered and not any(_reduces_rows(expr, nest) for expr in nest.exprs):
            along = tuple(store for store in nest.stores if store.access.address.axes & nest.inner)
            per_row = tuple(store for store in nest.stores if not store.access.address.axes & nest.inner)
            flat = replace(nest, inner=frozenset(), split=False)
            return self.launches(
                [replace(flat, stores=along), replace(flat, axes=nest.outer, stores=per_row)]
            )
        mapping = choose_mapping(nest, self.limits)
        blocks = blocks_for(nest, mapping)
        if blocks > 1 and nest.scans:
            return self._split_scan(nest, mapping, blocks)
        if blocks > 1 and not needs_second_pass(nest):
            first, second = self._split(nest, blocks)
            return [GpuLaunch.walking(first, mapping), *self.cut(second)]
        if blocks > 1 and count_of(nest.outer, nest, mapping.width) * mapping.team * _IDLE <= ENOUGH_THREADS:
            return self.launches(self._peel(nest))
        return [GpuLaunch.walking(nest, mapping)]

    def _split(self, nest: Nest, blocks: Int) -> tuple[Nest, Nest]:
        """The tiles only fix the number of blocks: each block is a range of the flattened items."""
        tiles = {}
        for axis in inner_axes(nest):
            tiles[axis] = ceil_div(axis.extent, blocks)
            blocks = larger(blocks // axis.extent, 1)
        first, second = split_reductions(replace(nest, tiles=tiles), self.exprs)
        return replace(first, tiles={}), replace(second, nodes=nest.nodes, reasons=nest.reasons)

    def _peel(self, nest: Nest) -> list[Nest]:
        """The reductions of the first pass as a nest of their own, which can be split, and then the rest."""
        parts = [e for e in nest.exprs if e.kind == "part" and _reduces_rows(e.operands[0], nest)]
        first = [
            e for e in parts if not any(_reduces_rows(o, nest) for o in postorder(e.operands[0].operands))
        ]
        reason = "its rows are too few to fill the device, so several tasks share each"
        *copies, rest = snapshot(nest, first, self.exprs, reason)
        return [replace(nest, stores=tuple(copy.stores[0] for copy in copies), reasons=(reason,)), rest]

    def _split_scan(self, nest: Nest, mapping: ThreadMapping, blocks: Int) -> list[GpuLaunch]:
        """Reduce each block, scan those results, then scan each block from the result before it."""
        make = self.exprs.make
        scans = [expr for expr in nest.exprs if expr.kind == "scan"]
        anywhere = nest.stores[0].access._replace(address=Linear())  # the second half of the split never runs
        totals = [make("part", 0, (make("reduce", e.attr, e.operands, e.dtype),), e.dtype) for e in scans]
        reducing = replace(nest, stores=tuple(Store(anywhere, total) for total in totals), scans=False)
        first, second = self._split(reducing, blocks)
        (block,), (counter,) = second.inner, first.counters.values()
        previous = Linear.along(counter)._replace(offset=-1)
        follows = make("inside", (previous, block.extent), (), BOOL)
        stores, carries = [], {}
        for scan, store in zip(scans, second.stores):
            (load,) = store.value.operands[0].operands
            stores.append(Store(load.attr, make("scan", (scan.attr[0], (block,)), (load,), scan.dtype)))
            carries[scan] = (make("load", load.attr.substitute({block: previous}), (follows,), scan.dtype),)
        last = nest.rewritten(
            lambda e, operands: make(e.kind, e.attr, operands + carries.get(e, ()), e.dtype)
        )
        return [
            GpuLaunch.walking(first, mapping),
            *self.cut(replace(second, stores=tuple(stores), scans=True)),
            GpuLaunch.walking(replace(last, counters=first.counters), mapping),
        ]
