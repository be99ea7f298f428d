"""Slices whose length is known only at run time, such as `x[:t]` in a loop.

Each is padded to the widest that it can be, and the padding is masked where it is reduced or written. So
every shape in the graph is still a size, at the price of about twice the work for a triangle.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.checks import expect, require
from numfuse.arrays.numpy import indexing, shapes
from numfuse.arrays.numpy.reductions import fold
from numfuse.arrays.numpy.selections import spread
from numfuse.arrays.numpy.ufuncs import IN_PLACE
from numfuse.arrays.operands import as_array, as_axis, as_axis_tuple, as_operand, as_size, as_target, constant
from numfuse.arrays.primitives import as_scalar, assign, iota
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Attribute, Method, xp
from numfuse.arrays.symbols import Symbol, is_varying
from numfuse.arrays.varying import as_varying, index_of
from numfuse.errors import Unsupported
from numfuse.graph.sizes import Int, larger, smaller
from numfuse.nested import leaves
from numfuse.ops import reducers
from numfuse.ops.dtypes import BOOL

_CHEAP = 4096  # elements, which cost about as much as one call of NumPy
_LARGEST_FACTOR = 1 << 17  # elements of a padded matrix in a product
_LONGEST = 1 << 24  # axis of a new array: a bound beyond this is more likely that of a dtype than of a loop
_CREATORS = (np.zeros, np.ones, np.empty, np.full, np.eye, np.arange)
_RULES: dict[Any, Callable[..., Any]] = {}


class Span(NamedTuple):
    """The part of an axis that is no padding. Both bounds lie in it or at its end."""

    start: Symbol
    stop: Symbol
    is_tight: bool = True  # it is not known to be so, if the data may leave nearly all of the axis unused

    @property
    def length(self) -> Symbol:
        return _max(self.stop - self.start, 0)


class Padded(Array):
    """Rules that do not know it meet `Unsupported` when they ask for its layout."""

    __slots__ = ("has_gaps", "spans", "values")

    def __init__(self, values: Array, spans: Sequence[Span | None], source: Any = None) -> None:
        """`values` are new, or else a view of `source`."""
        self.values, self.spans = values, tuple(spans)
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
    if function in (operator.getitem, operator.setitem) and any(map(_has_varying_bound, _items(args[1]))):
        return True
    if function in _CREATORS:
        return bool(args) and any(map(is_varying, leaves(args[0])))
    return _rule_of(function) is not None and Padded in map(type, args)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    rule, watch = functools.partial(_rule_of(function), function), current.get().watch
    with varying.composing(leaves(tuple(args))):
        try:
            return watch.run(function, rule, args, kwargs) if watch else rule(*args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:  # NumPy is to say whether the call is wrong
            raise Unsupported(str(error)) from None


def _rule_of(function: Any) -> Any:
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    return _RULES.get(function, _elementwise if is_elementwise else None)


def _rule(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The rule is given the function first."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _min(*numbers: Any) -> Symbol:
    return as_varying(varying.evaluate(min, numbers, NO_KEYWORDS))


def _max(*numbers: Any) -> Symbol:
    return as_varying(varying.evaluate(max, numbers, NO_KEYWORDS))


def _are_equal(one: Any, other: Any) -> bool:
    difference = index_of(one) - index_of(other)
    return not difference.terms and difference.constant == 0


def _is_same(one: Span | None, other: Span | None) -> bool:
    return one is other or bool(one and other and all(map(_are_equal, one[:2], other[:2])))


def _parts(array: Any) -> tuple[Array, list[Span | None]]:
    values = array.values if type(array) is Padded else as_array(array)
    return values, list(array.spans) if type(array) is Padded else [None] * values.ndim


def _padded(values: Array, spans: Sequence[Span | None], source: Any = None) -> Array:
    return Padded(values, spans, source) if any(spans) else values


def _whole(extent: Int) -> Span:
    return Span(as_varying(0), as_varying(extent))


def _mask(values: Array, spans: Sequence[Span | None]) -> Array:
    tests = []
    for axis, span in enumerate(spans):
        if span:
            if not span.is_tight and values.layout.size > _CHEAP and current.get().is_in_loop():
                raise Unsupported("a slice of a large array has bounds that depend on the data")
            positions = spread(iota(values.dims[axis]), values.ndim - axis)
            tests += [] if _are_equal(span.start, 0) else [positions >= span.start]
            tests += [] if _are_equal(span.stop, values.dims[axis]) else [positions < span.stop]
    return shapes.broadcast(functools.reduce(operator.and_, tests or [constant(True, BOOL)]), values.dims)


def _filled(values: Array, spans: Sequence[Span | None], fill: Any) -> Array:
    return xp.where(_mask(values, spans), values, constant(fill, values.dtype)) if any(spans) else values


def _aligned(values: Array, axis: int, own: Span | None, span: Span, extent: Int) -> Array:
    """The elements of `own` moved to `span`, on an axis of that extent."""
    own = own or _whole(values.dims[axis])
    if not _are_equal(own.stop - own.start, span.stop - span.start):
        expect(as_array(own.length) == span.length)
    if _are_equal(own.start, span.start) and values.dims[axis] >= extent:
        return shapes.narrow(values, axis, 0, extent)
    if values.dims[axis] == 0:
        raise Unsupported("a slice is always empty")
    return indexing.pick(
        values, axis, xp.clip(iota(extent) + (own.start - span.start), 0, values.dims[axis] - 1)
    )


def _broadcast(operands: Sequence[Any]) -> tuple[list[Any], list[Span | None]]:
    """Operands whose padding is in the same places, which are the first one's where it has any."""
    operands = [as_operand(operand) for operand in operands]
    arrays = {k: _parts(operand) for k, operand in enumerate(operands) if isinstance(operand, Array)}
    common: dict[int, tuple[Span, Int]] = {}  # by axis, from the end
    for values, spans in arrays.values():
        common = {k: (span, values.dims[k]) for k in range(-values.ndim, 0) if (span := spans[k])} | common
    for position, (values, spans) in arrays.items():
        for axis, (span, extent) in common.items():
            if -axis <= values.ndim and (spans[axis] or values.dims[axis] != 1):
                values = _aligned(values, values.ndim + axis, spans[axis], span, extent)
        operands[position] = values
    rank = max(values.ndim for values, _ in arrays.values())
    return operands, [common[axis][0] if axis in common else None for axis in range(-rank, 0)]


