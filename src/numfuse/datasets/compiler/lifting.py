"""Lifts nodes into the graph of one row, given the axis that the rows run along."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.datasets.compiler.graphs import Dims, StagedBuilder, call_of, moved_axes
from numfuse.datasets.compiler.host_calls import call_elementwise
from numfuse.datasets.compiler.rows import BatchedCall, Fold, Role, RowBuilder, index_map_of, window_of
from numfuse.graph.layout import SCALAR, Coordinate, IndexMap, Layout, dense, index_map, memory_order
from numfuse.graph.nodes import Node, Scatter
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import BOOL, I64, component
from numfuse.ops.linalg.routines import NAMES
from numfuse.runtime.programs import Result, Signature


class Domain(NamedTuple):
    """What an axis can run over: the rows of a dataset, or the items of one of its groups of lists."""

    dataset: int  # the number of the domain of its rows
    lists: Any
    length: Any


class Rowwise(NamedTuple):
    domain: int
    axis: int


class MixesRows(Exception):
    """A row cannot compute the node by itself."""


class Lifter:
    """Each node is built in `shared`, whether or not it is computed there."""

    def __init__(self, domains: Sequence[Domain]) -> None:
        self.shared = StagedBuilder()
        self.domains, self.lengths = domains, [domain.length for domain in domains]
        builders = {domain.dataset: RowBuilder(self.shared) for domain in domains}
        self.rows = [builders[domain.dataset] for domain in domains]
        self.sizes: dict[Node, int] = {}  # the scalars that depend on the lengths, with their values
        self.has_used_sizes = False  # for a decision that other lengths might change
        self._owners: dict[Node, int] = {}  # the arrays that give each item's row, and the items' domains
        self._rowwise: dict[Node, Rowwise] = {}  # what depends on the rows of a dataset
        self._lifted: dict[tuple[Node, Rowwise], Node] = {}

    def _share(self, opcode: Opcode, attr: Any, operands: Sequence[Node], *rest: Any) -> Node:
        return self.shared.mark(self.shared.add(opcode, attr, operands, *rest))

    def _counting_index(self, node: Node, along: int) -> int | None:
        """The axis of the window that is picked by the row's own number, as in `a[np.arange(n), labels]`."""
        indices = node.operands[1 if node.opcode == Opcode.GATHER else 2 :]
        rank, length = len(node.where.shape) - len(indices), node.where.shape[along]
        for axis, index in enumerate(indices, rank):
            fits = node.where.shape[axis] == index.layout.size == length
            if fits and picking_axis(node, axis, rank) == along and self._counts(index):
                return axis
        return None

    def _counts(self, index: Node) -> bool:
        """Whether it is 0, 1, 2 and so on, whatever the arguments are."""
        shared = self.shared
        leaves = [x for node in shared.work_for([index]) for x in node.operands if not x.operands] or [index]
        given = {
            x for x in leaves if x.opcode == Opcode.INPUT or (x.opcode == Opcode.SCALAR and x.attr is None)
        }
        if not given <= self.sizes.keys():
            return False
        self.has_used_sizes = True
        flat = shared.view(shared.in_c_order(index), dense((index.layout.size,), I64.itemsize))
        differs = shared.map("not_equal", BOOL, flat, shared.iota(flat.layout.size))
        found = shared.add(Opcode.REDUCE, ("logical_or", (0,)), [differs], BOOL, SCALAR)
        subgraphs, clones = shared.subgraphs_of(shared.work_for([found]), [found], len(shared.serials))
        signature = Signature((), list(self.sizes), [Result(clones[found], SCALAR, BOOL)])
        return not call_of(subgraphs, signature, None)(*self.sizes.values())

    def _view(self, node: Node, window: Layout) -> Node:
        return self.shared.mark(self.shared.view(node, window))

    def _uniform(self, node: Node, rows: RowBuilder) -> Node:
        if node in self._rowwise:
            raise MixesRows
        if node.opcode == Opcode.CONST:
            return rows.op(Opcode.CONST, node.attr, (), node.dtype)
        if node.opcode == Opcode.SCALAR and node.attr is not None:
            with np.errstate(all="ignore"):
                return rows.constant(np.array(node.attr).astype(node.dtype), node.dtype)
        if node.attr == "cast" and node.operands[0].layout == node.layout == SCALAR:
            return rows.map("cast", node.dtype, self._uniform(node.operands[0], rows))
        return rows.imported(node)

    def _aligned(self, operand: Node, rank: int, where: Rowwise) -> Node:
        """An operand that broadcasts to `rank` axes."""
        axis = where.axis - rank + len(operand.shape)
        if axis >= 0 and operand.shape[axis] != 1:
            return self._row(operand, where._replace(axis=axis))
        if operand in self._rowwise:
            raise MixesRows
        kept = [k for k in range(len(operand.shape)) if k != axis]
        return self._uniform(self._view(operand, operand.layout.take_axes(kept)), self.rows[where.domain])

    def _row(self, node: Node, where: Rowwise) -> Node:
        """A node's value for one row. A shared node is lifted too, so that it is never made whole."""
        if self._rowwise.get(node, where) != where or node.shape[where.axis] != self.lengths[where.domain]:
            raise MixesRows
        if (node, where) not in self._lifted:
            try:
                row = self._lift(node, where)
            except (MixesRows, RecursionError):
                window = node.layout.take_axes(moved_axes(len(node.shape), where.axis, 0))
                moved = self.shared.mark(self.shared.in_c_order(self._view(node, window)))
                if moved in self._rowwise or self.domains[where.domain].lists is not None:
                    raise MixesRows from None
                row = self.rows[where.domain].imported(moved, Role.SLICED)
            self._lifted[node, where] = row
        return self._lifted[node, where]

    def _each(self, row: Node, domain: int) -> Node:
        """`row`, such that it is counted once for each item even if it is uniform."""
        rows, lists = self.rows[domain], self.domains[domain].lists
        return row if lists is None or row in rows.varying else rows.spread(row, lists)

    def _items_picking(self, node: Node) -> int | None:
        """The domain of the items, if a gather or a scatter picks the row of each."""
        *indices, index = node.operands[1 if node.opcode == Opcode.GATHER else 2 :]
        while index.opcode == Opcode.VIEW and index.layout.size == index.operands[0].layout.size:
            if index.where.offset:  # it is reversed
                return None
            index = index.operands[0]
        domain = None if indices else self._owners.get(index)
        is_rows = (
            domain is not None and node.where.shape[-1] == self.lengths[self.domains[domain].dataset] > 1
        )
        return domain if is_rows else None

    def _lift_by_owner(self, node: Node, domain: int) -> tuple[Node, Rowwise]:
        """A row's value for each of its items, or their combination. Also where the result has those."""
        rows, (dataset, lists, _), last = self.rows[domain], self.domains[domain], len(node.where.shape) - 1
        coordinates, along = coordinates_of(node), picking_axis(node, last, last)
        axis = next((k for k, each in enumerate(coordinates) if each.steps == ((last, 1),)), None)
        if axis is None:
            raise MixesRows
        row = _read_as(rows, self._row(node.operands[0], Rowwise(dataset, axis)), node)
        rest = _rest(coordinates, axis, last)
        window = window_without(node.where.shape, rest, [along, last], row.layout.strides)
        if node.opcode == Opcode.GATHER:
            return rows.spread(row, lists, window), Rowwise(domain, along)
        if node.operands[1].dtype != node.dtype:
            raise MixesRows
        operands = [row, self._aligned(node.operands[1], last, Rowwise(domain, along)), rows.owners(lists)]
        fold = rows.op(
            Opcode.SCATTER, Fold(lists, node.attr.combine), operands, node.dtype, row.shape, window
        )
        return fold, Rowwise(dataset, axis)

    def _lift(self, node: Node, where: Rowwise) -> Node:
        rows, (domain, axis), rank = self.rows[where.domain], where, len(node.shape)
        if node.shape[axis] != self.lengths[domain]:
            raise MixesRows
        shape = node.shape[:axis] + node.shape[axis + 1 :]
        match node.opcode:
            case Opcode.EMPTY:
                return rows.op(Opcode.EMPTY, None, (), node.dtype, shape)
            case Opcode.IOTA if self.domains[domain].lists is None:
                return rows.read(Role.NUMBER, None, I64)
            case Opcode.MAP:
                operands = [self._aligned(operand, rank, where) for operand in node.operands]
                return rows.broadcast(rows.map(node.attr, node.dtype, *operands), shape)
            case Opcode.VIEW:
                return self._lift_view(node, where)
            case Opcode.REDUCE:
                reducer, axes = node.attr
                rank = len(node.operands[0].shape)
                axis = [k for k in range(rank) if k not in axes][axis]
                operands = [self._aligned(x, rank, Rowwise(domain, axis)) for x in node.operands]
                return rows.op(node.opcode, (reducer, axes_without(axes, axis)), operands, node.dtype, shape)
            case Opcode.SCAN if node.attr[1] != axis:
                attr = (node.attr[0], *axes_without([node.attr[1]], axis))
                return rows.op(Opcode.SCAN, attr, [self._row(node.operands[0], where)], node.dtype, shape)
            case Opcode.SEARCH:
                operands = [self._uniform(node.operands[0], rows), self._row(node.operands[1], where)]
                return rows.op(Opcode.SEARCH, node.attr, operands, node.dtype, shape)
            case Opcode.GATHER | Opcode.UPDATE | Opcode.SCATTER:
                return self._lift_window(node, where, shape)
            case Opcode.OPAQUE:
                return self._opaque(node, domain, axis)
            case Opcode.RESULT:
                return self._opaque(node.operands[0], domain, axis, node)
        raise MixesRows

    def _lift_view(self, node: Node, where: Rowwise) -> Node:
        rows, (source,), window = self.rows[where.domain], node.operands, node.where
        others = [k for k in range(len(node.shape)) if k != where.axis]
        if window.strides[where.axis] == 0 and source not in self._rowwise:
            # Only what differs is passed, and the rest is broadcast where the rows are.
            shape = tuple(1 if window.strides[k] == 0 else window.shape[k] for k in others)
            shape = shape[next((k for k, extent in enumerate(shape) if extent != 1), len(shape)) :]
            part = window.take_axes(others[len(others) - len(shape) :])._replace(shape=shape)
            if part != source.layout or node.dtype != source.dtype:
                layout = dense(shape, node.dtype.itemsize)
                source = self._share(Opcode.VIEW, None, [source], node.dtype, layout, part)
            return rows.broadcast(self._uniform(source, rows), window.take_axes(others).shape)
        long = [k for k, extent in enumerate(source.shape) if extent != 1]
        axis = next((k for k in long if source.layout.strides[k] == window.strides[where.axis]), None)
        if axis is None:
            raise MixesRows
        row, itemsize = self._row(source, where._replace(axis=axis)), source.dtype.itemsize
        row = _read_as(rows, row, node)
        window = window._replace(offset=window.offset - window.offset % itemsize)
        coordinates, strides = index_map_of(window, source.layout), row.layout.strides
        is_in_c_order = memory_order(source.layout, itemsize) == (axis, *range(1, len(source.shape)))
        if coordinates is None and is_in_c_order:
            strides = (row.dtype.itemsize,)  # as when images become vectors
            coordinates = index_map(window, dense((source.shape[0], row.layout.size), itemsize))
        rest = _rest(coordinates, axis, where.axis)
        return rows.view(row, window_without(window.shape, rest, [where.axis], strides))

    def _lift_window(self, node: Node, where: Rowwise, shape: Dims) -> Node:
        rows, (array, *others) = self.rows[where.domain], node.operands
        coordinates, is_gather = coordinates_of(node), node.opcode == Opcode.GATHER
        if not is_gather and others[0].dtype != node.dtype:
            return self._lift_write_to_part(node, where, shape)
        rank = len(node.where.shape) - len(others) + (not is_gather)
        along = where.axis if is_gather else axis_along(node, where.axis)
        along = picking_axis(node, along, rank)
        picked = self._counting_index(node, along)
        runner = along if picked is None else picked
        axes = [k for k, c in enumerate(coordinates) if any(other == runner for other, _ in c.steps)]
        if picked is not None and (array in self._rowwise or not is_gather):
            del others[picked - len(node.where.shape)]
        elif picked is not None:
            picked, axes = None, []
        if axes and (is_gather or axes == [where.axis]):
            row = self._row(array, where._replace(axis=axes[0]))
            coordinates = _rest(coordinates, axes[0], runner)
        elif is_gather:
            row = self._uniform(array, rows)
        else:
            raise MixesRows
        row = _read_as(rows, row, node)
        window = window_without(node.where.shape, coordinates, [along, runner], row.layout.strides)
        operands = [row, *(self._aligned(each, rank, where._replace(axis=along)) for each in others)]
        if is_gather and not others:
            return rows.view(row, window)
        if node.opcode == Opcode.SCATTER and len(others) == 1:
            raise MixesRows
        attr = Scatter(node.attr.combine) if node.opcode == Opcode.SCATTER else None
        return rows.op(node.opcode, attr, operands, node.dtype, shape, window)

    def _lift_write_to_part(self, node: Node, where: Rowwise, shape: Dims) -> Node:
        """`z.real = ...`, where all of it is written."""
        rows, (old, new) = self.rows[where.domain], node.operands[:2]
        covers = node.where[:2] == node.layout[:2] and new.dtype == component(node.dtype)
        if node.opcode != Opcode.UPDATE or not covers:
            raise MixesRows
        parts = rows.parts(self._row(old, where))
        parts[node.where.offset != 0] = self._aligned(new, len(node.shape), where)
        return rows.map("complex", node.dtype, *parts)

    def _opaque(self, node: Node, domain: int, axis: int | None, result: Node | None = None) -> Node:
        """With no `axis`, it is a matrix product that sums over the rows. `result` is one of several."""
        rows = self.rows[domain]
        axes: list[int | None] = []
        for position, operand in enumerate(node.operands):
            fitting = (k for k, extent in enumerate(operand.shape) if extent == self.lengths[domain])
            axes.append(next((k for k in fitting if _becomes(node, position, k, axis)), None))
        if all(k is None for k in axes):
            raise MixesRows
        operands = [
            self._uniform(operand, rows)
            if k is None
            else self._each(self._row(operand, Rowwise(domain, k)), domain)
            for operand, k in zip(node.operands, axes)
        ]
        call, value = BatchedCall(node.attr, (*axes, axis), result.attr if result else None), result or node
        shape = tuple(extent for k, extent in enumerate(value.shape) if k != axis)
        return rows.op(Opcode.OPAQUE, call, operands, value.dtype, shape)


