"""Tile fusion: nests that walk the same rows in different ways share tasks, a tile of rows at a time.

A likelihood sums along each row, computes with those sums, and then sums down the columns for its gradient.
No one loop does all that well. With their tiles fused, the rows are still read from memory once, and what the
nests pass to each other stays in a task's scratch memory.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from numfuse.graph.sizes import Int, ceil_div, larger, smaller
from numfuse.schedule.cpu.packets import footprint
from numfuse.schedule.exprs import Access, Axis, Buffer, Exprs, Linear, bounds
from numfuse.schedule.merging import conflict
from numfuse.schedule.nests import Nest, Step
from numfuse.schedule.ordering import COLUMN_BLOCK, FEW_ROWS
from numfuse.schedule.tasks import TASK_WORK, cut_into_tasks, even_tile, split_reductions, total_work

_MOST_LINKS = 8
_LOOKBACK = 4
_TILE_BYTES = 256 << 10  # stays in a core's own cache
_LONGEST_ROW = 32 << 10  # bytes
_LONGEST_LIGHT_ROW = 4 << 20
_LARGE_BYTES = 8 << 20
_LIGHT_WORK = 64  # for each byte
_ROW_MULTIPLE = 16  # fills whole packets where the rows are the packet axis


class _Link(NamedTuple):
    nest: Nest
    axis: Axis  # the outermost in memory; where loops were joined, several of its steps make one row


def find_tile_fusions(steps: Sequence[Step]) -> list[list[Step]]:
    """`steps` in groups to tile-fuse, most of one step. A nest may pass a few that it does not need."""
    runs: list[list[Step]] = []
    for step in steps:
        link = _as_link(step)
        for run in runs[: -_LOOKBACK - 1 : -1] if link else ():
            links = [each for each in map(_as_link, run) if each]
            if link and 0 < len(links) < _MOST_LINKS and _extends(links, link):
                run.append(step)
                break
            if any(conflict(earlier, step) for earlier in run):
                runs.append([step])
                break
        else:
            runs.append([step])
    return runs


def _as_link(nest: Step) -> _Link | None:
    if not isinstance(nest, Nest) or nest.scatter or not nest.axes or nest.persists is False:
        return None
    axis = nest.axes[0] if nest.split else next(iter(nest.outer), None)
    if axis is None or axis.extent < FEW_ROWS:
        return None
    addresses = [access.address for access in nest.accesses if axis in access.address.axes]
    is_outermost = all(abs(stride) <= abs(a.stride(axis)) for a in addresses for _, stride in a.terms)
    return _Link(nest, axis) if is_outermost else None


def _rows(links: Sequence[_Link]) -> Int:
    return min(link.axis.extent for link in links)


def _extends(links: list[_Link], new: _Link) -> bool:
    rows = _rows([*links, new])
    nests = [link.nest for link in (*links, new)]
    if any(axis.extent % rows != 0 for _, axis in (*links, new)):
        return False
    if any(footprint(nest) > rows * _LONGEST_ROW for nest in nests) and not _waits_for_memory(nests, rows):
        return False
    shares_rows = False
    for old in links:
        written = old.nest.writes | new.nest.writes
        for buffer in (old.nest.reads | old.nest.writes) & (new.nest.reads | new.nest.writes):
            uses = [(a, link.axis) for link in (old, new) for a in link.nest.accesses if a.buffer is buffer]
            by_rows = _keeps_to_rows(uses, rows)
            if buffer in written and not by_rows:
                return False
            shares_rows |= by_rows
    return shares_rows


def _waits_for_memory(nests: Sequence[Nest], rows: Int) -> bool:
    """Whether long rows repay having few tasks, by staying in the cache that the cores share."""
    nbytes = max(map(footprint, nests))
    is_light = all(total_work(nest) < nbytes * _LIGHT_WORK for nest in nests)
    return is_light and _LARGE_BYTES < nbytes <= rows * _LONGEST_LIGHT_ROW


def _keeps_to_rows(uses: list[tuple[Access, Axis]], rows: Int) -> bool:
    """Whether the accesses agree on which bytes belong to a row."""
    pitches = [access.address.stride(axis) * (axis.extent // rows) for access, axis in uses]
    if any(access.picks for access, _ in uses) or any(pitch != pitches[0] for pitch in pitches):
        return False
    spans = [
        bounds(a.address.substitute({axis: Linear.along(Axis(axis.extent // rows))})) for a, axis in uses
    ]
    end = max(high + access.dtype.itemsize for (_, high), (access, _) in zip(spans, uses))
    return end - min(low for low, _ in spans) <= abs(pitches[0])


def tile_fused_phases(nests: Sequence[Nest], outside: Collection[Buffer], exprs: Exprs) -> list[Nest]:
    """The phases of one kernel for `nests`. Only they use the buffers that are not `outside`."""
    links = [link for nest in nests if (link := _as_link(nest))]
    rows = _rows(links)
    for_work = TASK_WORK * 4 * rows // sum(map(total_work, nests))
    for_cache = _TILE_BYTES * rows // larger(max(map(footprint, nests)), 1)
    columns = (axis for nest, axis in links if axis in nest.inner and nest.outer)
    least = max((ceil_div(COLUMN_BLOCK, axis.extent // rows) for axis in columns), default=1)
    tile = even_tile(rows, larger(smaller(for_work, for_cache), least))
    tile = smaller(ceil_div(tile, _ROW_MULTIPLE) * _ROW_MULTIPLE, 2 * tile - 1)
    local = _local_buffers(links, outside, rows, tile)
    phases: list[Nest] = []
    combining: list[Nest] = []
    for nest, axis in links:
        tiles = {each: each.extent for each in nest.axes if axis in nest.inner and each in nest.inner}
        nest = replace(nest, tiles=tiles | {axis: tile * (axis.extent // rows)}, tile_fused=bool(phases))
        if axis in nest.inner:
            nest, second = split_reductions(nest, exprs)
            combining += cut_into_tasks(second, exprs)
        else:
            nest = replace(nest, counters={axis: Axis(ceil_div(rows, tile))})
        phases.append(_in_scratch(nest, axis, local, exprs))
    return phases + combining


def _local_buffers(
    links: Sequence[_Link], outside: Collection[Buffer], rows: Int, tile: Int
) -> dict[Buffer, Buffer]:
    """A buffer of one tile for each whole one that it can replace."""
    uses: dict[Buffer, list[tuple[Access, Axis]]] = {}
    for nest, axis in links:
        for access in nest.accesses:
            uses.setdefault(access.buffer, []).append((access, axis))
    combined = {
        s.access.buffer for nest, axis in links for s in nest.stores if axis not in s.access.address.axes
    }
    local = {}
    for buffer, accesses in uses.items():
        (first, axis), is_ours = (
            accesses[0],
            buffer not in outside and buffer not in combined and not buffer.given,
        )
        pitch = first.address.stride(axis) * (axis.extent // rows)
        whole = all(a.address.offset == 0 and a.dtype == first.dtype for a, _ in accesses)
        if is_ours and whole and pitch > 0 and _keeps_to_rows(accesses, rows):
            local[buffer] = Buffer(tile * pitch, local=True)
    return local


def _in_scratch(nest: Nest, axis: Axis, local: dict[Buffer, Buffer], exprs: Exprs) -> Nest:
    from_start = {
        axis: Linear.of(0, [(Linear.along(axis), 1), (Linear.along(nest.counters[axis]), -nest.tiles[axis])])
    }

    def moved(access: Access) -> Access:
        buffer = local.get(access.buffer)
        return access.substitute(from_start)._replace(buffer=buffer) if buffer else access

    nest = nest.rewritten(
        lambda e, operands: exprs.make(
            e.kind, moved(e.attr) if e.kind == "load" else e.attr, operands, e.dtype
        )
    )
    return replace(nest, stores=tuple(store._replace(access=moved(store.access)) for store in nest.stores))
