"""Subscripts with bounds that are known only at run time, and those of padded arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.arrays import integers, lines, varying
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import expect
from numfuse.arrays.lines import Line
from numfuse.arrays.numpy import indexing, selections, shapes
from numfuse.arrays.operands import (
    as_array,
    as_axis_tuple,
    as_operand,
    as_size,
    as_target,
)
from numfuse.arrays.padding import (
    Padded,
    Span,
    aligned,
    as_line,
    as_lines,
    call,
    filled,
    from_line,
    greatest,
    has_varying_bound,
    is_same,
    items_of,
    least,
    padded,
    padded_rule,
    parts_of,
    stable,
    store,
    takes_index,
    whole,
)
from numfuse.arrays.primitives import assign
from numfuse.arrays.recorder import current
from numfuse.arrays.repetition import is_buffer, repeat, window_at
from numfuse.arrays.rules import Attribute, Method, xp
from numfuse.arrays.symbols import Symbol
from numfuse.arrays.varying import as_varying, index_of
from numfuse.errors import Unsupported
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import larger, smaller
from numfuse.ops.dtypes import BOOL


def _position(given: Any, span: Span) -> Symbol:
    """Where an index or a slice's bound points, if it is in range."""
    number = as_varying(indexing.as_index(given))
    if index_of(number).low >= 0 or index_of(number).high < 0:
        return number + (span.start if index_of(number).low >= 0 else span.stop)
    return number + varying.choose(number < 0, span.stop, span.start)


def _slice(values: Array, axis: int, span: Span | None, part: slice) -> tuple[Array, Span | None]:
    extent, step = values.dims[axis], 1 if part.step is None else int(as_size(part.step))
    span = span or whole(extent)
    bounds = [None if x is None else as_varying(indexing.as_index(x)) for x in (part.start, part.stop)]
    terms = (
        _terms(span, part, bounds) if step == 1 else span.terms if part.start is part.stop is None else None
    )
    is_tight = span.is_tight and all(
        x is None or index_of(x).lies_in(-2 * extent, 2 * extent) for x in bounds
    )
    bounds = [
        x if x is None else greatest(least(x, extent), -extent - 1) for x in bounds
    ]  # so that no sum overflows
    if step == -1 and not is_buffer(values):
        values, end = shapes.flip(values, axis), as_varying(extent)
        span, bounds = (
            Span(end - span.stop, end - span.start, span.is_tight),
            [x if x is None else ~x for x in bounds],
        )
    elif step != 1:
        raise Unsupported("a slice whose length is known only at run time has a step")
    start, stop = (
        default if bound is None else _clipped(bound, span) for bound, default in zip(bounds, span[:2])
    )
    if is_buffer(values):  # a window of fixed length might leave its memory
        return values, Span(start, stop, is_tight=False)
    low, high = larger(index_of(start).low, 0), smaller(index_of(stop).high, extent)
    longest = (index_of(stop) - index_of(start)).high
    if 0 < longest < high - low:  # a short window that moves
        first = least(start, high - longest)
        values, is_tight = values[(slice(None),) * axis + (slice(first, first + longest),)], True
    else:
        first, values = as_varying(low), shapes.narrow(values, axis, low, larger(high - low, 0))
    span = Span(start - first, greatest(stop - first, 0), is_tight, terms)
    return values, None if is_same(span, whole(values.dims[axis])) else span


def _terms(span: Span, part: slice, bounds: Sequence[Any]) -> tuple[tuple[int, Any], ...] | None:
    """A bound that varies is taken to count from the front."""
    if span.terms is None:
        return None
    terms: list[tuple[int, Any]] = []
    for sign, given, bound in zip((-1, 1), (part.start, part.stop), bounds):
        if (sign > 0 and bound is None) or (bound is not None and index_of(bound).high < 0):
            terms += [(sign * own, term) for own, term in span.terms]
        if bound is not None:
            terms.append((sign, bound.node if varying.varies(given) else as_size(given)))
    return tuple(terms)


def _element(values: Array, axis: int, span: Span | None, given: Any) -> Array:
    if span:
        given = _position(given, span)
        if (index_of(given) - index_of(span.start)).low < 0 or (
            index_of(span.stop) - index_of(given)
        ).low < 1:
            expect(is_inside := (as_array(given) >= span.start) & (as_array(given) < span.stop))
            if values.dims[axis] > 0:
                return window_at(values, axis, xp.where(is_inside, as_array(given), 0))
    return values[(slice(None),) * axis + (indexing.as_index(given), ...)]


def _subscript(array: Any, key: Any) -> tuple[Array, list[Span | None]]:
    values, spans = parts_of(as_target(array))
    items, axis = items_of(key), 0
    spare = values.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise Unsupported("there are too many indices")
    for item in items:
        if item is None:
            values = values[(slice(None),) * axis + (None,)]
            spans.insert(axis, None)
        elif type(item) is slice and (spans[axis] or has_varying_bound(item)):
            values, spans[axis] = _slice(values, axis, spans[axis], item)
        elif type(item) is slice:
            values = values[(slice(None),) * axis + (item,)]
        elif item is not ...:
            values = _element(values, axis, spans.pop(axis), item)
            continue
        axis += spare if item is ... else 1
    return values, spans


@padded_rule(operator.getitem)
def _getitem(function: Any, array: Any, key: Any) -> Array:
    if takes_index(function, (array, key)):
        return _picked(array, key)
    values, spans = _subscript(array, key)
    return padded(values, spans, array) if spans or any(item is ... for item in items_of(key)) else values[()]


