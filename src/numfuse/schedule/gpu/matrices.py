"""Cut a matrix product into launches: a tiled kernel, split along its depth if need be, or a library call."""

from __future__ import annotations

import itertools
from dataclasses import replace

from numfuse.graph.sizes import Int, ceil_div, product, smaller
from numfuse.graph.traversal import postorder
from numfuse.kernel.matrices import BFLOAT16, CooperativeMatrixLayout, Use
from numfuse.ops.dtypes import F16, F32, F64
from numfuse.schedule.exprs import Access, Axis, Expr, Exprs, Linear
from numfuse.schedule.gpu.launches import GpuLaunch, LibraryProduct, TiledProduct, alignments_of
from numfuse.schedule.gpu.limits import Limits
from numfuse.schedule.gpu.products import Product, is_in_memory, narrow, replacing
from numfuse.schedule.gpu.tilings import LARGEST_SIDE, SMALLEST_SIDE, Tiling, choose_tiling
from numfuse.schedule.kernel_spec import Argument, Param, make_kernel_spec
from numfuse.schedule.nests import Nest, Store
from numfuse.schedule.ordering import order_axes
from numfuse.schedule.snapshots import temporary

ROW_MAJOR, COLUMN_MAJOR = CooperativeMatrixLayout
_ENOUGH_TASKS = 128  # one for each multiprocessor of a large GPU
_SHORTEST_SHARE = 512  # of the depth: a shorter one is over before a second kernel has started
# Multiplications. Above this the library's tuning gains more than a fused neighbour's saved launch.
_LARGE = 1 << 28
_SPLIT = "its blocks are too few to fill the device, so several tasks share the depth"


def suits_library(step: Product, limits: Limits) -> bool:
    sizes = [axis.extent for axis in (*step.nest.axes, step.depth)]
    is_large = product(sizes) >= _LARGE and min(sizes[-3:]) >= LARGEST_SIDE // 2
    return step.total.dtype in (F32, F64) and is_large and limits.has_library()


