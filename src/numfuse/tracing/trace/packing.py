"""Arrays whose length depends on the data, in a trace.

They stay `Selection`s, with all the elements and a mask, for as long as the rules take them so. Otherwise
they are packed. If the mask is an argument or a constant, the guards find its true places, and their number
is a size like any other. If the program computes it, they are `Padded` to the size of the mask.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays import padding, varying
from numfuse.arrays.array import NO_KEYWORDS, Array, Cell, Selection
from numfuse.arrays.checks import expect, require
from numfuse.arrays.control import OpenRegion, array_on, branch
from numfuse.arrays.numpy import indexing, masks, searching, selections, shapes
from numfuse.arrays.operands import as_array, as_axis, as_operand, as_shape, as_size, as_typed
from numfuse.arrays.padded import subscripts
from numfuse.arrays.padding import Padded, Span
from numfuse.arrays.primitives import copy, iota, opaque, read
from numfuse.arrays.recorder import Recorder
from numfuse.arrays.rules import Attribute, Method, xp
from numfuse.arrays.symbols import NUMBERS, Symbol, is_varying, specialise
from numfuse.errors import Unsupported
from numfuse.graph.indices import Index
from numfuse.graph.layout import is_empty
from numfuse.graph.nodes import HostCall, Node
from numfuse.nested import leaves, map_nested
from numfuse.ops.dtypes import BOOL, F64, I64
from numfuse.tracing.trace.folding import ConstantFolder

_LARGE = 1 << 17  # elements, whose work repays finding the true places on each call
_LONG_MASK = 1 << 18  # the same for the places of a mask that picks single elements
_SPARSE = 16  # places for each true one
_SAMPLES = 256
_WIDE_ROW = 4  # elements
_CHEAP = 1 << 14  # elements of padding, which cost no more than leaving the program would
_OUT_OF_BOUNDS = "an index is out of bounds for a[mask]"
_SUBSCRIPTS = (operator.getitem, operator.setitem)
_REDUCTIONS = [each for name in ("sum", "mean", "max", "min") for each in (getattr(np, name), Method(name))]
FORESEEN = (*_SUBSCRIPTS, *_REDUCTIONS)  # the functions that `Packer.before` is asked about
_PRODUCTS = (operator.matmul, np.matmul, np.dot, Method("dot"))
_SIZES = (Attribute("shape"), Attribute("size"), np.shape, np.size)


class _View(NamedTuple):
    """A selection that is `parent[key]`, and shares its memory."""

    selection: Selection
    parent: Selection
    key: tuple[Any, ...]


class _Rows(NamedTuple):
    """A selection of the rows of a large array, with the values that both had then."""

    selection: Selection
    copied: Node
    source: Array
    node: Node


class Packer:
    """Its calls give `NotImplemented` for what is not theirs."""

    def __init__(self, recorder: Recorder, folder: ConstantFolder) -> None:
        self._recorder, self._folder = recorder, folder
        self._packed: dict[int, tuple[Selection, Array]] = {}  # by id, as are the next two
        self._views: dict[int, _View] = {}
        self._rows: dict[int, _Rows] = {}
        self._axes: dict[Any, int] = {}  # of the coordinates that `nonzero` gave, by their nodes
        self._positions: dict[Cell, tuple[Array, Symbol]] = {}  # of each mask's true places, and their count
        self._has_padded = False

    def resolved(self, args: Any) -> Any:
        """With the packed form of each selection that has one."""
        return map_nested(args, self._resolved) if self._packed else args

    def _resolved(self, value: Any) -> Any:
        if type(value) is not Selection:
            return value
        if (view := self._views.get(id(value))) and (
            parent := self._resolved(view.parent)
        ) is not view.parent:
            return self._call(operator.getitem, parent, view.key)
        return self._packed.get(id(value), (None, value))[1]

    def _call(self, function: Any, *args: Any) -> Any:
        return self._recorder.call(function, args, NO_KEYWORDS)

    def _attempt(self, rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with varying.composing():
            try:
                return rule(*args, **kwargs)
            except (Unsupported, IndexError, ValueError, TypeError):  # NumPy is to say if the call is wrong
                return NotImplemented

    # Before the call's own rule

    def before(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A few elements or rows of a large array are picked, and the others never read."""
        if self._recorder.tape or not args:
            return NotImplemented
        if function not in _SUBSCRIPTS:
            return self._reduce_rows(function, args, kwargs) if id(args[0]) in self._rows else NotImplemented
        array, items = args[0], _items(args[1])
        if type(array) is not Array or not any(map(_is_mask, items)) or Selection in map(type, args[2:]):
            return NotImplemented
        mask = next(filter(_is_mask, items))
        if array.layout.size < _LARGE:
            return NotImplemented
        if array.layout.size < mask.layout.size * _WIDE_ROW:
            is_sparse = mask.layout.size >= _LONG_MASK and self._folder.ahead(_looks_sparse, mask)
            return self._by_known_mask(function, args) if is_sparse else NotImplemented
        result = self._by_known_mask(function, args)
        if result is NotImplemented and len(args) == 2 and args[1] is mask and mask.dims == array.dims[:1]:
            with varying.composing():
                result = selections.select(array, mask)
            self._rows[id(result)] = _Rows(result, result.values.cell.value, array, array.cell.value)
        return result

    def _reduce_rows(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A branch on the number of rows: NumPy takes few, and a kernel that reads them all takes many."""
        recorder, (selection, copied, source, node) = self._recorder, self._rows[id(args[0])]
        axes = [*args[1:], *kwargs.values()]
        is_intact = selection.values.cell.value is copied and source.cell.value is node
        if not is_intact or recorder.device or recorder.watch or kwargs.keys() - {"axis"} or axes[1:]:
            return NotImplemented
        if axes and not (type(axes[0]) is int and axes[0] == 0):
            return NotImplemented
        mask, dense_arm, sparse_arm = selection.mask, OpenRegion(), OpenRegion()
        with varying.composing():
            count = xp.count_nonzero(mask)
            is_few = read((count > 0) & (count * _SPARSE < mask.dims[0]))
        with dense_arm.entered():
            whole = recorder.call(function, (Selection(source, mask), *args[1:]), kwargs)
            value = read(whole)
        with sparse_arm.entered():
            call = HostCall("a[mask]", _reduce_by_numpy, (function, *axes))
            picked = read(opaque(call, [source, mask], value.dtype, value.layout))
        (result,) = branch(is_few, [], sparse_arm.finish([picked]), dense_arm.finish([value]))
        return array_on(result, whole.scalar)

    # After it has declined

    def after(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = [*leaves((tuple(args), dict(kwargs)))]
        if not any(isinstance(each, Array) for each in given) or self._recorder.tape:
            return NotImplemented
        if function is not operator.setitem and all(
            self._folder.is_foldable(x) for each in given for x in _arrays_of(each)
        ):
            return NotImplemented
        result: Any = NotImplemented
        if function in _SUBSCRIPTS:
            result = self._subscript(function, args)
        elif function in _SIZES and len(args) == 1 and type(args[0]) is Selection:
            with varying.composing():
                shape = self._count(args[0].mask), *map(int, args[0].values.dims[args[0].mask.ndim :])
            return shape if function in _SIZES[::2] else functools.reduce(operator.mul, shape)
        elif rule := _RULES.get(function):
            result = self._attempt(rule, self, *args, **kwargs)
        if result is NotImplemented and (found := [each for each in given if type(each) is Selection]):
            if any(self._attempt(self._pack, each) is NotImplemented for each in found):
                return NotImplemented
            return self._recorder.call(function, self.resolved(tuple(args)), self.resolved(dict(kwargs)))
        if result is NotImplemented and self._has_padded and padding.takes(function, args):
            result = padding.call(function, args, kwargs)
            sizes = [x.layout.size for each in given for x in _arrays_of(each)]
            made = max((x.layout.size for each in leaves(result) for x in _arrays_of(each)), default=0)
            if made > max(_CHEAP, 4 * max(sizes)) or (function in _PRODUCTS and max(sizes) > _CHEAP):
                self._recorder.symbols.refuse("padding a[mask] would multiply the work on it", frozenset())
        return result

    def _subscript(self, function: Any, args: Sequence[Any]) -> Any:
        array, items, *value = args[0], _items(args[1]), *args[2:]
        if type(array) is Selection:
            return self._of_selection(function, array, items, *value)
        if type(array) is Padded and len(items) == 1 and isinstance(items[0], Array) and items[0].ndim:
            return self._attempt(_of_padded, array, *items, *value)
        if type(array) is not Array:
            return NotImplemented
        if items and type(items[0]) is tuple and [*map(type, items[0])] == [Selection]:
            return self._by_coordinates(function, array, (*items[0], *items[1:]), *value)
        if any(type(item) in (Selection, Padded) for item in items):
            if Padded not in map(type, items) and (key := self._as_mask(array, items)):
                return self._call(function, array, key, *value)
            return self._attempt(self._under_mask, array, items, *value)
        if sum(map(_is_mask, items)) == 0 or Selection in map(type, value):
            return NotImplemented
        if Padded in map(type, value) or (result := self._by_known_mask(function, args)) is NotImplemented:
            return self._attempt(self._by_ranks, array, items, *value)
        return result

    def _by_coordinates(self, function: Any, array: Array, items: tuple[Any, ...], *value: Any) -> Any:
        """`a[np.where(mask), k]`. NumPy takes the tuple for a matrix of one row."""
        if not all(isinstance(each, (*NUMBERS, slice)) for each in items[1:]):
            return NotImplemented
        rows = self._call(operator.getitem, array, items)
        if not value:
            return self._call(operator.getitem, rows, None)
        has_row = isinstance(value[0], Array) and value[0].ndim > rows.ndim
        if has_row and (type(value[0]) is not Padded or value[0].spans[0] or value[0].values.dims[0] != 1):
            return NotImplemented
        return self._call(
            function, array, items, self._call(operator.getitem, value[0], 0) if has_row else value[0]
        )

    def _of_selection(self, function: Any, array: Selection, items: tuple[Any, ...], *value: Any) -> Any:
        first, *rest = items or [None]
        if type(first) is Selection and first.dtype == BOOL and first.ndim == 1 and not rest:
            return self._attempt(_narrowed, array, first, *value)
        if isinstance(first, (*NUMBERS, Array)) and len(items) == array.ndim and not value:
            return self._attempt(self._element, array, items)
        if not (type(first) is slice and first == slice(None)) or not rest:
            return NotImplemented
        key = (*[slice(None)] * array.mask.ndim, *rest)
        if value:
            return self._attempt(_store_in_rows, array, key, *value)
        if (values := self._attempt(_part_of_rows, array, key)) is NotImplemented:
            return NotImplemented
        part = Selection(values, array.mask)
        if values.cell is array.values.cell:
            self._views[id(part)] = _View(part, array, items)
        return part

    def _element(self, array: Selection, items: tuple[Any, ...]) -> Array:
        rank, *rest = map(indexing.as_index, items)
        if type(rank) is int and rank in (0, -1):
            flat = shapes.ravel(array.mask)
            require(flat.any(), IndexError, _OUT_OF_BOUNDS)
            row = xp.subtract(flat.dims[0] - 1, flat[::-1].argmax()) if rank else flat.argmax()
        else:
            masks.require_cheap(array.mask.layout.size)
            positions, count = self._true_places(array.mask)
            row = indexing.pick(positions, 0, _checked_ranks(rank, count, positions.dims[0]))
        return indexing.getitem(masks.flattened(array.values, array.mask), (row, *rest))

    def _as_mask(self, array: Array, items: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The subscript with a mask in place of all that `nonzero` made of it."""
        places = [k for k, item in enumerate(items) if type(item) is Selection]
        first, mask = places[0], items[places[0]].mask
        axes = [self._axes.get(items[k].values.cell.value) for k in places if items[k].mask is mask]
        are_all = axes == [*range(mask.ndim)] and places == [*range(first, first + mask.ndim)]
        if (
            are_all
            and all(type(item) is slice for item in items[:first])
            and array.dims[first:][: mask.ndim] == mask.dims
        ):
            return (*items[:first], mask, *items[first + mask.ndim :])
        return None

    def _under_mask(self, array: Array, items: tuple[Any, ...], *value: Any) -> Any:
        items = tuple(map(_as_selection, items))
        if not value:
            return masks.gather_under(array, items)
        mask = next(item.mask for item in items if type(item) is Selection)
        (new,) = value
        rank = masks.gather_under(array, items).ndim
        if type(new) is not Selection and isinstance(new := as_operand(new), Array) and new.ndim == rank:
            new = Selection(_expanded(new, mask, 0), mask)
        return masks.scatter_under(array, items, new)

    def _by_known_mask(self, function: Any, args: Sequence[Any]) -> Any:
        array, items, *value = args[0], _items(args[1]), *args[2:]
        key: list[Any] = []
        for position, item in enumerate(items):
            if not _is_mask(item):
                key.append(item)
                continue
            axis = indexing.axis_at(array.ndim, items, position)
            found = self._known_places(item) if array.dims[axis:][: item.ndim] == item.dims else None
            if found is None:
                return NotImplemented
            key += found
        return self._call(function, array, tuple(key), *value)

    def _by_ranks(self, array: Array, items: tuple[Any, ...], *value: Any) -> Any:
        """`a[:, mask]`, and `a[mask] = values`."""
        window, mask, axis = indexing.masked_window(array, items)
        if not value:
            order = [
                *range(axis, axis + mask.ndim),
                *(k for k in range(window.ndim) if not axis <= k < axis + mask.ndim),
            ]
            rows = self._padded(selections.select(xp.transpose(window, order), mask))
            return Padded(
                xp.moveaxis(rows.values, 0, axis),
                [*[None] * axis, rows.spans[0], *rows.spans[1 + axis :]],
                rows,
            )
        new, trailing = as_array(value[0]), window.ndim - axis - mask.ndim
        if new.ndim > axis + 1 + trailing or new.ndim <= trailing:
            raise Unsupported("the values have more axes than the places")
        new = indexing.stored_values(_expanded(new, mask, new.ndim - 1 - trailing), window, window.ndim)
        return indexing.setitem(
            window, ..., xp.where(selections.spread(mask, window.ndim - axis), new, window)
        )

    # Packing

    def _known_places(self, mask: Array) -> Sequence[Array] | None:
        """What `nonzero` gives, if the guards can find that."""
        return self._folder.ahead(_places, mask)

    def _is_local(self, mask: Array) -> bool:
        """Whether what is recorded now is in scope wherever the mask is."""
        return not self._recorder.graph.depth or mask.cell.value in self._recorder.graph

    def _true_places(self, mask: Array) -> tuple[Array, Symbol]:
        if mask.cell not in self._positions:
            if not self._is_local(mask) or is_empty(mask.layout):
                raise Unsupported("a[mask] is first packed inside a loop or a branch")
            count = varying.number_of(xp.count_nonzero(mask), Index.between(0, mask.layout.size))
            self._positions[mask.cell] = masks.positions(mask), count
        return self._positions[mask.cell]

    def _count(self, mask: Array) -> Any:
        """A loop over the ranks may follow, so the true places are recorded too. They cost nothing unused."""
        if mask.cell in self._positions or (self._is_local(mask) and not is_empty(mask.layout)):
            return self._true_places(mask)[1]
        return varying.number_of(xp.count_nonzero(mask), Index.between(0, mask.layout.size))

    def _padded(self, selection: Selection) -> Padded:
        masks.require_cheap(selection.mask.layout.size)
        (positions, count), self._has_padded = self._true_places(selection.mask), True
        rows = indexing.getitem(masks.flattened(selection.values, selection.mask), positions)
        padded = Padded(rows, [Span(varying.as_varying(0), count), *[None] * (rows.ndim - 1)])
        padded.has_gaps = False  # the rows are outermost in memory, whatever the order of the other axes
        return padded

    def _pack(self, selection: Selection) -> None:
        """From now on, the packed array stands for it."""
        while view := self._views.get(id(selection)):
            selection = view.parent
        if not self._is_local(selection.mask):
            raise Unsupported("a[mask] is first packed inside a loop or a branch")
        if id(selection) not in self._packed:
            places = self._known_places(selection.mask)
            packed = indexing.getitem(selection.values, tuple(places)) if places else self._padded(selection)
            self._packed[id(selection)] = selection, packed

    def source(self, selection: Selection, emit: Callable[[Any], str], constant: Callable[[Any], str]) -> str:
        """An expression for it, as the function's result."""
        values, mask = selection.values, selection.mask
        if id(selection) in self._packed:
            return emit(self._packed[id(selection)][1])
        if view := self._views.get(id(selection)):
            return f"{emit(view.parent)}[{constant(map_nested(view.key, specialise))}]"
        chosen = self._folder.unwritten_input(mask) or emit(mask)
        if (axis := self._axes.get(values.cell.value)) is not None:
            return f"{chosen}.nonzero()[{axis}]"
        if original := self._folder.unwritten_input(values):
            return f"{original}[{chosen}]"
        return f"{constant(_in_order)}({emit(values)}, {chosen})"

    # Functions

    def nonzero(self, a: Any) -> tuple[Array, ...]:
        array = as_array(a)
        if type(array) is Padded and array.ndim == 1:
            flags: Any = padding.call(Method("astype"), (array, BOOL), NO_KEYWORDS)
            (places,) = masks.coordinates(padding.filled(flags.values, flags.spans, False))
            self._count(places.mask)
            return (places - flags.spans[0].start,)
        if not array.ndim:
            raise Unsupported("the array has no axes")
        if array.layout.size >= _LARGE and (known := self._folder.ahead(np.nonzero, array)):
            return known
        found = masks.coordinates(as_typed(array, BOOL))
        self._axes.update((each.values.cell.value, axis) for axis, each in enumerate(found))
        self._count(found[0].mask)
        return found

    def argwhere(self, a: Any) -> Array:
        found = self.nonzero(a)
        if type(found[0]) is not Selection:
            return xp.stack(found).T
        return Selection(xp.moveaxis(xp.stack([each.values for each in found]), 0, -1), found[0].mask)

    def bincount(self, x: Any, weights: Any = None, minlength: Any = 0) -> Array:
        """A computed `x` is taken to lie below `minlength`."""
        x, (length,), mask = as_array(x), as_shape(minlength), None
        weights = as_typed(1, I64) if weights is None else as_array(weights)
        if x.ndim != 1 or weights.ndim > 1 or not np.can_cast(x.dtype, I64) or weights.dtype.kind == "c":
            raise Unsupported("it takes a vector of integers, and as many weights")
        dtype = F64 if weights.ndim else I64
        if type(x) is Selection:
            mask, rank = shapes.ravel(x.mask), 1
            x, weights = (
                shapes.ravel(selections.unpacked(each, x.mask, rank)) if each.ndim else each
                for each in (x, weights)
            )
        if (weights.ndim and weights.dims != x.dims) or is_empty(x.layout):
            raise Unsupported("it takes some integers, and as many weights")
        needed = (
            None if mask is not None or (length and x.layout.size >= _LARGE) else self._folder.ahead(_bins, x)
        )
        index = as_typed(x, I64) if mask is None else xp.where(mask, as_typed(x, I64), 0)
        if needed is not None and needed > 0:
            length = as_size(self._recorder.symbols.evaluate(max, needed, minlength))
        elif needed is None and length:
            expect((index >= 0) & (index < length))
            index = xp.clip(index, 0, length - 1)
        else:
            raise Unsupported("the length of its result depends on the data")
        weights = as_typed(weights, dtype)
        return searching.count_into(
            index, weights if mask is None else xp.where(mask, weights, 0), length, dtype
        )

    def repeat(self, a: Any, repeats: Any, axis: Any = None) -> Array:
        a, counts = shapes.ravel(a) if axis is None else as_array(a), as_array(repeats)
        axis = as_axis(0 if axis is None else axis, a.ndim)
        fits = counts.dims == (a.dims[axis],) and counts.dtype.kind in "iu"
        if not fits or (index := self._folder.ahead(_repeated_positions, counts)) is None:
            raise Unsupported("the length of its result depends on the data")
        return indexing.pick(a, axis, index)


_RULES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.nonzero, Method("nonzero"), np.where), Packer.nonzero),
    **dict.fromkeys((np.repeat, Method("repeat")), Packer.repeat),
    np.flatnonzero: lambda self, a: self.nonzero(a if type(a) is Padded and a.ndim == 1 else shapes.ravel(a))[
        0
    ],
    np.argwhere: Packer.argwhere,
    np.bincount: Packer.bincount,
}


