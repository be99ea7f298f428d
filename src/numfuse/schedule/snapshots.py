"""Copy what a nest reads into a new buffer, where reading it in place would be wrong or slow."""

from collections.abc import Sequence
from dataclasses import replace

from numfuse.graph.layout import dense
from numfuse.graph.sizes import Int, product
from numfuse.ops.dtypes import DType
from numfuse.schedule.exprs import Access, Axis, Buffer, Expr, Exprs, Linear
from numfuse.schedule.nests import Nest, Store, clash

_MANY_READS = 256
_READ_OFTEN = "it is read many times, so it is first copied into the order of the loops"
_OVERWRITTEN = "the memory that it reads is overwritten by the same statement"


def size_of(expr: Expr) -> Int:
    return product(axis.extent for axis in sorted(expr.axes, key=lambda axis: axis.serial))


def temporary(axes: Sequence[Axis], dtype: DType) -> Access:
    """A new buffer, with an element for each index of `axes`."""
    layout = dense(tuple(axis.extent for axis in axes), dtype.itemsize)
    address = Linear.of(0, zip(map(Linear.along, axes), layout.strides))
    return Access(Buffer(layout.size * dtype.itemsize), address, dtype)


def snapshot(nest: Nest, values: Sequence[Expr], exprs: Exprs, reason: str) -> list[Nest]:
    """Nests that store `values` in the order of the nest's own axes, then `nest` loading them instead."""
    copies, loads = [], {}
    for value in values:
        nested = sorted(value.axes.difference(nest.axes), key=lambda axis: axis.serial)
        axes = (*nested, *(axis for axis in nest.axes if axis in value.axes))
        access = temporary(axes, value.dtype)
        copies.append(Nest(axes, (Store(access, value),), nodes=nest.nodes, reasons=(reason,)))
        loads[value] = exprs.make("load", access, (), value.dtype)
    return [
        *copies,
        nest.rewritten(lambda e, operands: loads.get(e) or exprs.make(e.kind, e.attr, operands, e.dtype)),
    ]


def avoid_overwriting(nest: Nest, exprs: Exprs) -> list[Nest]:
    """Nests with the effect of `nest`, in which no element is read after another one has replaced it."""
    (store,) = nest.stores
    if store.access.buffer not in nest.reads:
        return [nest]
    exposed = [expr for expr in nest.exprs if expr.access and clash(store.access, expr.access)]
    if not exposed:
        return [nest]
    whole = [store.value, *store.indices]
    if sum(map(size_of, exposed)) * 2 > size_of(store.value):
        exposed = whole
    # The copy follows the destination's memory order, except that a scatter keeps its order of writing.
    by_stride = sorted(nest.axes, key=lambda axis: -abs(store.access.address.stride(axis)))
    axes: tuple[Axis, ...] = nest.axes if nest.ordered else tuple(by_stride)
    return snapshot(replace(nest, axes=axes), list(dict.fromkeys(exposed)), exprs, _OVERWRITTEN)


def repack(nest: Nest, exprs: Exprs) -> list[Nest]:
    """Nests with the effect of `nest`, in which an operand that is read many times is read in packets."""
    scattered = [
        e for e in nest.exprs if e.kind == "load" and is_strided(e.attr, nest.vector) and is_reused(e, nest)
    ]
    return snapshot(nest, scattered, exprs, _READ_OFTEN) if scattered else [nest]


def deinterleave(nest: Nest, exprs: Exprs) -> list[Nest]:
    """As `repack`, for the columns of a narrow table that all pairs would shuffle again and again."""
    vector = nest.vector
    loads = (e for e in nest.exprs if e.kind == "load" and not e.operands and e.axes == {vector})
    columns = [e for e in loads if abs(e.attr.address.stride(vector)) > e.dtype.itemsize]
    if not columns or product(axis.extent for axis in nest.axes if axis is not vector) < _MANY_READS:
        return [nest]
    *copies, nest = snapshot(nest, columns, exprs, _READ_OFTEN)
    return [
        replace(copies[0], stores=tuple(each.stores[0] for each in copies), optimised_for_size=True),
        nest,
    ]


def is_strided(access: Access, axis: Axis | None) -> bool:
    """Whether a packet along `axis` has to be gathered."""
    return not access.picks and abs(access.address.stride(axis)) > MOST_INTERLEAVED * access.dtype.itemsize


def is_reused(load: Expr, nest: Nest) -> bool:
    return not load.operands and any(axis not in load.axes and not axis.tiny for axis in nest.axes)


MOST_INTERLEAVED = 4  # up to this many elements apart, whole packets are loaded and shuffled
