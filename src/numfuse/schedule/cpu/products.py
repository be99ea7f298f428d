"""Matrix products that run on our own threads: which they are, and how they are cut into tasks.

The left factor is read where it lies, one number at a time, so its rows and its depth may each run over
several axes. The patches of a convolution are such a matrix.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from numfuse.graph.layout import Layout, broadcast_to, dense
from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.sizes import Int, ceil_div, larger, product, smaller
from numfuse.graph.traversal import rewrite_graph
from numfuse.ops.dtypes import F32, F64
from numfuse.schedule.nests import HostStep

Dimension: TypeAlias = tuple[Int, ...]  # an extent, and then the stride of each factor along it

BATCH_AXES, AXES = 2, 3  # the most that the batch runs over, and the rows or the depth
DEPTH_BLOCK = 256  # terms that are summed in registers
MOST_ROWS = 512  # of a task
_BLOCK_BYTES = 768  # of a row of the right factor's block, which stays in the second cache
_UNTHREADED = 1 << 18  # multiplications up to which BLAS wakes no thread, and saves us a compilation
_LARGE, _LARGE_SIDE = 1 << 28, 384  # multiplications and sides beyond which BLAS's deeper blocking wins
_SYMMETRIC_SIDE = 32
_TASK_VOLUME = 1 << 20  # multiplications times the item size: a few microseconds
_LONGEST_TASK = 1 << 29
_TASKS_PER_THREAD = 2
_PART = 1024  # terms; a long depth is split into parts of at least this many...
_SMALL_RESULT = 1 << 16  # ...as long as their results together have at most this many elements
_MOST_PARTS = 64


class Blocking(NamedTuple):
    """The block of the result that a micro-kernel holds in registers."""

    rows: int
    vectors: int
    vector_bytes: int

    @staticmethod
    def of(registers: int, vector_bytes: int) -> Blocking:
        return Blocking(6, 4, vector_bytes) if registers >= 32 else Blocking(6, 2, vector_bytes)


class Tiling(NamedTuple):
    """A product's sizes and strides. A task has a tile of the batch, rows and columns, and one part."""

    batch: Sequence[Dimension]
    rows: Sequence[Dimension]
    depth: Sequence[Dimension]
    columns: Int
    right_strides: tuple[Int, Int]  # along the depth and the columns
    tiles: tuple[Int, Int, Int]
    part: Int  # of the depth. Only this affects rounding, so only this is independent of the threads.
    panel: int  # columns
    column_block: Int
    strong: bool

    @property
    def extents(self) -> tuple[Int, Int, Int]:
        return extent_of(self.batch), extent_of(self.rows), self.columns

    @property
    def counts(self) -> list[Int]:
        return list(map(ceil_div, self.extents, self.tiles))

    @property
    def parts(self) -> Int:
        return ceil_div(extent_of(self.depth), self.part)

    @property
    def is_native(self) -> bool:
        return True


def tiling_of(step: HostStep) -> Tiling | None:
    return next((option for option in step.call.options if isinstance(option, Tiling)), None)


def extent_of(dimensions: Iterable[Dimension]) -> Int:
    return product(each[0] for each in dimensions)


def tile_products(graph: Graph, blocking: Blocking, threads: int) -> Graph:
    """Give a `Tiling` to each product that is not left to BLAS."""
    overwritten: set[Node] = set()  # so far

    def tile(_: Node, node: Node, nodes: list[Node]) -> Node:
        if node.opcode in WRITES:
            overwritten.add(node.operands[0])
        if node.opcode != Opcode.OPAQUE or node.attr.name != "matmul" or not _suits(node):
            return node
        left, right = node.operands
        for factor, axes in (_uncopied(left), (left, _own_axes(left))):
            is_intact = overwritten.isdisjoint(map(_source, (factor, right)))
            if axes and is_intact and (tiling := _tiling(node, axes, blocking, threads)):
                # A view that is also stored would be read from there, with other strides.
                factors = [
                    x.with_operands(x.operands) if x.opcode == Opcode.VIEW else x for x in (factor, right)
                ]
                nodes += factors
                call = node.attr._replace(options=(tiling,))
                return Node(node.opcode, call, tuple(factors), node.dtype, node.layout, None, node.source)
        return node

    return rewrite_graph(graph, tile)


def _suits(node: Node) -> bool:
    *_, rows, columns = node.shape
    depth = node.operands[0].shape[-1]
    numbers = (n for each in node.operands for n in (_window(each).offset, *_window(each).strides))
    if node.dtype not in (F32, F64) or any(n % node.dtype.itemsize != 0 for n in numbers):
        return False
    is_large = rows * depth * columns > _LARGE and all(side > _LARGE_SIDE for side in (rows, depth, columns))
    if rows == 1 or columns == 1 or is_large:
        return False
    if node.attr.options:  # strong zeros, which after BLAS need Python and a pass of their own
        return True
    is_halved = _is_symmetric(*node.operands) and all(side >= _SYMMETRIC_SIDE for side in (rows, depth))
    return node.layout.size * depth > _UNTHREADED and not is_halved


def _is_symmetric(left: Node, right: Node) -> bool:
    """Whether it is a matrix times its own transpose, of which BLAS computes only half."""
    if _source(left) is not _source(right):
        return False
    own, rank = _window(left), len(left.shape)
    return own.take_axes([*range(rank - 2), rank - 1, rank - 2]) == _window(right)


