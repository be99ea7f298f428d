"""The backward rules of views, writes, gathers and scatters.

A region counts bytes in its node's memory. So a cotangent is laid out as its node is, and then read or
written through the same region. A mask goes the same way, with the region rescaled to its single bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numfuse.arrays.array import Array
from numfuse.arrays.forms import xp
from numfuse.arrays.operands import as_typed, constant
from numfuse.arrays.primitives import assign, compute, copy, gather, iota, read, scatter, view
from numfuse.arrays.shapes import expand_dims, flip, permute, reshape, stretch
from numfuse.autodiff.cotangents import Cotangent, Sums, converted, like, rescaled, summed, unbroadcast
from numfuse.autodiff.journal import Step
from numfuse.graph.layout import Layout, dense, elementwise, is_empty, overlaps_itself
from numfuse.graph.nodes import Node, Scatter
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import BOOL, I64, DType, component

_SMALL_SHARE = 8  # a region with less than this fraction of its array is added in place
_Writer = Callable[[Array, Array], None]  # adds values to an array that is laid out as the node


def _window(whole: Array, node: Node, region: Layout, dtype: DType) -> Array:
    """`region` of an array that is laid out as `node`."""
    if whole.dtype == node.dtype:
        return view(whole, *region, dtype)
    return view(whole, *rescaled(region, node.dtype.itemsize, whole.itemsize))


def _require_plain_memory(step: Step, node: Node, dtype: DType) -> None:
    if component(dtype) != component(node.dtype):
        raise step.refusal(f"reading the bytes of {node.dtype} as {dtype} has no derivative")


def _spread(sums: Sums, node: Node, cotangent: Cotangent, add: _Writer, is_small: bool) -> None:
    """Add to some of the node's elements."""
    wants_mask = sums.wants_mask(node, cotangent)
    if is_small and not wants_mask:
        sums.add_in_place(node, cotangent, add)
        return
    value, mask = like(node, constant(0, node.dtype)), None
    add(value, cotangent.masked())
    if wants_mask:
        mask = like(node, constant(False, BOOL))
        add(mask, constant(True, BOOL) if cotangent.mask is None else cotangent.mask)
    sums.add(node, Cotangent(value, mask, cotangent.factor, is_clean=True))


def _add_at(target: Array, window: Layout, indices: Sequence[Array], values: Array) -> None:
    scatter(target, window, indices, values, Scatter("maximum" if target.dtype == BOOL else "add"))


def _offsets(shape: Shape, steps: Shape) -> Array:
    """`sum(index[axis] * steps[axis])` for each index."""
    total = as_typed(0, I64)
    for axis, (extent, distance) in enumerate(zip(shape, steps)):
        total = total + expand_dims(iota(extent), tuple(range(1, len(shape) - axis))) * distance
    return total


def _add_at_offsets(whole: Array, offsets: Array, values: Array) -> None:
    window = Layout((*offsets.dims, whole.layout.size), (0,) * offsets.ndim + (whole.itemsize,))
    _add_at(whole, window, [offsets], values)


