"""A list of numbers, or of tuples of them, that is indexed or changed in ways that depend on the data.

Its items are in arrays, from the row `first` up to the row `end`. A list that keeps its length has arrays of
that length, and any other has buffers. The methods that need a loop of their own are in `tracing.models`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np

from numfuse.arrays import lines, padding, repetition, unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect, require
from numfuse.arrays.operands import as_array, as_dtype, as_size, as_typed
from numfuse.arrays.primitives import assign, cast, empty
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import is_varying
from numfuse.graph.indices import Index
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Int, Size
from numfuse.loops.rewriting import constant as constant_node
from numfuse.ops.dtypes import F64, I64, U64
from numfuse.tracing.capture import items as item_rows
from numfuse.tracing.capture.items import Column, Schema, schema_of
from numfuse.tracing.capture.phis import is_scalar
from numfuse.tracing.proxies import Handler, StandIn

_STEP = 256  # rows that are appended between two looks at the capacity
_FEW = 8  # items, which are stored one by one
_ZERO = np.int64(0)  # NumPy's ints need no checks for overflow


@dataclass(frozen=True)
class Need:
    """What a list has to be able to hold."""

    schema: Schema | None
    grows: bool = False


class Keeper(Protocol):
    def require(self, items: Any, need: Need) -> None:
        """Rebuild it, ahead of all the regions that it passes through."""

    def call_model(self, name: str, *args: Any) -> Any: ...


class NumberList(StandIn):
    """Its `slots` are "need", "first", "end" and its columns."""

    __slots__ = ("_keeper", "_origin", "loops", "slots")

    def __init__(self, handler: Handler, keeper: Keeper, loops: frozenset[Hashable]) -> None:
        """Unrolling the `loops` would make an ordinary list of it."""
        super().__init__(handler, [], None)
        self._keeper, self.loops = keeper, loops
        self.slots: dict[Any, Any] = {}
        self._origin: tuple[Sequence[Any], Any, list[Any]] | None = None

    @property
    def need(self) -> Need:
        return self.slots["need"]

    @property
    def schema(self) -> Schema:
        return self.need.schema  # type: ignore[return-value]

    @property
    def columns(self) -> dict[Column, Array]:
        return {key: column for key, column in self.slots.items() if type(key) is tuple}

    def concrete(self) -> NoReturn:
        self._handler.refuse("it uses a list whose items or length are known only at run time", self.loops)

    # Making it

    def hold(self, need: Need, columns: dict[Column, Array], end: Any) -> None:
        self.slots = {"need": need, "first": _ZERO, "end": end, **columns}

    def _allocate(self, need: Need, count: Any) -> None:
        assert need.schema is not None
        if need.grows:
            end = np.int64(count) if type(count) is int else xp.positive(as_typed(count, I64))
            columns = {k: repetition.new_buffer(end + _STEP, (), dtype) for k, dtype in need.schema.columns()}
        else:
            end, columns = count, {key: empty((count,), dtype) for key, dtype in need.schema.columns()}
        self.hold(need, columns, end)

    def fill(self, need: Need, items: Sequence[Any], times: Any = 1) -> None:
        """It becomes `items * times`. Only a single item is repeated."""
        with varying.composing():
            self._allocate(need, times if len(items) == 1 else len(items))
            if type(times) is not int or times != 1:
                self._repeat(items[0], times)
            elif len(items) > _FEW and item_rows.are_known(self.schema, items):
                self._copy(len(items), self.schema, item_rows.known_columns(self.schema, items), _ZERO)
            else:
                for position, item in enumerate(items):
                    self._store(np.int64(position), item)
        self._origin = items, times, self._state()

    def _repeat(self, item: Any, times: Any) -> None:
        if self.need.grows or current.get().is_in_loop():
            repetition.repeat(times, lambda k: self._store(k, item), written=[*self.columns.values()])
            return
        for (place, dtype), column in self.columns.items():
            if (value := item_rows.value_in(dtype, self.schema.parts(item)[place])) is not None:
                assign(column, as_typed(value, column.dtype))

    def _copy(self, count: Any, schema: Schema, columns: item_rows.Columns, first: Any) -> None:
        def move(position: Array) -> None:
            self._store(position, item_rows.load(schema, columns, position + first))

        if schema.kinds:
            repetition.repeat(count, move, written=[*self.columns.values()])

    def _state(self) -> list[Any]:
        return [each.cell.value if type(each) is Array else each for each in self.slots.values()]

    def rebuild(self, need: Need) -> None:
        if self._origin and all(map(operator.is_, self._origin[2], self._state())):
            return self.fill(need, *self._origin[:2])
        with varying.composing():
            old = self._count(), self.schema, self.columns, self.slots["first"]
            self._allocate(need, old[0])
            return self._copy(*old)

    def copy(self) -> NumberList:
        made = NumberList(self._handler, self._keeper, self.loops)
        made.slots = dict(self.slots)
        made.rebuild(self.need)
        return made

    def assign(self, other: Any) -> None:
        """`self[:] = other`, for another list."""
        if type(other) is list:
            self.special("clear", ())
            for item in other:
                self._append(item)
            return
        is_alike = not self.need.grows and not other.need.grows and self._count() == other._count()
        self._require(other.schema, grows=not is_alike)
        with varying.composing():
            if not is_alike:
                self.slots |= {"first": _ZERO, "end": xp.positive(as_typed(other._count(), I64))}
                repetition.reserve([*self.columns.values()], self.slots["end"] + _STEP)
            self._copy(other._count(), other.schema, other.columns, other.slots["first"])

    def _require(self, schema: Schema | None, grows: bool = False) -> None:
        if (need := Need(self.schema.joined(schema), self.need.grows or grows)) != self.need:
            self._keeper.require(self, need)

    # Items

    def _count(self) -> Any:
        first, end = self.slots["first"], self.slots["end"]
        return end if first is _ZERO else end - first

    def length(self) -> Any:
        with varying.composing():
            count = self._count()
            if type(count) is Array:
                return varying.number_of(count, Index.between(0, UNBOUNDED))
        return current.get().symbols.extent(count) if type(count) is Size else int(count)

    def item(self, position: Any) -> Any:
        """The position is known to be in range."""
        with varying.composing():
            return item_rows.load(self.schema, self.columns, self._row(position))

    def _row(self, position: Any) -> Array:
        row, first = as_typed(position, I64), self.slots["first"]
        return row if first is _ZERO else row + first

    def _store(self, position: Any, item: Any) -> None:
        item_rows.store(self.schema, self.columns, self._row(position), item)

    def _append(self, item: Any) -> None:
        self._require(schema_of([item]), grows=True)
        with varying.composing():
            end, columns = self.slots["end"], self.columns
            if type(end) is Array or (end + 1) % _STEP == 0:
                buffers, is_full = [*columns.values()], as_array(end & (_STEP - 1)) == _STEP - 1
                repetition.when(is_full, lambda: repetition.reserve(buffers, end + _STEP), buffers)
            item_rows.store(self.schema, columns, as_array(end), item)
            self.slots["end"] = end + 1

    def _pop(self, is_first: bool) -> Any:
        self._require(self.schema, grows=True)
        with varying.composing():
            first, end = self.slots["first"], self.slots["end"]
            require(has_any := as_array(end > first), IndexError, "pop from empty list")
            item = item_rows.load(
                self.schema, self.columns, xp.where(has_any, first if is_first else end - 1, 0)
            )
            if is_first:  # an empty queue starts at the front again
                is_emptied = end == first + 1
                self.slots |= {
                    "first": xp.where(is_emptied, 0, first + 1)[()],
                    "end": xp.where(is_emptied, 0, end)[()],
                }
            else:
                self.slots["end"] = end - 1
        return item

    def special(self, name: str, args: Sequence[Any]) -> Any:
        match name, *args:
            case "append", item:
                return self._append(item)
            case "__getitem__", index if is_index(index):
                return self.item(position_in(self._count(), index, "list index out of range"))
            case "__setitem__", index, item if is_index(index):
                self._require(schema_of([item]))
                position = position_in(self._count(), index, "list assignment index out of range")
                with varying.composing():
                    return self._store(position, item)
            case "pop", *index if [*map(type, index)] in ([], [int]) and index in ([], [-1], [0]):
                return self._pop(is_first=index == [0])
            case ("clear",):
                self._require(self.schema, grows=True)
                return self.slots.update(first=_ZERO, end=_ZERO)
            case ("copy",):
                return self.copy()
            case ("__len__" | "__bool__",) if not is_varying(length := self.length()):
                return int(length) if name == "__len__" else bool(length)
            case ("__iter__",) if not is_varying(length := self.length()) and length <= _FEW:
                return map(self.item, range(length))
        return self._keeper.call_model(name, self, *args)

    # As a whole

    def as_array(self, dtype: Any = None) -> Any:
        """What `np.array` makes of it. Without a dtype, that takes some item to have the widest one."""
        schema, kinds = self.schema, frozenset().union(*self.schema.kinds)
        if not kinds:
            self.concrete()
        widest = as_dtype(np.result_type(*kinds) if dtype is None else dtype)
        tags = [unions.tags_for(widest, each) for each in schema.kinds]
        is_certain = dtype is not None or any(
            len(found) == len(each) for found, each in zip(tags, schema.kinds)
        )

        def move(position: Array, has_widest: Array) -> list[Array]:
            row = repetition.window_at(values, 0, position)
            for place, part in enumerate(schema.parts(self.item(position))):
                unions.evaluate(operator.setitem, (row, place if schema.is_tuple else ..., part), {})
                for tag in tags[place]:
                    has_widest = has_widest | (as_array(unions.tag_of(part)) == tag)
            return [has_widest]

        with varying.composing():
            count, row = self._count(), (len(schema.kinds),) * schema.is_tuple
            values = lines.new_array(
                row, 0, count, UNBOUNDED if type(count) is Array else _extent(count), widest
            )
            if 0 in values.dims:
                self.concrete()
            (has_widest,) = repetition.repeat(count, move, [as_array(False)], [values])
            if not is_certain:
                expect(has_widest | (as_array(count) == 0))
            if type(count) is not Array:
                return values
            span = padding.Span(varying.as_varying(0), self.length(), is_tight=False)
        made = padding.Padded(values, [span, *[None] * len(row)])
        return (
            made
            if not row and (dtype is not None or widest == F64)
            else ListArray(self._handler, made, dtype)
        )

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        end = self.slots["end"]
        if self.need.grows:
            arrays = [rows(each.cell.value, node_of_end(end)) for each in self.columns.values()]
        else:
            arrays = [*map(emit, self.columns.values())]
        arguments = constant(self.schema), emit(self.slots["first"]), *arrays
        return f"{constant(item_rows.rebuilt)}({', '.join(arguments)})"


def _extent(count: Any) -> Int:
    return count if type(count) is Size else int(count)


def node_of_end(end: Any) -> Any:
    return end.cell.value if type(end) is Array else constant_node(int(end))


class ListArray(StandIn):
    """The array of a list that may be empty, when NumPy would give it another dtype or shape."""

    __slots__ = ("_array", "_dtype")

    def __init__(self, handler: Handler, array: padding.Padded, dtype: Any) -> None:
        super().__init__(handler, np.empty(0), None)
        self._array, self._dtype = array, dtype

    def length(self) -> Any:
        return self._array.rows

    def concrete(self) -> Any:
        with varying.composing():
            expect(as_array(self.length()) > 0)
        return self._array

    def attribute(self, name: str) -> Any:
        return self._handler.attribute(self.concrete(), name)

    def parts(self) -> Sequence[Any]:
        return (self._array,)

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        nothing = f"{constant(np.array)}([], {constant(self._dtype)})"
        return f"({emit(self._array)} if {emit(self.length())} else {nothing})"


def is_index(value: Any) -> bool:
    return is_scalar(value) and all(
        np.dtype(kind).kind in "iu" or kind is bool for kind in unions.options_of(value)
    )


def position_in(count: Any, index: Any, message: str) -> Array:
    """Counted from the front. If it is out of range, that is reported and 0 is given."""
    with varying.composing():
        if varying.varies(index):
            number = unions.evaluate(int, [index], {})
        else:
            number = varying.as_varying(index if type(index) is bool else as_size(index))
        bounds, position, length = varying.index_of(number), as_typed(number, I64), as_typed(count, I64)
        if bounds.low < 0:
            position = (
                position + length if bounds.high < 0 else xp.where(position < 0, position + length, position)
            )
        if type(count) is not Array and bounds.lies_in(-_extent(count), _extent(count) - 1):
            return position
        require(is_inside := cast(position, U64) < cast(length, U64), IndexError, message)
        return xp.where(is_inside, position, 0)