def _source(node: Node) -> Node:
    return node.operands[0] if node.opcode == Opcode.VIEW else node


def _window(node: Node) -> Layout:
    return node.where if node.opcode == Opcode.VIEW else node.layout


def _own_axes(factor: Node) -> list[list[Dimension]]:
    return [[pair] for pair in zip(*_window(factor)[:2])]


def _uncopied(factor: Node) -> tuple[Node, list[list[Dimension]]]:
    """The view that `factor` is a reshaped copy of, and the axes of that which each of its own runs over."""
    copy = _source(factor)
    view = copy.operands[0] if copy.opcode == Opcode.MAP and copy.attr == "cast" else copy
    if copy is factor or view is copy or view.opcode != Opcode.VIEW or view.shape != copy.shape:
        return factor, []
    if not factor.dtype == copy.dtype == view.dtype or factor.where.offset != 0:
        return factor, []
    if any(n % view.dtype.itemsize != 0 for n in (view.where.offset, *view.where.strides)):
        return factor, []
    by_stride = sorted(zip(copy.layout.strides, copy.shape, view.where.strides), key=lambda each: each[0])
    axes: list[list[Dimension]] = []
    for left, step in zip(*factor.where[:2]):
        axes.append([])
        for stride, extent, original in by_stride:
            if left != 1 and stride == step and extent != 1 and left % extent == 0:
                axes[-1].insert(0, (extent, original))
                left, step = left // extent, step * extent
        if left != 1:
            return factor, []
    return view, axes


def _joined(dimensions: Iterable[Dimension]) -> list[Dimension]:
    joined: list[Dimension] = []
    for extent, *strides in (each for each in dimensions if each[0] != 1):
        if joined and list(joined[-1][1:]) == [extent * stride for stride in strides]:
            extent = extent * joined.pop()[0]
        joined.append((extent, *strides))
    return joined


def _tiling(node: Node, left: list[list[Dimension]], blocking: Blocking, threads: int) -> Tiling | None:
    *batch_shape, _, columns = node.shape
    right = _window(node.operands[1])
    right = broadcast_to(right, (*batch_shape, *right.shape[-2:]))
    missing: list[list[Dimension]] = [[]] * (len(node.shape) - len(left))
    *batch_axes, rows, depth = missing + left
    batch: list[Dimension] = []
    for axis in sorted(range(len(batch_shape)), key=lambda axis: -node.layout.strides[axis]):
        own = _joined(batch_axes[axis]) or [(batch_shape[axis], 0)]
        steps = dense(tuple(each[0] for each in own), 1).strides
        batch += [(*each, step * right.strides[axis]) for each, step in zip(own, steps)]
    batch, rows, depth = _joined(batch), _joined(rows), _joined(depth)
    while batch and batch[-1][2] == 0 and len(more := _joined([batch[-1][:2], *rows])) <= AXES:
        batch, rows = batch[:-1], more  # they share the right factor
    if len(batch) > BATCH_AXES or len(rows) > AXES or len(depth) > AXES:
        return None
    length, itemsize = extent_of(depth), node.dtype.itemsize
    parts = smaller(smaller(length // _PART, _SMALL_RESULT // node.layout.size), _MOST_PARTS)
    part = ceil_div(length, parts - parts % 2) if parts > 1 else length
    panel = blocking.vectors * blocking.vector_bytes
    widest = _BLOCK_BYTES * larger(DEPTH_BLOCK // part, 1) // panel * panel // itemsize
    extents = extent_of(batch), extent_of(rows), columns
    tasks = ceil_div(_TASKS_PER_THREAD * threads, ceil_div(length, part)) if threads > 1 else 1
    tiles = _tiles(extents, part * itemsize, tasks, (blocking.rows, blocking.vector_bytes // itemsize))
    strides = right.strides[-2], right.strides[-1]
    return Tiling(
        batch, rows, depth, columns, strides, tiles, part, panel // itemsize, widest, bool(node.attr.options)
    )


def _tiles(
    extents: tuple[Int, Int, Int], term: Int, tasks: Int, multiples: tuple[int, int]
) -> tuple[Int, Int, Int]:
    """About `tasks` tiles, if each element of the result takes `term` work."""
    batch, rows, columns = extents
    volume = product(extents) * term
    tasks = larger(smaller(tasks, volume // _TASK_VOLUME), volume // _LONGEST_TASK + 1)
    if tasks <= batch and rows <= MOST_ROWS:
        return ceil_div(batch, smaller(4 * tasks, batch)) if tasks > 1 else batch, rows, columns
    tasks = ceil_div(tasks, batch)
    # Each task packs its columns, so it wants many rows. Whole rows suit what is computed from them.
    down = larger(smaller(tasks, rows // (16 * multiples[0])), ceil_div(rows, MOST_ROWS - multiples[0]))
    across = smaller(ceil_div(tasks, down), larger(columns // (3 * multiples[1]), 1))
    down = larger(down, tasks // across)
    down = down + smaller(down * across % 2, down - 1)
    return (
        1,
        _multiple(ceil_div(rows, down), multiples[0]),
        _multiple(ceil_div(columns, across), multiples[1]),
    )


def _multiple(number: Int, of: int) -> Int:
    return ceil_div(number, of) * of