def add_along(sums: Sums, node: Node, cotangent: Cotangent, indices: Array, axis: int) -> None:
    """The transpose of `take_along_axis`."""
    steps = [stride // node.dtype.itemsize for stride in node.layout.strides]
    along, steps[axis] = steps[axis], 0
    offsets = _offsets(node.shape, tuple(steps)) + indices * along
    _spread(sums, node, cotangent, lambda whole, values: _add_at_offsets(whole, offsets, values), False)


# Views


def backward_view(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    (source,), region, dtype = step.operands, step.region, step.node.dtype
    if is_empty(region):
        return
    if (maker := sums.journal.steps.get(source)) and maker.is_packed:
        parts, total = sums.parts.setdefault(source, {}), stretch(cotangent.total(), region.shape)
        is_first = region.offset == 0
        parts[is_first] = parts[is_first] + total if is_first in parts else total
        return
    _require_plain_memory(step, source, dtype)
    if repeats := tuple(a for a, (n, stride) in enumerate(zip(*region[:2])) if n != 1 and stride == 0):
        cotangent = cotangent.moved(lambda array: summed(stretch(array, step.node.shape), repeats))
        region = region._replace(shape=tuple(1 if a in repeats else n for a, n in enumerate(region.shape)))
    if dtype != source.dtype:
        if not _is_one_part(region, source):
            _backward_pairs(sums, source, region, dtype, cotangent)
            return
        within = region.offset % source.dtype.itemsize
        cotangent = cotangent._replace(value=_as_part(cotangent.value, source.dtype, within != 0))
        region = region._replace(offset=region.offset - within)
    _backward_region(sums, source, region, cotangent)


def _is_one_part(region: Layout, source: Node) -> bool:
    """Whether it picks the real parts of complex numbers, or the imaginary ones."""
    size = source.dtype.itemsize
    return source.dtype.kind == "c" and all(n == 1 or stride % size == 0 for n, stride in zip(*region[:2]))


def _as_part(value: Array, dtype: DType, is_imaginary: bool) -> Array:
    zero = constant(0, value.dtype)
    parts = (zero, -value) if is_imaginary else (value, zero)
    return compute("complex", tuple(map(read, parts)), dtype, elementwise(dtype.itemsize, value.layout))


def _backward_pairs(sums: Sums, source: Node, region: Layout, dtype: DType, cotangent: Cotangent) -> None:
    """Complex numbers seen as pairs of floats, or the reverse. A cotangent's pair is its conjugate's."""
    whole = like(source, constant(0, source.dtype))
    assign(view(whole, *region, dtype), xp.conjugate(cotangent.masked()))
    sums.add(source, Cotangent(xp.conjugate(whole), None, cotangent.factor))


def _backward_region(sums: Sums, source: Node, region: Layout, cotangent: Cotangent) -> None:
    itemsize = source.dtype.itemsize
    if overlaps_itself(region, itemsize):
        shape, steps, start = rescaled(region, itemsize, 1)
        offsets = _offsets(shape, steps) + start
        _spread(sums, source, cotangent, lambda whole, values: _add_at_offsets(whole, offsets, values), True)
    elif region.size == source.layout.size:
        value, mask = (x if x is None else _inverse_view(x, region, source) for x in cotangent[:2])
        sums.add(source, cotangent._replace(value=value, mask=mask, is_owned=False))  # type: ignore[arg-type]
    else:
        is_small = region.size * _SMALL_SHARE < source.layout.size
        is_fresh = not is_small or sums.wants_mask(source, cotangent)

        def add(whole: Array, values: Array) -> None:
            window = _window(whole, source, region, source.dtype)
            assign(window, values if is_fresh else window + values)

        _spread(sums, source, cotangent, add, is_small)


def _inverse_view(array: Array, region: Layout, source: Node) -> Array:
    """`array`, which has the shape of a view of all of `source`, in the shape of `source`."""
    if not array.ndim:
        return array
    array = stretch(array, region.shape)
    if backwards := tuple(axis for axis, stride in enumerate(region.strides) if stride < 0):
        array = flip(array, backwards)
    order, source_order = (_outermost_first(layout) for layout in (region, source.layout))
    in_memory = reshape(permute(array, order), [source.shape[axis] for axis in source_order])
    return permute(in_memory, [source_order.index(axis) for axis in range(len(source_order))])


def _outermost_first(layout: Layout) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis]))


# Writes


def _owned(node: Node, cotangent: Cotangent, dtype: DType) -> tuple[Array, Array | None]:
    """The value and the mask, laid out as the node and free to be written, for a region of `dtype`."""
    if dtype != node.dtype:
        return like(node, xp.conjugate(cotangent.masked())), None
    value = cotangent.value if cotangent.is_owned else like(node, cotangent.masked())
    return value, None if cotangent.mask is None else like(node, cotangent.mask)