def _read_as(rows: RowBuilder, row: Node, reader: Node) -> Node:
    """A view or a gather may read its source as another dtype."""
    itemsize = row.dtype.itemsize
    if reader.dtype == row.dtype:
        return row
    if reader.dtype == component(row.dtype):
        return rows.part("imag" if reader.where.offset % itemsize else "real", row)
    if reader.dtype.itemsize != itemsize or "c" in (reader.dtype.kind, row.dtype.kind):
        raise MixesRows
    return rows.map("bitcast", reader.dtype, row)


def result_axis(node: Node, position: int, axis: int) -> int | None:
    """Where an operand's axis is in the result of an opaque node. None if a matrix product sums over it."""
    behind = len(node.operands[position].shape) - axis
    if node.attr.name == "matmul":
        return None if behind == 1 + position else len(node.shape) - behind
    if node.attr.name in ("sort", "argsort") and node.attr.options[0] != axis:
        return axis
    if node.attr.function is call_elementwise:
        return len(node.shape) - behind
    if node.attr.name in NAMES and behind > 2:  # each row has matrices of its own
        batch = len(node.shape) - min(len(node.operands[1].shape), 2) if node.attr.name == "solve" else None
        return axis if batch is None else batch + 2 - behind
    name, options = node.attr.name, node.attr.options
    if name in ("svd", "svdvals", "qr", "pinv") or name.startswith("scipy.linalg."):
        if behind > 2:
            return max(len(operand.shape) for operand in node.operands) - behind
    elif (
        (name in ("fft", "ifft", "rfft", "irfft") and axis != options[2])
        or (name == "scipy.fft.real_transform" and axis not in dict(options[1])["axis"])
        or (name == "scipy.signal.lfilter" and behind > 1)
        or (name == "scipy.sparse.product" and axis == 1)  # a column of the dense operand
    ):
        return axis
    raise MixesRows


