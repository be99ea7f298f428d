"""Makes tables and their columns, and guards that nothing else reaches what is in them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.operands import as_size, as_typed
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import I64
from numfuse.tracing.capture.choices import is_constant
from numfuse.tracing.capture.refusals import Retrace
from numfuse.tracing.effects.locations import ABSENT
from numfuse.tracing.guards import fill, listed
from numfuse.tracing.proxies import Indexed
from numfuse.tracing.tables import transfers
from numfuse.tracing.tables.array_columns import ArrayColumn
from numfuse.tracing.tables.columns import Column, LabelColumn, NumberColumn, SharedColumn, are_numbers
from numfuse.tracing.tables.likeness import FEWEST_MEMBERS, ITSELF, no_table
from numfuse.tracing.tables.members import Arrays, Members
from numfuse.tracing.tables.rows import ItemColumn, Rows

_FOR_NUMBERS, _FOR_ARRAYS = 3, 16  # times what it takes to put a list's number into an array
_STAND_INS: dict[type, type[Members]] = {np.ndarray: Arrays, list: Rows}


def _names_of(member: Any) -> frozenset[str]:
    kind = type(member)
    return frozenset([ITSELF] if kind in _STAND_INS else member if kind is dict else vars(member))


class Table:
    def __init__(self, tracer: Any, real: list[Any], path: str, dicts: transfers.Dicts) -> None:
        self._tracer, self.real, self.path, self.real_dicts = tracer, real, path, dicts
        self.guards, self.objects, self.invoke = tracer.guards, tracer.objects, tracer.invoke
        self.wrap, self.symbol = tracer.wrapper.wrap, tracer.wrapper.symbol
        kind: Any = type(real[0])
        guards = self.guards
        self.names, self.blank = _names_of(real[0]), None if kind is np.ndarray else kind.__new__(kind)
        if kind not in (dict, list, np.ndarray):
            tracer.classes.guard(kind)
        self.dicts = guards.call(transfers.dicts_of, path, *map(guards.constant, (kind, self.names)))
        length = guards.let("len({})", self.dicts)
        guards.require("{} >= {}", length, FEWEST_MEMBERS)
        self.members = _STAND_INS.get(kind, Members)(self, 0, self.symbol(len(real), length))
        self.count = as_size(self.members.length())
        self.columns: dict[str, Column] = {}
        self.is_changed = False

    def give_up(self) -> NoReturn:
        raise self._tracer.stop(Retrace(frozenset({no_table(self.real)}), "its objects are no table"))

    def learnt(self, *topic: Hashable) -> list[Any]:
        """From earlier traces of this call."""
        hints = self._tracer.effects.log.hints
        return [each[-1] for each in hints if type(each) is tuple and each[:-1] == (id(self.real), *topic)]

    def learn(self, topic: tuple[Hashable, ...], facts: Iterable[Any]) -> NoReturn:
        if known := self.learnt(*topic):
            facts = [each for each in facts if each not in known] or self.give_up()
        hints = frozenset((id(self.real), *topic, each) for each in facts)
        raise self._tracer.stop(Retrace(hints, "a field gets a value of another kind"))

    def before_store(self, name: str) -> None:
        self._tracer.before_effect(name)
        self.is_changed = True

    @staticmethod
    def is_value(value: Any) -> bool:
        return value is not ABSENT

    def position(self, member: Indexed) -> Array:
        """An index that has passed through a region has lost its bounds, and may be undefined."""
        position = as_typed(member.index, I64)
        if varying.index_of(member.index).lies_in(0, self.count - 1):
            return position
        return xp.minimum(xp.maximum(position, 0), as_typed(self.count - 1, I64))

    def load(self, member: Indexed, name: str) -> Any:
        column = self._column(name)
        with varying.composing():
            return column.load(member)

    def store(self, member: Indexed, name: str, value: Any) -> None:
        column = self._column(name)
        with varying.composing():
            column.store(member, value)

    def _column(self, name: str) -> Column:
        if name not in self.columns:
            if name not in self.names:
                self.give_up()
            values = transfers.values_of(self.real_dicts, name)
            self.columns[name] = self._kind_of_column(values)(self, name, values)
        return self.columns[name]

    @property
    def items(self) -> Column:
        """Of members that are lists."""
        if ITSELF not in self.columns:
            self.columns[ITSELF] = ItemColumn(self)
        return self.columns[ITSELF]

    def _kind_of_column(self, values: list[Any]) -> type[Column]:
        if are_numbers(values):
            return NumberColumn
        if all(map(is_constant, values)):
            return LabelColumn
        if transfers.are_one(values):
            return SharedColumn
        return ArrayColumn if type(values[0]) is np.ndarray else self.give_up()

    @property
    def arrays(self) -> list[ArrayColumn]:
        return [each for each in self.columns.values() if type(each) is ArrayColumn]


class Tables:
    """Those of one trace."""

    def __init__(self) -> None:
        self._tracer: Any = current.get()
        self._tables: list[Table] = []

    def add(self, real: list[Any], path: str) -> Members | None:
        if (dicts := transfers.dicts_of(real, type(real[0]), _names_of(real[0]))) is None:
            return None
        self._tables.append(table := Table(self._tracer, real, path, dicts))
        return table.members

    @property
    def _arrays(self) -> list[ArrayColumn]:
        return [column for table in self._tables for column in table.arrays]

    @property
    def items(self) -> list[ItemColumn]:
        return [x for table in self._tables for x in table.columns.values() if type(x) is ItemColumn]

    @property
    def is_changed(self) -> bool:
        return any(table.is_changed for table in self._tables)

    @property
    def converted(self) -> Iterator[Shape]:
        """As `Containers.converted`."""
        for table in self._tables:
            weights = (
                _FOR_ARRAYS if type(x) is ArrayColumn else _FOR_NUMBERS for x in table.columns.values()
            )
            yield table.count, _FOR_NUMBERS + sum(weights)
        yield from ((each.count, each.weight) for each in self.items)

    def give_up_any(self, longest: float) -> None:
        for table in self._tables:
            if len(table.real) <= longest:
                table.give_up()

    # Arrays that pass into and out of columns

    def is_held(self, cell: Cell) -> bool:
        return any(cell in each.taken or cell in each.detached for each in self._arrays)

    def _forbid(self, cells: Iterable[Cell]) -> None:
        """The trace's copy of a member's array is not that array."""
        for cell in cells:
            for column in self._arrays:
                if cell in column.taken or cell in column.detached:
                    column.table.give_up()

    def before_access(self, cell: Cell, positions: Sequence[Node], is_write: bool) -> None:
        for column in self._arrays:
            if column.rows.cell is cell:
                column.before_access(positions, is_write)

    def before_write(self, cell: Cell) -> None:
        self._forbid(self._tracer.capture.regions.aliases.lineage(cell))

    def before_identity(self, cell: Cell) -> None:
        """Which object the array is shows in a result, and to `is`."""
        lineage = self._tracer.capture.regions.aliases.lineage(cell)
        self._forbid(lineage)
        for column in self._arrays:
            if column.rows.cell in lineage:
                column.table.give_up()

    # The end of the trace

    def finish(self, written: Iterable[Cell], reached: dict[str, Any]) -> None:
        """The trace has reached those dicts and lists in other ways, by their paths."""
        if not self._tables:
            return
        tracer, aliases = self._tracer, self._tracer.capture.regions.aliases
        if tracer.device or tracer.tape:
            self.give_up_any(np.inf)
        tables = {each.dicts: each.real_dicts for each in self._tables}
        self._require(transfers.are_apart, tables, reached)
        if not self._arrays:
            return
        for column in self._arrays:
            column.finish()
        self._forbid(each for cell in written if not self.is_held(cell) for each in aliases.lineage(cell))
        self._forbid(each for cell in aliases.frozen for each in aliases.lineage(cell))
        given = {path: tracer.memory_of(node) for path, _, node in tracer.arrays.given}
        self._require(transfers.have_own_memory, {x.path: x.values for x in self._arrays}, given)

    def _require(self, test: Any, *groups: dict[str, Any]) -> None:
        if not test(*([*each.values()] for each in groups)):
            self.give_up_any(np.inf)
        guards = self._tracer.guards
        guards.require("{}", guards.call(test, *(fill("[{}]", listed([*each])) for each in groups)))

    def commit(self) -> list[str]:
        return [line for table in self._tables for each in table.columns.values() for line in each.commit()]
