"""Splits a trace into what each row computes by itself, the sums over rows, and what all rows share.

The shared part stays a graph, in which each sum is an input. Whatever mixes rows in another way, such as a
sort, is shared too: its operands are collected whole, which only a resident dataset allows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.datasets.graphs import Builder, Dims, call_of, segments_of
from numfuse.datasets.rows import Host, Row, Rows, Window
from numfuse.errors import NOWHERE
from numfuse.graph.layout import SCALAR, Coordinate, IndexMap, Layout, dense, index_map, memory_order
from numfuse.graph.nodes import Node
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL, I64, DType, component
from numfuse.programs import Result, Signature

_MANY_ROWS = 4096  # from here on, an axis as long as a dataset is hardly so by chance
_NAMES = {"view": "a slice or reshape", "scan": "a running result", "gather": "picking rows by index"}
_NAMES |= {"update": "a write to some rows", "scatter": "a write by index", "search": "a search in a column"}


class Sum(NamedTuple):
    node: Node  # stands for it in the shared graph
    dataset: int
    result: Row
    axes: tuple[int, ...]  # for each axis of the node, that of the result in memory


class _Rowwise(NamedTuple):
    dataset: int
    axis: int


class _MixesRows(Exception):
    pass


class Split:
    """Takes the nodes of a trace in order. Each is built in `shared`, whether or not it is computed there."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.shared = Builder()
        self.lengths = lengths
        self.rows = [Rows() for _ in lengths]
        self.sums: list[Sum] = []
        self.free: set[Node] = set()  # what depends on parameters
        self.levels: dict[Node, int] = {}
        self.obstacles: dict[int, str] = {}  # why a dataset is needed whole
        self._rowwise: dict[Node, _Rowwise] = {}
        self._lifted: dict[tuple[Node, _Rowwise], Row] = {}
        self._summed: dict[Any, Node] = {}

    def column(self, dataset: int, name: str, dtype: DType, shape: Dims) -> Node:
        node = self.shared.input(dtype, (self.lengths[dataset], *shape))
        where = self._rowwise[node] = _Rowwise(dataset, 0)
        self._lifted[node, where] = self.rows[dataset].add("column", name, (), dtype, shape)
        return node if self.lengths[dataset] > 1 else self.collected(node)

    def add(
        self, kind: str, attr: Any, operands: Sequence[Node], dtype: DType, layout: Layout, region: Layout | None
    ) -> Node:
        for rows in self.rows:
            rows.source = self.shared.source
        node = self._share(kind, attr, operands, dtype, layout, region)
        if node in self._rowwise or node in self._summed:
            return self._summed.get(node, node)
        try:
            self._summed[node] = self._place(node)
        except _MixesRows:
            name = attr.name if kind == "opaque" else _NAMES.get(kind, "an operation on different rows")
            at = "" if node.source == NOWHERE else f" at {node.source}"
            for operand in filter(self._rowwise.__contains__, operands):
                self.obstacles.setdefault(self._rowwise[operand].dataset, name + at)
            whole = [self.collected(operand) for operand in operands]
            self._summed[node] = self._share(kind, attr, whole, dtype, layout, region)
        return self._summed[node]

    def collected(self, node: Node, is_kept: bool = True) -> Node:
        """`node` as a shared one. Unless it `is_kept`, it is collected anew on each call."""
        if (where := self._rowwise.get(node)) is None:
            return node
        row = self._lifted[node, where]
        result = self.rows[where.dataset].add("collect", 1, [row], row.dtype, row.shape)
        axes = [*range(1, len(node.shape))]
        axes.insert(where.axis, 0)
        return self._sum(where.dataset, result, node.layout, tuple(axes), not is_kept)

    def sums_behind(self, wanted: Sequence[Node]) -> list[Node]:
        """The sums that `wanted` depend on, in the order in which they were made."""
        results = {each.node: each.result for each in self.sums}
        found: set[Node | Row] = set()
        pending: list[Any] = list(wanted)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += [results[value]] if value in results else value.operands
                pending += [value.attr] if value.kind in ("given", "sliced") else []
        return [node for node in results if node in found]

    def _share(self, kind: str, attr: Any, operands: Sequence[Node], *rest: Any) -> Node:
        return self._marked(self.shared.add(kind, attr, operands, *rest))

    def _marked(self, node: Node) -> Node:
        if node.operands:
            if free := [operand for operand in node.operands if operand in self.free]:
                self.free.add(node)
            self.levels[node] = max(self.levels.get(operand, 0) for operand in free or node.operands)
        return node

    def _sum(
        self, dataset: int, result: Row, layout: Layout, axes: Any = None, is_free: bool = False
    ) -> Node:
        key = (result, layout, axes, is_free)
        if key not in self._summed:
            node = self._summed[key] = self.shared.fresh("input", None, (), result.dtype, layout)
            self.levels[node] = 1 if is_free and not result.is_free else result.level + 1
            if result.is_free or is_free:
                self.free.add(node)
            self.sums.append(Sum(node, dataset, result, axes or tuple(range(len(layout.shape)))))
        return self._summed[key]

    # Where the rows are in a node

    def _place(self, node: Node) -> Node:
        """`node` itself, noted as computed by rows if it is, or else what stands for its sum over them."""
        found = [(k, self._rowwise[x]) for k, x in enumerate(node.operands) if x in self._rowwise]
        if not found:
            return self._sum_of_repeats(node) if node.kind == "reduce" else node
        position, (dataset, axis) = found[0]
        behind = len(node.operands[position].shape) - axis  # counted from the end, as broadcasting does
        match node.kind:
            case "map" | "scan" | "search":
                axis = len(node.shape) - behind
            case "reduce":
                axis = len(node.operands[0].shape) - behind
                if axis in node.attr[1]:
                    return self._reduction(node, _Rowwise(dataset, axis))
                axis -= sum(dropped < axis for dropped in node.attr[1])
            case "view":
                axis = _axis_along(node, axis)
            case "gather" if len(found) == 1 and position == 0:
                axis = _axis_along(node, axis)
                if axis >= len(node.shape):
                    index = node.operands[1 + axis - len(node.shape)]
                    axis = len(node.shape) - len(index.shape) + _longest_axis(index)
            case "gather":
                position, (dataset, axis) = found[-1]
                axis += len(node.shape) - len(node.operands[position].shape)
            case "update" | "scatter" if position > 0:
                along = len(node.where.shape) - (len(node.operands) - 2) - behind
                if node.kind == "scatter" and node.attr.combine and self._is_tally(node, along):
                    return self._tally(node, _Rowwise(dataset, along))
                axis = self._written_axis(node, along)
            case "opaque":
                along = _result_axis(node, position, axis)
                if along is None:
                    return self._sum(dataset, self._opaque(node, dataset, None), node.layout)
                axis = along
            case "update" | "scatter":
                pass
            case _:
                raise _MixesRows
        where = _Rowwise(dataset, axis)
        self._lifted[node, where] = self._lift(node, where)
        self._rowwise[node] = where
        return node

    def _written_axis(self, node: Node, along: int) -> int:
        """The axis of a write's array that its region's axis `along` runs down."""
        picked = self._counting_index(node, along)
        for axis, coordinate in enumerate(_coordinates(node)):
            if any(other in (along, picked) for other, _ in coordinate.steps):
                return axis
        raise _MixesRows

    def _is_tally(self, node: Node, along: int) -> bool:
        return node.where.strides[along] == 0 and self._counting_index(node, along) is None

    def _counting_index(self, node: Node, along: int) -> int | None:
        """The axis of the region that is picked by the row's own number, as in `a[np.arange(n), labels]`."""
        indices = node.operands[1 if node.kind == "gather" else 2 :]
        rank, length = len(node.where.shape) - len(indices), node.where.shape[along]
        for axis, index in enumerate(indices, rank):
            fits = node.where.shape[axis] == index.layout.size == length
            if fits and rank - len(index.shape) + _longest_axis(index) == along and self._counts(index):
                return axis
        return None

    def _counts(self, index: Node) -> bool:
        """Whether it is 0, 1, 2 and so on, whatever the arguments are."""
        shared = self.shared
        leaves = [x for node in shared.cone([index]) for x in node.operands if not x.operands] or [index]
        if any(x.kind == "input" or (x.kind == "scalar" and x.attr is None) for x in leaves):
            return False
        flat = shared.view(shared.in_c_order(index), dense((index.layout.size,), I64.itemsize))
        differs = shared.map("not_equal", BOOL, flat, shared.add("iota", None, (), I64, flat.layout))
        found = shared.add("reduce", ("logical_or", (0,)), [differs], BOOL, SCALAR)
        segments, twins = segments_of(shared.cone([found]), [found], len(shared.serials))
        return not call_of(segments, Signature((), (), [Result(twins[found], SCALAR, BOOL)]), None)()

    # Sums

    def _sum_of_repeats(self, node: Node) -> Node:
        """A gradient sums what was broadcast to the rows. That is a pass like any other."""
        for dataset, length in enumerate(self.lengths):
            axes = [axis for axis in node.attr[1] if node.operands[0].shape[axis] == length]
            if axes and length >= _MANY_ROWS and node in self.free and len(node.operands) == 1:
                where = _Rowwise(dataset, axes[0])
                if not self._row(node.operands[0], where).varies:
                    return self._reduction(node, where)
        return node

    def _reduction(self, node: Node, where: _Rowwise) -> Node:
        rows, (reducer, axes), shape = self.rows[where.dataset], node.attr, node.operands[0].shape
        trailing = _without(axes, where.axis)
        values, *indices = (self._aligned(operand, len(shape), where) for operand in node.operands)

        def total(name: str, row: Row) -> Node:
            result = rows.add("total", (name, trailing), [row], row.dtype, node.shape)
            return self._sum(where.dataset, result, _relaid(node, row.dtype))

        if not indices:
            return total(reducer, values)
        # The winner's value takes one pass, and the first index that has it another.
        best = total("maximum" if reducer == "argmax" else "minimum", values)
        kept = iter(zip(*best.layout[:2]))
        spread = [(1, 0) if axis in axes else next(kept) for axis in range(len(shape)) if axis != where.axis]
        region = Layout(*map(tuple, zip(*spread))) if spread else SCALAR
        is_best = rows.map("equal", BOOL, values, self._given(self._view(best, region), rows))
        wins = rows.map("logical_or", BOOL, is_best, rows.map("isnan", BOOL, values))
        return total("minimum", rows.map("where", I64, wins, *indices, rows.constant(2**63 - 1, I64)))

    def _tally(self, node: Node, where: _Rowwise) -> Node:
        rows, (old, new, *indices) = self.rows[where.dataset], node.operands
        rank, region, bins = len(node.where.shape) - len(indices), node.where, old.layout
        if node.attr.block:  # bins for each block, which are then summed: here all count into the first
            indices, bins = indices[1:], bins.take_axes([1])
            region = region.take_axes([axis for axis in range(len(region.shape)) if axis != rank])
        reducer = "add" if node.attr.combine == "subtract" else node.attr.combine
        coordinates = _index_map(region, bins)
        if coordinates is None or reducer not in reducers.REDUCERS or old in self._rowwise:
            raise _MixesRows
        window = _window(region.shape, coordinates, [where.axis])._replace(combine=node.attr.combine)
        start = rows.stretch(rows.constant(reducers.start(reducer, old.dtype), old.dtype), bins.shape)
        operands = [start, *(self._aligned(operand, rank, where) for operand in (new, *indices))]
        result = rows.add("tally", window, operands, old.dtype, bins.shape)
        total = self._sum(where.dataset, result, dense(bins.shape, old.dtype.itemsize))
        combined = self._marked(self.shared.map(reducer, old.dtype, self._view(old, bins), total))
        return self._share("update", None, [old, combined], old.dtype, old.layout, bins)

    # Rows

    def _view(self, node: Node, region: Layout) -> Node:
        return self._marked(self.shared.view(node, region))

    def _given(self, node: Node, rows: Rows, kind: str = "given") -> Row:
        if node in self._rowwise:
            raise _MixesRows
        if node.kind == "const":
            return rows.add("const", node.attr, (), node.dtype)
        if node.kind == "scalar" and node.attr is not None:
            with np.errstate(all="ignore"):
                return rows.constant(np.array(node.attr).astype(node.dtype), node.dtype)
        if (node.kind, node.attr) == ("map", "cast") and node.operands[0].layout == node.layout == SCALAR:
            return rows.map("cast", node.dtype, self._given(node.operands[0], rows))
        row = rows.add(kind, node, (), node.dtype, node.shape[kind == "sliced" :])
        row.is_free, row.level = node in self.free, self.levels.get(node, 0)
        return row

    def _aligned(self, operand: Node, rank: int, where: _Rowwise) -> Row:
        """An operand that broadcasts to `rank` axes."""
        axis = where.axis - rank + len(operand.shape)
        if axis >= 0 and operand.shape[axis] != 1:
            return self._row(operand, where._replace(axis=axis))
        if operand in self._rowwise:
            raise _MixesRows
        kept = [k for k in range(len(operand.shape)) if k != axis]
        return self._given(self._view(operand, operand.layout.take_axes(kept)), self.rows[where.dataset])

    def _row(self, node: Node, where: _Rowwise) -> Row:
        """A node's value for one row. A shared node is lifted too, so that it is never made whole."""
        if self._rowwise.get(node, where) != where or node.shape[where.axis] != self.lengths[where.dataset]:
            raise _MixesRows
        if (node, where) not in self._lifted:
            try:
                row = self._lift(node, where)
            except (_MixesRows, RecursionError):
                order = [where.axis, *(k for k in range(len(node.shape)) if k != where.axis)]
                moved = self._marked(self.shared.in_c_order(self._view(node, node.layout.take_axes(order))))
                row = self._given(moved, self.rows[where.dataset], "sliced")
            self._lifted[node, where] = row
        return self._lifted[node, where]

    def _lift(self, node: Node, where: _Rowwise) -> Row:
        rows, (dataset, axis), rank = self.rows[where.dataset], where, len(node.shape)
        if node.shape[axis] != self.lengths[dataset]:
            raise _MixesRows
        shape = node.shape[:axis] + node.shape[axis + 1 :]
        match node.kind:
            case "empty":
                return rows.add("empty", None, (), node.dtype, shape)
            case "iota":
                return rows.add("number", None, (), I64)
            case "map":
                operands = [self._aligned(operand, rank, where) for operand in node.operands]
                return rows.stretch(rows.map(node.attr, node.dtype, *operands), shape)
            case "view":
                return self._lift_view(node, where)
            case "reduce":
                reducer, axes = node.attr
                rank = len(node.operands[0].shape)
                axis = [k for k in range(rank) if k not in axes][axis]
                operands = [self._aligned(x, rank, _Rowwise(dataset, axis)) for x in node.operands]
                return rows.add("reduce", (reducer, _without(axes, axis)), operands, node.dtype, shape)
            case "scan" if node.attr[1] != axis:
                attr = (node.attr[0], *_without([node.attr[1]], axis))
                return rows.add("scan", attr, [self._row(node.operands[0], where)], node.dtype, shape)
            case "search":
                operands = [self._given(node.operands[0], rows), self._row(node.operands[1], where)]
                return rows.add("search", node.attr, operands, node.dtype, shape)
            case "gather" | "update" | "scatter":
                return self._lift_region(node, where, shape)
            case "opaque":
                return self._opaque(node, dataset, axis)
        raise _MixesRows

    def _lift_view(self, node: Node, where: _Rowwise) -> Row:
        rows, (source,), region = self.rows[where.dataset], node.operands, node.where
        others = [k for k in range(len(node.shape)) if k != where.axis]
        if region.strides[where.axis] == 0 and source not in self._rowwise:
            # Only what differs is passed, and the rest is broadcast where the rows are.
            shape = tuple(1 if region.strides[k] == 0 else region.shape[k] for k in others)
            shape = shape[next((k for k, extent in enumerate(shape) if extent != 1), len(shape)) :]
            part = region.take_axes(others[len(others) - len(shape) :])._replace(shape=shape)
            if part != source.layout or node.dtype != source.dtype:
                source = self._share("view", None, [source], node.dtype, dense(shape, node.dtype.itemsize), part)
            return rows.stretch(self._given(source, rows), region.take_axes(others).shape)
        long = [k for k, extent in enumerate(source.shape) if extent != 1]
        axis = next((k for k in long if source.layout.strides[k] == region.strides[where.axis]), None)
        if axis is None:
            raise _MixesRows
        row, itemsize = self._row(source, where._replace(axis=axis)), source.dtype.itemsize
        if node.dtype == component(source.dtype) != source.dtype:
            row = rows.part("imag" if region.offset % itemsize else "real", row)
        elif node.dtype != source.dtype:
            if node.dtype.itemsize != itemsize or "c" in (node.dtype.kind, source.dtype.kind):
                raise _MixesRows
            row = rows.map("bitcast", node.dtype, row)
        region = region._replace(offset=region.offset - region.offset % itemsize)
        coordinates = _index_map(region, source.layout)
        if coordinates is None and memory_order(source.layout, itemsize) == (axis, *range(1, len(source.shape))):
            row = rows.add("flat", None, [row], row.dtype, (row.width,))  # as when images become vectors
            coordinates = index_map(region, dense((source.shape[0], row.width), itemsize))
        return rows.view(row, _window(region.shape, _rest(coordinates, axis, where.axis), [where.axis]))

    def _lift_region(self, node: Node, where: _Rowwise, shape: Dims) -> Row:
        rows, (array, *others) = self.rows[where.dataset], node.operands
        coordinates, is_gather = _coordinates(node), node.kind == "gather"
        if not is_gather and others[0].dtype != node.dtype:
            return self._lift_write_to_part(node, where, shape)
        rank = len(node.where.shape) - len(others) + (not is_gather)
        along = where.axis if is_gather else _axis_along(node, where.axis)
        if along >= rank:
            index = others[along - len(node.where.shape)]
            along = rank - len(index.shape) + _longest_axis(index)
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
            row = self._given(array, rows)
        else:
            raise _MixesRows
        window = _window(node.where.shape, coordinates, [along, runner])
        operands = [row, *(self._aligned(each, rank, where._replace(axis=along)) for each in others)]
        if is_gather and not others:
            return rows.view(row, window)
        if node.kind == "scatter":
            window = window._replace(combine=node.attr.combine)
        if node.kind == "scatter" and len(others) == 1:
            raise _MixesRows
        return rows.add(node.kind, window, operands, node.dtype, shape)

    def _lift_write_to_part(self, node: Node, where: _Rowwise, shape: Dims) -> Row:
        """`z.real = ...`, where all of it is written."""
        rows, (old, new) = self.rows[where.dataset], node.operands[:2]
        covers = node.where[:2] == node.layout[:2] and new.dtype == component(node.dtype)
        if node.kind != "update" or not covers:
            raise _MixesRows
        parts = [rows.part(name, self._row(old, where)) for name in ("real", "imag")]
        parts[node.where.offset != 0] = self._aligned(new, len(node.shape), where)
        return rows.map("complex", node.dtype, *parts)

    def _opaque(self, node: Node, dataset: int, axis: int | None) -> Row:
        """With no `axis`, it is a matrix product that sums over the rows."""
        rows = self.rows[dataset]
        axes: list[int | None] = []
        for position, operand in enumerate(node.operands):
            fitting = (k for k, extent in enumerate(operand.shape) if extent == self.lengths[dataset])
            axes.append(next((k for k in fitting if _result_axis(node, position, k) == axis), None))
        operands = [
            self._given(operand, rows) if k is None else self._row(operand, _Rowwise(dataset, k))
            for operand, k in zip(node.operands, axes)
        ]
        shape = tuple(extent for k, extent in enumerate(node.shape) if k != axis)
        result = rows.add("opaque", Host(node.attr, (*axes, axis)), operands, node.dtype, shape)
        result.varies = axis is not None
        return result