def backward_update(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    node, (old, new), region = step.node, step.operands, step.region
    _require_plain_memory(step, node, new.dtype)
    is_plain = new.dtype == node.dtype
    value, mask = _owned(node, cotangent, new.dtype)
    if mask is None and is_plain and old in sums.scope.singular:
        mask = like(node, constant(True, BOOL))
    window = _window(value, node, region, new.dtype)
    mask_window = None if mask is None else _window(mask, node, region, BOOL)
    if sums.wants(new):
        written = copy(window) if is_plain else xp.conjugate(window)
        contribution = Cotangent(
            written, None if mask_window is None else copy(mask_window), cotangent.factor, True
        )
        sums.add(new, unbroadcast(contribution, region.shape, new))
    if sums.wants(old):
        for each in (window, mask_window):
            if each is not None:
                assign(each, constant(0, each.dtype))
        value = value if is_plain else xp.conjugate(value)
        sums.add(old, Cotangent(value, mask, cotangent.factor, True, is_owned=is_plain and mask is None))


def backward_gather(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    (source, *picks), region, dtype = step.operands, step.region, step.node.dtype
    _require_plain_memory(step, source, dtype)
    indices = [sums.journal.value(pick) for pick in picks]

    def add(whole: Array, values: Array) -> None:
        window = _window(whole, source, region, dtype)
        _add_at(window, window.layout, indices, values)

    if dtype == source.dtype:
        _spread(sums, source, cotangent, add, is_small=True)
    else:
        whole = like(source, constant(0, source.dtype))
        add(whole, xp.conjugate(cotangent.masked()))
        sums.add(source, Cotangent(xp.conjugate(whole), None, cotangent.factor))


def backward_scatter(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    node, (old, new, *picks), region, how = step.node, step.operands, step.region, step.attr.combine
    _require_plain_memory(step, node, new.dtype)
    if how == "multiply" or new.dtype != node.dtype:
        raise step.refusal(
            "np.multiply.at, and an indexed write to one part of complex numbers, have no derivative"
        )
    indices, shape = [sums.journal.value(pick) for pick in picks], region.shape[: -len(picks)]
    value, mask = _owned(node, cotangent, node.dtype)

    def picked(whole: Array) -> Array:
        return gather(_window(whole, node, region, whole.dtype), indices)

    def write(whole: Array, values: Array, combine: str | None = None) -> Array:
        window = _window(whole, node, region, whole.dtype)
        scatter(window, window.layout, indices, values, Scatter(combine))
        return whole

    written, chosen = picked(value), None if mask is None else picked(mask)
    if how is None:  # of several writes to one element, the last counts
        numbers = _offsets(shape, dense(shape, 1).strides)
        is_last = picked(write(like(node, constant(0, I64)), numbers)) == numbers
        chosen = is_last if chosen is None else chosen & is_last
        if mask is None and old in sums.scope.singular:
            mask = like(node, constant(True, BOOL))
        for whole in (value, mask):
            if whole is not None:
                write(whole, constant(0, whole.dtype))
    elif how in ("maximum", "minimum"):  # the winners share
        result = like(node, sums.journal.value(node))
        stays, wins = sums.journal.value(old) == result, sums.journal.value(new) == picked(result)
        ties = write(like(node, converted(stays, node.dtype)), converted(wins, node.dtype), "add")
        written, value = (
            xp.where(wins, written / picked(ties), 0),
            like(node, xp.where(stays, value / ties, 0)),
        )
    if sums.wants(new):
        contribution = Cotangent(-written if how == "subtract" else written, chosen, cotangent.factor)
        sums.add(new, unbroadcast(contribution, shape, new))
    if sums.wants(old):
        sums.add(old, Cotangent(value, mask, cotangent.factor, True, is_owned=mask is None))