def _becomes(node: Node, position: int, axis: int, result: int | None) -> bool:
    try:
        return result_axis(node, position, axis) == result
    except MixesRows:  # it only happens to be as long as the dataset
        return False


def coordinates_of(node: Node) -> IndexMap:
    array = node.operands[0]
    offset = node.where.offset - node.where.offset % array.dtype.itemsize
    coordinates = index_map_of(node.where._replace(offset=offset), array.layout)
    if coordinates is None:
        raise MixesRows
    return coordinates


def axis_along(node: Node, axis: int) -> int:
    """The axis of a node's window that runs down all of that axis of its first operand."""
    layout = node.operands[0].layout
    for along, pair in enumerate(zip(*node.where[:2])):
        if pair == (layout.shape[axis], layout.strides[axis]):
            return along
    raise MixesRows


def picking_axis(node: Node, along: int, rank: int) -> int:
    """An axis of a node's window. For one that an index picks, the axis that the index runs down."""
    if along < rank:
        return along
    shape = node.operands[along - len(node.where.shape)].shape
    return rank - len(shape) + (shape.index(max(shape)) if shape else 0)


def _rest(coordinates: IndexMap | None, axis: int, along: int) -> IndexMap:
    """The coordinates besides that of `axis`, which must be the window's index `along`."""
    if coordinates is None or coordinates[axis] != Coordinate(0, ((along, 1),)):
        raise MixesRows
    return coordinates[:axis] + coordinates[axis + 1 :]


def window_without(shape: Dims, coordinates: IndexMap, dropped: Sequence[int], strides: Dims) -> Layout:
    """A window of an array with these strides, less the `dropped` axes, along which it must not move."""
    if any(axis in dropped for coordinate in coordinates for axis, _ in coordinate.steps):
        raise MixesRows
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    return window_of(shape, coordinates, strides).take_axes(kept)


def axes_without(axes: Sequence[int], dropped: int) -> tuple[int, ...]:
    return tuple(axis - (axis > dropped) for axis in axes if axis != dropped)
