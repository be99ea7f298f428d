"""Loop nests, which become kernels, and the steps that run between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from numfuse.graph.layout import Layout
from numfuse.graph.nodes import HostCall, Node, Scatter
from numfuse.graph.sizes import Int
from numfuse.graph.traversal import postorder, reachable, rewrite_in_order
from numfuse.ops.dtypes import DType
from numfuse.ops.reducers import IN_ORDER
from numfuse.schedule.exprs import Access, Axis, Buffer, Expr, Exprs, Linear, bounds, renamed


class Store(NamedTuple):
    access: Access
    value: Expr
    indices: tuple[Expr, ...] = ()  # one for each of `access.picks`


@dataclass(frozen=True, eq=False)
class Nest:
    """Independent rows (the outer axes), each with ordered passes over the inner axes.

    Element-wise code has no inner axis. All of an element's loads happen before its stores.
    """

    axes: tuple[Axis, ...]  # the outermost in memory first
    stores: tuple[Store, ...]
    inner: frozenset[Axis] = frozenset()
    split: bool = False  # tasks share the inner axes, so reductions end in a second phase
    scatter: Scatter | None = None
    scans: bool = False
    persists: bool | None = None  # whether later passes over its rows are asked to join it, or not to
    optimised_for_size: bool = False  # it is over so soon that its code should be short rather than quick
    specialised: bool = False  # its code leaves out the prefetches and streaming that its size does not need
    across: Axis | None = None  # some operands are consecutive along it, and not along the packets
    tile_fused: bool = False  # it runs in the same tasks as the phase before it
    nodes: frozenset[Node] = frozenset()  # what it computes
    reasons: tuple[str, ...] = ()  # why its results are in memory
    tiles: Mapping[Axis, Int] = field(default_factory=dict)  # how much of each axis one task takes
    counters: Mapping[Axis, Axis] = field(default_factory=dict)  # the axis that numbers a split axis's tiles

    @property
    def outer(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis not in self.inner)

    @property
    def vector(self) -> Axis | None:
        """The axis that packets run along."""
        return next((a for a in reversed(self.axes) if not a.tiny), self.axes[-1] if self.axes else None)

    @property
    def row_axis(self) -> Axis | None:
        """The outermost axis that tasks share, once it has tiles."""
        return next((a for a in self.outer if a in self.tiles), None)

    @property
    def ordered(self) -> bool:
        """Whether its elements depend on each other, so that it must stay as it is."""
        return self.scans or self.scatter is not None

    @property
    def multiplies_in_order(self) -> bool:
        return any(expr.kind in ("reduce", "scan") and expr.attr[0] == IN_ORDER for expr in self.exprs)

    @functools.cached_property
    def exprs(self) -> list[Expr]:
        return postorder(expr for store in self.stores for expr in (store.value, *store.indices))

    @functools.cached_property
    def usual_exprs(self) -> list[Expr]:
        """Without the terms of rare sums."""
        if not any(map(is_rare_sum, self.exprs)):
            return self.exprs
        roots = (expr for store in self.stores for expr in (store.value, *store.indices))
        usual = set(reachable(roots, lambda expr: () if is_rare_sum(expr) else expr.operands))
        return [expr for expr in self.exprs if expr in usual and not is_rare_sum(expr)]

    @functools.cached_property
    def loads(self) -> list[Access]:
        return [access for expr in self.exprs if (access := expr.access)]

    @property
    def accesses(self) -> list[Access]:
        return [*self.loads, *(store.access for store in self.stores)]

    @functools.cached_property
    def reads(self) -> set[Buffer]:
        return {access.buffer for access in self.loads}

    @functools.cached_property
    def writes(self) -> set[Buffer]:
        return {store.access.buffer for store in self.stores}

    def rewritten(self, change: Callable[[Expr, tuple[Expr, ...]], Expr]) -> Nest:
        changed = rewrite_in_order(self.exprs, change)
        stores = [
            Store(s.access, changed[s.value], tuple(changed[i] for i in s.indices)) for s in self.stores
        ]
        return replace(self, stores=tuple(stores))

    def reindexed(self, exprs: Exprs, indices: Mapping[Axis, Linear]) -> Nest:
        """The nest with some axes replaced: each by another axis, or by a constant."""
        nest = self.rewritten(lambda expr, operands: exprs.substitute(expr, operands, indices))
        return replace(
            nest,
            axes=tuple(new for axis in self.axes for new in renamed(axis, indices)),
            inner=frozenset(new for axis in self.inner for new in renamed(axis, indices)),
            stores=tuple(store._replace(access=store.access.substitute(indices)) for store in nest.stores),
        )


def is_rare_sum(expr: Expr) -> bool:
    """Whether it sums `where(unlikely(condition), x, 0)`, with one condition for all the terms."""
    if expr.kind != "reduce" or expr.attr[0] != "add" or [term.attr for term in expr.operands] != ["where"]:
        return False
    condition, _, otherwise = expr.operands[0].operands
    is_zero = otherwise.kind == "const" and not any(otherwise.attr)
    return condition.attr == "unlikely" and is_zero and condition.axes.isdisjoint(expr.attr[1])


class Operand(NamedTuple):
    buffer: Buffer
    layout: Layout
    dtype: DType


@dataclass(frozen=True, eq=False)
class HostStep:
    """An opaque node or a check."""

    node: Node
    operands: tuple[Operand, ...]  # first the results, one for each of `writes`
    reads: set[Buffer]
    writes: set[Buffer]
    call: HostCall
    amends: bool = False  # it only corrects its results, and only if its last operand, an int64, is not zero

    @property
    def has_kernel(self) -> bool:
        """Whether the CPU runs it without Python."""
        return any(getattr(option, "is_native", False) for option in self.call.options[:1])


Step: TypeAlias = Nest | HostStep


def disjoint(left: Access, right: Access) -> bool:
    """Whether two accesses surely never touch the same byte."""
    if left.buffer is not right.buffer:
        return True
    if left.shift and right.shift and (left.shift.bases, left.picks) == (right.shift.bases, right.picks):
        moved = right.address.offset + right.shift.offset - left.shift.offset
        right = right._replace(address=right.address._replace(offset=moved))
    elif left.picks or right.picks:
        return False
    (low, high), (other_low, other_high) = bounds(left.address), bounds(right.address)
    if high + left.dtype.itemsize <= other_low or other_high + right.dtype.itemsize <= low:
        return True
    # Columns of one table: every stride is a multiple of the row, and they sit at different places in it.
    strides = [abs(stride) for access in (left, right) for _, stride in access.address.terms]
    if not strides:
        return False
    row = min(strides)
    if row < left.dtype.itemsize + right.dtype.itemsize or any(stride % row != 0 for stride in strides):
        return False
    gap = (right.address.offset - left.address.offset) % row
    return left.dtype.itemsize <= gap <= row - right.dtype.itemsize


def clash(store: Access, other: Access) -> bool:
    """Whether `other` may touch what `store` writes for a different element."""
    return not (store == other and (store.shift or not store.picks)) and not disjoint(store, other)
