"""Order a scatter's writes without atomics, so that the last one wins and sums round alike on every run.

The destinations are sorted, stably. Values for the same one are then neighbours, and are combined by a
segmented scan. The last of each segment is written.

In the nests that come out, inner axes are walked in order by one thread. Without inner axes, no two writes
collide, and an index after those of the picks says whether to write at all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from numfuse.graph.layout import dense
from numfuse.graph.sizes import Int, product
from numfuse.ops.dtypes import BOOL, I64, component
from numfuse.ops.reducers import REDUCERS, may_overflow
from numfuse.schedule.exprs import Access, Axis, Expr, Exprs, Linear
from numfuse.schedule.gpu.launches import GpuLaunch
from numfuse.schedule.gpu.sorts import sort_rows
from numfuse.schedule.nests import Nest, Store
from numfuse.schedule.snapshots import temporary

_FEW = 64  # indices that are quicker to walk in order than to sort
_RADIX = 8  # neighbours that one pass of the scan combines
_REASON = "a scatter's writes are put in order, since they may collide"


def order_scatter(nest: Nest, exprs: Exprs, largest: int) -> list[Nest | GpuLaunch]:
    if nest.scatter is None:
        return [nest]
    (store,), combine = nest.stores, nest.scatter.combine
    picking = frozenset[Axis]().union(*(index.axes for index in store.indices))
    colliding = [axis for axis in nest.axes if axis in picking or axis not in store.access.address.axes]
    distinct = nest.scatter.block == 1 and colliding == list(nest.axes[:1])
    if not colliding or distinct or (combine is None and store.value.axes.isdisjoint(colliding)):
        return [nest]
    regroups = combine is None or (combine in REDUCERS and not may_overflow(combine, store.access.dtype))
    if product(axis.extent for axis in colliding) <= _FEW or not regroups:
        return [replace(nest, inner=frozenset(colliding))]
    return _Sorted(nest, colliding, exprs).parts(combine, largest)


class _Sorted:
    def __init__(self, nest: Nest, colliding: Sequence[Axis], exprs: Exprs) -> None:
        self.nest = nest
        self.colliding = tuple(colliding)
        self.others = tuple(axis for axis in nest.axes if axis not in colliding)
        self.rank = Axis(product(axis.extent for axis in colliding))  # the place in sorted order
        self.exprs = exprs
        self.made: list[Nest | GpuLaunch] = []

    def parts(self, combine: str | None, largest: int) -> list[Nest | GpuLaunch]:
        exprs, (store,) = self.exprs, self.nest.stores
        access, dtype = store.access, store.access.dtype
        terms = [term for term in access.address.terms if term[0] in self.colliding]
        size = component(dtype).itemsize
        unit = size if all(stride % size == 0 for stride in (*access.picks, *dict(terms).values())) else 1
        key = exprs.make("index", Linear(0, tuple((axis, stride // unit) for axis, stride in terms)), (), I64)
        for index, stride in zip(store.indices, access.picks):
            factor = exprs.make("index", Linear(stride // unit), (), I64)
            key = exprs.apply("add", I64, key, exprs.apply("multiply", I64, index, factor))
        unsorted = self._stored(self.colliding, key)
        values = self._stored((*self.colliding, *self.others), store.value)
        launches, words = sort_rows(unsorted.buffer, I64, 1, self.rank.extent, largest, indexed=True)
        self.made += launches
        assert words.sorted_order is not None
        by_rank = Linear(0, ((self.rank, I64.itemsize),))
        self.keys, order = (
            Access(buffer, by_rank, I64) for buffer in (words.sorted_keys, words.sorted_order)
        )
        pitch = dense((2, *(axis.extent for axis in self.others)), dtype.itemsize).strides[0]
        values = self._picked(values, pitch)

        def first(distance: Int, guard: Expr) -> Expr:
            return exprs.make("load", values, (guard, self._load(order, distance, guard)), dtype)

        value = first(0, exprs.true) if combine is None else self._scanned(combine, first)
        is_last = exprs.apply("logical_not", BOOL, self._same_key(1))
        last = Store(self._picked(access, unit), value, (self._load(self.keys, 0, exprs.true), is_last))
        return [*self.made, replace(self.nest, axes=(self.rank, *self.others), stores=(last,))]

    def _scanned(self, combine: str, fetch: Callable[[Int, Expr], Expr]) -> Expr:
        """Each value combined with all the earlier ones of its segment."""
        exprs, reach = self.exprs, 1
        while True:
            total = fetch(0, exprs.true)
            for distance in range(-reach, -reach * _RADIX, -reach):
                if (same := self._same_key(distance)) is not exprs.false:
                    both = exprs.apply(combine, total.dtype, fetch(distance, same), total)
                    total = exprs.apply("where", total.dtype, same, both, total)
            reach *= _RADIX
            if reach >= self.rank.extent:
                return total
            fetch = functools.partial(self._load, self._stored((self.rank, *self.others), total))

    def _stored(self, axes: tuple[Axis, ...], value: Expr) -> Access:
        access = temporary(axes, value.dtype)
        self.made.append(Nest(axes, (Store(access, value),), nodes=self.nest.nodes, reasons=(_REASON,)))
        return access

    def _picked(self, access: Access, stride: Int) -> Access:
        """`access`, with one pick in place of the colliding axes."""
        return access.substitute(dict.fromkeys(self.colliding, Linear()))._replace(picks=(stride,))

    def _load(self, access: Access, distance: Int, guard: Expr) -> Expr:
        moved = access.substitute({self.rank: Linear.along(self.rank)._replace(offset=distance)})
        return self.exprs.make("load", moved, (guard,), access.dtype)

    def _same_key(self, distance: int) -> Expr:
        """Whether there is a neighbour at `distance`, and it has the same destination."""
        exprs = self.exprs
        place = Linear.along(self.rank)._replace(offset=distance)
        there = exprs.make("inside", (place, self.rank.extent), (), BOOL)
        keys = self._load(self.keys, distance, there), self._load(self.keys, 0, exprs.true)
        return exprs.both(there, exprs.apply("equal", BOOL, *keys))