def _result_axis(node: Node, position: int, axis: int) -> int | None:
    """Where an operand's axis is in the result of an opaque node. None if a matrix product sums over it."""
    behind = len(node.operands[position].shape) - axis
    if node.attr.name == "matmul":
        return None if behind == 1 + position else len(node.shape) - behind
    if node.attr.name in ("sort", "argsort") and node.attr.options[0] != axis:
        return axis
    raise _MixesRows


def _index_map(region: Layout, array: Layout) -> IndexMap | None:
    """As `index_map`, but the array may be an argument with any strides."""
    if any(stride <= 0 and extent != 1 for extent, stride in zip(*array[:2])):
        return None
    return index_map(region._replace(offset=region.offset - array.offset), array)


def _coordinates(node: Node) -> IndexMap:
    array = node.operands[0]
    offset = node.where.offset - node.where.offset % array.dtype.itemsize
    coordinates = _index_map(node.where._replace(offset=offset), array.layout)
    if coordinates is None:
        raise _MixesRows
    return coordinates


def _axis_along(node: Node, axis: int) -> int:
    """The axis of a node's region that runs down all of that axis of its first operand."""
    layout = node.operands[0].layout
    for along, pair in enumerate(zip(*node.where[:2])):
        if pair == (layout.shape[axis], layout.strides[axis]):
            return along
    raise _MixesRows