@padded_rule(operator.setitem)
def _setitem(function: Any, array: Any, key: Any, value: Any) -> None:
    if takes_index(function, (array, key)):
        return _store_picked(array, key, value)
    if isinstance(key, Array) and key.dtype == BOOL and key.ndim:
        return store_under(array, key, value)
    if _has_varying_step(key):
        return _fill_with_step(as_target(array), key, value)
    values, spans = _subscript(array, key)
    if type(value) is Padded and value.values.cell is values.cell and values.writeable:
        is_alike = (value.values.layout, value.dtype) == (values.layout, values.dtype)
        if is_alike and all(map(is_same, value.spans, spans)):
            return None  # the store that ends `a[i:] += b`
    return store(values, spans, value)


def store_under(array: Array, mask: Array, value: Any) -> None:
    """`array[mask] = value`, for one number or row, or for a selection by that mask."""
    old = select(array, mask)
    new = selections.unpacked(as_operand(value), old.mask, old.ndim)
    new = indexing.stored_values(new, old.values, old.ndim)
    values = xp.where(selections.spread(old.mask, old.ndim), new, old.values)
    store(*parts_of(array), padded(values, [parts_of(mask)[1][0], *[None] * (old.ndim - 1)]))


def select(array: Array, mask: Array) -> Selection:
    """Its rows are moved to where the mask has them, so all selections by one mask go together."""
    (values, spans), (chosen, (span, *others)) = parts_of(array), parts_of(mask)
    if others or any(spans[1:]):
        raise Unsupported("it is compiled for a mask of rows")
    values = aligned(values, 0, spans[0], span or whole(chosen.dims[0]), chosen.dims[0])
    return selections.select(values, filled(chosen, [span], False))


def _has_varying_step(item: Any) -> bool:
    return type(item) is slice and varying.varies(item.step)


def _fill_with_step(array: Array, part: slice, value: Any) -> None:
    """As a sieve does."""
    recorder = current.get()
    if type(array) is not Array or as_array(value).ndim or recorder.tape or recorder.device:
        raise Unsupported("a slice has a step that is known only at run time")
    span, step = whole(array.dims[0]), as_varying(indexing.as_index(part.step))
    integers.expect_within(step, 1, UNBOUNDED)
    start, stop = (
        default if given is None else _clipped(given, span)
        for given, default in zip((part.start, part.stop), span)
    )
    count, _ = integers.range_of(start, stop, step := greatest(step, 1))
    new = indexing.stored_values(value, array, 0)
    repeat(count, lambda k: assign(window_at(array, 0, k * step + start), new), written=[array])


def _clipped(bound: Any, span: Span) -> Symbol:
    return greatest(least(_position(bound, span), span.stop), span.start)


@padded_rule(Method("fill"))
def _fill(_: Any, array: Padded, value: Any) -> None:
    if as_array(value).ndim:
        raise Unsupported("the value is not a scalar")
    store(*parts_of(array), value)


@padded_rule(Attribute("shape"), np.shape)
def _shape(_: Any, array: Padded) -> tuple[Any, ...]:
    return tuple(span.length if span else int(n) for span, n in zip(array.spans, array.values.dims))


@padded_rule(np.flip)
def _flip(_: Any, array: Padded, axis: Any = None) -> Array:
    axes = as_axis_tuple(axis, array.ndim)
    return _getitem(None, array, tuple(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim)))


@padded_rule(np.ravel, Method("ravel"), Method("flatten"))
def _ravel(function: Any, array: Padded) -> Array:
    if array.ndim != 1:
        raise Unsupported("the array has to be flattened")
    is_view = function != Method("flatten") and shapes.is_contiguous(array.values)
    return _getitem(None, array, ...) if is_view else call(np.copy, (array,), {})


@padded_rule(np.reshape, Method("reshape"))
def _as_column_or_row(_: Any, array: Padded, *shape: Any) -> Array:
    shape = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    if array.ndim != 1 or set(map(type, shape)) != {int} or sorted(shape) != [-1, *[1] * (len(shape) - 1)]:
        raise Unsupported("it is compiled for a vector that becomes a row or a column")
    return _getitem(None, array, tuple(None if each == 1 else slice(None) for each in shape))


padded_rule(Attribute("T"), np.transpose)(lambda _, array: Padded(array.values.T, array.spans[::-1], array))


# Index arrays


def _picked(array: Array, key: Any) -> Padded:
    index, *others = items_of(key)
    (line,), span, extent = as_lines([index], -1)
    after = array.ndim - len(others) - 1

    def at(position: Array, width: int | None) -> Array:
        return indexing.getitem(array, (line.at(position, width), *others))

    return from_line(Line(at, -1 - after, [*line.reads, (array, None)], line.checked), span, extent)


def _store_picked(array: Array, key: Any, value: Any) -> None:
    """NumPy checks all the indices, and reads all the values, before it writes."""
    (index, *others), old = items_of(key), _picked(array, key)
    (_, new), span, _ = as_lines([old, stable(value)], -old.ndim)
    places, values = as_line(stable(index), -1), lines.combined(lambda x: x, [new], -old.ndim)

    def write(k: Array) -> None:
        each = values.unchecked(k, None)
        indexing.setitem(
            array, (places.unchecked(k, None), *others), each[...] if type(new) is Line else each
        )

    repeat(span.stop, write, written=[array])
