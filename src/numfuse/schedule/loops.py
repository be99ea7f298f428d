"""Simplify a merged nest's loops: join the axes that memory does not separate, and unroll the tiny ones."""

from dataclasses import replace

from numfuse.ops.reducers import IN_ORDER
from numfuse.schedule.exprs import Axis, Expr, Exprs, Linear
from numfuse.schedule.nests import Nest, Store

_MOST_COPIES = 16
_LARGEST_UNROLLED = 1200  # expressions
_WORTH_SHARING = 4  # the cost of an expression that unrolled copies should not each compute
_MANY_SHARED = 16  # or of several together
_TOO_LONG = 350  # the cost of one whose copies would take too long to compile


def simplify_loops(nest: Nest, exprs: Exprs) -> Nest:
    """An equivalent nest whose last axis is the one that packets run along."""
    nest = _without_idle_axes(nest)
    reductions = [e for e in nest.exprs if e.kind == "reduce" and e.attr[0] != IN_ORDER]
    private = [a for e in reductions for a in e.attr[1] if a not in nest.axes]
    for axis in dict.fromkeys(private):
        if axis.tiny:
            nest = _unroll(nest, axis, exprs)
    nest = _collapse(nest, exprs)
    if nest.scatter:
        return nest
    copies = 1
    for axis in reversed(nest.axes):
        if axis is not nest.vector and axis.tiny and _worth_unrolling(nest, axis):
            extent = int(axis.extent)
            if copies * extent <= _MOST_COPIES and len(nest.exprs) * extent <= _LARGEST_UNROLLED:
                nest, copies = _unroll(nest, axis, exprs), copies * extent
    axes = sorted(nest.axes, key=lambda axis: axis is nest.vector)
    return replace(nest, axes=tuple(axes), split=nest.split and bool(nest.inner))


def _without_idle_axes(nest: Nest) -> Nest:
    """A reduction can be merged and then overwritten, which leaves its inner axes nothing to reduce."""
    if (
        not nest.inner
        or nest.scans
        or any(e.kind == "reduce" and nest.inner & {*e.attr[1]} for e in nest.exprs)
    ):
        return nest
    along = [store for store in nest.stores if store.access.address.axes & nest.inner]
    if along and len(along) < len(nest.stores):
        return nest
    return replace(nest, axes=nest.axes if along else nest.outer, inner=frozenset(), split=False)


def _collapse(nest: Nest, exprs: Exprs) -> Nest:
    linears = {access.address for access in nest.accesses}
    linears.update(
        e.attr if e.kind == "index" else e.attr[0] for e in nest.exprs if e.kind in ("index", "inside")
    )
    runs: list[list[Axis]] = []
    for axis in nest.axes:
        last = runs[-1][-1] if runs else None
        same_role = last is not None and (last in nest.inner) == (axis in nest.inner)
        if same_role and all(linear.stride(last) == linear.stride(axis) * axis.extent for linear in linears):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    indices = {}
    for *leading, last in (run for run in runs if len(run) > 1):
        joined = Axis(last.extent)
        for axis in leading:
            joined.extent = joined.extent * axis.extent
            indices[axis] = Linear()
        indices[last] = Linear.along(joined)
    return nest.reindexed(exprs, indices) if indices else nest


def _worth_unrolling(nest: Nest, axis: Axis) -> bool:
    if nest.scans and axis in nest.inner:
        return False
    if any(expr.cost >= _TOO_LONG and axis in expr.axes for expr in nest.exprs):
        return False
    if nest.vector and nest.axes.index(axis) > nest.axes.index(nest.vector):
        return True  # its elements are interleaved, and only together fill a packet
    if any(0 < abs(a.address.stride(axis)) < abs(a.address.stride(nest.vector)) for a in nest.accesses):
        return True  # so they are in one operand
    if any(expr.kind == "inside" and axis in expr.axes for expr in nest.exprs):
        return True
    costs = {expr: expr.cost for expr in nest.exprs if nest.vector in expr.axes and expr.kind != "inside"}
    shared = [cost for expr, cost in costs.items() if axis not in expr.axes]
    is_mostly_shared = sum(shared) >= max(_MANY_SHARED, sum(costs.values()) / 2)
    return is_mostly_shared or max(shared, default=0) >= _WORTH_SHARING


def _unroll(nest: Nest, axis: Axis, exprs: Exprs) -> Nest:
    steps = [{axis: Linear(step)} for step in range(axis.extent)]
    copies: dict[Expr, list[Expr]] = {}
    for expr in nest.exprs:
        operands = [tuple(copies[operand][k] for operand in expr.operands) for k in range(len(steps))]
        if axis in expr.axes:
            copies[expr] = [exprs.substitute(expr, *pair) for pair in zip(operands, steps)]
        else:  # a reduction over the axis takes the operands of every step
            reduces = expr.kind == "reduce" and axis in expr.attr[1]
            copies[expr] = [
                exprs.substitute(expr, sum(operands, ()) if reduces else operands[0], steps[0])
            ] * len(steps)
    stores = [
        Store(
            store.access.substitute(step), copies[store.value][k], tuple(copies[i][k] for i in store.indices)
        )
        for store in nest.stores
        for k, step in enumerate(steps if axis in store.access.address.axes else steps[:1])
    ]
    axes = tuple(each for each in nest.axes if each is not axis)
    return replace(nest, axes=axes, inner=nest.inner - {axis}, stores=tuple(stores))
