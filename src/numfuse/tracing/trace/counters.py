"""Ints that change on each call, such as a step number.

An int in a subscript is usually a size, and each new value of a size has the program bound anew. That takes
longer than a small step, so a counter is passed as a scalar instead, and the guards check its range.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numfuse.arrays.symbols import Symbol
from numfuse.tracing.guards import GuardBuilder, variables_of

_FEW = 4  # items, such as the extents of a shape


class Counters:
    def __init__(self, guards: GuardBuilder) -> None:
        self._guards = guards
        self.names: set[str] = set()  # of those that are known to be
        self.listed: set[str] = set()  # items of long lists, which are data and so change too
        self.subscripts: list[str] = []  # the symbols that were not known to come from one
        self._derived: set[str] = set()  # from those names, by the statements that have been looked at
        self._seen = 0

    def note_items(self, items: Iterable[Any], container: Any) -> None:
        if len(container) > _FEW and not isinstance(container, dict):
            self.listed.update(each.name for each in items if type(each) is Symbol)

    def is_datum(self, symbol: Symbol) -> bool:
        """NumPy's ints come from arrays."""
        return type(symbol.value) is not int or symbol.name in self.listed

    def is_among_sources(self, symbol: Symbol) -> bool:
        if not self.names:
            return False
        first = self._seen if self.names <= self._derived else 0
        self._derived = self._guards.depending_on(self._derived | self.names, first=first)
        self._seen = len(self._guards.statements)
        return not self._derived.isdisjoint(variables_of([symbol.name]))

    def was_missed(self, symbol: Symbol) -> bool:
        used = variables_of(self.subscripts)
        return bool(used) and not self._guards.depending_on([symbol.name]).isdisjoint(used)


def position_in(index: int, extent: int) -> int:
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for an axis with size {extent}")
    return int(index) % extent
