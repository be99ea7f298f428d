"""Run the nest that first uses a product in the product's own tasks, while each tile is in the cache."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from numfuse.graph.layout import dense
from numfuse.graph.sizes import Int, ceil_div, product, smaller
from numfuse.schedule.cpu.products import Tiling, tiling_of
from numfuse.schedule.exprs import Access, Axis, Buffer, Exprs, Linear
from numfuse.schedule.merging import conflict
from numfuse.schedule.nests import HostStep, Nest, Operand, Step
from numfuse.schedule.plan import Launch

_PACKET_BYTES = 256  # at most


def fuse_epilogues(
    given: Sequence[Step | Launch], kept: Collection[Buffer], exprs: Exprs
) -> list[Step | Launch]:
    """Equivalent steps. A product whose depth is split gets memory for its parts instead."""
    steps = list(given)
    for step in given:
        if not isinstance(step, HostStep) or not (tiling := tiling_of(step)):
            continue
        at, result = steps.index(step), step.operands[0]
        if tiling.parts > 1:
            parts = Operand(Buffer(result.buffer.nbytes * tiling.parts), result.layout, result.dtype)
            steps[at] = replace(step, operands=(*step.operands, parts))
            continue
        position = next((k for k in range(at + 1, len(steps)) if _follows(step, steps[k])), at)
        nest = steps[position]
        if not isinstance(nest, Nest) or not nest.writes.isdisjoint(step.reads | step.writes):
            continue
        load, *others = {access for access in nest.loads if access.buffer is result.buffer} or (None,)
        if not load or others or load.dtype != result.dtype:
            continue
        if not (tiles := _tiles(nest, load, tiling)) and len(nest.axes) == 1 and not nest.inner:
            nest, load = _unflattened(nest, load, tiling, exprs)
            tiles = _tiles(nest, load, tiling)
        if tiles:
            is_needed = result.buffer in kept or any(_follows(step, each) for each in steps[position + 1 :])
            nest = replace(nest, tiles=tiles)
            fused, nest = (step, nest) if is_needed else _in_place(step, nest, load, exprs)
            steps[position] = replace(Launch.of([nest]), product=fused)
            del steps[at]
    return steps


def _follows(step: HostStep, later: Step | Launch) -> bool:
    if not isinstance(later, Launch):
        return conflict(step, later)
    return any(_follows(step, each) for each in (*later.phases, later.product) if each)


def _unflattened(nest: Nest, load: Access, tiling: Tiling, exprs: Exprs) -> tuple[Nest, Access]:
    """A nest of one axis, over the product's three instead."""
    if nest.ordered or nest.axes[0].extent != product(tiling.extents):
        return nest, load
    extents = tuple(extent for extent in tiling.extents if extent != 1)
    indices = {nest.axes[0]: Linear(0, tuple(zip(map(Axis, extents), dense(extents, 1).strides)))}
    return nest.reindexed(exprs, indices), load.substitute(indices)


def _tiles(nest: Nest, load: Access, tiling: Tiling) -> dict[Axis, Int] | None:
    """Tiles with which each task of `nest` reads just what the product's task of that number has written."""
    if (
        nest.split
        or nest.scatter
        or load.picks
        or load.address.offset != 0
        or load.address.axes != {*nest.axes}
    ):
        return None
    axes = sorted(nest.axes, key=lambda axis: -load.address.stride(axis))
    layout = dense(tuple(axis.extent for axis in axes), load.dtype.itemsize)
    if layout.size != product(tiling.extents) or layout.strides != tuple(map(load.address.stride, axes)):
        return None
    tiles = _cut(axes, tiling)
    if tiles is None:
        return None
    shared = [axis for axis in axes if tiles[axis] < axis.extent]
    if not nest.inner.isdisjoint(shared) or shared != [axis for axis in nest.axes if axis in shared]:
        return None
    return {axis: tiles[axis] for axis in nest.outer}


def _cut(axes: Sequence[Axis], tiling: Tiling) -> dict[Axis, Int] | None:
    """The product's tiles along `axes`, which run over its result in order."""
    levels: list[tuple[Int, Int]] = []  # extents and tiles from the innermost, joined where a tile is whole
    for extent, tile in zip(tiling.extents[::-1], tiling.tiles[::-1]):
        below = levels.pop()[0] if levels and levels[-1][1] >= levels[-1][0] else 1
        levels.append((below * extent, below * smaller(tile, extent)))
    tiles: dict[Axis, Int] = {}
    extent, tile = levels.pop(0)
    for axis in reversed(axes):
        while extent == 1 and levels:
            extent, tile = levels.pop(0)
        if extent % axis.extent != 0:
            return None
        if extent != axis.extent and tile % axis.extent != 0 and axis.extent % tile != 0:
            return None
        tiles[axis] = min(tile, axis.extent)
        extent, tile = extent // axis.extent, ceil_div(tile, axis.extent)
    return tiles


def _in_place(step: HostStep, nest: Nest, load: Access, exprs: Exprs) -> tuple[HostStep, Nest]:
    """Have the product write where the nest will, so that it needs no memory of its own."""
    buffers = [access.buffer for access in nest.accesses]
    alike = (store.access for store in nest.stores if store.access._replace(buffer=load.buffer) == load)
    moved = next((each for each in alike if buffers.count(each.buffer) == 1 and not each.buffer.given), None)
    # A row's last packet would overlap the next row, whose loads would then wait for that store.
    is_ragged = nest.inner and nest.axes[-1].extent * load.dtype.itemsize % _PACKET_BYTES != 0
    if moved is None or nest.across or is_ragged:
        return step, nest
    nest = nest.rewritten(
        lambda e, operands: exprs.make(e.kind, moved if e.access == load else e.attr, operands, e.dtype)
    )
    result, *factors = step.operands
    operands = (result._replace(buffer=moved.buffer), *factors)
    return replace(step, operands=operands, writes={moved.buffer}), nest
