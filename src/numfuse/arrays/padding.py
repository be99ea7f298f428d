"""Slices whose length is known only at run time, such as `x[:t]` in a loop.

Each is padded to the widest that it can be, and the padding is masked where it is reduced or written. So
every shape in the graph is still a size. Where that would waste work, `arrays.lines` does it at its real
length instead. The rules for such arrays are in `arrays.padded`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays import lines, varying
from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.checks import expect
from numfuse.arrays.lines import Line
from numfuse.arrays.numpy import indexing, shapes
from numfuse.arrays.numpy.selections import spread
from numfuse.arrays.operands import (
    as_array,
    as_operand,
    constant,
)
from numfuse.arrays.primitives import assign, copy, iota
from numfuse.arrays.recorder import current
from numfuse.arrays.repetition import is_buffer
from numfuse.arrays.rules import Attribute, xp
from numfuse.arrays.symbols import Symbol
from numfuse.arrays.varying import as_varying, index_of
from numfuse.errors import Unsupported
from numfuse.graph.nodes import Node
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Int, smaller
from numfuse.nested import leaves
from numfuse.ops.dtypes import BOOL, I64

_CHEAP = 4096  # elements, which cost about as much as one call of NumPy
SHORT = 32  # elements along an axis, which are quicker under a mask than in a loop
_WIDE_ROW = 64  # elements at each position of a line
CREATORS = (np.zeros, np.ones, np.empty, np.full, np.eye, np.arange)
_RULES: dict[Any, Callable[..., Any]] = {}


class Span(NamedTuple):
    """The part of an axis that is no padding. Both bounds lie in it or at its end."""

    start: Symbol
    stop: Symbol
    is_tight: bool = True  # it is not known to be so, if the data may leave nearly all of the axis unused
    terms: tuple[tuple[int, Node | Int], ...] | None = (
        None  # with signs: its length, unless a bound was clipped
    )

    @property
    def length(self) -> Symbol:
        return greatest(self.stop - self.start, 0)


class Padded(Array):
    """Rules that do not know it meet `Unsupported` when they ask for its layout."""

    __slots__ = ("formula", "has_gaps", "rows", "spans", "values")

    def __init__(self, values: Array, spans: Sequence[Span | None], source: Any = None) -> None:
        """`values` are new, or else a view of `source`."""
        self.values, self.spans = values, tuple(spans)
        self.formula: Line | None = None
        self.rows: Any = source.rows if type(source) is Padded else spans[0] and spans[0].stop  # of a buffer
        # Whether its strides are wider than those that NumPy would have given it.
        if source is None:
            self.has_gaps = any(spans[1:]) or not shapes.is_contiguous(values)
        else:
            self.has_gaps = type(source) is Padded and source.has_gaps
        self.owner, self.dtype = values.owner, values.dtype
        self.scalar, self.writeable, self.concrete_array = False, values.writeable, None

    @property
    def ndim(self) -> int:
        return self.values.ndim

    shape = property(lambda self: self.owner.call(Attribute("shape"), (self,), NO_KEYWORDS))
    size = property(lambda self: functools.reduce(operator.mul, self.shape))

    def __getattr__(self, name: str) -> Any:
        if name in ("cell", "layout"):
            raise Unsupported("the length of a slice is known only at run time")
        return super().__getattr__(name)


def takes(function: Any, args: Sequence[Any]) -> bool:
    """Whether a call that its own rule has declined is one for `call`."""
    if function in (operator.getitem, operator.setitem) and any(map(has_varying_bound, items_of(args[1]))):
        return True
    if function in CREATORS:
        return any(map(varying.varies, leaves(args[: 2 if function is np.arange else 1])))
    return _rule_of(function) is not None and Padded in map(type, leaves(tuple(args)))


def takes_index(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is a subscript with an index array that is worked on at its real length."""
    if function not in (operator.getitem, operator.setitem) or type(args[0]) is not Array:
        return False
    first, *others = items_of(args[1]) or [None]
    is_index = type(first) is Padded and first.ndim == 1 and first.dtype.kind in "iu" and line_axis(first)
    return bool(is_index) and all(type(x) in (int, Symbol) or (type(x) is Array and x.scalar) for x in others)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    rule, watch = functools.partial(_rule_of(function), function), current.get().watch
    with varying.composing(leaves(tuple(args))):
        try:
            return watch.run(function, rule, args, kwargs) if watch else rule(*args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:  # NumPy is to say whether the call is wrong
            raise Unsupported(str(error)) from None


def _rule_of(function: Any) -> Any:
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    return _RULES.get(np.add if is_elementwise else function)


def padded_rule(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The rule is given the function first."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def least(*numbers: Any) -> Symbol:
    return as_varying(varying.evaluate(min, numbers, NO_KEYWORDS))


def greatest(*numbers: Any) -> Symbol:
    return as_varying(varying.evaluate(max, numbers, NO_KEYWORDS))


def are_equal(one: Any, other: Any) -> bool:
    difference = index_of(one) - index_of(other)
    return not difference.terms and difference.constant == 0


def is_same(one: Span | None, other: Span | None) -> bool:
    return one is other or bool(one and other and all(map(are_equal, one[:2], other[:2])))


def parts_of(array: Any) -> tuple[Array, list[Span | None]]:
    values = array.values if type(array) is Padded else as_array(array)
    return values, list(array.spans) if type(array) is Padded else [None] * values.ndim


def padded(values: Array, spans: Sequence[Span | None], source: Any = None) -> Array:
    return Padded(values, spans, source) if any(spans) else values


def whole(extent: Int) -> Span:
    return Span(as_varying(0), as_varying(extent), terms=((1, extent),))


def require_bounded(values: Array) -> None:
    if any(extent >= UNBOUNDED for extent in values.dims if type(extent) is int):
        raise Unsupported("the length of an array depends on the data, and has no bound")


def mask_of(values: Array, spans: Sequence[Span | None]) -> Array:
    require_bounded(values)
    tests = []
    for axis, span in enumerate(spans):
        if span:
            if not span.is_tight and values.layout.size > _CHEAP and current.get().is_in_loop():
                raise Unsupported("a slice of a large array has bounds that depend on the data")
            positions = spread(iota(values.dims[axis]), values.ndim - axis)
            tests += [] if are_equal(span.start, 0) else [positions >= span.start]
            tests += [] if are_equal(span.stop, values.dims[axis]) else [positions < span.stop]
    return shapes.broadcast(functools.reduce(operator.and_, tests or [constant(True, BOOL)]), values.dims)


def filled(values: Array, spans: Sequence[Span | None], fill: Any) -> Array:
    return xp.where(mask_of(values, spans), values, constant(fill, values.dtype)) if any(spans) else values


def aligned(values: Array, axis: int, own: Span | None, span: Span, extent: Int) -> Array:
    """The elements of `own` moved to `span`, on an axis of that extent."""
    require_bounded(values)
    own = own or whole(values.dims[axis])
    if not are_equal(own.stop - own.start, span.stop - span.start):
        expect(as_array(own.length) == span.length)
    if are_equal(own.start, span.start) and values.dims[axis] >= extent:
        return shapes.narrow(values, axis, 0, extent)
    if values.dims[axis] == 0:
        raise Unsupported("a slice is always empty")
    return indexing.pick(
        values, axis, xp.clip(iota(extent) + (own.start - span.start), 0, values.dims[axis] - 1)
    )


def broadcast(operands: Sequence[Any]) -> tuple[list[Any], list[Span | None]]:
    """Operands whose padding is in the same places, which are the first one's where it has any."""
    operands = [as_operand(operand) for operand in operands]
    arrays = {k: parts_of(operand) for k, operand in enumerate(operands) if isinstance(operand, Array)}
    common: dict[int, tuple[Span, Int]] = {}  # by axis, from the end
    for values, spans in arrays.values():
        common = {k: (span, values.dims[k]) for k in range(-values.ndim, 0) if (span := spans[k])} | common
    for position, (values, spans) in arrays.items():
        for axis, (span, extent) in common.items():
            if -axis <= values.ndim and (spans[axis] or values.dims[axis] != 1):
                values = aligned(values, values.ndim + axis, spans[axis], span, extent)
        operands[position] = values
    rank = max(values.ndim for values, _ in arrays.values())
    return operands, [common[axis][0] if axis in common else None for axis in range(-rank, 0)]


# At the real length


def line_axis(*operands: Any) -> int:
    """The one axis of varying length, counted from the end, if a loop along it is best. Otherwise 0."""
    given = [each for each in operands if type(each) is Padded]
    axes = {k for each in given for k in range(-each.ndim, 0) if each.spans[k]}
    if len(axes) != 1:
        return 0
    (axis,), recorder = axes, current.get()
    if any(is_buffer(each.values) for each in given):
        return axis
    if recorder.tape or recorder.device or not recorder.is_in_loop():
        return 0
    is_tight = all(span.is_tight for each in given if (span := each.spans[axis]))
    arrays = [parts_of(each)[0] for each in operands if isinstance(each, Array)]
    is_wide = any(x.layout.size > _WIDE_ROW * (x.dims[axis] if x.ndim >= -axis else 1) for x in arrays)
    return 0 if (is_wide and is_tight) or any(x.values.dims[axis] <= SHORT for x in given) else axis


def as_line(array: Any, axis: int) -> Any:
    """An operand as a line, unless it is the same at each position."""
    if type(array) is Padded:
        if array.formula and array.formula.is_current:
            return array.formula
        return lines.line_of(array.values, axis, array.spans[axis].start)  # type: ignore[union-attr]
    is_whole = isinstance(array, Array) and array.ndim >= -axis and array.dims[axis] != 1
    return lines.line_of(array, axis, 0) if is_whole else array


def as_lines(operands: Sequence[Any], axis: int) -> tuple[list[Any], Span, Int]:
    """The operands as lines, their common span, and the widest that it can be."""
    operands = [as_operand(each) for each in operands]
    found, long = [as_line(each, axis) for each in operands], []
    for operand, line in zip(operands, found):
        if type(line) is Line:
            values, spans = parts_of(operand)
            long.append((spans[axis] or whole(values.dims[axis]), values.dims[axis]))
    (first, _), length = long[0], long[0][0].length
    for span, _ in long[1:]:
        if not are_equal(span.stop - span.start, first.stop - first.start):
            expect(as_array(span.length) == length)
            length = least(length, span.length)
    span = Span(as_varying(0), length, all(each.is_tight for each, _ in long), first.terms)
    return (
        found,
        span,
        functools.reduce(
            smaller,
            [extent for _, extent in long if type(extent) is not int or extent < UNBOUNDED] or [UNBOUNDED],
        ),
    )


def from_line(line: Line, span: Span, extent: Int) -> Padded:
    values, formula = lines.computed(line, span.stop, extent)
    made = Padded(values, [span if k == line.axis else None for k in range(-values.ndim, 0)])
    made.formula = formula
    made.has_gaps |= not all(shapes.is_contiguous(each) for each, _ in line.reads if each.ndim > 1)
    return made


def mapped(function: Callable[..., Any], operands: Sequence[Any], axis: int) -> Padded:
    found, span, extent = as_lines(operands, axis)
    return from_line(lines.combined(function, found, axis), span, extent)


def folded_line(ufunc: np.ufunc, function: Callable[..., Any], operands: Sequence[Any], axis: int) -> Array:
    """`ufunc.reduce` along the axis, of an element-wise function of the operands."""
    found, span, extent = as_lines(operands, axis)
    line = lines.combined(function, found, axis)
    dtype = ufunc.reduce(np.zeros(1, line.unchecked(constant(0, I64), None).dtype)).dtype
    is_long = (span.is_tight or not current.get().is_in_loop()) and extent > SHORT
    return lines.reduced(ufunc, line, span.stop, dtype, extent if is_long else None)


def stable(value: Any) -> Any:
    """The value in memory of its own."""
    if type(value) is not Padded:
        return copy(value) if isinstance(value, Array) else value
    made = value if value.formula else mapped(lambda x: x, [value], line_axis(value))
    return Padded(made.values, made.spans)


def _store_line(target: Array, spans: Sequence[Span | None], value: Any, axis: int) -> None:
    span = spans[axis]
    assert span
    (_, line), common, _ = as_lines([Padded(target, spans), value], axis)
    if lines.overlaps(lines.combined(lambda x: x, [line], axis), target, span.start, are_equal):
        line = as_line(stable(as_operand(value)), axis)
    lines.store(target, axis, span.start, common.stop, line)


def store(target: Array, spans: Sequence[Span | None], value: Any) -> None:
    if type(value) is Padded:  # all of an axis may be written, as in `a[:] = b[:k]`
        for axis in range(-min(value.ndim, target.ndim), 0):
            if value.spans[axis] and not spans[axis]:
                spans = [*spans[:axis], whole(target.dims[axis]), *spans[axis:][1:]]
    if any(spans) and (axis := line_axis(Padded(target, spans), value)):
        return _store_line(target, spans, value, axis)
    (_, value), common = broadcast([padded(target, spans), value])
    if len(common) > target.ndim:
        raise Unsupported("the value has more axes than the slice")
    new = indexing.stored_values(value, target, target.ndim)
    return assign(target, xp.where(mask_of(target, spans), new, target))


# Subscripts


def items_of(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def has_varying_bound(item: Any) -> bool:
    return type(item) is slice and any(map(varying.varies, (item.start, item.stop, item.step)))
