"""Arrays put together from slices of varying length, as in a crossover: `concatenate([a[:k], b[k:]])`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.arrays import lines
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect
from numfuse.arrays.numpy import indexing, shapes
from numfuse.arrays.numpy.selections import spread
from numfuse.arrays.operands import as_array, as_arrays, as_axis, as_dtype, as_size, as_typed
from numfuse.arrays.padding import Padded, Span, padded_rule, parts_of, whole
from numfuse.arrays.primitives import copy, iota
from numfuse.arrays.repetition import is_buffer
from numfuse.arrays.rules import xp
from numfuse.arrays.varying import as_varying
from numfuse.errors import Unsupported
from numfuse.graph.affine import Affine, affine, combined
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import UNBOUNDED, is_loop_index
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import DType

Piece = tuple[Array, Span]


@padded_rule(np.concatenate)
def concatenate(_: Any, arrays: Any, axis: Any = 0) -> Array:
    given = [parts_of(each) for each in as_arrays(arrays)]
    first = given[0][0]
    axis = as_axis(0 if axis is None and first.ndim == 1 else axis, first.ndim)
    for values, spans in given:
        others = [k for k in range(first.ndim) if k != axis]
        if values.ndim != first.ndim or any(spans[k] or values.dims[k] != first.dims[k] for k in others):
            raise Unsupported("the pieces differ along another axis")
        if not _is_in_c_order(values):
            raise Unsupported("the pieces are not in C order")
    dtype = as_dtype(np.result_type(*[values.dtype for values, _ in given]))
    pieces = [(x, spans[axis] or whole(x.dims[axis])) for x, spans in given if x.dims[axis] != 0]
    if not pieces or 0 in first.dims[:axis] + first.dims[axis + 1 :]:
        raise Unsupported("the result is empty")
    total = as_varying(sum(span.length for _, span in pieces))
    if any(is_buffer(values) for values, _ in pieces):
        values = _copied(pieces, axis, total, dtype)
    elif (length := _likely_length([span for _, span in pieces])) is not None and length > 0:
        expect(as_array(total) == length)
        return _selected(pieces, axis, length, dtype)
    else:
        values = _selected(pieces, axis, sum(values.dims[axis] for values, _ in pieces), dtype)
    span = Span(as_varying(0), total, all(each.is_tight for _, each in pieces))
    return Padded(values, [span if k == axis else None for k in range(first.ndim)])


def _is_in_c_order(values: Array) -> bool:
    strides = [abs(stride) for stride, n in zip(values.layout.strides, values.dims) if n != 1]
    return all(outer >= inner for outer, inner in zip(strides, strides[1:]))  # noqa: RUF007


def _likely_length(spans: Sequence[Span]) -> Int | None:
    """Their total, if the bounds that vary cancel, and if no slice is cut short."""
    known: Int = 0
    varying: Affine = {None: 0}
    for span in spans:
        if span.terms is None:
            return None
        for sign, term in span.terms:
            if isinstance(term, Node):
                varying = combined(varying, affine(term), sign)
            else:
                known = known + term * sign
    for node, factor in varying.items():
        if node is not None and (node.opcode is not Opcode.SCALAR or is_loop_index(node)):
            return None
        known = known + (factor if node is None else as_size(node.attr) * factor)
    return known


def _selected(pieces: Sequence[Piece], axis: int, extent: Int, dtype: DType) -> Array:
    result, start = None, as_varying(0)
    for values, span in pieces:
        positions = iota(extent) - start
        part = indexing.pick(values, axis, xp.clip(positions + span.start, 0, values.dims[axis] - 1))
        part, is_reached = as_typed(part, dtype), spread(positions >= 0, values.ndim - axis)
        result, start = part if result is None else xp.where(is_reached, part, result), start + span.length
    assert result is not None
    return copy(result, shapes.c_order(result))


def _copied(pieces: Sequence[Piece], axis: int, total: Any, dtype: DType) -> Array:
    if axis:
        raise Unsupported("rows of any number are joined along their first axis")
    result, start = lines.new_array(pieces[0][0].dims[1:], 0, total, UNBOUNDED, dtype), as_varying(0)
    for values, span in pieces:
        lines.store(result, -result.ndim, start, span.length, lines.line_of(values, -values.ndim, span.start))
        start = start + span.length
    return result


def _at_least(rank: int, array: Any) -> Array:
    if type(array) is Padded and array.ndim < rank:
        raise Unsupported("the pieces differ along another axis")
    return array if type(array) is Padded else shapes.at_least(rank, array)


@padded_rule(np.hstack, np.vstack)
def _stack(function: Any, arrays: Any) -> Array:
    pieces = [*map(functools.partial(_at_least, 1 if function is np.hstack else 2), as_arrays(arrays))]
    return concatenate(None, pieces, int(function is np.hstack and pieces[0].ndim > 1))


@padded_rule(np.append)
def _append(_: Any, array: Any, values: Any, axis: Any = None) -> Array:
    return concatenate(None, [_at_least(int(axis is None), as_array(each)) for each in (array, values)], axis)


@padded_rule(type(np.r_).__getitem__)
def _join(_: Any, builder: Any, key: Any) -> Array:
    if (
        builder is not np.r_
        or type(key) is not tuple
        or not all(isinstance(x, Array) and x.ndim for x in key)
    ):
        raise Unsupported("it is compiled for r_ of arrays")
    return concatenate(None, key)
