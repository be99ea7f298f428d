"""What the traced code holds in place of a table's list, and of its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from numfuse.arrays import varying
from numfuse.arrays.checks import expect
from numfuse.arrays.operands import as_array, as_size
from numfuse.arrays.symbols import is_union, is_varying, specialise
from numfuse.graph.indices import Index
from numfuse.tracing.callables import is_followed
from numfuse.tracing.capture.number_lists import is_index, position_in
from numfuse.tracing.classes import class_attribute
from numfuse.tracing.proxies import Indexed, StandIn, type_of
from numfuse.tracing.tables.likeness import ITSELF


def position_among(count: Any, index: Any, most: Any, message: str = "list index out of range") -> Any:
    """Counted from the front, in a list of `count` items, which are at `most` so many."""
    if type(index) is int or (is_varying(index) and not is_union(index) and type(index.value) is int):
        bounds = varying.index_of(index)
        if bounds.low >= 0 and (varying.index_of(count) - bounds).low > 0:
            return index
    with varying.composing():
        position = position_in(as_array(count) if is_varying(count) else count, index, message)
        return varying.number_of(position, Index.between(0, most - 1))


class Member(Indexed):
    __slots__ = ()

    def concrete(self) -> NoReturn:
        raise self.table.give_up()

    def attribute(self, name: str) -> Any:
        rule = class_attribute(type(self._real), name)
        if type(self._real) is dict or name == "__dict__":
            self.concrete()
        if name in self.table.names and not hasattr(type(rule), "__set__"):
            return self.table.load(self, name)
        return self.table.objects.from_class(self, name)

    def store_attribute(self, name: str, value: Any) -> None:
        rule = class_attribute(type(self._real), name)
        if type(rule) is property and self.table.is_value(value):
            self.table.objects.call_property(self, name, "fset", value)
        elif type(self._real) is dict or hasattr(type(rule), "__set__"):
            self.concrete()
        else:
            self.table.store(self, name, value)

    def length(self) -> Any:
        return NotImplemented

    def special(self, name: str, args: Sequence[Any]) -> Any:
        kind, objects = type(self._real), self.table.objects
        rule = class_attribute(kind, name)
        if kind is dict and name in ("__getitem__", "__setitem__") and type(args[0]) is str:
            return (self.table.load if name == "__getitem__" else self.table.store)(self, *args)
        if is_followed(rule, objects.package):
            return objects.call_special(self, name, args)
        if name == "__bool__" and rule is None and class_attribute(kind, "__len__") is None:
            return True
        is_by_identity = name in ("__eq__", "__ne__") and class_attribute(kind, "__eq__") is object.__eq__
        if is_by_identity and (type_of(args[0]) is kind or args[0] is None):
            return self.is_same(args[0]) == (name == "__eq__")
        self.concrete()

    def is_same(self, other: Any) -> Any:
        if isinstance(other, Member):  # no object is in two tables
            return self.table is other.table and self.index == other.index
        return type_of(other) is type(self._real) and self.concrete()

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        return f"{self.table.path}[{emit(self.index)} % len({self.table.path})]"  # it may be undefined


class Members(StandIn):
    """The list, or a slice of it."""

    __slots__ = ("_count", "_start", "_table")

    def __init__(self, table: Any, start: Any, count: Any) -> None:
        super().__init__(table.objects, [], None)
        self._table, self._start, self._count = table, start, count

    def concrete(self) -> NoReturn:
        raise self._table.give_up()

    def parts(self) -> Sequence[Any]:
        return self._start, self._count

    def length(self) -> Any:
        return self._count

    def rows(self) -> Any:
        return self._count if is_varying(self._count) else as_size(self._count)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        match name, *args:
            case "__getitem__", slice(step=None) as part:
                return self._slice(part)
            case "__getitem__", index if is_index(index):
                return self._member(position_among(self.rows(), index, self._table.count))
            case ("__len__",) if not is_varying(self._count):
                return specialise(self._count)
            case ("__iter__",) if not is_varying(self._count):
                return map(self._member, range(specialise(self._count)))
        self.concrete()

    def _member(self, position: Any) -> Any:
        index = position if type(self._start) is int and not self._start else position + self._start
        return Member(self._table, self._table.blank, index)

    def _slice(self, part: slice) -> Members:
        start, stop = (self._bound(*each) for each in ((part.start, 0), (part.stop, self._count)))
        count = self._table.invoke(max, (stop - start, 0), {})
        return type(self)(self._table, self._start + start, count)

    def _bound(self, given: Any, default: Any) -> Any:
        if given is None:
            return default
        if not is_index(given):
            self.concrete()
        invoke = self._table.invoke
        if is_varying(bound := invoke(int, (given,), {})):
            with varying.composing():
                expect(as_array(bound >= 0))
        elif bound < 0:
            return invoke(max, (bound + self._count, 0), {})
        return invoke(min, (bound, self._count), {})

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        start = emit(self._start)
        return f"{self._table.path}[{start} : {start} + {emit(self._count)}]"


class Arrays(Members):
    """A list of arrays. They may be written, but none may be replaced."""

    __slots__ = ("_lent",)

    def __init__(self, table: Any, start: Any, count: Any) -> None:
        super().__init__(table, start, count)
        self._lent: dict[int, tuple[Any, Any]] = {}  # each array by its id, with its subscript

    def special(self, name: str, args: Sequence[Any]) -> Any:
        if name == "__setitem__":  # as at the end of `items[k] += x`
            array, index = self._lent.get(id(args[1]), (None, None))
            return None if array is args[1] and index is args[0] else self.concrete()
        found = super().special(name, args)
        if name == "__getitem__":
            self._lent[id(found)] = found, args[0]
        return found

    def _member(self, position: Any) -> Any:
        return self._table.load(super()._member(position), ITSELF)
