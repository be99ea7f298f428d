"""The columns of numbers, of labels, and of one object that all members share."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NoReturn, Protocol

import numpy as np

from numfuse.arrays import repetition, unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_typed
from numfuse.arrays.primitives import assign
from numfuse.arrays.rules import xp
from numfuse.graph.indices import Index
from numfuse.ops.dtypes import I64
from numfuse.tracing.capture import choices
from numfuse.tracing.capture import items as item_rows
from numfuse.tracing.capture.choices import Choice, is_constant
from numfuse.tracing.capture.items import Schema, schema_of
from numfuse.tracing.capture.phis import MISSING
from numfuse.tracing.guards import GuardBuilder
from numfuse.tracing.proxies import Indexed
from numfuse.tracing.tables import transfers

MOST_LABELS = 32


class Owner(Protocol):
    """The table."""

    guards: GuardBuilder
    dicts: str  # the variable that has the members' dicts

    def give_up(self) -> NoReturn: ...

    def learnt(self, *topic: Hashable) -> list[Any]: ...

    def learn(self, topic: tuple[Hashable, ...], facts: Any) -> NoReturn: ...

    def wrap(self, value: Any, path: str) -> Any: ...

    def position(self, member: Indexed) -> Array: ...

    def before_store(self, name: str) -> None: ...


class Column:
    """Loads and stores are made while a rule is being composed."""

    gather = staticmethod(transfers.values_of)

    def __init__(self, table: Owner, name: str, values: list[Any]) -> None:
        self.table, self.name, self.values, self.guards = table, name, values, table.guards
        self.key = self.guards.constant(name)
        self.path = self.guards.call(self.gather, table.dicts, self.key)

    def load(self, member: Indexed) -> Any:
        raise NotImplementedError

    def store(self, member: Indexed, value: Any) -> None:
        self.table.give_up()

    def commit(self) -> Iterator[str]:
        return iter(())

    def _call(self, function: Any, *arguments: str) -> str:
        return f"{self.guards.constant(function)}({', '.join(arguments)})"


class SharedColumn(Column):
    def load(self, member: Indexed) -> Any:
        self.guards.require("{}", self.guards.call(transfers.are_one, self.path))
        return self.table.wrap(self.values[0], self.guards.item(self.path, 0))


class NumberColumn(Column):
    scatter = staticmethod(transfers.scatter_numbers)

    def __init__(self, table: Owner, name: str, values: list[Any]) -> None:
        super().__init__(table, name, values)
        kinds = frozenset([*map(type, values), *table.learnt("kinds", name)])
        # Where one float becomes NumPy's, the others tend to, and each would cost another trace.
        kinds |= {*table.learnt("floats")} if float in kinds else set()
        self._schema, self._is_changed = Schema((kinds,)), False
        if (arrays := transfers.gather_numbers(values, self._schema)) is None:
            table.give_up()
        found = self.guards.call(transfers.gather_numbers, self.path, self.guards.constant(self._schema))
        self._paths, keys = self.guards.unpack(found, len(arrays)), dict(self._schema.columns())
        self._columns = dict(zip(keys, map(table.wrap, arrays, self._paths)))

    def load(self, member: Indexed) -> Any:
        return self.load_at(self.table.position(member))

    def store(self, member: Indexed, value: Any) -> None:
        self.store_at(self.table.position(member), value)

    def load_at(self, position: Array) -> Any:
        return item_rows.load(self._schema, self._columns, position)

    def store_at(self, position: Array, value: Any) -> None:
        if (schema := schema_of([value])) is None or schema.is_tuple:
            self.table.give_up()
        if new := schema.kinds[0] - self._schema.kinds[0]:
            are_twins = new == {np.float64} and float in self._schema.kinds[0]
            self.table.learn(("floats",) if are_twins else ("kinds", self.name), new)
        self.table.before_store(self.name)
        self._is_changed = True
        item_rows.store(self._schema, self._columns, position, value)

    def commit(self) -> Iterator[str]:
        if self._is_changed:
            schema = self.guards.constant(self._schema)
            yield self._call(self.scatter, self.table.dicts, self.key, schema, *self._paths)


class LabelColumn(Column):
    """Of strings, None or members of an enum."""

    def __init__(self, table: Owner, name: str, values: list[Any]) -> None:
        super().__init__(table, name, values)
        self._labels = sorted({*values, *table.learnt("labels", name)}, key=repr)
        codes = {label: code for code, label in enumerate(self._labels)}
        if len(codes) > MOST_LABELS or (array := transfers.gather_labels(values, codes)) is None:
            table.give_up()
        for label in self._labels:
            table.wrap(label, self.guards.constant(label))  # which guards an enum's class
        self._codes_path = self.guards.call(transfers.gather_labels, self.path, self.guards.constant(codes))
        self.guards.require("{} is not None", self._codes_path)
        self._codes, self._is_changed = table.wrap(array, self._codes_path), False

    def load(self, member: Indexed) -> Any:
        code = repetition.load(self._codes, self.table.position(member))
        key = varying.number_of(code, Index.between(0, len(self._labels) - 1))
        return choices.select(key, dict(enumerate(self._labels)))

    def store(self, member: Indexed, value: Any) -> None:
        is_choice = type(value) is Choice and value.value is MISSING and not value.objects
        if not is_choice and not is_constant(value):
            self.table.give_up()
        tag, labels, _ = choices.parts_of(value, bool)
        known = {choices.tag_of(label): code for code, label in enumerate(self._labels)}
        if new := [label for each, label in labels.items() if each not in known]:
            self.table.learn(("labels", self.name), new)
        self.table.before_store(self.name)
        self._is_changed, code = True, as_typed(0, I64)
        for each in labels:
            code = xp.where(as_array(tag) == each, known[each], code)
        assign(repetition.window_at(self._codes, 0, self.table.position(member)), code)

    def commit(self) -> Iterator[str]:
        if self._is_changed:
            labels = self.guards.constant(self._labels)
            yield self._call(transfers.scatter_labels, self.table.dicts, self.key, labels, self._codes_path)


def are_numbers(values: list[Any]) -> bool:
    return set(map(type, values)).issubset(unions.KINDS)