def _longest_axis(node: Node) -> int:
    return node.shape.index(max(node.shape)) if node.shape else 0


def _rest(coordinates: IndexMap | None, axis: int, along: int) -> IndexMap:
    """The coordinates besides that of `axis`, which must be the region's index `along`."""
    if coordinates is None or coordinates[axis] != Coordinate(0, ((along, 1),)):
        raise _MixesRows
    return coordinates[:axis] + coordinates[axis + 1 :]


def _window(shape: Dims, coordinates: IndexMap, dropped: Sequence[int]) -> Window:
    """A region without some of its axes, on which the coordinates must not depend."""
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    if any(axis in dropped for coordinate in coordinates for axis, _ in coordinate.steps):
        raise _MixesRows
    renumbered = (Coordinate(c.start, tuple((kept.index(a), n) for a, n in c.steps)) for c in coordinates)
    return Window(tuple(shape[axis] for axis in kept), tuple(renumbered))


def _without(axes: Sequence[int], dropped: int) -> tuple[int, ...]:
    return tuple(axis - (axis > dropped) for axis in axes if axis != dropped)


def _relaid(node: Node, dtype: DType) -> Layout:
    """The node's layout for another dtype."""
    return dense(node.shape, dtype.itemsize, memory_order(node.layout, node.dtype.itemsize))
