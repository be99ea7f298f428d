"""A list of lists of numbers, such as a grid or the neighbours in a graph. One column has all the numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

from numfuse.arrays import repetition, varying
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_size, as_typed
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import is_varying, specialise
from numfuse.frames import user_source
from numfuse.graph import sizes
from numfuse.graph.indices import Index
from numfuse.graph.regions import UNBOUNDED
from numfuse.ops.dtypes import I64
from numfuse.tracing.capture.number_lists import is_index
from numfuse.tracing.proxies import Indexed
from numfuse.tracing.tables import transfers
from numfuse.tracing.tables.columns import NumberColumn, are_numbers
from numfuse.tracing.tables.likeness import ITSELF
from numfuse.tracing.tables.members import Member, Members, position_among
from numfuse.tracing.trace.context import Restart

_CHEAP_TO_GATHER, _FEWEST_VISITS = 100_000, 2
_FOR_ONE_TYPE, _FOR_MIXED_TYPES = 2, 6
_MOST_UNROLLED = 1024  # numbers. With more, a statement that a table cannot serve is better left to Python


def _require_few_enough(table: Any) -> None:
    """Even an estimate gathers all the numbers, so the open loops have to come back to each of many."""
    tracer: Any = current.get()
    if tracer.strict:
        return
    total, guess = transfers.count_in(table.real), len(table.real)
    counts = (guess if is_varying(each) else sizes.current(each) for each in tracer.capture.open_counts)
    rounds = math.prod(guess if each == UNBOUNDED else each for each in counts)
    if total > (most := max(rounds // _FEWEST_VISITS, _CHEAP_TO_GATHER)):
        table.give_up()
    table.guards.require("{} <= {}", table.guards.call(transfers.count_in, table.dicts), most)


class ItemColumn(NumberColumn):
    """The rows, one after another. No row may change its length."""

    gather, scatter = staticmethod(transfers.items_in), staticmethod(transfers.scatter_items)

    def __init__(self, table: Any) -> None:
        _require_few_enough(table)
        values = transfers.items_in(table.real, ITSELF)
        if not values or not are_numbers(values):
            table.give_up()
        super().__init__(table, ITSELF, values)
        guards, self._width = self.guards, None
        self.count = as_size(table.symbol(len(values), guards.let("len({})", self.path)))
        width, found = transfers.width_of(table.real), guards.call(transfers.width_of, table.dicts)
        guards.require("{} > 0" if width else "{} == 0", found)
        if width:
            self._width = table.symbol(width, found)
        else:
            self._starts = table.wrap(
                transfers.starts_of(table.real), guards.call(transfers.starts_of, table.dicts)
            )

    @property
    def weight(self) -> int:
        """Times what it takes to put a list's number into an array."""
        return (1 + self._is_changed) * (_FOR_MIXED_TYPES if len(self._columns) > 1 else _FOR_ONE_TYPE)

    def length(self, row: Indexed) -> Any:
        if self._width is not None:
            return self._width
        with varying.composing():
            length = self._start(row, 1) - self._start(row)
            return varying.number_of(length, Index.between(0, self.count))

    def position(self, row: Indexed, index: Any, verb: str) -> Array:
        index = position_among(row.rows(), index, self.count, f"list {verb}index out of range")
        with varying.composing():
            if self._width is None:  # an empty last row starts past the end
                return xp.minimum(self._start(row) + as_typed(index, I64), as_typed(self.count - 1, I64))
            return self.table.position(row) * as_typed(self._width, I64) + as_typed(index, I64)

    def _start(self, row: Indexed, step: int = 0) -> Array:
        return repetition.load(self._starts, self.table.position(row) + step)


class Row(Member):
    __slots__ = ()

    def concrete(self) -> NoReturn:
        tracer: Any = current.get()
        if tracer.is_piece and transfers.count_in(self.table.real) > _MOST_UNROLLED:
            tracer.stop(Restart("it uses a row of a long list of lists as a whole", user_source()))
        super().concrete()

    def attribute(self, name: str) -> Any:
        self.concrete()

    def store_attribute(self, name: str, value: Any) -> None:
        self.concrete()

    def length(self) -> Any:
        return self.table.items.length(self)

    def rows(self) -> Any:
        return length if is_varying(length := self.length()) else as_size(length)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        items = self.table.items
        match name, *args:
            case "__getitem__", index if is_index(index):
                position = items.position(self, index, "")
                with varying.composing():
                    return items.load_at(position)
            case "__setitem__", index, value if is_index(index):
                position = items.position(self, index, "assignment ")
                with varying.composing():
                    return items.store_at(position, value)
            case ("__len__",) if not is_varying(length := self.length()):
                return specialise(length)
            case ("__iter__",) if not is_varying(length := self.length()):
                return (self.special("__getitem__", [k]) for k in range(specialise(length)))
        self.concrete()


class Rows(Members):
    __slots__ = ()

    def _member(self, position: Any) -> Any:
        return Row(self._table, self._table.blank, super()._member(position).index)