def cut_product(step: Product, exprs: Exprs, limits: Limits) -> list[Nest | GpuLaunch]:
    dtype = step.total.dtype
    if dtype.kind not in "iuf" or dtype.itemsize < 4:  # no tiles: each sum is a reduction like any other
        terms = exprs.apply("multiply", dtype, *step.factors)
        return [_summed(step, step.depth, terms, exprs)]
    if suits_library(step, limits) and (parts := _in_library(step, exprs)):
        return parts
    *batch, rows, columns = step.nest.axes
    sides = {Use.LEFT: (rows, step.depth), Use.RIGHT: (step.depth, columns), Use.SUMS: (rows, columns)}
    accesses = [[a for e in postorder([factor]) if (a := e.access)] for factor in step.factors]
    accesses.append([store.access for store in step.nest.stores])
    layouts = tuple(_layout(accesses[use], *sides[use]) for use in Use)
    types = narrow(step.factors[0]).dtype, narrow(step.factors[1]).dtype
    count = product(axis.extent for axis in batch)
    tiling = choose_tiling(types, dtype, layouts, _block_sides(count, rows.extent, columns.extent), limits)
    block = tiling.block
    tasks = count * ceil_div(rows.extent, block.rows) * ceil_div(columns.extent, block.columns)
    steps = ceil_div(step.depth.extent, block.depth)
    if 2 * tasks > _ENOUGH_TASKS or step.depth.extent < 2 * _SHORTEST_SHARE:
        return [_tiled(step, tiling, tasks, steps * block.depth)]
    each = ceil_div(steps, smaller(2 * _ENOUGH_TASKS // tasks, step.depth.extent // _SHORTEST_SHARE))
    shares = Axis(ceil_div(steps, each))
    in_order = (shares, *batch, *(sides[Use.SUMS][::-1] if layouts[Use.SUMS] else sides[Use.SUMS]))
    partial = temporary(in_order, dtype)
    first = replace(
        step.nest, axes=(shares, *step.nest.axes), stores=(Store(partial, step.total),), reasons=(_SPLIT,)
    )
    launch = _tiled(replace(step, nest=first), tiling, tasks * shares.extent, each * block.depth, split=True)
    return [launch, _summed(step, shares, exprs.make("load", partial, (), dtype), exprs)]


def _layout(accesses: list[Access], down: Axis, across: Axis) -> CooperativeMatrixLayout:
    """That of the first access that runs along both axes."""
    for access in accesses:
        row, column = abs(access.address.stride(down)), abs(access.address.stride(across))
        if row != 0 and column != 0:
            return COLUMN_MAJOR if row < column else ROW_MAJOR
    return ROW_MAJOR


def _block_sides(batch: Int, rows: Int, columns: Int) -> tuple[int, int]:
    """Large blocks read the least, but they must be full, and enough to keep the device busy."""

    def side(extent: Int, largest: int) -> int:
        return side(extent, largest // 2) if largest > SMALLEST_SIDE and extent <= largest // 2 else largest

    many = batch * ceil_div(rows, LARGEST_SIDE) * ceil_div(columns, LARGEST_SIDE) >= _ENOUGH_TASKS
    largest = LARGEST_SIDE if many else LARGEST_SIDE // 2
    return side(rows, largest), side(columns, largest)


def _summed(step: Product, axis: Axis, terms: Expr, exprs: Exprs) -> Nest:
    """The product's nest, with the sum of `terms` over `axis` as its total."""
    state = exprs.make("reduce", ("add", (axis,)), (terms,), terms.dtype)
    nest = step.nest.rewritten(replacing(step.total, exprs.make("part", 0, (state,), terms.dtype), exprs))
    return order_axes(replace(nest, axes=(*nest.axes, axis), inner=frozenset({axis})))


def _tiled(step: Product, tiling: Tiling, tasks: Int, share: Int, split: bool = False) -> GpuLaunch:
    """Each factor is a phase of its own, so that its packets run along its own memory."""
    *batch, rows, columns = step.nest.axes
    values = [narrow(factor) if tiling.group > 1 else factor for factor in step.factors]
    nowhere = step.total.attr._replace(address=Linear())
    stores = [*((Store(nowhere._replace(dtype=v.dtype), v),) for v in values), step.nest.stores]
    sides = [(rows, step.depth), (step.depth, columns), (rows, columns)]
    nests = [
        replace(step.nest, axes=(*batch, *(pair[::-1] if layout else pair)), stores=own)
        for pair, layout, own in zip(sides, tiling.layouts, stores)
    ]
    phases, arguments = make_kernel_spec(nests)
    lanes = [tiling.slice(use).lanes for use in Use]
    alignments = [alignments_of(*each, arguments) for each in zip(nests, phases, lanes)]
    gpu_spec = TiledProduct(
        phases,
        tiling,
        tuple(pair for each in alignments for pair in each),
        tuple(nest.axes[-1].extent % width != 0 for nest, width in zip(nests, lanes)),
        step.depth.extent % tiling.block.depth == 0,
        nests[Use.SUMS].exprs.index(step.total),
        Param(len(arguments)),
        split,
    )
    arguments = [Argument(None, 0) if each.base is nowhere.buffer else each for each in arguments]
    return GpuLaunch(nests[::-1], phases, [*arguments, Argument(None, share)], [tasks], [0], gpu_spec)


# The library


def _in_library(step: Product, exprs: Exprs) -> list[Nest | GpuLaunch] | None:
    """A call that leaves the product in memory, rounded if that is all that is used, and then the rest."""
    *batch, rows, columns = step.nest.axes
    left, right = map(narrow, step.factors)
    if not (is_in_memory(left) and is_in_memory(right) and left.dtype == right.dtype):
        return None
    value = _rounded(step, left)
    first, *others = step.nest.stores
    is_whole = first.value is value and not others and _matrix(first.access, batch, rows, columns) is not None
    result = first.access if is_whole else temporary(step.nest.axes, value.dtype)
    matrices = [
        _matrix(left.attr, batch, rows, step.depth),
        _matrix(right.attr, batch, step.depth, columns),
        _matrix(result, batch, rows, columns),
    ]
    if None in matrices:
        return None
    sizes = (product(axis.extent for axis in batch), rows.extent, columns.extent, step.depth.extent)
    arguments = [Argument(None, size) for size in sizes]
    arguments += [argument for matrix in matrices if matrix for argument in matrix[1]]
    gpu_spec = LibraryProduct(left.dtype, value.dtype, tuple(matrix[0] for matrix in matrices if matrix))
    described = replace(step.nest, stores=(Store(result, left), Store(result, right)))  # for `explain`
    call = GpuLaunch([described], (), arguments, [1], [0], gpu_spec)
    rest = step.nest.rewritten(replacing(value, exprs.make("load", result, (), value.dtype), exprs))
    return [call] if is_whole else [call, order_axes(rest)]


def _rounded(step: Product, factor: Expr) -> Expr:
    """The total in the factors' own type, if nothing else uses it; or else the total."""
    users = [expr for expr in step.nest.exprs if step.total in expr.operands]
    is_stored = any(store.value is step.total for store in step.nest.stores)
    rounding = {F16: "cast", BFLOAT16: "to_bfloat16"}.get(factor.dtype)
    if len(users) == 1 and not is_stored and (users[0].attr, users[0].dtype) == (rounding, factor.dtype):
        return users[0]
    return step.total


def _matrix(
    access: Access, batch: list[Axis], down: Axis, across: Axis
) -> tuple[CooperativeMatrixLayout, list[Argument]] | None:
    """The layout, and the address, pitch and step from one matrix to the next, as BLAS wants them."""
    size, stride = access.dtype.itemsize, access.address.stride
    layout = _layout([access], down, across)
    lines, along = (across, down) if layout else (down, across)
    step = stride(batch[-1]) if batch else 0
    numbers = [access.address.offset, stride(lines), step]
    is_even = all(stride(outer) == stride(inner) * inner.extent for outer, inner in itertools.pairwise(batch))
    in_lines = stride(along) == size and along.extent * size <= stride(lines) < size << 31
    if not (is_even and in_lines and lines.extent < 1 << 31) or any(n < 0 or n % size != 0 for n in numbers):
        return None
    address = Argument(access.buffer, access.address.offset)
    return layout, [address, Argument(None, stride(lines) // size), Argument(None, step // size)]
