"""New arrays whose extents are known only at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.arrays import integers, lines, varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import require
from numfuse.arrays.lines import Line
from numfuse.arrays.numpy import indexing
from numfuse.arrays.operands import (
    as_array,
    as_typed,
)
from numfuse.arrays.padding import (
    CREATORS,
    SHORT,
    Padded,
    Span,
    from_line,
    greatest,
    least,
    padded,
    padded_rule,
)
from numfuse.arrays.primitives import iota
from numfuse.arrays.recorder import current
from numfuse.arrays.varying import as_varying, index_of
from numfuse.errors import Unsupported
from numfuse.graph.regions import UNBOUNDED
from numfuse.ops.dtypes import I64

_LONGEST = 1 << 24  # axis of a new array: a bound beyond this is more likely that of a dtype than of a loop


@padded_rule(*CREATORS)
def _create(function: Any, shape: Any, *args: Any, **options: Any) -> Array:
    recorder = current.get()
    first: Any = 0
    if function is np.arange and len(args) == 1:
        first = as_varying(indexing.as_index(shape))
        shape, args = as_varying(indexing.as_index(args[0])) - first, ()
    if function in (np.eye, np.arange) and (args or options.keys() - {"dtype"}):
        raise Unsupported("it is compiled for one size")
    sizes = [
        as_varying(indexing.as_index(size)) for size in (shape if type(shape) in (tuple, list) else [shape])
    ]
    terms = ((1, sizes[0].node),)
    sizes = [greatest(sizes[0], 0)] if function is np.arange else sizes * (2 if function is np.eye else 1)
    is_bounded = all(index_of(size).lies_in(0, _LONGEST) for size in sizes)
    spans = [Span(as_varying(0), size, is_bounded) if index_of(size).terms else None for size in sizes]
    spans[0] = spans[0] and spans[0]._replace(terms=terms)  # type: ignore[arg-type]
    widest, span = [index_of(size).high for size in sizes], spans[0]
    can_loop = span and not any(spans[1:]) and not recorder.tape and "order" not in options and len(args) < 3
    if (
        span
        and can_loop
        and (
            (not is_bounded and recorder.keeps_lengths_open())
            or (is_bounded and recorder.is_in_loop() and not recorder.device and widest[0] > SHORT)
        )
    ):
        if index_of(span.stop).low < 0:
            require(as_array(span.stop) >= 0, ValueError, "negative dimensions are not allowed")
        integers.expect_within(span.stop, varying.INT64[0], UNBOUNDED - 1)
        span = span._replace(stop=greatest(least(span.stop, UNBOUNDED - 1), 0))
        extent = widest[0] if is_bounded else UNBOUNDED
        if function is np.arange:
            dtype = np.dtype(options.get("dtype") or I64)
            return from_line(
                Line(lambda k, w: as_typed(k + first + (iota(w) if w else 0), dtype), -1, []), span, extent
            )
        if function is np.full and as_array(args[0] if args else options["fill_value"]).ndim >= len(sizes):
            raise Unsupported("the value has the axis of varying length")
        row = recorder.call(function, (widest[1:], *args), options)
        values = lines.new_array(row.dims, 0, span.stop, extent, row.dtype)
        if function is not np.empty:
            lines.store(values, -values.ndim, 0, span.stop, row)
        return Padded(values, [span, *spans[1:]])
    if not is_bounded:
        raise Unsupported("a shape depends on the data")
    values = recorder.call(function, (widest if type(shape) in (tuple, list) else widest[0], *args), options)
    if values.ndim != len(sizes):
        raise Unsupported("it is compiled for one size")
    return padded(values if type(first) is int else as_typed(values + first, values.dtype), spans)
