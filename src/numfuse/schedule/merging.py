"""Merge nests that walk the same domain, so that what they share is read once or never leaves registers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from numfuse.graph.sizes import product
from numfuse.graph.traversal import postorder
from numfuse.schedule.exprs import Axis, Buffer, Expr, Exprs, Linear, bounds
from numfuse.schedule.nests import Nest, Step, clash

_LARGEST = 400  # expressions in a kernel; compile time grows faster than that beyond it
_MOST_STORES = 32  # each pair of them is compared
_MOST_STREAMS = 12  # unrelated nests share a loop only while prefetchers can follow all their arrays
_LOOKBACK = 16  # candidates tried for each nest, which keeps the pass linear
_LARGE_GRID = 256 << 10  # bytes
_THIN = 16  # an edge has at most one part in this many of a grid


@dataclass(eq=False)
class _Group:
    step: Step
    after: set[_Group]  # all that must run earlier, directly or not


def merge_nests(steps: Sequence[Step], kept: Collection[Buffer], exprs: Exprs) -> list[Step]:
    """Equivalent steps, fewer and in a valid order. Buffers outside `kept` may go unwritten."""
    merged = _merge_once(steps, kept, exprs)
    # A nest joins one of its producers. Only then are the others related to that one.
    return _merge_once(merged, kept, exprs) if 1 < len(merged) < len(steps) else merged


def _merge_once(steps: Sequence[Step], kept: Collection[Buffer], exprs: Exprs) -> list[Step]:
    groups: list[_Group] = []
    for step in steps:
        needs = [group for group in groups if conflict(group.step, step)]
        after = set(needs).union(*(group.after for group in needs))
        if not (isinstance(step, Nest) and _join(step, after, groups, exprs)):
            groups.append(_Group(step, after))
    ordered: dict[_Group, None] = {}
    for group in groups:
        earlier = sorted(
            (g for g in groups if g in group.after and g not in ordered), key=lambda g: len(g.after)
        )
        ordered.update(dict.fromkeys([*earlier, group]))
    return _drop_unread([group.step for group in ordered], kept)


def conflict(first: Step, second: Step) -> bool:
    if (
        not isinstance(first, Nest)
        and not isinstance(second, Nest)
        and first.node.raises
        and second.node.raises
    ):
        return True
    return not (
        first.writes.isdisjoint(second.reads) and second.writes.isdisjoint(first.reads | first.writes)
    )


def _join(nest: Nest, after: set[_Group], groups: list[_Group], exprs: Exprs) -> bool:
    """Merge `nest` into one of `groups`, preferably one that it depends on or shares an input with."""
    recent = groups[: -_LOOKBACK - 1 : -1]
    for group in sorted(recent, key=lambda g: (g not in after, g.step.reads.isdisjoint(nest.reads))):
        if not isinstance(group.step, Nest) or any(group in other.after for other in after):
            continue
        related = group in after or not group.step.reads.isdisjoint(nest.reads)
        if not related and len(group.step.accesses) + len(nest.accesses) > _MOST_STREAMS:
            continue
        if merged := _merged(group.step, nest, exprs):
            group.step = merged
            for other in groups:
                if other is group or group in other.after:
                    other.after |= after - {group}
            return True
    return False


def _matching_axes(first: Nest, second: Nest) -> tuple[Axis, ...] | None:
    """The axes of `first` that those of `second` can become, in order."""

    def agree(axes: tuple[Axis, ...]) -> bool:
        return [axis.extent for axis in axes] == [axis.extent for axis in second.axes]

    if first.inner and second.inner:
        same_roles = [a in first.inner for a in first.axes] == [a in second.inner for a in second.axes]
        return first.axes if same_roles and first.split == second.split and agree(first.axes) else None
    return next((axes for axes in (first.axes, first.outer) if agree(axes)), None)


def _merged(first: Nest, second: Nest, exprs: Exprs) -> Nest | None:
    if first.ordered or second.ordered or len(first.exprs) + len(second.exprs) > _LARGEST:
        return None
    if len(first.stores) + len(second.stores) > _MOST_STORES:
        return None
    if (first.inner and second.multiplies_in_order) or (second.inner and first.multiplies_in_order):
        return None  # it needs a row in each lane
    picks = postorder(index for store in second.stores for index in store.indices)
    if any(expr.access and expr.access.buffer in first.writes for expr in picks):
        return None
    axes = _matching_axes(first, second)
    if axes is None or {_edge_of(first), _edge_of(second)} == {"row", "column"}:
        return None
    second = second.reindexed(exprs, {old: Linear.along(new) for old, new in zip(second.axes, axes)})
    for writer, other in ((first, second), (second, first)):
        shared = [access for access in other.accesses if access.buffer in writer.writes]
        if any(clash(store.access, access) for access in shared for store in writer.stores):
            return None
    read = [store for store in first.stores if store.access.buffer in second.reads]
    if written := {expr: s.value for s in read for expr in second.exprs if expr.access == s.access}:
        second = second.rewritten(
            lambda e, operands: written.get(e) or exprs.make(e.kind, e.attr, operands, e.dtype)
        )
    replaced = [store.access for store in second.stores]
    merged = replace(
        first,
        stores=(*(store for store in first.stores if store.access not in replaced), *second.stores),
        inner=first.inner | second.inner,
        split=first.split or second.split,
        persists=second.persists if first.persists is None else first.persists,
        nodes=first.nodes | second.nodes,
        reasons=tuple(dict.fromkeys(first.reasons + second.reasons)),
    )
    return None if (merged.split or merged.persists is False) and needs_second_pass(merged) else merged


def _edge_of(nest: Nest) -> str | None:
    """Whether it writes a row or a column of a large grid. One loop over both would tie distant rows."""
    buffer, address, dtype, *_ = nest.stores[0].access
    nbytes = product(axis.extent for axis, _ in address.terms) * dtype.itemsize
    if nbytes * _THIN > buffer.nbytes or buffer.nbytes < _LARGE_GRID:  # the first holds for any size
        return None
    low, high = bounds(address)
    return "column" if (high - low) * 2 > buffer.nbytes else "row"


def needs_second_pass(nest: Nest) -> bool:
    """Whether something is computed along the inner axes from a reduction over them."""
    finished: set[Expr] = set()
    for expr in nest.exprs:
        late = not finished.isdisjoint(expr.operands)
        is_reduction = expr.kind == "reduce" and not nest.inner.isdisjoint(expr.attr[1])
        if late and (is_reduction or expr.axes & nest.inner):
            return True
        if late or is_reduction:
            finished.add(expr)
    return any(store.value in finished and store.access.address.axes & nest.inner for store in nest.stores)


def _drop_unread(steps: list[Step], kept: Collection[Buffer]) -> list[Step]:
    needed = set(kept)
    result = []
    for step in reversed(steps):
        if isinstance(step, Nest):
            step = replace(
                step,
                stores=tuple(s for s in step.stores if s.access.buffer.given or s.access.buffer in needed),
            )
            if not step.stores:
                continue
        needed |= step.reads
        result.append(step)
    return result[::-1]
