"""Ints that change on each call, such as a step number.

An int in a subscript is usually a size, and each new value of a size has the program bound anew. That takes
longer than a small step, so a counter is passed as a scalar instead, and the guards check its range.
"""

from __future__ import annotations

from numfuse.arrays.symbols import Symbol
from numfuse.tracing.guards import GuardBuilder, variables_of


class Counters:
    def __init__(self, guards: GuardBuilder) -> None:
        self._guards = guards
        self.names: set[str] = set()  # of those that are known to be
        self.subscripts: list[str] = []  # the symbols that were not known to come from one
        self._derived: set[str] = set()  # from those names, by the statements that have been looked at
        self._seen = 0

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
