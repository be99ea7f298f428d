"""Splits a trace into what each row computes by itself, the sums over rows, and what all rows share.

The shared part stays a graph, in which each sum is an input. Whatever mixes rows in another way, such as a
sort, is shared too: its operands are collected whole, which only a resident dataset allows.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numfuse.datasets.compiler.graphs import Dims, moved_axes, with_unit_axes
from numfuse.datasets.compiler.lifting import (
    Domain,
    Lifter,
    MixesRows,
    Rowwise,
    axes_without,
    axis_along,
    coordinates_of,
    picking_axis,
    result_axis,
    window_without,
)
from numfuse.datasets.compiler.rows import ROWS, Histogram, Role, RowBuilder, index_map_of
from numfuse.datasets.derived import Owners
from numfuse.errors import NOWHERE
from numfuse.graph.layout import SCALAR, Layout, dense, memory_order
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.traversal import reachable
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL, I64, DType

_MANY_ROWS = 4096  # from here on, an axis as long as a dataset is hardly so by chance
_NAMES = {
    Opcode.VIEW: "a slice or reshape",
    Opcode.SCAN: "a running result",
    Opcode.GATHER: "picking rows by index",
    Opcode.UPDATE: "a write to some rows",
    Opcode.SCATTER: "a write by index",
    Opcode.SEARCH: "a search in a column",
}


class Sum(NamedTuple):
    node: Node  # stands for it in the shared graph
    dataset: int
    length: int  # of what it runs over
    result: Node
    axes: tuple[int, ...]  # for each axis of the node, that of the result in memory


class Split(Lifter):
    """Takes the nodes of a trace in order, and finds where the rows are in each."""

    def __init__(self, domains: Sequence[Domain], are_distinct: bool) -> None:
        """If the lengths `are_distinct`, no axis is as long as a domain by chance."""
        super().__init__(domains)
        self._fewest = 0 if are_distinct else _MANY_ROWS
        self.sums: dict[Node, Sum] = {}
        self.obstacles: dict[int, str] = {}  # why a dataset is needed whole
        self._summed: dict[Any, Node] = {}

    def column(self, domain: int, key: Any, dtype: DType, shape: Dims) -> Node:
        rows, (_, lists, length) = self.rows[domain], self.domains[domain]
        node = self.shared.input(dtype, (length, *shape))
        where = self._rowwise[node] = Rowwise(domain, 0)
        if type(key) is Owners:  # a block numbers its own rows from 0
            self._owners[node] = domain
            self._lifted[node, where] = rows.spread(rows.read(Role.NUMBER, None, I64), lists)
        else:
            self._lifted[node, where] = rows.read(Role.COLUMN, key, dtype, shape, lists)
        return node if length > 1 else self.collected(node)

    def add(self, opcode: Opcode, attr: Any, operands: Sequence[Node], *rest: Any) -> Node:
        """As a builder's. It gives the node of the shared graph that has the value."""
        for rows in self.rows:
            rows.source = self.shared.source
        node = self._share(opcode, attr, operands, *rest)
        if node in self._rowwise or node in self._summed:
            return self._summed.get(node, node)
        try:
            self._summed[node] = self._place(node)
        except MixesRows:
            name = (
                attr.name if opcode == Opcode.OPAQUE else _NAMES.get(opcode, "an operation on different rows")
            )
            at = "" if node.source == NOWHERE else f" at {node.source}"
            for operand in filter(self._rowwise.__contains__, operands):
                self.obstacles.setdefault(self.domains[self._rowwise[operand].domain].dataset, name + at)
            whole = [self.collected(operand) for operand in operands]
            self._summed[node] = self._share(opcode, attr, whole, *rest)
        return self._summed[node]

    def collected(self, node: Node, is_kept: bool = True) -> Node:
        """`node` as a shared one. Unless it `is_kept`, it is collected anew on each call."""
        if (where := self._rowwise.get(node)) is None:
            return node
        result = self.rows[where.domain].collect(self._lifted[node, where])
        axes = moved_axes(len(node.shape), 0, where.axis)
        return self._sum(where.domain, result, node.layout, axes, not is_kept)

    def effect(self, node: Node) -> Node:
        """A shared node that cannot be computed without the error that `node` may raise."""
        if node not in self._rowwise:
            return node
        if node.has_results:
            node = next(each for each in self._rowwise if node in each.operands)
        where = self._rowwise[node]
        first = self._view(node, node.layout.take_axes([where.axis]))
        self._place(first)
        return self.add(Opcode.REDUCE, ("add", (0,)), [first], node.dtype, SCALAR)

    def sums_behind(self, wanted: Sequence[Node]) -> list[Sum]:
        """The sums that `wanted` depend on, in the order in which they were made."""
        links = {node: origin for rows in self.rows for node, origin in rows.origins.items()}
        links |= {node: each.result for node, each in self.sums.items()}
        found = set(reachable(wanted, lambda node: [links[node]] if node in links else node.operands))
        return [each for node, each in self.sums.items() if node in found]

    def _sum(
        self, domain: int, result: Node, layout: Layout, axes: Any = None, each_call: bool = False
    ) -> Node:
        key = (result, layout, axes, each_call)
        if key not in self._summed:
            rows, shared, (owner, _, length) = self.rows[domain], self.shared, self.domains[domain]
            node = self._summed[key] = shared.fresh(Opcode.INPUT, None, (), result.dtype, layout)
            is_data_only = result not in rows.parametric
            shared.levels[node] = 1 if each_call and is_data_only else rows.levels[result] + 1
            if each_call or not is_data_only:
                shared.parametric.add(node)
            self.sums[node] = Sum(node, owner, length, result, axes or tuple(range(len(layout.shape))))
        return self._summed[key]

    # Where the rows are in a node

    def _place(self, node: Node) -> Node:
        """`node` itself, noted as computed by rows if it is, or else what stands for its sum over them."""
        found = [(k, self._rowwise[x]) for k, x in enumerate(node.operands) if x in self._rowwise]
        if not found:
            return self._sum_of_repeats(node) if node.opcode == Opcode.REDUCE else node
        is_picking = node.opcode == Opcode.GATHER or (node.opcode == Opcode.SCATTER and node.attr.combine)
        if is_picking and (items := self._items_picking(node)) is not None:
            row, where = self._lift_by_owner(node, items)
            self._lifted[node, where], self._rowwise[node] = row, where
            return node
        position, (domain, axis) = found[0]
        behind = len(node.operands[position].shape) - axis  # counted from the end, as broadcasting does
        match node.opcode:
            case Opcode.MAP | Opcode.SCAN | Opcode.SEARCH:
                axis = len(node.shape) - behind
            case Opcode.REDUCE:
                axis = len(node.operands[0].shape) - behind
                if axis in node.attr[1]:
                    return self._reduction(node, Rowwise(domain, axis))
                axis -= sum(dropped < axis for dropped in node.attr[1])
            case Opcode.VIEW:
                axis = axis_along(node, axis)
            case Opcode.GATHER if len(found) == 1 and position == 0:
                axis = picking_axis(node, axis_along(node, axis), len(node.shape))
            case Opcode.GATHER:
                position, (domain, axis) = found[-1]
                axis += len(node.shape) - len(node.operands[position].shape)
            case Opcode.UPDATE | Opcode.SCATTER if position > 0:
                along = len(node.where.shape) - (len(node.operands) - 2) - behind
                if node.opcode == Opcode.SCATTER and node.attr.combine and self._is_histogram(node, along):
                    return self._histogram(node, Rowwise(domain, along))
                axis = self._written_axis(node, along)
            case Opcode.OPAQUE:
                kept = result_axis(node, position, axis)
                if kept is None:
                    return self._sum(domain, self._opaque(node, domain, None), node.layout)
                axis = kept
                if node.has_results:  # each of them is lifted
                    self._rowwise[node] = Rowwise(domain, axis)
                    return node
            case Opcode.UPDATE | Opcode.SCATTER | Opcode.RESULT:
                pass
            case _:
                raise MixesRows
        where = Rowwise(domain, axis)
        self._lifted[node, where] = self._lift(node, where)
        self._rowwise[node] = where
        return node

    def _written_axis(self, node: Node, along: int) -> int:
        """The axis of a write's array that its window's axis `along` runs down."""
        picked = self._counting_index(node, along)
        for axis, coordinate in enumerate(coordinates_of(node)):
            if any(other in (along, picked) for other, _ in coordinate.steps):
                return axis
        raise MixesRows

    def _is_histogram(self, node: Node, along: int) -> bool:
        return node.where.strides[along] == 0 and self._counting_index(node, along) is None

    # Sums

    def _sum_of_repeats(self, node: Node) -> Node:
        """A gradient sums what was broadcast to the rows. That is a pass like any other."""
        for domain, length in enumerate(self.lengths):
            axes = [axis for axis in node.attr[1] if node.operands[0].shape[axis] == length]
            if axes and length >= self._fewest and node in self.shared.parametric and len(node.operands) == 1:
                where = Rowwise(domain, axes[0])
                with contextlib.suppress(MixesRows):
                    if self._row(node.operands[0], where) not in self.rows[domain].varying:
                        return self._reduction(node, where)
        return node

    def _reduction(self, node: Node, where: Rowwise) -> Node:
        rows, (reducer, axes), shape = self.rows[where.domain], node.attr, node.operands[0].shape
        trailing = axes_without(axes, where.axis)
        values, *indices = (self._aligned(operand, len(shape), where) for operand in node.operands)

        def total(name: str, row: Node) -> Node:
            result = rows.op(
                Opcode.REDUCE,
                (name, (ROWS, *trailing)),
                [self._each(row, where.domain)],
                row.dtype,
                node.shape,
            )
            order = memory_order(node.layout, node.dtype.itemsize)
            return self._sum(where.domain, result, dense(node.shape, row.dtype.itemsize, order))

        if reducer == "add" and not values.shape and values.dtype.kind in "fc":
            return self._by_parts(rows, values, functools.partial(total, reducer))
        if not indices:
            return total(reducer, values)
        # The winner's value takes one pass, and the first index that has it another.
        best = total("maximum" if reducer == "argmax" else "minimum", values)
        window = with_unit_axes(best.layout, trailing)
        is_best = rows.map("equal", BOOL, values, self._uniform(self._view(best, window), rows))
        wins = rows.map("logical_or", BOOL, is_best, rows.map("isnan", BOOL, values))
        return total("minimum", rows.map("where", I64, wins, *indices, rows.constant(2**63 - 1, I64)))

    def _by_parts(self, rows: RowBuilder, row: Node, total: Callable[[Node], Node]) -> Node:
        """A gradient often needs only one part of a complex sum, or both a sum and its negative."""
        if row.dtype.kind == "c":
            parts = [self._by_parts(rows, part, total) for part in rows.parts(row)]
            return self.shared.mark(self.shared.map("complex", row.dtype, *parts))
        if (row.opcode, row.attr) == (Opcode.MAP, "negative"):
            zero, positive = self.shared.constant(0, row.dtype), self._by_parts(rows, row.operands[0], total)
            return self.shared.mark(self.shared.map("subtract", row.dtype, zero, positive))
        return total(row)

    def _histogram(self, node: Node, where: Rowwise) -> Node:
        rows, (old, new, *indices) = self.rows[where.domain], node.operands
        rank, window, bins = len(node.where.shape) - len(indices), node.where, old.layout
        if node.attr.block:  # bins for each block, which are then summed: here all count into the first
            indices, bins = indices[1:], bins.take_axes([1])
            window = window.take_axes([axis for axis in range(len(window.shape)) if axis != rank])
        if new.dtype != old.dtype or old in self._rowwise:
            raise MixesRows
        reducer = "add" if node.attr.combine == "subtract" else node.attr.combine
        coordinates = index_map_of(window, bins)
        if coordinates is None or reducer not in reducers.REDUCERS:
            raise MixesRows
        start = rows.broadcast(rows.constant(reducers.start(reducer, old.dtype), old.dtype), bins.shape)
        operands = [start, *(self._aligned(operand, rank, where) for operand in (new, *indices))]
        window = window_without(window.shape, coordinates, [where.axis], start.layout.strides)
        result = rows.op(node.opcode, Histogram(node.attr.combine), operands, old.dtype, bins.shape, window)
        total = self._sum(where.domain, result, dense(bins.shape, old.dtype.itemsize))
        combined = self.shared.mark(self.shared.map(reducer, old.dtype, self._view(old, bins), total))
        return self._share(Opcode.UPDATE, None, [old, combined], old.dtype, old.layout, bins)