def _items(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_mask(item: Any) -> bool:
    return type(item) is Array and item.dtype == BOOL and item.ndim > 0


def _arrays_of(value: Any) -> list[Array]:
    if type(value) is Selection:
        return [value.values, value.mask]
    return [value.values] if type(value) is Padded else [value] if type(value) is Array else []


def _as_selection(item: Any) -> Any:
    if type(item) is not Padded:
        return item
    (span,), places = item.spans, iota(item.values.dims[0])
    assert span
    return Selection(copy(item.values), (places >= span.start) & (places < span.stop))


def _narrowed(array: Selection, chosen: Selection, *value: Any) -> Any:
    """`array[chosen]`, where both have the same mask."""
    mask = array.mask & selections.unpacked(chosen, array.mask, 1)
    if not value:
        return selections.select(array.values, mask)
    (new,) = value
    if type(new) is Selection and new.concrete_array is None:
        new = selections.unpacked(new, mask, array.ndim)
    elif as_array(new).ndim >= array.ndim:
        raise Unsupported("the values are packed")
    return indexing.setitem(
        array.values,
        ...,
        xp.where(
            selections.spread(mask, array.values.ndim),
            indexing.stored_values(new, array.values, array.values.ndim),
            array.values,
        ),
    )


def _of_padded(array: Padded, key: Array, *value: Any) -> Any:
    """Rows that are picked by ranks, or by a mask that is as long."""
    span, *others = array.spans
    if value and key.dtype == BOOL:
        return subscripts.store_under(array, key, *value)
    if value or not span or any(others):
        raise Unsupported("it is compiled for reading rows")
    if type(key) is Padded and key.dtype == BOOL and key.ndim == 1:
        return subscripts.select(array, key)
    if type(key) is not Array or key.dtype.kind != "i":
        raise Unsupported("the index is not one of integers")
    return indexing.getitem(array.values, _checked_ranks(key, span.length, array.values.dims[0], span.start))


def _checked_ranks(ranks: Array, count: Any, most: Any, start: Any = 0) -> Array:
    """Counted from the front, and safe to use even where they are wrong."""
    ranks, count = as_typed(ranks, I64), as_array(count)
    require((ranks >= -count) & (ranks < count), IndexError, _OUT_OF_BOUNDS)
    return xp.clip(xp.where(ranks < 0, ranks + count, ranks) + start, 0, most - 1)


def _expanded(values: Array, mask: Array, axis: int) -> Array:
    if type(values) is not Padded:
        return masks.expanded(values, mask, axis, values.dims[axis])
    if not (span := values.spans[axis]) or sum(map(bool, values.spans)) > 1:
        raise Unsupported("the values' other axes vary in length")
    return masks.expanded(values.values, mask, axis, span.length, span.start)


def _part_of_rows(array: Selection, key: tuple[Any, ...]) -> Array:
    """One index array keeps its place, so the rows stay in front."""
    advanced = [k for k, item in enumerate(key) if not (item is None or item is ... or type(item) is slice)]
    has_arrays = any(not isinstance(key[k], NUMBERS) for k in advanced)
    if (has_arrays and advanced[-1] - advanced[0] >= len(advanced)) or any(map(is_varying, leaves(key))):
        raise Unsupported("the index arrays' axes would come before the rows")
    values = indexing.getitem(array.values, key)
    if type(values) is not Array:
        raise Unsupported("it has two masks")
    return values


def _store_in_rows(array: Selection, key: tuple[Any, ...], value: Any) -> None:
    rank = _part_of_rows(array, key).ndim - array.mask.ndim + 1
    indexing.setitem(array.values, key, selections.unpacked(as_operand(value), array.mask, rank))


# What the guards and the result's source call


def _places(mask: Any) -> tuple[Any, ...]:
    """`nonzero`, by way of its quick loop for vectors."""
    rest, found = np.flatnonzero(mask), []
    for extent in mask.shape[:0:-1]:
        rest, coordinate = divmod(rest, extent)
        found.append(coordinate)
    return rest, *found[::-1]


def _looks_sparse(mask: Any) -> bool:
    return int(np.count_nonzero(mask.flat[:: mask.size // _SAMPLES | 1])) * 2 * _SPARSE < _SAMPLES


def _reduce_by_numpy(result: Any, array: Any, mask: Any, function: Any, *axis: int) -> None:
    result[...] = function(array[mask], *axis)


def _bins(x: Any) -> int:
    return int(x.max()) + 1 if x.min() >= 0 else -1


def _repeated_positions(counts: Any) -> Any:
    return np.repeat(np.arange(len(counts)), counts)


def _in_order(values: Any, mask: Any) -> Any:
    """`values[mask]`, in which the rows keep their place among the axes in memory."""
    packed, layout = values[mask], values[(0,) * (mask.ndim - 1)] if mask.size else None
    if layout is None or layout.strides[0] == max(layout.strides):
        return packed
    result = np.empty_like(layout, shape=packed.shape)
    result[...] = packed
    return result