# Subscripts


def _items(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _has_varying_bound(item: Any) -> bool:
    return type(item) is slice and (varying.varies(item.start) or varying.varies(item.stop))


def _position(given: Any, span: Span) -> Symbol:
    """Where an index or a slice's bound points, if it is in range."""
    number = as_varying(indexing.as_index(given))
    if index_of(number).low >= 0 or index_of(number).high < 0:
        return number + (span.start if index_of(number).low >= 0 else span.stop)
    return number + varying.choose(number < 0, span.stop, span.start)


def _slice(values: Array, axis: int, span: Span | None, part: slice) -> tuple[Array, Span | None]:
    extent, step = values.dims[axis], 1 if part.step is None else int(as_size(part.step))
    span = span or _whole(extent)
    bounds = [None if x is None else as_varying(indexing.as_index(x)) for x in (part.start, part.stop)]
    is_tight = span.is_tight and all(
        x is None or index_of(x).lies_in(-2 * extent, 2 * extent) for x in bounds
    )
    bounds = [
        x if x is None else _max(_min(x, extent), -extent - 1) for x in bounds
    ]  # so that no sum overflows
    if step == -1:
        values, end = shapes.flip(values, axis), as_varying(extent)
        span, bounds = (
            Span(end - span.stop, end - span.start, span.is_tight),
            [x if x is None else ~x for x in bounds],
        )
    elif step != 1:
        raise Unsupported("a slice whose length is known only at run time has a step")
    start, stop = (
        default if bound is None else _max(_min(_position(bound, span), span.stop), span.start)
        for bound, default in zip(bounds, span[:2])
    )
    low, high = larger(index_of(start).low, 0), smaller(index_of(stop).high, extent)
    longest = (index_of(stop) - index_of(start)).high
    if 0 < longest < high - low:  # a short window that moves
        first = _min(start, high - longest)
        values, is_tight = values[(slice(None),) * axis + (slice(first, first + longest),)], True
    else:
        first, values = as_varying(low), shapes.narrow(values, axis, low, larger(high - low, 0))
    span = Span(start - first, _max(stop - first, 0), is_tight)
    return values, None if _is_same(span, _whole(values.dims[axis])) else span


def _element(values: Array, axis: int, span: Span | None, given: Any) -> Array:
    if span:
        given = _position(given, span)
        if (index_of(given) - index_of(span.start)).low < 0 or (
            index_of(span.stop) - index_of(given)
        ).low < 1:
            expect((as_array(given) >= span.start) & (as_array(given) < span.stop))
    return values[(slice(None),) * axis + (indexing.as_index(given), ...)]


def _subscript(array: Any, key: Any) -> tuple[Array, list[Span | None]]:
    values, spans = _parts(as_target(array))
    items, axis = _items(key), 0
    spare = values.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise Unsupported("there are too many indices")
    for item in items:
        if item is None:
            values = values[(slice(None),) * axis + (None,)]
            spans.insert(axis, None)
        elif type(item) is slice and (spans[axis] or _has_varying_bound(item)):
            values, spans[axis] = _slice(values, axis, spans[axis], item)
        elif type(item) is slice:
            values = values[(slice(None),) * axis + (item,)]
        elif item is not ...:
            values = _element(values, axis, spans.pop(axis), item)
            continue
        axis += spare if item is ... else 1
    return values, spans


@_rule(operator.getitem)
def _getitem(_: Any, array: Any, key: Any) -> Array:
    values, spans = _subscript(array, key)
    return _padded(values, spans, array) if spans or any(item is ... for item in _items(key)) else values[()]


@_rule(operator.setitem)
def _setitem(_: Any, array: Any, key: Any, value: Any) -> None:
    values, spans = _subscript(array, key)
    if type(value) is Padded and value.values.cell is values.cell and values.writeable:
        is_alike = (value.values.layout, value.dtype) == (values.layout, values.dtype)
        if is_alike and all(map(_is_same, value.spans, spans)):
            return  # the store that ends `a[i:] += b`
    _store(values, spans, value)


def _store(target: Array, spans: Sequence[Span | None], value: Any) -> None:
    if type(value) is Padded:  # all of an axis may be written, as in `a[:] = b[:k]`
        for axis in range(-min(value.ndim, target.ndim), 0):
            if value.spans[axis] and not spans[axis]:
                spans = [*spans[:axis], _whole(target.dims[axis]), *spans[axis:][1:]]
    (_, value), common = _broadcast([_padded(target, spans), value])
    if len(common) > target.ndim:
        raise Unsupported("the value has more axes than the slice")
    new = indexing.stored_values(value, target, target.ndim)
    assign(target, xp.where(_mask(target, spans), new, target))


@_rule(Method("fill"))
def _fill(_: Any, array: Padded, value: Any) -> None:
    if as_array(value).ndim:
        raise Unsupported("the value is not a scalar")
    _store(*_parts(array), value)


@_rule(*_CREATORS)
def _create(function: Any, shape: Any, *args: Any, **options: Any) -> Array:
    if function in (np.eye, np.arange) and (args or options.keys() - {"dtype"}):
        raise Unsupported("it is compiled for one size")
    sizes = [
        as_varying(indexing.as_index(size)) for size in (shape if type(shape) in (tuple, list) else [shape])
    ]
    if not all(index_of(size).lies_in(0, _LONGEST) for size in sizes):
        raise Unsupported("a shape depends on the data")
    widest = [index_of(size).high for size in sizes]
    values = current.get().call(
        function, (widest if type(shape) in (tuple, list) else widest[0], *args), options
    )
    if values.ndim != len(sizes := sizes * (2 if function is np.eye else 1)):
        raise Unsupported("it is compiled for one size")
    return _padded(values, [Span(as_varying(0), size) if index_of(size).terms else None for size in sizes])


@_rule(Attribute("shape"), np.shape)
def _shape(_: Any, array: Padded) -> tuple[Any, ...]:
    return tuple(span.length if span else int(n) for span, n in zip(array.spans, array.values.dims))


_rule(Attribute("T"), np.transpose)(lambda _, array: Padded(array.values.T, array.spans[::-1], array))


# Element by element


@_rule(*IN_PLACE.values(), abs, np.where, np.clip)
@_rule(*(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert")))
def _elementwise(function: Any, *args: Any, out: Any = None) -> Any:
    if out is not None:
        return _deliver(_elementwise(function, *args), out[0] if type(out) is tuple else out)
    if len(args) != getattr(function, "nin", 3 if function in (np.where, np.clip) else len(args)):
        raise Unsupported("it is not compiled with these arguments")
    operands, spans = _broadcast(args)
    if current.get().tape or function in (operator.pow, np.power):  # padding must not raise, or be NaN
        for k in (k for k, operand in enumerate(args) if type(operand) is Padded):
            own = zip(args[k].spans, spans[-args[k].ndim :])
            operands[k] = _filled(operands[k], [span if is_padded else None for is_padded, span in own], 1)
    result = current.get().call(function, operands, NO_KEYWORDS)
    return tuple(Padded(each, spans) for each in result) if type(result) is tuple else Padded(result, spans)


@_rule(*IN_PLACE)
def _in_place(function: Any, target: Any, other: Any) -> Any:
    result = _elementwise(IN_PLACE[function], target, other)
    return _deliver(result, target) if isinstance(target, Array) and not target.scalar else result


def _deliver(result: Any, target: Any) -> Any:
    if not np.can_cast(as_array(result).dtype, as_target(target).dtype, "same_kind"):
        raise Unsupported("the result does not fit where it is stored")
    _store(*_parts(target), result)
    return target


@_rule(
    np.copy,
    np.zeros_like,
    np.ones_like,
    np.empty_like,
    np.real,
    np.imag,
    Attribute("real"),
    Attribute("imag"),
)
@_rule(*map(Method, ("copy", "astype", "conj", "conjugate")))
def _keep_spans(function: Any, array: Padded, *args: Any, dtype: Any = None) -> Array:
    if type(array) is not Padded or len(args) > 1:
        raise Unsupported("it is not compiled with these arguments")
    result = current.get().call(function, (array.values, *args), {} if dtype is None else {"dtype": dtype})
    return array if result is array.values else Padded(result, array.spans)


# Reductions and products


def _functions(*names: str) -> list[Any]:
    return [each for name in names for each in (getattr(np, name), Method(name))]


@_rule(*_functions("sum", "prod", "mean", "var", "std", "any", "all", "max", "min"), np.linalg.norm)
def _reduce(function: Any, array: Padded, *args: Any, axis: Any = None, keepdims: bool = False) -> Array:
    if type(array) is not Padded or len(args) > (function is not np.linalg.norm and axis is None):
        raise Unsupported("it is not compiled with these arguments")
    axis, values = args[0] if args else axis, array.values
    axes = as_axis_tuple(axis, array.ndim)
    reduced = [span if k in axes else None for k, span in enumerate(array.spans)]
    name = function.name if type(function) is Method else function.__name__
    if name == "norm":
        result = function(_filled(values, array.spans, 0), axis=axis)
    elif name in ("max", "min"):
        result = fold(np.maximum if name == "max" else np.minimum, values, axes, _mask(values, reduced))
    else:
        result = function(values, axes, where=_mask(values, reduced))
    spans = [None if k in axes else span for k, span in enumerate(array.spans) if keepdims or k not in axes]
    return _padded(shapes.expand_dims(result, axes) if keepdims else result, spans)


@_rule(*_functions("argmax", "argmin"))
def _position_of_extreme(function: Any, array: Padded) -> Array:
    (span,), name = array.spans, function.name if type(function) is Method else function.__name__
    assert span
    require(as_array(span.stop) > span.start, ValueError, f"attempt to get {name} of an empty sequence")
    worst = reducers.start("maximum" if name == "argmax" else "minimum", array.dtype)
    return as_scalar(xp.maximum(function(_filled(array.values, [span], worst)) - span.start, 0))


@_rule(*_functions("cumsum"))
def _running_sum(function: Any, array: Padded, axis: Any = None) -> Array:
    if axis is None and array.ndim > 1:
        raise Unsupported("the array has to be flattened")
    return Padded(
        function(_filled(array.values, array.spans, 0), as_axis(axis or 0, array.ndim)), array.spans
    )


@_rule(operator.matmul, np.matmul, *_functions("dot"))
def _product(function: Any, left: Any, right: Any) -> Array:
    (a, rows), (b, columns) = _parts(left), _parts(right)
    if not {a.ndim, b.ndim} <= {1, 2}:
        raise Unsupported("it is compiled for vectors and matrices")
    matrices = [x for x, spans in ((a, rows), (b, columns)) if x.ndim == 2 and any(spans)]
    if current.get().is_in_loop() and any(x.layout.size > _LARGEST_FACTOR for x in matrices):
        raise Unsupported("a product has a large slice of varying length, which BLAS takes without padding")
    if rows[-1]:
        b, columns[0] = _aligned(b, 0, columns[0], rows[-1], a.dims[-1]), rows[-1]
    elif columns[0]:
        a, rows[-1] = _aligned(a, a.ndim - 1, None, columns[0], b.dims[0]), columns[0]
    return _padded(function(_filled(a, rows, 0), _filled(b, columns, 0)), rows[:-1] + columns[1:])


@_rule(np.outer)
def _outer(_: Any, left: Any, right: Any) -> Array:
    (a, rows), (b, columns) = _parts(left), _parts(right)
    if a.ndim != 1 or b.ndim != 1:
        raise Unsupported("it is compiled for vectors")
    return _elementwise(operator.mul, _padded(shapes.expand_dims(a, 1), [*rows, None]), _padded(b, columns))
